"""What the steps of a run share: its pipes, its backend, its requests to stop and its ending."""

import math
import os
from collections.abc import Mapping, Sequence

from hermes_units.backends.process import ProcessWorker, Reaper
from hermes_units.backends.systemd import SystemdWorker
from hermes_units.backends.worker import HOUSEKEEPING, Worker
from hermes_units.core.outcomes import Verdict, Why
from hermes_units.core.records import State
from hermes_units.finish.conclude import conclude, stop_children
from hermes_units.store import lifecycle
from hermes_units.store.launch import Launch
from hermes_units.store.stored_run import Run
from hermes_units.system import contained, files, going_down
from hermes_units.watchdog import deciding
from hermes_units.watchdog.inbox import Inbox
from hermes_units.watchdog.reporter import Reporter
from hermes_units.watchdog.worker_output import WorkerOutput
from hermes_units.work import stale_locks
from hermes_units.work.changes import Changes

_PIECE = 4096  # Fits into the smallest pipe.


class Supervisor:
    def __init__(self, run: Run, launch: Launch, state: State) -> None:
        spec = launch.spec
        self.run, self.state, self.settings = run, state, spec.settings
        self._reaper: Reaper | None = None
        self.worker: Worker
        if spec.place.manager:
            self.worker = SystemdWorker(spec)
            if spec.place.is_under_uid and spec.settings.verify:  # We may not ask the system manager for a second unit.
                self._reaper = Reaper(spec)
                ProcessWorker(self._reaper).ping("", allowance=math.inf)  # systemd watches over us.
        else:
            self._reaper = Reaper(spec)
            self.worker = ProcessWorker(self._reaper)
        self.reporter = Reporter(run, launch, state, self.worker.ping)
        files.make_private_dirs(run.dir)
        self.output = WorkerOutput(run, spec, self.reporter.run_log)
        self.reporter.client = self.output.client
        self._is_finishing = False
        self.inbox = Inbox(run.runtime, self.output, self._on_sigterm)
        self.changes = Changes()  # What the run has changed, once the worker has ended.
        self.stop: Verdict | None = None  # The stop that `check_stop` has found.
        self.verifications = 0  # How often this watchdog has run --verify.
        self.has_sandbox = False  # The exec step can join the run's sandbox through this watchdog.

    @property
    def launch(self) -> Launch:
        return self.reporter.launch

    def new_verifier(self) -> Worker:
        """Returns the backend for one run of --verify."""
        self.verifications += 1
        if self._reaper:
            return ProcessWorker(self._reaper, "verify")
        return SystemdWorker(self.launch.spec, "verify", again=self.verifications > 1)

    def allow(self, status: str, extra: float = 0) -> None:
        """Tells the backend that work begins during which the watchdog cannot ping it."""
        self.worker.ping(status, HOUSEKEEPING + extra)

    def check_stop(self) -> Verdict | None:
        """Reads what has arrived, and returns the verdict if the run is being stopped. It is saved at once."""
        self.inbox.wait(0)
        if self.inbox.must_stop and not self.stop:
            outside = self.worker.outside(1) if self.inbox.signalled else None
            self.stop = deciding.stop_verdict(self.inbox.stop_signs(outside), self.settings)
            assert self.stop
            self.reporter.decided(self.stop)
            self.reporter.announce(self.stop)
        return self.stop

    def _on_sigterm(self) -> None:
        manager = self.launch.spec.place.manager
        if self.state.verdict:
            self._save_verdict()
        elif going_down.is_under_way([manager] if manager else going_down.BOTH):
            self.on_shutdown()

    def on_shutdown(self) -> None:
        """Saves the verdict now, whatever step is at work, since we may be killed before it looks for a stop."""
        self.inbox.note_shutdown()
        self.state.verdict = self.state.verdict or Verdict.of(Why.SHUTDOWN)
        self._save_verdict()

    def _save_verdict(self) -> None:
        if not self._is_finishing:  # That has saved it, and goes on to delete the state.
            self.reporter.save(keep=True)

    def is_stopped(self) -> bool:
        return self.check_stop() is not None

    def run_command(
        self, phase: str, argv: Sequence[str], env: Mapping[str, str], cwd: str, limit: float
    ) -> contained.Ended:
        """Runs a command such as --setup or `git push` until it ends, its limit passes or the run is stopped.

        Its output goes to the run's log, and it leaves no process.
        """
        self.state.step = phase
        self.reporter.mark(phase)
        self.reporter.save()
        self.allow(phase, limit)
        try:
            ended = contained.run(argv, env=env, cwd=cwd, timeout=limit, echo=self._record, cancelled=self.is_stopped)
        finally:
            self.state.step = None
        stale_locks.remove_private(self.launch.spec)
        if ended.problem:  # A shutdown may have reached the command before us.
            self.check_stop()
        return ended

    def _record(self, data: bytes) -> None:
        """Writes into the worker's stderr, from where output reaches the log, the journal and the client."""
        stderr = next(fd for fd, name in self.output.streams.items() if name == "stderr")
        for start in range(0, len(data), _PIECE):
            self.output.drain()
            os.write(stderr, data[start : start + _PIECE])
        self.output.drain()

    def end_children(self) -> None:
        """Stops the runs that were started from inside this one, and waits for them."""
        for child in stop_children(self.run):
            grace = child.spec.settings.kill_after if child.spec else 0
            self.allow(f"waiting for {child.id}", grace)
            files.wait_until(lambda child=child: not lifecycle.is_live(child), grace + 60)  # type: ignore[misc]

    def _end_earlier_verify(self) -> None:
        """Ends a --verify that a dead watchdog has started, in a run that has ended before we took it over."""
        verifier, grace = self.new_verifier(), self.settings.kill_after
        self.allow("ending --verify", grace)
        verifier.terminate(unhealthy=False)
        files.wait_until(lambda: not verifier.members(), grace + 10)
        self.output.drain()

    def finish(self, verdict: Verdict) -> None:
        """Records the verdict and writes the summary."""
        reporter, output = self.reporter, self.output
        self.state.log_skipped_bytes = output.recorder.skipped
        lifecycle.decide(self.run, self.state, verdict, reporter.run_log.masker)
        self._is_finishing = True
        if self.state.verifying:
            self._end_earlier_verify()
        if verdict.rule and not reporter.has_announced:
            reporter.announce(verdict)
        if output.recorder.problem:
            reporter.warn(output.recorder.problem)
        if output.client.dropped:
            reporter.warn(f"{output.client.dropped} bytes of output could not be passed on to the client")
        self.allow(f"finishing as {verdict.outcome}", 4 * sum(hook["timeout"] for hook in self.settings.hooks))
        reporter.await_hooks()
        output.recorder.restore()
        conclude(self.run, self.launch, self.state, self.changes)
        if self._reaper:
            self._reaper.dismiss()
