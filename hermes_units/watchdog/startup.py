"""A watchdog's first steps: it claims its run, and runs its steps."""

import os
from pathlib import Path

from hermes_units.backends import restarts, sandbox
from hermes_units.core.records import State
from hermes_units.finish import recover
from hermes_units.finish.conclude import conclude
from hermes_units.queue.pools import Pool
from hermes_units.store import lifecycle
from hermes_units.store.launch import Launch
from hermes_units.store.run_log import RunLog
from hermes_units.store.runtime import Runtime
from hermes_units.store.stored_run import Run
from hermes_units.system import files, notify, procs, turns
from hermes_units.watchdog import steps
from hermes_units.watchdog.supervisor import Supervisor
from hermes_units.work.changes import Changes

_SLOT_WAIT = 5.0


def main(directory: str) -> None:
    procs.set_name(procs.WATCHDOG)
    notify.close_stored()
    runtime = Runtime(Path(directory))
    launch = runtime.load()
    try:
        has_begun = launch is not None and _watch(Run.of(launch.spec), launch)
    except restarts.StartAgain:
        os._exit(os.EX_TEMPFAIL)
    # Without BindsTo=, the worker's unit would wait for us, or go on unwatched.
    if not has_begun and "NOTIFY_SOCKET" in os.environ and (not launch or restarts.is_possible(launch.spec)):
        restarts.stop_worker(runtime.path.name)


def _watch(run: Run, launch: Launch) -> bool:
    """Returns whether we have seen a worker to its end."""
    turns.take_in(Path(launch.spec.place.runtime))
    RunLog.of(launch.spec, launch.inputs).take_log_records(debug=launch.inputs.debug)
    state, is_held = run.state(), lifecycle.hold(run) is not None
    if state.watchdog_pid:
        return _take_over(run, launch, state)
    # The run may have been stopped or given up while we started. No worker passes a gate that we never open.
    if not is_held:
        recover.end_if_deleted(run.runtime)
        return False
    if launch.spec.queued and not (_await_slot(run, launch) and lifecycle.leave_queue(run)):
        return False
    state = State(watchdog_pid=os.getpid(), warnings=list(launch.warnings))
    run.save_state(state, launch.masker())
    try:
        sandbox.save_defaults(launch.spec)
        supervisor = Supervisor(run, launch, state)
    except OSError as error:
        state.verdict = steps.cannot_set_up(error)
        conclude(run, launch, state, Changes())
        return False
    _supervise(supervisor)
    return state.pid is not None


def _await_slot(run: Run, launch: Launch) -> bool:
    """Waits for the run's slot, since a busy queue starts watchdogs early. Without one, it stays queued."""
    pool = Pool.of(launch.spec)
    files.wait_until(lambda: pool.has_slot(run.id) or not os.path.exists(run.ticket), _SLOT_WAIT, slowest=0.005)
    return pool.has_slot(run.id)


def _supervise(supervisor: Supervisor) -> None:
    supervisor.reporter.take_log_records()
    supervisor.finish(steps.run_all(supervisor))


def _take_over(run: Run, launch: Launch, state: State) -> bool:
    """Goes on with the run of a watchdog that has died."""
    if not restarts.is_possible(launch.spec):  # The queue has started us twice, and the first is in charge.
        return False
    if not restarts.can_go_on(launch.spec, state) or run.summary():
        recover.give_up(run, launch, restarts.last_death(run.runtime))
        return True
    state.watchdog_pid, state.watchdog_restarts = os.getpid(), state.watchdog_restarts + 1
    _supervise(Supervisor(run, launch, state))
    return True
