"""The life of a watchdog: claim the run, start the worker, watch it, judge the result and finish."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_units.backends.units import HOUSEKEEPING
from hermes_units.backends.worker import Worker
from hermes_units.core.errors import Refusal
from hermes_units.core.events import Phase, Source
from hermes_units.core.outcomes import Cause, Outcome, Verdict
from hermes_units.core.records import Spec, State
from hermes_units.finish import changes
from hermes_units.finish.changes import Changes
from hermes_units.finish.conclude import conclude, stop_children
from hermes_units.gates import clearance
from hermes_units.store import sentinels
from hermes_units.store.launch import Launch, Runtime
from hermes_units.store.logbook import Logbook
from hermes_units.store.run import Run
from hermes_units.system import files, procs
from hermes_units.watchdog.inbox import Inbox
from hermes_units.watchdog.output import Output
from hermes_units.watchdog.reporter import Reporter
from hermes_units.watchdog.sources import Files, ProgressFiles, Sampled
from hermes_units.watchdog.tracker import Tracker, VerifyTracker
from hermes_units.watchdog.watch import Watch

if TYPE_CHECKING:
    from hermes_units.hermes.observer import Observer


def main(directory: str) -> None:
    procs.set_name(procs.WATCHDOG)
    if not (launch := Runtime(Path(directory)).load()):
        return
    run = Run.of(launch.spec)
    # The run may have been stopped or given up while we started. Leaving without READY=1 starts no worker.
    if run.hold() is None or run.state().watchdog_pid or (launch.spec.queued and not files.remove(run.ticket)):
        return
    state = State(watchdog_pid=os.getpid(), warnings=list(launch.warnings))
    run.save_state(state, launch.masker())
    try:
        supervisor = Supervisor(run, launch, state)
    except OSError as error:
        state.verdict = Verdict(Outcome.NOT_STARTED, f"the watchdog could not set the run up: {error}")
        conclude(run, launch, state, Changes())
        return
    supervisor.supervise()


def _workers(spec: Spec) -> tuple[Worker, Worker]:
    """For the worker and for --verify. Under --uid we may not ask the system manager for a second unit."""
    lent = spec.manager == "system" and spec.uid != 0
    if not spec.manager or (lent and spec.settings.verify):
        from hermes_units.backends.process import ProcessWorker, Warden

        warden = Warden(spec)
        verifier = ProcessWorker(warden, "verify")
        if not spec.manager:
            return ProcessWorker(warden), verifier
        verifier.ping("", allowance=float("inf"))  # systemd watches over us.
    from hermes_units.backends.systemd import SystemdWorker

    return SystemdWorker(spec), verifier if lent and spec.settings.verify else SystemdWorker(spec, "verify")


class Supervisor:
    def __init__(self, run: Run, launch: Launch, state: State) -> None:
        self._run, self._launch, self._state = run, launch, state
        self._settings = launch.spec.settings
        self._worker, self._verifier = _workers(launch.spec)
        self._reporter = Reporter(run, launch, state)
        files.make_private_dirs(run.dir)
        self._output = Output(run, launch.spec, self._reporter.book)
        self._reporter.client = self._output.client
        self._inbox = Inbox(run.runtime, self._output)
        self._changes = Changes()

    def supervise(self) -> None:
        state, output = self._state, self._output
        if verdict := self._prepare():
            state.verdict = verdict
            self._reporter.announce(verdict)
        else:
            state.verdict = self._work()
        if output.recorder.problem:
            self._reporter.warn(output.recorder.problem)
        if output.client.dropped:
            self._reporter.warn(f"{output.client.dropped} bytes of output could not be passed on to the client")
        state.log_skipped_bytes = output.recorder.skipped
        self._reporter.save()
        self._allow(f"finishing as {state.verdict.outcome}", 3 * sum(hook["timeout"] for hook in self._settings.hooks))
        self._reporter.await_hooks()
        output.recorder.restore()
        conclude(self._run, self._launch, state, self._changes)
        self._verifier.close()

    def _allow(self, status: str, extra: float = 0) -> None:
        self._worker.ping(status, HOUSEKEEPING + extra)

    def _stop_requested(self) -> bool:
        self._inbox.wait(0)
        return self._inbox.stop is not None

    def _prepare(self) -> Verdict | None:
        """A verdict means that the worker must not start."""
        try:
            if self._launch.spec.queued:
                self._clear_again()
            if self._settings.worktree and not self._stop_requested():
                from hermes_units.gates import worktree

                self._allow("making a worktree", HOUSEKEEPING)
                worktree.create(self._launch)
        except Refusal as refusal:
            return self._inbox.stop or Verdict(Outcome.NOT_STARTED, str(refusal), "refused")
        self._run.reserve_space()
        if self._settings.chat:
            files.write_atomic(self._run.runtime.brief, (self._launch.brief or "").encode(errors="surrogateescape"))
        return self._inbox.stop if self._stop_requested() else None

    def _clear_again(self) -> None:
        self._allow("checking the gates again", clearance.preflight_limit(self._settings))
        self._launch = self._reporter.launch = clearance.clear(self._launch, cancelled=self._stop_requested)
        self._reporter.book = Logbook(self._launch.spec, self._launch.masker())
        self._run.runtime.save(self._launch)
        self._state.warnings = list(self._launch.warnings)
        # The queue saw no pause a moment ago. The run has its slot by now, and keeps it.
        while sentinels.engaged(clearance.sentinels_of(self._launch)) and not self._inbox.stop:
            self._allow("held by a pause")
            self._inbox.wait(1)

    def _sources(self) -> list[Sampled]:
        settings, launch, sources = self._settings, self._launch, []
        try:
            baseline = changes.record_baseline(launch)
        except OSError as error:
            self._reporter.warn(f"changes to files cannot be seen: {error}")
        else:
            if Source.FILES in settings.progress:
                checkout = changes.checkout_of(launch, timeout=min(max(settings.idle, 5), 60))
                sources.append(Sampled(Files(checkout, baseline), settings.poll, lazy=True))
        if settings.progress_file and Source.PROGRESS_FILE in settings.progress:
            paths = [
                Path(base, path) for path in settings.progress_file for base in (launch.spec.cwd, launch.spec.origin)
            ]
            sources.append(Sampled(ProgressFiles(paths), settings.poll))
        return sources

    def _work(self) -> Verdict:
        state, sources, observer, phase = self._state, self._sources(), None, Phase.RUNNING
        if self._launch.plan is not None:
            from hermes_units.hermes.observer import Observer
            from hermes_units.hermes.plan import Plan

            observer = Observer(Plan(**self._launch.plan))
            self._output.listener, state.hermes = observer.feed, observer.report()
            sources.append(Sampled(observer.sample, self._settings.poll))
            phase = Phase.STARTING if Source.HERMES in self._settings.progress else phase
        if self._stop_requested() and (stop := self._inbox.stop):  # The first look at the repo may have been slow.
            self._reporter.announce(stop)
            return stop
        state.launched = True
        self._reporter.save(keep=self._launch.spec.queued)
        tracker = Tracker(self._reporter, observer.report if observer else None)
        verdict = Watch(self._worker, self._inbox, tracker, self._settings, sources, phase).run()
        self._output.drain()
        self._output.listener = None
        if verdict.outcome is not Outcome.SUCCEEDED:
            state.verdict = verdict
        self._end_children()
        self._allow("counting the changes")
        if observer:
            sources[-1].wait(10)
            for event in observer.sample():
                tracker.note(event, time.monotonic())
            state.hermes, state.did_nothing = observer.report(), observer.did_nothing()
            if verdict.outcome is Outcome.STALLED and state.phase in (Phase.FIRST_CALL, Phase.MODEL):
                state.hermes.setdefault("cause", Cause.PROVIDER.value)
        self._changes = changes.measure(self._launch, state.started_at)
        verdict = self._honestly(verdict, observer)
        if verdict.outcome is Outcome.SUCCEEDED and self._settings.verify:
            self._reporter.save()
            verdict = self._verify()
        return verdict

    def _end_children(self) -> None:
        for child in stop_children(self._run):
            grace = child.spec.settings.kill_after if child.spec else 0
            self._allow(f"waiting for {child.id}", grace)
            files.wait_until(lambda child=child: not child.is_alive(), grace + 60)  # type: ignore[misc]

    def _honestly(self, verdict: Verdict, observer: "Observer | None") -> Verdict:
        changed = self._changes.changed
        if verdict.outcome is Outcome.SUCCEEDED:
            reason = observer.false_success(bool(changed)) if observer else None
            if self._settings.require_changes and not changed:
                unsure = "--require-changes could not be checked"
                reason = reason or (unsure if changed is None else "no file changed, and --require-changes is set")
            return Verdict(Outcome.INCOMPLETE, reason) if reason else verdict
        if observer and verdict.outcome in (Outcome.FAILED, Outcome.OOM_KILLED):
            answered = "it had answered by then" if (self._state.hermes or {}).get("answered") else None
            return verdict._replace(reason="; ".join(filter(None, (verdict.reason, observer.failure(), answered))))
        return verdict

    def _verify(self) -> Verdict:
        if self._stop_requested():
            self._reporter.announce(stop := self._inbox.stop or Verdict(Outcome.STOPPED, ""))
            return stop
        self._inbox.next_step()
        # A test suite may be silent for long, so the idle limit applies only where there is no deadline.
        settings = self._settings.changed(idle=0.0) if self._settings.timeout else self._settings
        tracker = VerifyTracker(self._reporter)
        verdict = Watch(self._verifier, self._inbox, tracker, settings, [], Phase.RUNNING).run()
        self._output.drain()
        self._state.verifying = False
        with suppress(OSError):
            self._end_children()
        return tracker.meaning(verdict)
