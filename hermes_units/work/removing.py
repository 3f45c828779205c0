"""Removes a worktree with its branch, its private repository and our refs."""

import logging
import os
from pathlib import Path

from hermes_units.core.job import Spec
from hermes_units.queue import shared_trees
from hermes_units.store.runtime import marks_of
from hermes_units.store.stored_run import Run
from hermes_units.system import files
from hermes_units.system.git import Git, find_top
from hermes_units.work import registration, submodules
from hermes_units.work.worktree import Worktree

log = logging.getLogger(__name__)


def remove(worktree: Worktree, user: Git) -> list[str]:
    """Removes all of it, whatever it holds, and names the worktree and the branch if they were there.

    Raises OSError or Refusal.
    """
    tree, removed = worktree.tree, []
    # Deleting a large tree is slow. Renamed first, it holds no lock meanwhile, and half of it is never taken for work.
    to_delete = tree.with_name(f".{worktree.id}.gc")
    has_repo = os.path.isdir(user.env.get("GIT_DIR", "")) or find_top(user.directory)
    files.remove_tree(to_delete)
    with files.mutex(tree.parent, timeout=150):
        if os.path.lexists(tree):
            tree.rename(to_delete)
            removed.append(str(tree))
    if has_repo:
        registration.remove(worktree, user)
        if user.commit_of(worktree.ref):
            user.run("branch", "-D", worktree.branch)
            removed.append(worktree.branch)
        user.update_refs(dict.fromkeys(user.refs(worktree.refs)))
    submodules.unpin(worktree, user)
    files.remove(worktree.link_draft)
    files.remove_tree(worktree.home)
    files.remove_tree(to_delete)
    if os.path.lexists(to_delete):
        log.warning("%s is not fully deleted; `hermes-units gc` will try again", to_delete)
    return removed


def other_user(spec: Spec) -> str | None:
    """Names another live run that works in the worktree.

    A run that was started in the worktree and detached may be yet to write there.
    """
    for other in shared_trees.occupants(marks_of(spec), spec.id):
        return f"the run {other.id} uses it"
    live = Path(spec.place.work_root, ".live")
    for name in files.names_in(live):
        run = Run.at_marker(live / name)
        if name != spec.id and run and run.spec and Path(run.spec.settings.repo).is_relative_to(spec.place.tree):
            return f"the run {run.id} uses it"
    return None
