"""The chain of a run's attempts: its retries and its continuations."""

import os

from hermes_units.core.names import is_id
from hermes_units.core.summary import Summary
from hermes_units.store.stored_run import Run
from hermes_units.store.view import view
from hermes_units.store.workroot import WorkRoot


def following(run: Run, summary: Summary) -> Run | None:
    """The attempt that the run has queued by itself."""
    after = run.sibling(summary.next_attempt) if summary.next_attempt and is_id(summary.next_attempt) else None
    # By the count and not by the id, whose time a stepped clock can set back.
    return after if after and view(after).attempt > summary.attempt else None


def still_ending_before(run: Run) -> Run | None:
    """The attempt that has queued this one, for as long as it has no summary and so may be at work on their tree."""
    if not run.spec or not run.spec.previous:
        return None
    before = run.sibling(run.spec.previous)
    return before if os.path.lexists(before.marker) and before.spec and not before.summary() else None


def up_to(run: Run, summary: Summary) -> list[Summary]:
    """This attempt and those before it that gc has left, the first one first."""
    chain = [summary]
    while (before := chain[0].previous) and is_id(before):
        with run.as_owner():
            earlier = run.sibling(before).summary()
        if not earlier or earlier.attempt >= chain[0].attempt:
            break
        chain.insert(0, earlier)
    return chain


def last(run: Run) -> Run:
    """Finds the run's last attempt, also beyond a `continue`, of which no earlier summary knows."""
    ids = set(WorkRoot(run.root, run.uid).ids_of(run.name)) - {run.id}
    with run.as_owner():
        after = {each.spec.previous: each for each in map(run.sibling, sorted(ids)) if each.spec}
    while run.id in after:
        run = after.pop(run.id)
    return run


def latest_of_task(run: Run) -> Run:
    """Finds the latest run of this one's task, through any retry, continuation, rerun or replacement."""
    root = WorkRoot(run.root, run.uid)
    latest = root.latest(run.name)
    if not latest or latest.id == run.id or not run.spec:
        return run
    for each in (latest, *map(run.sibling, sorted(root.ids_of(run.name), reverse=True))):
        if each.spec and each.spec.task == run.spec.task:
            if each.spec.record_format == 1:  # Each of its attempts is a task of its own.
                return last(each)
            return each
    return run
