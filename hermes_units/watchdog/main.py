"""A watchdog's first steps: it claims its run, has the worker started, and hands over to the supervisor."""

import os
from pathlib import Path

from hermes_units.backends import sandbox
from hermes_units.core.outcomes import Outcome, Verdict
from hermes_units.core.records import State
from hermes_units.finish import recover
from hermes_units.finish.changes import Changes
from hermes_units.store.launch import Runtime
from hermes_units.store.logbook import Logbook
from hermes_units.store.run import Run
from hermes_units.system import procs
from hermes_units.watchdog.setup import Setup


def main(directory: str) -> None:
    procs.set_name(procs.WATCHDOG)
    if not (launch := Runtime(Path(directory)).load()):
        return
    run = Run.of(launch.spec)
    Logbook(launch.spec, launch.masker()).take_log_records(debug=launch.debug)
    # The run may have been stopped or given up while we started. No worker passes a gate that we never open.
    if run.hold() is None:
        recover.end_if_deleted(run.runtime)
        return
    if run.state().watchdog_pid or (launch.spec.queued and not run.take_from_queue()):
        return
    state = State(watchdog_pid=os.getpid(), warnings=list(launch.warnings))
    run.save_state(state, launch.masker())
    try:
        sandbox.save_defaults(launch.spec)
        setup = Setup(run, launch, state)
    except OSError as error:
        from hermes_units.finish.conclude import conclude

        state.verdict = Verdict(Outcome.NOT_STARTED, f"the watchdog could not set the run up: {error}")
        conclude(run, launch, state, Changes())
        return
    setup.reporter.take_log_records()
    try:
        refusal = setup.start_worker()
    except OSError as error:
        refusal = Verdict(Outcome.NOT_STARTED, f"the watchdog could not set the run up: {error}")
    # Loaded while the worker starts, so that it delays nothing.
    from hermes_units.watchdog.supervisor import Supervisor

    Supervisor(setup).supervise(refusal)
