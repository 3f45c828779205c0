"""The stages of a run, the one function that tells them, and each transition. docs/architecture.md draws them.

No file says "running", since a crash would leave it lying. A run is live while its ticket is in the queue, a process
holds the lock on its marker, or systemd has its units, and the kernel takes the last two away by itself.
"""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from hermes_units.core import names, references
from hermes_units.core.job import Job, Spec
from hermes_units.core.masking import Masker
from hermes_units.core.outcomes import Verdict
from hermes_units.core.records import State
from hermes_units.store import formats, remote, rounds, run_log, saved_inputs
from hermes_units.store.launch import Launch, WorkerCommand
from hermes_units.store.run_files import RunFile
from hermes_units.store.runtime import Runtime, marks_of
from hermes_units.store.stored_run import LINKED, SLOTS, Run
from hermes_units.system import files

AnyJob = TypeVar("AnyJob", bound=Job)
# Paths and names by which a stored run is found and placed, before its secrets are back.
READ_WITHOUT_SECRETS = {
    *("name", "repo", "brief", "env_file", "work_root", "backend", "worker", "progress"),
    *("pool", "batch", "after", "base", "partition", "cluster_store"),
}


class Stage(StrEnum):
    QUEUED = "queued"  # It waits for its turn, and has no process.
    REMOTE = "away"  # It has been sent to a cluster, and has these stages over again on its node.
    STARTING = "starting"  # A client or its watchdog is in charge, and the worker has not begun.
    RUNNING = "running"
    ENDING = "ending"  # Its verdict is known, and the kill or the summary is under way.
    LOST = "lost"  # Whoever was in charge has died. finish/recover.py writes its summary.
    OVER = "over"


def stage_of(run: Run) -> Stage:
    """Tells the run's stage, and writes nothing."""
    if is_queued(run):
        return Stage.QUEUED
    if remote.is_remote(run):
        return Stage.REMOTE
    if not is_live(run):
        return Stage.LOST if os.path.lexists(run.marker) else Stage.OVER
    state = run.state()
    return Stage.ENDING if state.verdict else Stage.RUNNING if state.pid else Stage.STARTING


def is_queued(run: Run) -> bool:
    if not run.spec or not os.path.exists(run.ticket) or os.path.exists(run.runtime.taken):
        return False
    return run.inputs.exists() or run.has_launch()


def is_live(run: Run) -> bool:
    """Whether the run is in a stage before LOST and OVER. It reads no state, so it is the cheaper question."""
    # The ticket and the lock hand over in both directions, so the ticket is read on both sides of the lock.
    if not os.path.lexists(run.marker):
        return remote.is_remote(run)
    return is_queued(run) or has_units(run) or files.is_locked(run.marker) or is_queued(run) or has_units(run)


def has_units(run: Run) -> bool:
    """Whether systemd still runs one of the run's units, or is about to start its watchdog again."""
    if not run.is_of_this_boot() or not run.spec or not run.spec.unit:
        return False
    units = run.spec.unit, names.verify_unit(run.id), names.watchdog_unit(run.id)
    return any(path and os.path.exists(path) for path in map(run.cgroup, units)) or run.runtime.pipes_are_open()


def hold(run: Run, *, alone: bool = False) -> int | None:
    """Locks the marker, which keeps the run live. None if it is over or, with `alone`, if anybody else holds it."""
    try:
        fd = files.open_to_lock(run.marker)
    except FileNotFoundError:
        return None
    kind = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
    # Others take the lock for an instant, to see whether it is held.
    if files.wait_until(lambda: files.try_lock(fd, kind), 0.02 if alone else 60) and run.marker.exists():
        return fd
    os.close(fd)
    return None


@contextmanager
def accept(run: Run, launch: Launch) -> Iterator[int]:
    """To STARTING: writes the record, makes it the name's latest, and holds the run for the length of the block."""
    spec, brief = without_secrets(launch.spec, launch.inputs.brief, launch.inputs.secrets)
    record = _record_of(spec)
    files.make_private_dirs(run.marker.parent)
    draft = run.marker.with_name(f".{run.id}")
    fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_SH)
            files.write_all(fd, record)
            os.rename(draft, run.marker)
            if spec.queued:  # Its command is prepared when its turn comes.
                run.runtime.save(replace(launch, command=WorkerCommand([], {})))
                files.make_private_dirs(run.dir)
                saved_inputs.save(run, launch.inputs, launch.warnings)
            else:
                run.runtime.save(launch)
            _write_directory(run, spec, record, brief)
        except BaseException:
            files.remove(draft)
            erase(run)
            raise
        yield fd
    finally:
        os.close(fd)


def without_secrets(job: AnyJob, brief: str | None, secrets: Mapping[str, str]) -> tuple[AnyJob, str | None]:
    """Returns a job and its brief as they are stored, with references in place of their secrets."""
    texts = {key: value for key, value in job.given.items() if key not in READ_WITHOUT_SECRETS}
    stored, taken_out = references.take_out({"given": texts, "brief": brief}, secrets)
    return replace(job, given=job.given | stored["given"], references=taken_out), stored["brief"]


def record_remote(run: Run, spec: Spec, brief: str | None, *, is_latest: bool = True) -> None:
    """Writes the record of a run on a cluster, which has no secrets. `remote.save` then makes it REMOTE."""
    _write_directory(run, spec, _record_of(spec), brief, is_latest=is_latest)


def _record_of(spec: Spec) -> bytes:
    return json.dumps(formats.dump_spec(spec)).encode() + b"\n"


def _write_directory(run: Run, spec: Spec, record: bytes, brief: str | None, is_latest: bool = True) -> None:
    files.make_private_dirs(run.dir)
    run.log.touch(0o600)
    if brief is not None:
        files.write_atomic(run.dir / RunFile.BRIEF, brief.encode(errors="surrogateescape"))
    files.write_atomic(run.dir / RunFile.RECORD, record)
    rounds.join(run, spec)  # First, so that no run that its name leads to is missing from its batch.
    if is_latest:
        run.link_as_latest()


def place_again(run: Run, launch: Launch, hold: int) -> None:
    """Gives a queued run a launch for this boot. `hold` is its marker, which the caller has locked alone."""
    assert run.spec
    run.spec = replace(run.spec, place=launch.spec.place)
    run.runtime = Runtime.of(run.spec)
    record = _record_of(run.spec)
    files.write_atomic(run.dir / RunFile.RECORD, record, durable=True)
    # In place, since the lock is on this file. Whoever reads half of it goes on to run.json.
    os.ftruncate(hold, os.pwrite(hold, record, 0))
    run.runtime.save(launch)


def leave_queue(run: Run, *, deleted: bool = False) -> bool:
    """QUEUED to STARTING, for just one of all who try. With `deleted`, for a run whose ticket or marker is gone.

    Once the caller has synced the run's directory, no power cut puts it back in the queue.
    """
    if not deleted and not is_queued(run):
        return False
    try:
        run.runtime.taken.touch(0o600, exist_ok=False)  # In tmpfs, as the disk may fail.
    except FileNotFoundError:  # Nobody has taken it up since a reboot.
        if not files.remove(run.inputs):
            return False
    except OSError:
        return False
    files.remove(run.inputs)
    files.remove(run.ticket)
    return True


def vacate(spec: Spec) -> None:
    """Gives up what other runs may be waiting for: the run's slot, and its turn in its working tree."""
    files.remove(Path(spec.place.work_root, ".pools", spec.settings.pool, SLOTS, spec.id))
    files.remove(marks_of(spec) / spec.id)


def erase(run: Run) -> None:
    """Removes every trace of a run that has not started, as if it had never been submitted."""
    folder = run.dir.parent
    files.remove(run.ticket)
    if run.spec:
        vacate(run.spec)
        rounds.leave(run, run.spec)
    files.remove_tree(run.runtime.path)
    files.remove_tree(run.dir)
    files.remove(run.marker)
    if files.link_of(folder / "latest") != run.id:
        return
    if others := list(filter(names.is_id, files.names_in(folder))):
        run.sibling(max(others)).link_as_latest()
        return
    for link in ("latest", *LINKED):
        files.remove(folder / link)
    with suppress(OSError):  # It holds a file of the user's.
        folder.rmdir()


def begin(run: Run, state: State, pid: int, masker: Masker) -> None:
    """STARTING to RUNNING."""
    state.pid = pid
    run.save_state(state, masker, keep=True)


def decide(run: Run, state: State, verdict: Verdict, masker: Masker) -> None:
    """To ENDING. It comes before any kill, since a unit's own result does not say why it ended."""
    state.verdict = verdict
    run.save_state(state, masker)


@contextmanager
def take_over(run: Run) -> Iterator[bool]:
    """LOST to ENDING, for the length of the block. Gives False if the run is not lost, or somebody else has it."""
    if (fd := hold(run, alone=True)) is None:
        yield False
        return
    try:
        run.reload()
        if is_lost := not is_queued(run) and not has_units(run):
            files.remove(run.ticket)
            files.remove(run.inputs)
            if not run.is_of_this_boot():  # Not every host empties /tmp, and nothing may run again by itself.
                files.remove(run.runtime.launch)
                _restore_summary(run)
        yield is_lost
    finally:
        os.close(fd)


def _restore_summary(run: Run) -> None:
    """Saves a summary that a full disk had kept in tmpfs until the reboot, so that the run does not end twice."""
    if not run.summary() and (summary := run_log.logged_summary(run.id, run.uid)):
        run.save_summary(summary)


def release(run: Run) -> None:
    """ENDING to OVER, once the summary is saved. It frees the name."""
    files.remove(run.dir / RunFile.STATE)
    files.remove_tree(run.runtime.path)
    files.remove(run.marker)
