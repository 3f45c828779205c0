"""Finishes a run whose watchdog could not: as its ExecStopPost=, or in whichever command next meets the run."""

import logging
import os
import signal
import time
from pathlib import Path

from hermes_units import agents
from hermes_units.backends import restarts
from hermes_units.backends.systemd import SystemdWorker
from hermes_units.binding import job_inputs
from hermes_units.core.outcomes import Outcome, Verdict, Why, natural_verdict
from hermes_units.core.records import State
from hermes_units.finish import next_attempt
from hermes_units.finish.conclude import conclude, release, stop_children
from hermes_units.queue import accounting
from hermes_units.store import lifecycle, places, relay
from hermes_units.store.launch import Launch
from hermes_units.store.lifecycle import Stage
from hermes_units.store.run_files import RunFile
from hermes_units.store.run_log import RunLog
from hermes_units.store.runtime import Runtime
from hermes_units.store.stored_run import Run
from hermes_units.store.view import lost_verdict
from hermes_units.system import files, procs
from hermes_units.work import changes

log = logging.getLogger(__name__)


def main(directory: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if not (launch := Runtime(Path(directory)).load()):
        return
    spec, run, result = launch.spec, Run.of(launch.spec), os.environ.get("SERVICE_RESULT", "")
    RunLog.of(spec, launch.inputs).take_log_records(debug=launch.inputs.debug)
    lifecycle.hold(run)
    how = restarts.HOW_IT_DIED.get(result, "")
    if how and restarts.can_go_on(spec, run.state()) and not run.summary() and not restarts.is_called_off(spec):
        if restarts.note_death(run.runtime, result):
            return
        how += f", and had been restarted {restarts.MOST_RESTARTS} times within the hour"
    give_up(run, launch, how)


def give_up(run: Run, launch: Launch, how: str) -> None:
    """Ends the worker of a watchdog that has died for good, and writes the summary."""
    if restarts.is_possible(launch.spec):
        restarts.stop_worker(run.id)
    # A run that is still queued, or that somebody else has taken from the queue, is not ours to end.
    if not launch.spec.queued or run.state().watchdog_pid:
        _finish(run, launch, how)


def finish_lost(run: Run, detail: str = "") -> None:
    """Finishes a lost run of this account's. `detail` says how it was lost, if the caller knows."""
    run.reload()
    stage = lifecycle.stage_of(run) if run.spec else None
    try:
        if stage is Stage.LOST:
            with lifecycle.take_over(run) as ours:
                if ours and next_attempt.is_half_queued(run):
                    lifecycle.erase(run)
                elif ours:
                    _finish(run, run.runtime.load(), detail)
        elif stage in (Stage.OVER, Stage.QUEUED) and not os.path.lexists(run.marker):
            end_if_deleted(run.runtime)
    except OSError as error:
        log.warning("cannot write the summary of %s, which has died: %s", run.id, error)


def end_if_deleted(runtime: Runtime) -> None:
    """Ends a run that has not started and whose record has been deleted, as by `git clean` around the work root."""
    if not (launch := runtime.load()):
        return
    run = Run.of(launch.spec)
    if not run.is_of_this_boot() or os.path.lexists(run.marker) or run.state().watchdog_pid or run.summary():
        return
    if not lifecycle.leave_queue(run, deleted=True):
        files.wait_until(lambda: not runtime.launch.exists(), 5)  # Somebody else is ending it.
        return
    reason = f"its record in {run.root} was deleted before it started; keep the work root outside what workers clean"
    state = State(
        verdict=runtime.stop_request() or Verdict.of(Why.START_FAILED, detail=reason), warnings=launch.warnings
    )
    conclude(run, launch, state, changes.Changes(), may_retry=False)


def end_deleted(root: Path | None = None) -> None:
    """Ends the deleted queued runs of a work root, or of the account. Only their runtime directories tell of them."""
    recorded = set(files.names_in(root / ".live") if root else ())
    for base in places.own_runtimes():
        for run_id in set(files.names_in(base / "runs")) - recorded:
            runtime = Runtime(base / "runs" / run_id)
            if (launch := runtime.load()) and launch.spec.queued and root in (None, Path(launch.spec.place.work_root)):
                end_if_deleted(runtime)


def _finish(run: Run, launch: Launch | None, detail: str) -> None:
    assert run.spec
    if summary := run.summary():
        accounting.free_slot(run.spec)
        release(run, run.spec, (run.dir / RunFile.SUMMARY).exists() or run.save_summary(summary))
        return
    state = run.state()
    decided, whole = state.verdict is not None, launch is not None
    state.verdict = lost_verdict(run, state, detail)
    if not launch:
        launch = job_inputs.for_ending(run.spec)
    elif state.launched or not launch.spec.place.manager:
        _await_worker(run, launch, state)
        _save_unread_output(run, launch)
    if not decided and state.death and state.death.oom_killer:
        state.verdict = natural_verdict(state.death)
    if not decided and state.verdict.rule:
        RunLog.of(launch.spec, launch.inputs).verdict(state.verdict, state)
    children = stop_children(run)
    files.wait_until(
        lambda: not any(lifecycle.is_live(child) for child in children), launch.spec.settings.kill_after + 10
    )
    if state.started_at:
        agents.load(launch.spec.agent).clean_up(Path(launch.spec.place.cwd), state.started_at)
    found = changes.measure(launch, state.started_at) if state.launched else changes.Changes()
    conclude(run, launch, state, found, may_retry=whole and state.verdict.outcome is not Outcome.UNKNOWN)


def _await_worker(run: Run, launch: Launch, state: State) -> None:
    grace = launch.spec.settings.kill_after
    if launch.spec.place.manager:
        steps = [SystemdWorker(launch.spec, step) for step in ("worker", "verify")]
        procs.end_all(steps[0].escapees, grace)
        # systemd is ending the rest.
        files.wait_until(lambda: not any(step.members() for step in steps), grace + 10)
        state.death = state.death or steps[0].collect(max_wait=5)
    else:
        _end_strays(run, state, grace)
    if state.duration_s is None:
        state.killed = state.pid is not None
        state.duration_s = round(time.monotonic() - state.started, 3) if state.started else None


def _save_unread_output(run: Run, launch: Launch) -> None:
    """Logs what is still in the pipes, where systemd has held them open."""
    client = relay.Sender(launch.spec)
    try:
        with open(files.open_regular(run.log, os.O_WRONLY | os.O_APPEND), "wb") as file:
            for stream, path in zip((relay.STDOUT, relay.STDERR), run.runtime.streams.values(), strict=True):
                with open(files.open_fifo(path), "rb", buffering=0) as pipe:
                    file.write(data := pipe.read(files.MIB) or b"")
                if data and not launch.spec.settings.quiet:
                    client.send(stream, data)
    except OSError as error:
        log.info("the worker's last output cannot be saved: %s", error.strerror)


def _end_strays(run: Run, state: State, grace: float) -> None:
    """Ends the run's processes that have fallen to init.

    Those are the watchdog's git and, if the reaper died too, the worker. Both carry the run's id.
    """

    def members() -> list[int]:
        marked = [pid for pid in procs.all_pids() if procs.environment_of(pid).get("HERMES_UNITS_RUN") == run.id]
        if (leader := procs.stat_of(state.pid or 0)) and leader.alive and leader.started == state.pid_started:
            marked.append(leader.pid)
        return list({*marked, *(pid for root in marked for pid in procs.descendants(root))} - {os.getpid()})

    procs.end_all(members, grace)
