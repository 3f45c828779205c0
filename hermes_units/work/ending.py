"""Records the snapshot in which an attempt has ended: in the summary, as a patch, and for the next attempt."""

import logging
import os

from hermes_units.core.outcomes import Outcome
from hermes_units.core.records import State
from hermes_units.core.summary import Summary
from hermes_units.core.text import printable, shorten, some, valid_utf8, visible
from hermes_units.store import handover
from hermes_units.store.handover import Handover
from hermes_units.store.launch import Launch
from hermes_units.store.run_files import RunFile
from hermes_units.store.stored_run import Run
from hermes_units.system import files, threads
from hermes_units.work import caches, changes, checkpoints, lacking_source, patch, worktree_end
from hermes_units.work.changes import Changes
from hermes_units.work.left_out import LeftOut
from hermes_units.work.snapshots import WorkSnapshot
from hermes_units.work.worktree import Worktree

log = logging.getLogger(__name__)

_LISTED_FILES = 200
_NAMED_IN_WARNING = 5
_PATCH_TIME = 60.0
_VERIFY_OUTPUT = 8000


def record(run: Run, launch: Launch, state: State, found: Changes, summary: Summary) -> None:
    """Fills in what the summary says of the run's work, and keeps or removes its worktree."""
    try:
        _record(run, launch, state, found, summary)
    except Exception as error:  # The run must get its summary all the same.
        log.info("recording the work has failed", exc_info=True)
        summary.warnings.append(f"its work could not be recorded: {error!r}; look in {launch.spec.place.tree}")


def _record(run: Run, launch: Launch, state: State, found: Changes, summary: Summary) -> None:
    if not found.snapshot and not found.problem and _has_unmeasured_worktree(launch):
        found = changes.measure(launch, None)
    summary.warnings += filter(None, [found.problem])
    snapshot = found.snapshot
    if snapshot:
        paths = snapshot.paths
        summary.base = snapshot.base or summary.base
        summary.changed_paths, summary.changed_files = len(paths), paths[:_LISTED_FILES]
        if snapshot.elsewhere:
            places = some(snapshot.elsewhere, _NAMED_IN_WARNING)
            summary.warnings.append(f"some of the run's work is not checked out; it is in {places}")
        if links := some(path for path, why in snapshot.left_out.items() if why is LeftOut.STRAY_LINK):
            summary.warnings.append(f"{links} is no work, and is left out: {LeftOut.STRAY_LINK.text}")
        if made := some(sorted(path for path in snapshot.unignored_caches if not path.endswith(caches.BYTECODE))):
            summary.warnings.append(f"{made} is no work, and is left out: {LeftOut.CACHE.text}")
        if paths:
            _save_patch(run, launch, snapshot, summary)
    if lost := checkpoints.lost_work(run, snapshot):
        summary.warnings.insert(0, lost)  # The report shows only the first few.
    left = _handover(run, launch, state, found, summary)
    if launch.spec.settings.worktree:
        left = worktree_end.finish(launch, state, found, summary, left)
    files.remove_tree(changes.scratch_of(launch))
    has_begun = state.launched or snapshot is not None
    if has_begun and (left.changed or summary.worktree or left.running or left.verify_output or left.did_nothing):
        handover.save(run, left)


def _has_unmeasured_worktree(launch: Launch) -> bool:
    """True after a stop just before the worker, and after a reboot that has taken the news of its start."""
    if not launch.spec.settings.worktree:
        return False
    worktree = Worktree.of(launch.spec)
    lending = worktree.lending()
    return lending is not None and lending.is_private and worktree.is_ready()


def _save_patch(run: Run, launch: Launch, snapshot: WorkSnapshot, summary: Summary) -> None:
    """Stores the patch. A success needs no rescue, so its patch is only there for `diff`, and is not in the summary."""
    succeeded, tree = summary.outcome is Outcome.SUCCEEDED, launch.spec.place.tree
    target = run.dir / (RunFile.RESULT if succeeded else RunFile.CHANGES)

    def save() -> patch.Patch | str:
        try:
            if not succeeded and not launch.spec.settings.worktree and (baseline := changes.stored_baseline(launch)):
                snapshot.add_unseen(changes.checkout_of(launch, timeout=10), baseline)
            made = patch.make(snapshot, to_rescue=not succeeded)
            if made.text:
                files.write_atomic(target, made.text, durable=not succeeded)
        except OSError as error:
            return str(error)
        return made

    too_slow: patch.Patch | str = "it took too long"
    made = threads.within(_PATCH_TIME, save, too_slow)
    if isinstance(made, str):
        warning = f"{target.name} could not be saved: {made}; the changes are still in {tree}"
    else:
        warning, summary.changed_lines = _what_it_lacks(made, tree), made.count_lines()
        if made.text and not succeeded:
            summary.diff = str(target)
    if warning and succeeded:
        log.info("%s", warning)
    elif warning:
        summary.warnings.append(warning)


def _what_it_lacks(made: patch.Patch, tree: str) -> str:
    if not made.left_out:
        return ""
    # Most builds write ignored files, so those are the least news.
    first = sorted(made.left_out.items(), key=lambda each: (each[1] is LeftOut.IGNORED, each[0]))[:_NAMED_IN_WARNING]
    named = ", ".join(f"{shorten(printable(path), 200)} ({why.text})" for path, why in first)
    if more := len(made.left_out) - len(first):
        named += f" and {more} more"
    if made.text:
        return f"changes.diff leaves out {named}; look in {tree}"
    return f"there is no changes.diff, since it cannot hold {named}; look in {tree}"


def _handover(run: Run, launch: Launch, state: State, found: Changes, summary: Summary) -> Handover:
    snapshot, earlier = found.snapshot, changes.earlier_attempts(launch) or Handover()
    return Handover(
        changed=bool(found.changed),
        base=summary.base,
        head=snapshot.head if snapshot else None,
        work=snapshot.paths if snapshot else earlier.work,
        lacking=lacking_source.of(Worktree.of(launch.spec), snapshot) if snapshot and found.ancestry else [],
        running=[launch.masker().without_secrets(call) for call in state.open_calls],
        verify_output=_verify_output(run, launch, state) if state.verify_offset is not None else "",
        did_nothing=state.did_nothing,
    )


def _verify_output(run: Run, launch: Launch, state: State) -> str:
    """The end of what --verify printed.

    It is masked, since it goes to a model. More is read than is kept, as a cut may leave half a secret.
    """
    if not run.has_launch():  # After a reboot we no longer know which values are secret.
        return handover.load(run).verify_output
    try:
        with open(files.open_regular(run.log), "rb") as file:
            size, start = os.fstat(file.fileno()).st_size, state.verify_offset or 0
            file.seek(max(start if start <= size else 0, size - 8 * _VERIFY_OUTPUT))
            text = launch.masker().without_secrets(file.read().decode(errors="surrogateescape"))
    except OSError as error:
        return f"(it cannot be read: {error.strerror})"
    return visible(valid_utf8(text))[-_VERIFY_OUTPUT:]
