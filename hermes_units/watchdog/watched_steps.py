"""The two steps that run under the watch loop, each in a unit of its own: the worker and --verify."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hermes_units import agents
from hermes_units.backends import restarts
from hermes_units.backends.worker import Worker
from hermes_units.confinement import run_sandbox
from hermes_units.core.events import PhaseChange
from hermes_units.core.job import Spent
from hermes_units.core.outcomes import Cause, Outcome, Verdict, Why, natural_verdict
from hermes_units.core.phases import Phase, Source
from hermes_units.progress.recording import RecordingWriter
from hermes_units.progress.rules.judge import Judge
from hermes_units.progress.sources.sampled import Sampled
from hermes_units.system import files, notify
from hermes_units.watchdog import deciding, shutdown, starting
from hermes_units.watchdog.agent import AgentSource
from hermes_units.watchdog.deciding import AgentAccount, Decider
from hermes_units.watchdog.process_tree import ProcessTree
from hermes_units.watchdog.progress_sources import ProgressSources
from hermes_units.watchdog.starting import Started
from hermes_units.watchdog.supervisor import Supervisor
from hermes_units.watchdog.tracker import Tracker, VerifyTracker, WorkerTracker
from hermes_units.watchdog.watch import Watch
from hermes_units.work import changes, stale_locks, workplaces


def run_worker(supervisor: Supervisor) -> Verdict | None:
    """Starts the worker, or takes it over from a dead watchdog, watches it to its end and counts what it changed."""
    state = supervisor.state
    if state.watchdog_restarts:
        _take_over(supervisor)
        sources = ProgressSources(supervisor)
    else:
        _write_brief(supervisor)
        if stop := supervisor.check_stop():
            return stop
        supervisor.allow("looking at the repo")
        _confine(supervisor)
        sources = ProgressSources(supervisor)
        if failure := supervisor.check_stop() or _open_gate(supervisor):  # The look at the repo may have been slow.
            return failure
    verdict, tracker = _watch_worker(supervisor, sources)
    supervisor.output.drain()
    supervisor.output.listener = None
    if verdict.outcome is not Outcome.SUCCEEDED:
        state.verdict = verdict
    supervisor.end_children()
    supervisor.allow("counting the changes", changes.time_limit(supervisor.settings))
    if agent := sources.agent:
        for event in sources.last_agent_events():
            if tracker:
                tracker.note(event, time.monotonic())
        state.agent, state.did_nothing = agent.report(), agent.observer.did_nothing()
        if verdict.outcome is Outcome.STALLED and state.phase in (Phase.FIRST_CALL, Phase.MODEL):
            state.agent.setdefault("cause", Cause.PROVIDER)
    if verdict.outcome is not Outcome.SUCCEEDED and state.started_at:
        spec = supervisor.launch.spec
        agents.load(spec.agent).clean_up(Path(spec.place.cwd), state.started_at)
    supervisor.changes = changes.measure(supervisor.launch, state.started_at)
    account = _account_of(agent, supervisor, verdict) if agent else AgentAccount()
    return _unless_success(deciding.of_work(verdict, supervisor.settings, supervisor.changes.changed, account))


def _write_brief(supervisor: Supervisor) -> None:
    supervisor.run.reserve_space()
    inputs = supervisor.launch.inputs
    if inputs.message or supervisor.settings.chat:
        brief = inputs.message or inputs.brief or ""
        files.write_atomic(supervisor.run.runtime.brief, brief.encode(errors="surrogateescape"))


def _confine(supervisor: Supervisor) -> None:
    """Builds the sandbox of a confined run, or finds the one that its worker is in. Raises OSError."""
    launch = supervisor.launch
    if not launch.spec.place.confined or supervisor.has_sandbox:
        return
    run_sandbox.release(launch)  # One from before the binding lacks the brief.
    files.make_private_dirs(changes.scratch_of(launch))
    sandbox = run_sandbox.provide(launch, workplaces.for_worker(launch.spec))
    sandbox.admit_worker()
    supervisor.has_sandbox = True


def _open_gate(supervisor: Supervisor) -> Verdict | None:
    """Lets the exec step become the worker, once the record shows that it may have run. Raises OSError."""
    if supervisor.launch.spec.queued:  # After a power cut, the lack of this note proves that it never began.
        with suppress(FileNotFoundError):  # The directory has been deleted, so it proves nothing.
            supervisor.run.keep_state(replace(supervisor.state, launched=True), supervisor.reporter.run_log.masker)
    supervisor.state.launched = True
    supervisor.reporter.save()
    supervisor.run.sync_record()
    try:
        files.open_fifo(supervisor.run.runtime.gate)  # The exec step passes for as long as we live.
    except OSError as error:
        return Verdict.of(Why.START_FAILED, detail=f"the watchdog could not let the worker start: {error}")
    if supervisor.worker.outlives_us:
        notify.store(list(supervisor.output.streams))
    return None


def _take_over(supervisor: Supervisor) -> None:
    reporter, output, runtime = supervisor.reporter, supervisor.output, supervisor.run.runtime
    output.client.catch_up(output.recorder.since)
    try:
        _confine(supervisor)
    except OSError as error:  # As on a full disk. The worker's end can still be told, and each later step tries again.
        reporter.warn(f"the sandbox could not be taken over: {error}")
    files.open_fifo(runtime.gate)  # For --verify.
    supervisor.worker.start()
    reporter.mark("watchdog restarted")
    reporter.warn(f"{restarts.last_death(runtime)}, and systemd started it again; the worker went on")
    reporter.save(keep=True)


def _watch_worker(supervisor: Supervisor, sources: ProgressSources) -> tuple[Verdict, Tracker | None]:
    state, settings, worker, spec = supervisor.state, supervisor.settings, supervisor.worker, supervisor.launch.spec
    if state.death:  # An earlier watchdog has seen the worker to its end.
        return natural_verdict(state.death), None
    started = starting.adopt(worker, state) if state.watchdog_restarts else None
    started_or_not = started or starting.start(worker, supervisor.inbox, supervisor.reporter, settings)
    if isinstance(started_or_not, Verdict):
        return started_or_not, None
    started, title = started_or_not, agents.load(spec.agent).title
    if started.is_adopted:
        judge = Judge(settings, state.started or started.at, state.phase, title)
        judge.observe(PhaseChange(state.phase, state.tool), time.monotonic())
        judge.take_over(state.last_progress, time.monotonic())
    elif sources.agent and Source.AGENT in settings.progress:
        judge = Judge(settings, started.at, Phase.STARTING, title)
    else:
        judge = Judge(settings, started.at, Phase.RUNNING, title)
    tracker = WorkerTracker(supervisor.reporter, judge, sources.agent.report if sources.agent else None)
    decider = Decider(settings, judge, spec.spent, worker.lateness)
    writer = None
    if settings.record:
        writer = RecordingWriter(supervisor.run.recording, settings, judge, spec.spent)
    return _watch(supervisor, worker, started, tracker, decider, sources.all, writer), tracker


def _account_of(agent: AgentSource, supervisor: Supervisor, verdict: Verdict) -> AgentAccount:
    observer, report = agent.observer, supervisor.state.agent or {}
    false_success, doubt = observer.false_success(bool(supervisor.changes.changed)), observer.doubt()
    if doubt and verdict.outcome is Outcome.SUCCEEDED and not false_success:
        supervisor.reporter.warn(doubt)
    return AgentAccount(
        false_success=false_success,
        failure=observer.failure(),
        answered=bool(report.get("answered")),
        cost_usd=supervisor.launch.spec.spent.cost_usd + (report.get("cost_usd") or 0),
    )


def verify(supervisor: Supervisor) -> Verdict | None:
    """Runs --verify on the files as they are now. A later step that changes them may call this again."""
    state, reporter, inbox = supervisor.state, supervisor.reporter, supervisor.inbox
    if stop := supervisor.check_stop():
        return stop
    reporter.save()
    verifier = supervisor.new_verifier()
    if inbox.given_up and verifier.outlives_us:  # No unit can start after one that is failing.
        raise restarts.StartAgain
    inbox.next_command()
    # A test suite may be silent for long, so the idle limit applies only where there is no deadline.
    settings = supervisor.settings.changed(idle=0.0) if supervisor.settings.timeout else supervisor.settings
    tracker = VerifyTracker(reporter)
    adopted = None
    if state.watchdog_restarts and supervisor.verifications == 1:
        adopted = starting.adopt(verifier, tracker.state)
    if not adopted:
        try:
            _confine(supervisor)
        except OSError as error:
            return tracker.meaning(Verdict.of(Why.START_FAILED, detail=f"its sandbox could not be made: {error}"))
        state.verify_offset = supervisor.output.recorder.size
    started = adopted or starting.start(verifier, inbox, reporter, settings)
    if isinstance(started, Verdict):
        verdict = tracker.meaning(started)
    else:
        decider = Decider(settings, Judge(settings, started.at), Spent(), verifier.lateness)
        verdict = _watch(supervisor, verifier, started, tracker, decider, [])
    supervisor.output.drain()
    state.verifying = False
    supervisor.end_children()
    stale_locks.remove_private(supervisor.launch.spec)
    return _unless_success(verdict)


def _watch(
    supervisor: Supervisor,
    worker: Worker,
    started: Started,
    tracker: Tracker,
    decider: Decider,
    sources: list[Sampled],
    writer: RecordingWriter | None = None,
) -> Verdict:
    reporter = supervisor.reporter
    shutdown.call_when_begun(supervisor.launch.spec.place, supervisor.on_shutdown)
    tree = ProcessTree(worker.members, supervisor.launch.command.env, reporter.run_log.masker)
    watch = Watch(worker, tree, supervisor.inbox, reporter, tracker, decider, sources, time.monotonic, writer)
    return watch.run(started)


def _unless_success(verdict: Verdict) -> Verdict | None:
    return None if verdict.outcome is Outcome.SUCCEEDED else verdict
