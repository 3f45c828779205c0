"""What a run has changed: the baseline at its start, and the snapshots that are compared with it."""

import fnmatch
import logging
import os
import stat
from functools import partial
from pathlib import Path, PurePath
from typing import NamedTuple

from hermes_units import agents
from hermes_units.core import codec
from hermes_units.core.settings import Settings
from hermes_units.store import handover
from hermes_units.store.handover import Handover
from hermes_units.store.launch import Launch
from hermes_units.store.run_files import RunFile
from hermes_units.store.runtime import Runtime
from hermes_units.store.stored_run import Run
from hermes_units.system import files, threads
from hermes_units.system.git import UNTRACKED, GitError, split_paths
from hermes_units.work import ancestry, lending, patch, snapshots, stale_locks, submodules, unseen, worker_code
from hermes_units.work.ancestry import Ancestry
from hermes_units.work.checkout import Baseline, Checkout, checksum
from hermes_units.work.left_out import LeftOut
from hermes_units.work.snapshots import WorkSnapshot
from hermes_units.work.worktree import Worktree

log = logging.getLogger(__name__)

FORGE_LIMIT = 100 * files.MIB
_TIME_IN_CHECKOUT = 20.0


class Changes(NamedTuple):
    changed: bool | None = None  # None if it could not be measured.
    problem: str | None = None
    snapshot: WorkSnapshot | None = None  # In git only.
    ancestry: Ancestry | None = None  # In a worktree only.
    by_this_attempt: bool | None = None  # In a continuation, where the rest is about all attempts.


def checkout_of(launch: Launch, timeout: float = 30, directory: str | None = None) -> Checkout:
    """A view of the directory in which the worker runs, or of its whole worktree, unless another is named."""
    spec, plan = launch.spec, launch.command.plan
    directory = directory or (spec.place.tree if spec.settings.worktree else spec.place.cwd)
    excluded = [spec.place.work_root, spec.place.runtime, *spec.own_files]
    if plan is not None:
        excluded += agents.load(spec.agent).own_directories(plan)
    excluded += ["/tmp", "/usr", "/var"]  # Matters only for a run in /, where our own journal would count as its work.
    real = [path for path in map(os.path.realpath, excluded) if path != directory]
    return Checkout(Path(directory), launch.inputs.env, real, timeout, partial(worker_code.command, launch))


def time_limit(settings: Settings) -> float:
    """How long each git command of a snapshot may take. In a worktree, the commit depends on it."""
    return settings.git_timeout if settings.worktree else _TIME_IN_CHECKOUT


def scratch_of(launch: Launch) -> Path:
    """The folder for a run's scratch indexes and objects."""
    if launch.spec.settings.worktree:
        return Worktree.of(launch.spec).private / "hermes-scratch"
    return Run.of(launch.spec).dir / RunFile.SCRATCH


def record_baseline(launch: Launch) -> Baseline:
    """Records how things stand as this attempt starts. Raises OSError."""
    spec, runtime = launch.spec, Runtime.of(launch.spec)
    prepared = stored_baseline(launch) if spec.settings.worktree else None
    if prepared and not spec.continuation:
        return prepared
    baseline = checkout_of(launch).baseline(exact=spec.settings.require_changes or spec.continuation is not None)
    if not spec.settings.worktree:
        files.write_json(runtime.baseline, codec.dump(_before_first_attempt(launch, baseline)))
    if spec.continuation:
        digest = baseline.digest
        if baseline.in_git:
            digest = _digest(launch, _measure(launch, None))
        files.write_json(runtime.attempt_baseline, {"digest": digest})
    return baseline


def earlier_attempts(launch: Launch) -> Handover | None:
    """What the run's earlier attempts have left, if it continues one."""
    continuation = launch.spec.continuation
    return handover.load(Run.of(launch.spec).sibling(continuation.of)) if continuation else None


def _before_first_attempt(launch: Launch, now: Baseline) -> Baseline:
    """Winds a continuation's baseline back to the start of the run. What the user has edited meanwhile is no work."""
    earlier = earlier_attempts(launch)
    if not now.in_git or not earlier:
        return now
    work = set(earlier.work)
    dirty = {path: marks for path, marks in now.dirty.items() if path not in work}
    head = earlier.base if earlier.base and earlier.head == now.head else now.head
    return now._replace(head=head, dirty=dirty)


def stored_baseline(launch: Launch) -> Baseline | None:
    if launch.spec.settings.worktree:
        return Worktree.of(launch.spec).baseline()
    data = files.read_json(Runtime.of(launch.spec).baseline, limit=512 * files.MIB)
    return codec.load(Baseline, data) if data else None


def measure(launch: Launch, since: float | None) -> Changes:
    """Takes the snapshot in which an attempt ends. `since` is the wall-clock time of its start."""
    silent = Changes(problem=f"the changed files could not be counted: {launch.spec.place.cwd} does not answer")
    limit = time_limit(launch.spec.settings) + 40
    try:
        return threads.within(limit, lambda: _with_attempt(launch, _measure(launch, since)), silent)
    except Exception as error:  # The run must get its summary all the same.
        log.info("counting the changes has failed", exc_info=True)
        return Changes(problem=f"the changed files could not be counted: {error!r}")


def _measure(launch: Launch, since: float | None) -> Changes:
    baseline = stored_baseline(launch)
    if not baseline:
        log.warning("the changes of %s are not counted: there is no record of how it began", launch.spec.id)
        return Changes()
    try:
        if not baseline.in_git:
            return _without_git(launch, baseline, since)
        if launch.spec.settings.worktree:
            _mend_worktree(launch)
        return take(launch, baseline, scratch_of(launch) / "end", final=True)
    except OSError as error:
        return Changes(problem=f"the changed files could not be counted: {error}")


def _mend_worktree(launch: Launch) -> None:
    """Sees that the worktree is in its private repository, where its work is measured.

    The worker may have deleted or replaced that, or a watchdog may have given it back and then died.
    """
    worktree = Worktree.of(launch.spec)
    record = worktree.lending()
    if not record or not worktree.exists():
        return
    user, inside = worker_code.both_gits(launch, launch.spec.settings.git_timeout)
    stale_locks.remove_private(launch.spec)
    if (worktree.tree / ".git").is_dir():
        files.make_private_dirs(worktree.replacements)
        moved = (worktree.tree / ".git").rename(worktree.replacements / launch.spec.id)
        log.warning("the worker has replaced .git, so only its files count; its own repository is now %s", moved)
    if not (worktree.private_git_dir / "HEAD").exists():
        log.warning("the worker has deleted its repository, and with it any commits that it had made")
        lending.go_private(worktree, record, user, inside)
        inside.run("reset", "--quiet")
    elif not record.is_private:
        lending.go_private(worktree, record, user, inside)
    elif not worktree.is_linked_to(worktree.private_git_dir):
        worktree.link(worktree.private_git_dir)


def _without_git(launch: Launch, baseline: Baseline, since: float | None) -> Changes:
    earlier = earlier_attempts(launch)
    if earlier and earlier.changed:
        return Changes(True)
    checkout = checkout_of(launch, _TIME_IN_CHECKOUT)
    if baseline.digest is not None:
        return Changes(checkout.look_without_git().digest != baseline.digest)
    if launch.command.plan is not None and since:  # Only an agent's endings ask, and for them a date is enough.
        return Changes(checkout.look_without_git().newest > since)
    return Changes()


def _with_attempt(launch: Launch, found: Changes) -> Changes:
    at_start = files.read_json(Runtime.of(launch.spec).attempt_baseline)
    digest = _digest(launch, found) if at_start else None
    if not at_start or digest is None:
        return found
    return found._replace(by_this_attempt=digest != at_start.get("digest"))


def _digest(launch: Launch, found: Changes) -> int | None:
    """A number that changes when the run's work does."""
    checkout, snapshot = checkout_of(launch, _TIME_IN_CHECKOUT), found.snapshot
    if snapshot:
        stamps = [checkout.stamp_of(path) for path in sorted(snapshot.left_out)]
        return checksum(snapshot.head, snapshot.entries, snapshot.elsewhere, stamps)
    try:
        return None if found.problem else checkout.look_without_git().digest
    except OSError as error:
        log.info("cannot tell whether this attempt has changed anything: %s", error)
        return None


def take(launch: Launch, baseline: Baseline, scratch: Path, *, final: bool = False) -> Changes:
    """Takes a snapshot of a run in git. Raises OSError.

    Only a `final` one has the work that is set aside and, in a worktree, a tree that can be committed.
    """
    checkout = checkout_of(launch, time_limit(launch.spec.settings))
    traced, allowed = None, partial(is_allowed, launch.spec.settings)
    if launch.spec.settings.worktree:
        worktree = Worktree.of(launch.spec)
        record = worktree.lending()
        if not record or not worktree.exists() or checkout.top != worktree.tree:
            raise GitError(f"{worktree.tree} is no longer a git checkout")
        traced = ancestry.trace(worktree, checkout.git, record.start, record.given.refs)
        sieve = partial(_unfit_for_commit, checkout, launch.spec.settings, Path(record.top), final)
        snapshot = snapshots.take(checkout, baseline, traced.base, scratch, sieve, lasting=final, is_allowed=allowed)
        if final:
            snapshot.write_tree()
            snapshot.add_unseen(checkout, baseline)
            dangling = submodules.dangling(checkout.git, traced.base, snapshot.entries)
            snapshot.left_out |= dict.fromkeys(dangling, LeftOut.DANGLING)
    else:
        snapshot = snapshots.take(checkout, baseline, baseline.head, scratch, too_large_for_patch, is_allowed=allowed)
        # The worker may have committed the user's own edits, or undone them.
        snapshot.entries = [entry for entry in snapshot.entries if checkout.is_work(entry.path, baseline)]
        snapshot.more_paths += [path for path in baseline.dirty if checkout.is_work(path, baseline)]
    if final:
        snapshot.add_set_aside(checkout, baseline)
    # A cache or a file of --setup that the worker has committed is shown until it is taken off the branch.
    changed = any(checkout.is_work(path, baseline) and not snapshot.caches.keeping_out(path) for path in snapshot.paths)
    return Changes(changed or bool(snapshot.elsewhere), None, snapshot, traced)


def too_large_for_patch(path: str, info: os.stat_result) -> LeftOut | None:
    return LeftOut.OVER_16_MIB if info.st_size > patch.FILE_LIMIT else None


def _unfit_for_commit(
    checkout: Checkout, settings: Settings, users_top: Path, final: bool, path: str, info: os.stat_result
) -> LeftOut | None:
    if stat.S_ISLNK(info.st_mode):
        is_stray = is_stray_link(checkout.directory, users_top, path, os.readlink(checkout.directory / path))
        return LeftOut.STRAY_LINK if is_stray and not is_allowed(settings, path) else None
    if not final:
        return too_large_for_patch(path, info)
    if info.st_size <= FORGE_LIMIT or is_allowed(settings, path):
        return None
    is_in_lfs = split_paths(checkout.git.run("check-attr", "-z", "filter", "--", path))[-1] == "lfs"
    return None if is_in_lfs else LeftOut.OVER_100_MIB


def leads_out(path: str, target: str) -> bool:
    """Whether a link at this path of a repository leads out of it."""
    return os.path.isabs(target) or PurePath(os.path.normpath(PurePath(path).parent / target)).parts[:1] == ("..",)


def is_stray_link(tree: Path, users_top: Path, path: str, target: str) -> bool:
    """Whether a link only borrows from this host, as one from node_modules to the user's checkout does."""
    real = Path(os.path.realpath(tree / PurePath(path).parent / target))
    if not leads_out(path, target) or real.is_relative_to(tree):
        return False
    return real.is_relative_to(users_top) or os.path.isdir(real)


def is_allowed(settings: Settings, path: str) -> bool:
    """Whether --allow-commit names a path, or a folder that it is in."""
    names = [path, *map(str, PurePath(path).parents)]
    patterns = [os.path.normpath(pattern) for pattern in settings.allow_commit]
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names for pattern in patterns)


def note_by_products(
    launch: Launch, before: WorkSnapshot, *, but_tracked: bool = False, committed: bool = False
) -> None:
    """Records that what --verify or a hook has written since a worktree's snapshot is no work.

    Once the work is `committed`, that includes their edits to it.
    """
    worktree, checkout = Worktree.of(launch.spec), checkout_of(launch, time_limit(launch.spec.settings))
    baseline = worktree.baseline()
    if not baseline:
        return
    work = {*before.left_out, *(each.path for each in before.unseen)}
    if "." in work:  # It is not known which of the ignored files the worker wrote.
        return
    try:
        if not committed:
            # What an unfinished merge has brought differs from HEAD, though not from the base.
            brought = before.git.differences(before.head, before.write_tree())
            work.update(before.paths, (entry.path for entry in brought))
        status = checkout.git.listing().entries()
        written = [entry.path for entry in status if entry.unstaged == UNTRACKED or not but_tracked]
        written += [each.path for each in unseen.find(checkout, checkout.git, baseline, work, before.caches)]
        new = [path for path in written if path not in work and path != "." and checkout.is_work(path, baseline)]
        if new:
            stamps = {path: checkout.stamp_of(path) for path in new}
            worktree.save_baseline(baseline._replace(by_products=(baseline.by_products or {}) | stamps))
    except OSError as error:
        log.warning("what --verify or a hook has written counts as the run's work: %s", error)
