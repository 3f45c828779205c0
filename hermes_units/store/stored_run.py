"""One run's files. store/lifecycle.py tells its stage, and store/view.py its summary as of now."""

import json
import logging
import os
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hermes_units.core import names, parsers
from hermes_units.core.job import Spec
from hermes_units.core.masking import Masker
from hermes_units.core.records import State
from hermes_units.core.summarise import summarise
from hermes_units.core.summary import Summary
from hermes_units.store import formats
from hermes_units.store.run_files import RunFile
from hermes_units.store.runtime import Runtime
from hermes_units.system import accounts, cgroups, files, procs

log = logging.getLogger(__name__)

TICKETS = "waiting"  # The folder of a pool that holds its queue.
SLOTS = "slots"  # The folder of a pool that names its running runs.
LINKED = (RunFile.LOG, RunFile.SUMMARY, RunFile.SUMMARY_ENV)
# Freed just before the next attempt and the summary are written, so that a full disk still has room for them.
_RESERVE = 256 * 1024


class Run:
    """One run's place on the disk. Under root, another account's run is touched only within `as_owner()`."""

    def __init__(self, root: Path, name: str, run_id: str, uid: int | None = None) -> None:
        self.root, self.name, self.id = root, name, run_id
        self.uid = os.geteuid() if uid is None else uid
        self.dir = root.joinpath(name, run_id)
        self.log = self.dir / RunFile.LOG
        self.recording = self.dir / RunFile.RECORDING
        # It exists until the run has been released, and is locked by whoever is in charge of the run.
        self.marker = root.joinpath(".live", run_id)

    @staticmethod
    def of(spec: Spec) -> "Run":
        run = Run(Path(spec.place.work_root), spec.name, spec.id)
        run.spec = spec
        return run

    @staticmethod
    def at(directory: str) -> "Run":
        path = Path(directory)
        return Run(path.parents[1], path.parent.name, path.name)

    @staticmethod
    def at_marker(marker: Path, uid: int | None = None) -> "Run | None":
        try:
            spec = formats.load_spec(files.read_json(marker))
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
        """The run's record. Its secrets are masked, unless this object was made from a launch."""
        for path in (self.marker, self.dir / RunFile.RECORD):
            try:
                spec = formats.load_spec(files.read_json(path))
                # Where the record lies counts for more than what it says.
                place = replace(spec.place, work_root=str(self.root), uid=self.uid)
                spec = replace(spec, id=self.id, name=self.name, place=place)
                summarise(spec, State(), None)  # Its settings must have usable types too.
                parsers.tag((settings := spec.settings).pool)
                if not all(0 <= time < 1e10 for time in (settings.timeout, settings.idle, settings.kill_after)):
                    raise ValueError("an impossible time")
                return spec
            except (ValueError, TypeError, AttributeError, OverflowError) as error:
                log.debug("%s is not a usable record: %s", path, error)
        return None

    def reload(self) -> None:
        """Forgets a record from an earlier boot, since a queued run may have been placed again."""
        if not self.is_of_this_boot():
            for cached in ("spec", "runtime"):
                vars(self).pop(cached, None)

    def brief(self) -> str | None:
        """Reads the stored brief, which lacks its secrets. Raises OSError."""
        if not self.spec or not self.spec.settings.brief:
            return None
        return files.read_bytes(self.dir / RunFile.BRIEF, 64 * files.MIB).decode(errors="surrogateescape")

    @property
    def inputs(self) -> Path:
        """The file that store/saved_inputs.py keeps for a queued run."""
        return self.dir / RunFile.INPUTS

    @property
    def layer(self) -> Path:
        """The folder that holds what a confined run has written to its home."""
        return self.dir / RunFile.LAYER

    def has_launch(self) -> bool:
        return self.is_of_this_boot() and os.path.exists(self.runtime.launch)

    @cached_property
    def runtime(self) -> Runtime:
        return Runtime.of(self.spec) if self.spec else Runtime(self.dir / "no-runtime")

    @cached_property
    def ticket(self) -> Path:
        """The file that is the run's place in the queue."""
        if not self.spec:
            return self.root.joinpath(".pools", "default", TICKETS, self.id)
        return formats.ticket(self.spec) or self.root.joinpath(".pools", self.spec.settings.pool, TICKETS, self.id)

    def cgroup(self, unit: str) -> Path | None:
        if not self.spec or not self.spec.place.manager:
            return None
        return cgroups.of_manager(self.spec.place.manager, self.uid) / names.SLICE / unit

    def sync_record(self) -> None:
        """Forces the record onto the disk. After a power cut, the marker is how the run is found and ended."""
        paths = [self.dir / RunFile.RECORD, self.marker]
        if self.inputs.exists():  # A queued run must be whole, since it is still to start.
            paths += [self.dir / RunFile.BRIEF, self.inputs, self.ticket]
            paths += [self.dir, self.ticket.parent, self.marker.parent]
        for path in paths:
            files.sync(path)

    def link_as_latest(self) -> None:
        folder = self.dir.parent
        for name in LINKED:
            if not os.path.islink(link := f"{folder}/{name}"):
                with suppress(FileNotFoundError):  # What the baseline script left under this name.
                    os.rename(link, f"{link}.old")
                files.point_link(link, f"latest/{name}")
        files.point_link(folder / "latest", self.id)

    def is_of_this_boot(self) -> bool:
        return self.spec is not None and self.spec.place.boot_id == procs.boot_id()

    def state(self) -> State:
        data = files.read_json(self.runtime.state) or files.read_json(self.dir / RunFile.STATE)
        return formats.load_state(data or {})

    def save_state(self, state: State, masker: Masker, *, keep: bool = False) -> None:
        """Saves the state in tmpfs and, with `keep`, also where a power cut cannot take it."""
        try:
            files.write_json(self.runtime.state, masker.deep(formats.dump_state(state)))
        except OSError as error:
            log.info("the run's state goes to its directory, not to %s: %s", self.runtime.path, error.strerror)
            files.remove(self.runtime.state)  # Readers would take it for the latest.
            keep = True
        if keep:
            try:
                self.keep_state(state, masker)
            except OSError as error:
                log.info("cannot save the run's state in %s: %s", self.dir, error.strerror)

    def keep_state(self, state: State, masker: Masker, *, durable: bool = False) -> None:
        """Saves the state in the run's directory. Raises OSError."""
        # A queued run can read `not-started` after a power cut, so its start must be on the disk.
        durable = durable or bool(self.spec and self.spec.queued)
        files.write_json(self.dir / RunFile.STATE, masker.deep(formats.dump_state(state)), durable=durable)
        if durable:
            files.sync(self.dir)

    def reserve_space(self) -> None:
        try:
            with open(files.open_regular(self.dir / RunFile.RESERVE, os.O_WRONLY | os.O_CREAT), "wb") as file:
                os.posix_fallocate(file.fileno(), 0, _RESERVE)
        except OSError as error:
            log.info("no room is reserved for the summary: %s", error.strerror)

    def free_reserve(self) -> None:
        files.remove(self.dir / RunFile.RESERVE)

    def summary(self) -> Summary | None:
        """The stored summary, or None until the run has written one."""
        with suppress(ValueError):  # It has none yet, or a damaged one; `view` says which.
            data = files.read_json(self.dir / RunFile.SUMMARY) or files.read_json(self.runtime.summary)
            summary = formats.load_summary(data)
            summary.id, summary.name = self.id, self.name
            return None if summary.live else summary
        return None

    def save_summary(self, summary: Summary) -> bool:
        """Writes the summary. False if the work root would not take it; it then waits in the runtime directory."""
        data = json.dumps(summary.to_json(), indent=1).encode() + b"\n"
        self.free_reserve()
        for _ in range(2):  # The directory may be deleted under us.
            try:
                files.make_private_dirs(self.dir)
                if not os.path.lexists(self.dir.parent / "latest"):
                    self.link_as_latest()
                files.write_atomic(self.dir / RunFile.SUMMARY_ENV, summary.to_env(), durable=True)
                files.write_atomic(self.dir / RunFile.SUMMARY, data, durable=True)
                files.sync(self.dir)
                return True
            except OSError as error:
                log.info("cannot write the summary to %s: %s", self.dir, error.strerror)
        try:
            files.write_atomic(self.runtime.summary, data)
        except OSError as error:
            log.warning("the summary of %s is only in the journal: %s", self.id, error.strerror)
        return False
