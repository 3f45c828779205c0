"""What becomes of a run's worktree when an attempt ends, and what the summary says of it."""

import logging
import os
import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hermes_units.core.errors import Refusal
from hermes_units.core.job import Spec
from hermes_units.core.outcomes import Outcome
from hermes_units.core.records import State
from hermes_units.core.summary import Summary
from hermes_units.store.handover import Handover
from hermes_units.store.launch import Launch
from hermes_units.system import procs, threads
from hermes_units.system.git import Git
from hermes_units.work import (
    commit_message,
    committing,
    delivery_checks,
    harm,
    lending,
    private_repo,
    removing,
    stale_locks,
    submodules,
    untouched,
    worker_code,
)
from hermes_units.work.changes import Changes
from hermes_units.work.snapshots import WorkSnapshot
from hermes_units.work.worktree import Worktree

log = logging.getLogger(__name__)

_TIME = 45.0  # For each of the proof, the removal and the handing back.


def finish(launch: Launch, state: State, found: Changes, summary: Summary, left: Handover) -> Handover:
    """Removes a worktree that holds nothing of the run's, or else hands it back to the user's repository.

    Returns the handover with the snapshot's commit.
    """
    spec, worktree = launch.spec, Worktree.of(launch.spec)
    if not worktree.home.exists() and not os.path.lexists(worktree.tree):
        return left
    user, inside = worker_code.both_gits(launch, _TIME)
    _remove_stale_locks(spec, worktree, user)
    why = None
    if not state.launched and worktree.is_half_made():
        why = _remove(worktree, user)
    elif found.snapshot and not found.changed and (not spec.continuation or spec.continuation.remakes_tree):
        snapshot = found.snapshot
        too_slow: str | None = f"it could not be checked within {_TIME:g} s"
        why = threads.within(
            _TIME, lambda: removing.other_user(spec) or untouched.objection(worktree, inside, snapshot), too_slow
        )
        why = why or _remove(worktree, user)
    if not worktree.home.exists() and not os.path.lexists(worktree.tree):
        _offer_to_make_it_again(spec, summary)
        return left
    left = threads.within(_TIME, lambda: _hand_back(launch, user, inside, found, summary, left), left)
    if not worktree.exists():
        summary.warnings.append(
            f"the worktree {worktree.tree} is gone; look for commits on the branch {worktree.branch}"
        )
        return left
    summary.worktree = {"path": spec.place.tree, "branch": worktree.branch, "of": spec.settings.repo}
    if why:
        summary.warnings.append(f"the worktree {worktree.tree} is kept because {why}")
    if found.snapshot and found.snapshot.branch != worktree.branch:
        head = committing.head_name(found.snapshot)
        summary.warnings.append(f"the run left its worktree on {head}, not on {worktree.branch}")
    return left


def _remove_stale_locks(spec: Spec, worktree: Worktree, user: Git) -> None:
    stale_locks.remove_private(spec)
    if spec.place.boot_id != procs.boot_id():
        with suppress(OSError):  # The repo is gone, which the next step reports.
            for git_dir in (private_repo.common_dir(user), *submodules.with_our_ref(worktree)):
                stale_locks.remove_from_earlier_boot(worktree, git_dir)


def _remove(worktree: Worktree, user: Git) -> str | None:
    """Returns why it could not."""

    def remove() -> str | None:
        try:
            removing.remove(worktree, user)
        except (OSError, Refusal) as error:
            return f"it could not be removed: {error}"
        return None

    return threads.within(_TIME, remove, None)


def _hand_back(launch: Launch, user: Git, inside: Git, found: Changes, summary: Summary, left: Handover) -> Handover:
    worktree = Worktree.of(launch.spec)
    try:
        lending.give_back(worktree, user, inside)
        if found.snapshot and found.snapshot.elsewhere:
            summary.warnings.append(f"the run's other branches and stashes are under {worktree.kept_refs}")
    except OSError as error:
        fact = f"the run's commits could not be brought into {user.directory}: {error}"
        summary.warnings.append(f"{fact}; git in {worktree.tree} has them")
        return left
    try:
        if found.snapshot:
            left = replace(left, snapshot=_publish_snapshot(launch, user, found.snapshot, summary))
        if left.snapshot and left.snapshot != left.head and found.ancestry and summary.outcome is Outcome.SUCCEEDED:
            inspector = harm.Inspector(launch, user, found.ancestry.foreign)
            harmful = inspector.check(inspector.brought_by(left.snapshot, found.ancestry.foreign))
            left = replace(left, harmful=[launch.masker().text(str(each)) for each in harmful])
    except OSError as error:
        summary.warnings.append(f"the run's uncommitted work is only in {worktree.tree}: {error}")
        return replace(left, snapshot=None)
    return left


def _publish_snapshot(launch: Launch, user: Git, snapshot: WorkSnapshot, summary: Summary) -> str:
    """Gives the snapshot a commit and a ref in the user's repository. That is HEAD, if all has been committed."""
    worktree, spec, tree = Worktree.of(launch.spec), launch.spec, snapshot.write_tree()
    record = worktree.lending()
    assert record
    private_repo.hand_over_objects(worktree.private, Path(record.common_dir))
    commit = snapshot.head
    if not commit or user.differences(commit, tree):
        message = commit_message.of(launch)
        if summary.outcome is not Outcome.SUCCEEDED:
            message = f"{spec.name}: the unfinished work of {spec.id} ({summary.outcome})"
        identity = delivery_checks.identity_if_any(user, launch.inputs.env)
        commit = lending.commit_tree(user, tree, filter(None, [commit]), message, identity)
    refs: dict[str, str | None] = {f"{worktree.snapshot_refs}/{spec.id}": commit}
    if snapshot.base and snapshot.base != record.start:  # It may be a merge of ours, which nothing else leads to.
        refs[f"{worktree.refs}/bases/{spec.id}"] = snapshot.base
    lending.publish(worktree, record, user, refs)
    return commit


def _offer_to_make_it_again(spec: Spec, summary: Summary) -> None:
    """Has the agent's resume command first make the removed worktree again."""
    if not summary.agent or not summary.base or not summary.agent.get("resume_command"):
        return
    tree, branch = spec.place.tree, Worktree.of(spec).branch
    again = shlex.join(["git", "-C", spec.settings.repo, "worktree", "add", "-b", branch, tree, summary.base])
    summary.agent = summary.agent | {
        "resume_command": f"{{ test -d {shlex.quote(tree)} || {again}; }} && {summary.agent['resume_command']}"
    }


def was_unused(summary: Summary) -> bool:
    """Whether we have removed the run's worktree as untouched, so that a new one is the same."""
    return summary.worktree is None and summary.changed_paths == 0


def is_gone(spec: Spec, summary: Summary) -> bool:
    """Whether the working tree of a finished run can no longer be had."""
    can_be_remade = spec.settings.worktree and spec.base and was_unused(summary)
    return not os.path.isdir(spec.place.cwd) and not can_be_remade
