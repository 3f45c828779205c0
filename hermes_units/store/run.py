"""One run's record, and whether the run is still alive."""

import fcntl
import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from hermes_units.core import codec, names
from hermes_units.core.masking import Masker, mask_request
from hermes_units.core.outcomes import Outcome, Verdict
from hermes_units.core.records import Spec, State
from hermes_units.core.summary import Summary, summarise, timestamp
from hermes_units.store import recent
from hermes_units.store.launch import Launch, Runtime
from hermes_units.system import accounts, cgroups, files, procs

log = logging.getLogger(__name__)

LINKED = ("worker.log", "summary.json", "summary.env")
# Freed just before the summary is written, so that a full disk still has room for it.
_RESERVE = 256 * 1024


class Run:
    """Under root, another account's run is touched only within `as_owner()`."""

    def __init__(self, root: Path, name: str, run_id: str, uid: int | None = None) -> None:
        self.root, self.name, self.id = root, name, run_id
        self.uid = os.geteuid() if uid is None else uid
        self.dir = root / name / run_id
        self.log = self.dir / "worker.log"
        # It exists until the run has been released, and is locked by whoever is in charge of the run.
        self.marker = root / ".live" / run_id

    @staticmethod
    def of(spec: Spec) -> "Run":
        run = Run(Path(spec.work_root), spec.name, spec.id)
        run.spec = spec
        return run

    @staticmethod
    def at_marker(marker: Path, uid: int | None = None) -> "Run | None":
        try:
            spec = codec.load(Spec, files.read_json(marker))
            run = Run(marker.parents[1], names.check_name(spec.name), marker.name, uid)
        except ValueError:
            return None
        return run if names.is_id(run.id) else None

    def sibling(self, run_id: str) -> "Run":
        return Run(self.root, self.name, run_id, self.uid)

    def as_owner(self) -> AbstractContextManager[None]:
        return accounts.acting_as(self.uid)

    @cached_property
    def spec(self) -> Spec | None:
        """With its secrets masked, unless this object was made from a launch."""
        for path in (self.marker, self.dir / "run.json"):
            try:
                spec = codec.load(Spec, files.read_json(path))
                spec = spec._replace(id=self.id, name=self.name, work_root=str(self.root), uid=self.uid)
                summarise(spec, State(), None)  # Its settings must have usable types too.
                return spec
            except (ValueError, TypeError, AttributeError) as error:
                log.debug("%s is not a usable record: %s", path, error)
        return None

    @property
    def runtime(self) -> Runtime:
        return Runtime.of(self.spec) if self.spec else Runtime(self.dir / "no-runtime")

    @property
    def ticket(self) -> Path:
        """Its place in the queue."""
        return self.root / ".pools" / (self.spec.settings.pool if self.spec else "default") / "queue" / self.id

    def cgroup(self, unit: str) -> Path | None:
        if not self.spec or not self.spec.manager:
            return None
        return cgroups.of_manager(self.spec.manager, self.uid) / names.SLICE / unit

    @contextmanager
    def create(self, launch: Launch) -> Iterator[int]:
        """Write the record, make it the name's latest, and hold the run for the length of the block."""
        record = json.dumps(mask_request(codec.dump(launch.spec), launch.secrets)).encode() + b"\n"
        files.make_private_dirs(self.marker.parent)
        draft = self.marker.with_name(f".{self.id}")
        fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            try:
                fcntl.flock(fd, fcntl.LOCK_SH)
                files.write_all(fd, record)
                draft.rename(self.marker)
                self.runtime.save(launch)
                recent.note(self.root, self.name, self.id)
                files.make_private_dirs(self.dir)
                self.log.touch(0o600)
                if launch.brief is not None:
                    brief = mask_request(launch.brief, launch.secrets)
                    files.write_atomic(self.dir / "brief", brief.encode(errors="surrogateescape"))
                files.write_atomic(self.dir / "run.json", record)
                self._link()
            except BaseException:
                files.remove(draft)
                files.remove_tree(self.dir)
                self.release()
                raise
            yield fd
            self.sync_record()  # Last, while the watchdog starts. It makes sure of this before the worker runs.
        finally:
            os.close(fd)

    def sync_record(self) -> None:
        """After a power cut, the marker is how the run is found and settled."""
        for path in (self.dir / "run.json", self.marker):
            files.sync(path)

    def _link(self) -> None:
        folder = self.dir.parent
        for name in LINKED:
            link = folder / name
            if not link.is_symlink():
                with suppress(FileNotFoundError):  # What the baseline script left under this name.
                    link.rename(folder / f"{name}.old")
                files.point_link(link, f"latest/{name}")
        files.point_link(folder / "latest", self.id)

    def hold(self, *, alone: bool = False) -> int | None:
        """Lock the marker. None if the run is over or, with `alone`, if anybody else holds it."""
        try:
            fd = files.open_to_lock(self.marker)
        except FileNotFoundError:
            return None
        kind = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
        # Others take the lock for an instant, to see whether it is held.
        if files.wait_until(lambda: files.try_lock(fd, kind), 0.02 if alone else 60) and self.marker.exists():
            return fd
        os.close(fd)
        return None

    def is_queued(self) -> bool:
        if not self.is_of_this_boot() or not os.path.exists(self.ticket):
            return False
        return not os.path.exists(self.runtime.taken) and os.path.exists(self.runtime.launch)

    def take_from_queue(self) -> bool:
        """True for one caller only, who decides the run's fate. That is settled in tmpfs, as the disk may fail."""
        try:
            if taken := self.is_queued():
                self.runtime.taken.touch(0o600, exist_ok=False)
                files.remove(self.ticket)
        except OSError:
            return False
        return taken

    def has_units(self) -> bool:
        units = (self.spec.unit or "", names.verify_unit(self.id), names.watchdog_unit(self.id)) if self.spec else ()
        if not self.is_of_this_boot() or not self.spec or not self.spec.manager:
            return False
        return any(path and os.path.exists(path) for path in map(self.cgroup, units)) or self.runtime.pipes_are_open()

    def is_alive(self) -> bool:
        # The ticket and the lock hand over in both directions, so the ticket is read on both sides of the lock.
        return os.path.lexists(self.marker) and (
            self.is_queued() or self.has_units() or files.is_locked(self.marker) or self.is_queued() or self.has_units()
        )

    def is_of_this_boot(self) -> bool:
        return self.spec is not None and self.spec.boot_id == procs.boot_id()

    def state(self) -> State:
        return codec.load(State, files.read_json(self.runtime.state) or files.read_json(self.dir / "state.json") or {})

    def save_state(self, state: State, masker: Masker, *, keep: bool = False) -> None:
        """With `keep`, also where a power cut cannot take it."""
        data = masker.deep(codec.dump(state))
        try:
            files.write_json(self.runtime.state, data)
        except OSError as error:
            log.info("the run's state goes to its directory, not to %s: %s", self.runtime.path, error.strerror)
            files.remove(self.runtime.state)  # Readers would take it for the latest.
            keep = True
        if keep:
            try:
                # Only a queued run can read `not-started` after a power cut, so only its start must be on the disk.
                durable = bool(self.spec and self.spec.queued)
                files.write_json(self.dir / "state.json", data, durable=durable)
                if durable:
                    files.sync(self.dir)
            except OSError as error:
                log.info("cannot save the run's state in %s: %s", self.dir, error.strerror)

    def reserve_space(self) -> None:
        try:
            with open(files.open_regular(self.dir / ".reserve", os.O_WRONLY | os.O_CREAT), "wb") as file:
                os.posix_fallocate(file.fileno(), 0, _RESERVE)
        except OSError as error:
            log.info("no room is reserved for the summary: %s", error.strerror)

    def summary(self) -> Summary | None:
        """The final one."""
        with suppress(ValueError):  # It has none yet, or a damaged one; `view` says which.
            data = files.read_json(self.dir / "summary.json") or files.read_json(self.runtime.path / "summary.json")
            summary = Summary.from_json(data)
            summary.id, summary.name = self.id, self.name
            return None if summary.live else summary
        return None

    def save_summary(self, summary: Summary) -> bool:
        """False if the work root would not take it; it then waits in the runtime directory."""
        data = json.dumps(summary.to_json(), indent=1).encode() + b"\n"
        files.remove(self.dir / ".reserve")
        for _ in range(2):  # The directory may be deleted under us.
            try:
                files.make_private_dirs(self.dir)
                if not os.path.lexists(self.dir.parent / "latest"):
                    self._link()
                files.write_atomic(self.dir / "summary.env", summary.to_env(), durable=True)
                files.write_atomic(self.dir / "summary.json", data, durable=True)
                files.sync(self.dir)
                return True
            except OSError as error:
                log.info("cannot write the summary to %s: %s", self.dir, error.strerror)
        try:
            files.write_atomic(self.runtime.path / "summary.json", data)
        except OSError as error:
            log.warning("the summary of %s is only in the journal: %s", self.id, error.strerror)
        return False

    def release(self) -> None:
        files.remove(self.dir / "state.json")
        files.remove_tree(self.runtime.path)
        files.remove(self.marker)

    def view(self) -> Summary:
        """What is true now, whatever state the record is in. Writes nothing."""
        with self.as_owner():
            if summary := self.summary():
                return summary
            state = self.state()
            alive = self.is_alive()
            if not alive and (summary := self.summary()):
                return summary
            if not self.spec:
                reason = f"its record in {self.dir} is damaged"
                created = timestamp(names.created_at(self.id))
                return Summary(
                    id=self.id,
                    name=self.name,
                    outcome=Outcome.UNKNOWN,
                    reason=reason,
                    exit_status=125,
                    created_at=created,
                )
            if not alive:
                state.verdict = self.lost_verdict(state)
            elif not state.launched:
                state.extended_s = self.runtime.extension()
            return summarise(self.spec, state, time.monotonic() if alive else None)

    def lost_verdict(self, state: State, detail: str = "") -> Verdict:
        """For a run that is gone and has no summary. A verdict that had been reached still stands."""
        if state.verdict:
            return state.verdict
        restarted = not self.is_of_this_boot()
        why = "the host went down" if restarted else detail or "the watchdog died"
        # A reboot may have lost the note that a run began, unless the run came from the queue.
        provable = self.spec is not None and (self.spec.queued or (not restarted and self.runtime.launch.exists()))
        if state.launched or not provable or not os.path.lexists(self.marker):
            return Verdict(Outcome.UNKNOWN, f"supervision was lost: {why}; side effects are unknown", "lost")
        return self.runtime.stop_request() or Verdict(Outcome.NOT_STARTED, f"{why} before the worker began")
