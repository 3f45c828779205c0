"""A run's summary as of now, in whatever stage. Nothing here writes."""

import os
import time

from hermes_units.core import names
from hermes_units.core.outcomes import EXIT_STATUS, Outcome, Verdict, Why
from hermes_units.core.records import State
from hermes_units.core.summarise import summarise
from hermes_units.core.summary import Summary, timestamp
from hermes_units.store import lifecycle, remote
from hermes_units.store.run_files import RunFile
from hermes_units.store.stored_run import Run


def view(run: Run) -> Summary:
    """The stored summary, or else the one that the run's state gives."""
    with run.as_owner():
        if summary := run.summary():
            return summary
        if (marker := remote.load(run)) and run.spec:
            return remote.live_summary(run.spec, marker)
        state, live = run.state(), lifecycle.is_live(run)
        if not live and (summary := run.summary()):
            return summary
        if not run.spec:
            return _damaged(run)
        if not live:
            state.verdict = lost_verdict(run, state)
        elif not state.launched:
            state.extended_s = run.runtime.extension()
        return summarise(run.spec, state, time.monotonic() if live else None)


def _damaged(run: Run) -> Summary:
    return Summary(
        id=run.id,
        name=run.name,
        outcome=Outcome.UNKNOWN,
        reason=f"its record in {run.dir} is damaged",
        kind=Why.RESULT_LOST,
        exit_status=EXIT_STATUS[Outcome.UNKNOWN],
        created_at=timestamp(names.created_at(run.id)),
    )


def lost_verdict(run: Run, state: State, detail: str = "") -> Verdict:
    """The verdict on a run that is gone and has no summary. One that had been reached still stands."""
    if state.verdict:
        return state.verdict
    rebooted = not run.is_of_this_boot()
    why = "the host went down" if rebooted else detail or "the watchdog died"
    # The note that a run began is in tmpfs. Only one that came from the queue has it in its directory too.
    is_on_disk = run.spec is not None and run.spec.queued and os.path.lexists(run.dir / RunFile.RECORD)
    provable = is_on_disk or run.has_launch()
    if state.launched or not provable or not os.path.lexists(run.marker):
        return Verdict.of(Why.SUPERVISION_LOST, detail=why)
    return run.runtime.stop_request() or Verdict.of(Why.START_FAILED, detail=f"{why} before the worker began")
