"""The watchdog's side of the systemd backend. systemd owns the deadline and the kill."""

import logging
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hermes_units.backends import deadline, restarts, sandbox, units
from hermes_units.backends.properties import is_on
from hermes_units.backends.scopes import Scopes
from hermes_units.backends.worker import HOUSEKEEPING, PATIENCE, Adopted, Worker
from hermes_units.core import names
from hermes_units.core.errors import Refusal
from hermes_units.core.job import Spec
from hermes_units.core.outcomes import Exit, Outside
from hermes_units.system import bus, cgroups, journal, procs
from hermes_units.system.files import wait_until
from hermes_units.system.notify import notify

log = logging.getLogger(__name__)

_OVER = ("inactive", "failed")
_UNMEASURED = (None, bus.INFINITY)
_FIRST_SETUP_FAILURE = 200  # From here up, an exit status is that of systemd's own steps before the exec.
_TIMESTAMPS = [f"{name}TimestampMonotonic" for name in ("ActiveEnter", "ActiveExit", "InactiveEnter")]
_LOGGED_EXIT, _LOGGED_OOM_KILL = "98e322203f7a4ed290d09fe03c09fe15", "fe6faa94e7774663a0da52717891d8ef"
_LOGGED_OOMD_KILL = "d989611b15e44c9dbf31e3c81256e4ed"


class SystemdWorker(Worker):
    lateness = 2.0

    def __init__(self, spec: Spec, step: str = "worker", *, again: bool = False) -> None:
        """`again` says that the step has run before, so that its unit is still loaded."""
        assert spec.place.manager and spec.unit
        self._again = again
        self._spec, self._step, self._kind = spec, step, spec.place.manager
        self._unit = spec.unit if step == "worker" else names.verify_unit(spec.id)
        self._in_journal = journal.about_unit(spec.place.manager, self._unit)
        self._interface = self._unit.rpartition(".")[2].title()
        self._slice = cgroups.of_manager(spec.place.manager, spec.place.uid) / names.SLICE
        self._cgroup = self._slice / self._unit
        self._scopes = Scopes(spec, self._cgroup)
        self._measured = Exit()
        self._slice_oom_kills = cgroups.counter(self._slice, "memory.events", "oom_kill")
        self._events: int | None = None
        self._cgroup_fd: int | None = None
        self._ending = self._failure = ""
        self._asked = self._stop_taken = False
        self._timeout = spec.settings.timeout
        self.outlives_us = restarts.is_possible(spec)
        self._seen: dict[str, Any] = {}  # The worker's unit, at our last look.
        self._end_properties = ["Unit.LoadState", "Unit.ActiveState", "Service.ExecMainCode", "Service.ExecMainStatus"]
        self._end_properties += [f"{self._interface}.{name}" for name in ("Result", "CPUUsageNSec", "MemoryPeak")]
        if self._interface == "Scope":
            self._end_properties += [f"Unit.{name}" for name in _TIMESTAMPS]

    def check_tools(self) -> None:
        try:
            bus.library()
        except bus.BusError as error:
            raise Refusal(str(error), "reinstall hermes-units with its dependencies") from None

    def start(self) -> None:
        self._scopes.follow()
        notify("READY=1")
        try:
            bus.library()  # Now, while the worker starts, and while the package is certainly installed.
        except bus.BusError as error:
            log.warning("the worker's exit status will be lost: %s", error)
        if self._step != "worker" and not self._asked:
            self._asked = True
            try:
                manager = bus.Manager(self._kind)
                manager.start_transient(self._unit, units.worker(self._spec, self._step), {})
                if self._again:
                    manager.start(self._unit)
            except bus.BusError as error:
                self._failure = str(error)

    def adopt(self) -> Adopted | None:
        try:
            unit = self._read(60, "Service.ExecMainPID", "Service.ExecMainCode", "Unit.ActiveEnterTimestampMonotonic")
        except bus.BusError as error:
            raise OSError(str(error)) from None
        if not unit["ActiveEnterTimestampMonotonic"]:
            return None
        self._asked = True
        return Adopted(unit["ExecMainPID"], unit["ActiveEnterTimestampMonotonic"] / 1e6, bool(unit["ExecMainCode"]))

    def move_deadline(self, timeout: float) -> None:
        self.ping("moving the deadline", HOUSEKEEPING)
        try:
            deadline.move(self._kind, self._unit, timeout)
        except bus.BusError as error:
            raise OSError(str(error)) from None
        self._timeout = timeout

    def has_failed_to_start(self) -> str | None:
        try:
            # The job first: each is read apart, and a unit whose job is still to run is inactive too.
            unit = self._read(1, "Unit.Job", "Unit.ActiveState", "Service.ExecMainStatus", f"{self._interface}.Result")
        except bus.BusError as error:
            log.debug("cannot tell yet whether %s has failed to start: %s", self._unit, error)
            return self._failure or None
        if self._failure:
            return self._failure
        if unit["ActiveState"] not in _OVER or unit["Job"][0]:
            return None
        code = unit["ExecMainStatus"]  # A scope has none.
        if not code:
            return f"systemd could not start {self._unit} (result {unit['Result']})"
        fact = f"systemd could not start {self._unit} (result {unit['Result']}, status {code})"
        if code < _FIRST_SETUP_FAILURE:
            return fact
        return f"{fact}: {self._logged_error()}"

    def _logged_error(self) -> str:
        """Reads from the journal why systemd could not start the worker.

        The status names only the step. Which path or setting failed is in the journal.
        """
        errors: list[dict[str, Any]] = []

        def has_logged() -> bool:
            errors.extend(journal.read([self._in_journal, "PRIORITY=3"], timeout=3))
            return bool(errors)

        try:
            wait_until(has_logged, 1)
        except (OSError, ValueError) as error:
            log.info("cannot read from the journal why the unit failed: %s", error)
        if not errors:
            return "check --property and the drop-ins, and see the unit's journal"
        return journal.brief(errors[0]).removeprefix(f"{self._unit}: ")

    def ping(self, status: str, allowance: float | None = None) -> None:
        limit = round(max(allowance or 0, self._spec.settings.watchdog_sec) * 1e6)
        assignments = [f"WATCHDOG_USEC={limit}", "WATCHDOG=1", f"STATUS={status}"]
        if allowance:
            assignments.append(f"EXTEND_TIMEOUT_USEC={round(allowance * 1e6)}")
        notify(*assignments)

    def members(self) -> list[int]:
        return [*cgroups.members(self._cgroup), *self._scopes.members()]

    def escapees(self) -> list[int]:
        """Returns the run's processes outside its unit, which systemd would not end."""
        self._scopes.look(now=True)
        return self._scopes.members()

    def keep_track(self, *, now: bool = False) -> None:
        self._scopes.look(now=now)

    def check_sandbox(self, unconfined: Sequence[str]) -> None:
        """Warns of sandbox settings that systemd has skipped.

        For drop-ins, which cover a whole host. The exec step itself refuses a --property that does not bind.
        """
        if self._interface == "Scope":
            return
        suspects = [f"Service.{name}" for name, means in sandbox.MEANS.items() if means in unconfined]
        try:
            if not self._read(0.2, "Unit.DropInPaths")["DropInPaths"]:
                return
            given = self._read(0.2, *suspects)
        except bus.BusError as error:
            log.info("cannot check that the worker's drop-ins bind: %s", error)
            return
        skipped = [name for name, value in given.items() if is_on(value)]
        if skipped:
            log.warning("systemd cannot enforce %s of a drop-in here; the worker runs without", ", ".join(skipped))

    def terminate(self, *, unhealthy: bool) -> None:
        # Either one takes the watchdog's unit out of `active`, at which BindsTo= stops a worker that has it.
        if not self._ending:
            self._ending = "WATCHDOG=trigger" if unhealthy else "STOPPING=1"
        notify(self._ending)
        self._stop_unit()
        self._scopes.look(now=True)
        procs.send(self._scopes.members(), signal.SIGTERM)

    def _stop_unit(self) -> None:
        if self.outlives_us and not self._stop_taken:
            self._stop_taken = restarts.stop_worker(self._spec.id, max_wait=0.5)

    def remind(self) -> None:
        if not self._ending:
            return
        self._stop_unit()
        # Not the trigger again: a manager with its service watchdogs turned off ignores that.
        if not self.outside(0.1):
            notify("STOPPING=1")

    def kill(self) -> None:
        for cgroup in (self._cgroup, *self._scopes.scopes()):
            cgroups.kill(cgroup)
        procs.send(self.members(), signal.SIGKILL)

    def outside(self, max_wait: float) -> Outside | None:
        try:
            manager = bus.Manager(self._kind, max_wait)
            watchdog = names.watchdog_unit(self._spec.id), ["Unit.Job", "Unit.ActiveState", "Service.Result"]
            self._seen, own = manager.read_each((self._unit, self._end_properties), watchdog)
            if own["Result"] == "watchdog":
                return Outside.WATCHDOG_TIMEOUT
            if own["Job"][0] or own["ActiveState"] == "deactivating":
                stopping = manager.read(None, ["Manager.SystemState"])["SystemState"] == "stopping"
                return Outside.SHUTDOWN if stopping else Outside.STOP
            if self._seen["Result"] == "timeout" or self._scope_was_ended_at_its_deadline():
                return Outside.DEADLINE
        except bus.BusError as error:
            log.debug("cannot ask systemd whether it is ending the worker: %s", error)
        return None

    def _scope_was_ended_at_its_deadline(self) -> bool:
        """Whether RuntimeMaxSec= has ended the scope.

        A reload forgets a scope's Result=, but not its times. One that empties by itself is inactive at once.
        """
        started, stop_began, stopped = (self._seen.get(name) or 0 for name in _TIMESTAMPS)
        return 0 < self._timeout <= (stop_began - started) / 1e6 and stop_began != stopped

    def awaits_report(self) -> bool:
        return self._interface == "Scope" and not self.reported

    def begun(self, pid: int) -> Sequence[int]:
        self._scopes.worker_began(pid)
        with suppress(FileNotFoundError):  # The worker has ended already, or has no memory controller.
            self._cgroup_fd = os.open(self._cgroup, os.O_RDONLY | os.O_DIRECTORY)
            self._events = os.open(self._cgroup / "memory.events", os.O_RDONLY)
        self.measure()
        return () if self._events is None else (self._events,)

    def measure(self) -> None:
        if self._events is not None:
            with suppress(OSError):  # ENODEV, once systemd has removed the cgroup.
                os.pread(self._events, 4096, 0)  # Arms POLLPRI again.
            kills = cgroups.counter(self._cgroup, "memory.events", "oom_kill")
            peak = cgroups.counter(self._cgroup, "memory.peak")
            if kills is not None:
                self._measured = Exit(oom_kills=kills, memory_peak_bytes=peak or self._measured.memory_peak_bytes)

    def collect(self, max_wait: float = PATIENCE) -> Exit:
        unit = self._seen

        def is_over() -> bool:
            if unit.get("ActiveState") not in _OVER:
                unit.update(self._read(max_wait, *self._end_properties))
            return unit["ActiveState"] in _OVER

        try:
            wait_until(is_over, 10)
        except bus.BusError as error:
            log.warning("cannot read from systemd how the worker ended: %s", error)
        reported = self.reported or Exit()
        death = self._measured._replace(code=reported.code, signal=reported.signal)
        if unit.get("LoadState") != "loaded":
            return death
        if unit["ExecMainCode"] == os.CLD_EXITED:
            death = death._replace(code=unit["ExecMainStatus"])
        elif unit["ExecMainCode"]:
            death = death._replace(signal=unit["ExecMainStatus"])
        if death.rc == 128 + signal.SIGKILL:
            if self._was_killed_by_oomd():
                death = death._replace(oom_killer="systemd-oomd")
            elif death.oom_kills == 0 and self._missed_oom_kill():
                death = death._replace(oom_kills=1)
        if unit["CPUUsageNSec"] not in _UNMEASURED:
            death = death._replace(cpu_s=round(unit["CPUUsageNSec"] / 1e9, 3))
        if unit["MemoryPeak"] and unit["MemoryPeak"] not in _UNMEASURED:
            death = death._replace(memory_peak_bytes=unit["MemoryPeak"])
        return death._replace(unit_result=unit["Result"])

    def _was_killed_by_oomd(self) -> bool:
        """Whether systemd-oomd has killed the worker.

        It marks the cgroup before it kills, and our descriptor outlasts the cgroup. Result= reads only `signal`.
        """
        if self._cgroup_fd is not None:
            return cgroups.has_attribute(self._cgroup_fd, "user.oomd_ooms")
        try:  # It may have killed the watchdog too.
            return bool(journal.read([self._in_journal, f"MESSAGE_ID={_LOGGED_OOMD_KILL}"], timeout=3))
        except (OSError, ValueError) as error:
            log.info("cannot read from the journal who killed the worker: %s", error)
            return False

    def _missed_oom_kill(self) -> bool:
        """Whether the journal tells of an OOM kill.

        systemd can remove the cgroup before we have read its last count.
        """
        if (cgroups.counter(self._slice, "memory.events", "oom_kill") or 0) <= (self._slice_oom_kills or 0):
            return False
        # The slice's count includes other runs. The manager logs this unit's kill, if any, ahead of its exit.
        said: set[str] = set()

        def has_logged_the_exit() -> bool:
            said.update(entry.get("MESSAGE_ID", "") for entry in journal.read([self._in_journal], timeout=3))
            return bool(said & {_LOGGED_EXIT, _LOGGED_OOM_KILL})

        try:
            wait_until(has_logged_the_exit, 2)
        except (OSError, ValueError) as error:
            log.info("cannot read from the journal who killed the worker: %s", error)
        return _LOGGED_OOM_KILL in said or _LOGGED_EXIT not in said

    def _read(self, max_wait: float, *properties: str) -> dict[str, Any]:
        return bus.Manager(self._kind, max_wait).read(self._unit, properties)
