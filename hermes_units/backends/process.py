"""The process backend: a reaper, forked from the watchdog, does what systemd would.

The reaper is the worker's parent and a child subreaper, so nothing escapes by forking. Each of the two covers for
the other: if the watchdog dies or wedges, the reaper ends the tree and writes the summary; if the reaper dies, the
tree falls to the watchdog, which is a subreaper too.
"""

import math
import os
import resource
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from hermes_units.backends.worker import HOUSEKEEPING, Worker
from hermes_units.core.job import Spec
from hermes_units.core.outcomes import Exit, Outside
from hermes_units.store import code
from hermes_units.store.runtime import Runtime
from hermes_units.system import kernel, procs

# The watchdog's own deadline comes first; the reaper's is for a watchdog that is frozen.
_BACKSTOP = 2.0


def exit_message(status: int) -> str:
    """Returns the line that tells a watchdog of a wait status."""
    return f"exit {os.waitstatus_to_exitcode(status)}"


class Reaper:
    """Forks the reaper, and sends it the watchdog's orders. Make it before any thread starts."""

    def __init__(self, spec: Spec) -> None:
        kernel.become_subreaper()
        orders, self._orders = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        watchdog = os.getpid()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.close(self._orders)
                _ReaperLoop(spec, orders, watchdog).run()
            finally:
                os._exit(0)
        os.close(orders)

    def order(self, line: str) -> None:
        with suppress(BrokenPipeError, BlockingIOError):  # It is dead or frozen, and the watchdog covers for it.
            os.write(self._orders, line.encode() + b"\n")

    @property
    def alive(self) -> bool:
        stat = procs.stat_of(self.pid)
        return stat is not None and stat.alive

    def dismiss(self) -> None:
        procs.send([self.pid], signal.SIGKILL)
        os.waitpid(self.pid, 0)
        procs.end_descendants(grace=0)


class ProcessWorker(Worker):
    report_limit = 60.0  # We can see whether the reaper lives, so a starved one is worth waiting for.

    def __init__(self, reaper: Reaper, step: str = "worker") -> None:
        self._reaper, self._step = reaper, step
        self._asked = False
        self._pid = 0

    def start(self) -> None:
        if not self._asked:
            self._asked = True
            self._reaper.order(f"start {self._step}")

    def has_failed_to_start(self) -> str | None:
        if self.reported or not (self._reaper.alive or self.members()):
            return "the worker's process could not be set up"
        return None

    def begun(self, pid: int) -> Sequence[int]:
        self._pid = pid
        return ()

    def awaits_report(self) -> bool:
        return not self.reported and self._reaper.alive

    def ping(self, status: str, allowance: float | None = None) -> None:
        self._reaper.order(f"ping {allowance or 0}")
        procs.reap_strays(but=self._reaper.pid)

    def members(self) -> list[int]:
        return procs.descendants(self._reaper.pid if self._reaper.alive else os.getpid())

    def terminate(self, *, unhealthy: bool) -> None:
        procs.send(self.members(), signal.SIGTERM)

    def kill(self) -> None:
        procs.kill_with_groups(self.members())

    def move_deadline(self, timeout: float) -> None:
        self._reaper.order(f"timeout {timeout}")

    def outside(self, max_wait: float) -> Outside | None:
        return None

    def collect(self) -> Exit:
        self._reaper.order("ended")
        if self.reported:
            return self.reported
        try:  # If the reaper has died, the worker has become our own child.
            child = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG)
        except ChildProcessError:
            child = None
        if not child:
            return Exit()
        if child.si_code == os.CLD_EXITED:
            return Exit(child.si_status)
        return Exit(signal=child.si_status)


class _ReaperLoop:
    """The reaper's own side: it starts the commands, reaps them, and enforces the deadline if the watchdog cannot."""

    def __init__(self, spec: Spec, orders: int, watchdog: int) -> None:
        self._spec, self._orders, self._watchdog = spec, orders, watchdog
        self._settings, self._runtime = spec.settings, Runtime.of(spec)
        self._command: subprocess.Popen[bytes] | None = None
        self._control: int | None = None
        self._exec_notice: int | None = None  # The exec step's first stdout, which it closes just before the exec.
        self._timeout = spec.settings.timeout or math.inf
        self._deadline = math.inf
        self._ping_due = time.monotonic() + max(spec.settings.watchdog_sec, HOUSEKEEPING)

    def run(self) -> None:
        """Serves the watchdog. If that dies or hangs, ends the tree and has the summary written."""
        procs.set_name("hermes-reaper")
        kernel.become_subreaper()
        result = self._serve()
        procs.end_descendants(self._settings.kill_after)
        argv = code.command(self._spec.place.code, "boot", "recover", str(self._runtime.path))
        # In a child, so that our share of the run's lock lasts until the summary is written.
        subprocess.run(argv, env={"SERVICE_RESULT": result, "PATH": os.defpath}, check=False)
        procs.end_descendants(grace=0)

    def _serve(self) -> str:
        """Returns once the watchdog is lost, with the word that systemd would put in $SERVICE_RESULT."""
        signals = procs.signal_pipe(signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        while True:
            ready = self._wait(signals)
            if self._exec_notice in ready:
                self._deadline = time.monotonic() + self._timeout + _BACKSTOP
                self._exec_notice = None
            if self._orders in ready:
                data = procs.read_ready(self._orders)
                if not data:
                    return "signal"
                for line in data.decode().splitlines():
                    self._obey(line)
            self._reap()
            if time.monotonic() >= self._deadline:
                self._enforce_deadline()
            elif time.monotonic() >= self._ping_due and not ready:
                if os.getppid() == self._watchdog:
                    procs.send([self._watchdog], signal.SIGKILL)
                return "watchdog"

    def _wait(self, signals: int) -> list[int]:
        watched = [self._orders, signals]
        if self._exec_notice is not None:
            watched.append(self._exec_notice)
        left = min(self._deadline, self._ping_due) - time.monotonic()
        ready, _, _ = select.select(watched, [], [], min(max(left, 0), 3600))
        procs.read_ready(signals)
        return ready

    def _obey(self, line: str) -> None:
        verb, _, value = line.partition(" ")
        if verb == "start":
            self._start(value)
        elif verb == "ping":
            self._ping_due = time.monotonic() + max(float(value), self._settings.watchdog_sec)
        elif verb == "timeout":
            self._deadline += float(value) - self._timeout
            self._timeout = float(value)
        elif verb == "ended":
            self._deadline = math.inf
            self._exec_notice = None

    def _start(self, step: str) -> None:
        if self._control is None:  # It is kept open, since a logout can take the runtime directory away.
            self._control = self._runtime.open_control()
        argv = code.command(self._spec.place.code, "execstep", str(self._runtime.path), step)
        env = {"HERMES_UNITS_RUN": self._spec.id}  # So that it is found, should we die while it waits at the gate.
        self._command = subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, start_new_session=True)
        assert self._command.stdout
        self._exec_notice = self._command.stdout.fileno()

    def _reap(self) -> None:
        """Reaps every dead child, and tells the watchdog the command's exit status."""
        command = self._command
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:  # None is left.
                return
            if not pid:
                return
            if command and command.returncode is None and pid == command.pid:
                command.returncode = os.waitstatus_to_exitcode(status)
                usage = resource.getrusage(resource.RUSAGE_CHILDREN)
                self._tell(f"{exit_message(status)} {usage.ru_utime + usage.ru_stime:.3f}")

    def _enforce_deadline(self) -> None:
        if self._command and self._command.returncode is None:  # Otherwise it ended in time, and only leftovers remain.
            self._tell("deadline")
        procs.end_descendants(self._settings.kill_after)
        self._deadline = math.inf

    def _tell(self, message: str) -> None:
        if self._control is not None:
            with suppress(BrokenPipeError, BlockingIOError):  # The watchdog is dead or frozen, and we cover for it.
                os.write(self._control, message.encode() + b"\n")
