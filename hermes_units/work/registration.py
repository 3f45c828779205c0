"""Makes a worktree known to the user's repository in one step.

`git worktree add` leaves the new HEAD invalid for a moment, and a `git gc`, `fetch` or `log --all` that meets it fails.
So git is given a view of the repository in which `worktrees` is another folder, and its work is then moved into place.
"""

import os
from pathlib import Path

from hermes_units.system import files
from hermes_units.system.git import Git
from hermes_units.work import private_repo
from hermes_units.work.worktree import Worktree

_FOLDER = "worktrees"


def add(worktree: Worktree, user: Git, start: str) -> None:
    """Makes the branch, and an empty linked worktree on it. Raises OSError or Refusal."""
    common, view = private_repo.common_dir(user), worktree.home / "view"
    aside, place = _aside(worktree, common), common / _FOLDER / worktree.id
    user = user.using("core.logAllRefUpdates=true", "worktree.useRelativePaths=false")
    user.run("branch", worktree.branch, start)
    aside.mkdir()
    view.mkdir()
    for name, target in ({name: common / name for name in os.listdir(common)} | {_FOLDER: aside}).items():
        (view / name).symlink_to(target)
    tree = str(worktree.tree)
    user.using(GIT_COMMON_DIR=view).run("worktree", "add", "--quiet", "--no-checkout", tree, worktree.branch)
    private_repo.link(worktree.tree, place)
    with files.mutex(worktree.tree.parent, timeout=150):  # The removal of the last worktree takes the folder along.
        private_repo.make_like(place.parent, common / "objects")
        (aside / worktree.id).rename(place)
    aside.rmdir()
    files.remove_tree(view)


def remove_half_made(worktree: Worktree, user: Git) -> None:
    """git may be unable to list or remove it. Raises OSError."""
    common = private_repo.common_dir(user)
    files.remove_tree(_aside(worktree, common))
    files.remove_tree(common / _FOLDER / worktree.id)


def _aside(worktree: Worktree, common: Path) -> Path:
    """It is beside `worktrees`, since git's files in there name the repository as `../..`."""
    return common / f"hermes-{worktree.id}"
