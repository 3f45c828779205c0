"""Puts a run, or its next attempt, in the queue, and sees that the queue service runs."""

import logging
import os
import time
from dataclasses import replace
from pathlib import Path

from hermes_units.backends import starter
from hermes_units.core import names
from hermes_units.core.breaker import back_off
from hermes_units.core.errors import Refusal
from hermes_units.core.outcomes import Outcome
from hermes_units.core.records import State, Ticket
from hermes_units.core.summary import Summary
from hermes_units.gates import checks
from hermes_units.store import lifecycle, pools, trees
from hermes_units.store.launch import Launch
from hermes_units.store.run import Run
from hermes_units.store.workroot import WorkRoot
from hermes_units.system import files

log = logging.getLogger(__name__)


def ticket_for(launch: Launch, delay: float = 0) -> Ticket:
    settings = launch.spec.settings
    return Ticket(
        order=time.monotonic(),
        cap=settings.max_concurrent,
        sentinels=[str(path) for path in checks.sentinels_of(launch)],
        lock=str(trees.marks_of(launch.spec)) if settings.lock_repo else None,
        not_before=time.monotonic() + delay,
        daily_max_cost=settings.daily_max_cost,
        daily_max_tokens=settings.daily_max_tokens,
        nested=bool(launch.spec.parent) and not launch.spec.detached,
    )


def enqueue(launch: Launch, delay: float = 0) -> None:
    """Under the queue's lock. The service comes first, so that no crash of ours leaves a ticket unserved."""
    starter.ensure_queue_service(launch.spec)
    lifecycle.enqueue(Run.of(launch.spec), ticket_for(launch, delay))
    pools.wake_service(Path(launch.spec.place.work_root))


def revive_queue(root: Path) -> None:
    if (run := pools.any_stranded(root)) and run.spec:
        try:
            with pools.queue_lock(root):
                starter.ensure_queue_service(run.spec)
        except (OSError, Refusal) as error:
            log.warning("the queue of %s is not running, and cannot be started: %s", root, error)


def _did_nothing(state: State, summary: Summary) -> bool:
    if summary.outcome is Outcome.NOT_STARTED:
        return True
    ended_itself = summary.outcome not in (Outcome.UNKNOWN, Outcome.STOPPED, Outcome.SUCCEEDED)
    return ended_itself and bool(summary.cause) and state.did_nothing


def queue_retry(run: Run, launch: Launch, state: State, summary: Summary) -> str | None:
    """The id of the next attempt, if one is due. It takes over the name with no gap."""
    spec, settings = launch.spec, launch.spec.settings
    if spec.attempt > settings.retries or not _did_nothing(state, summary) or run.runtime.stop_request():
        return None
    try:
        with pools.queue_lock(run.root), files.mutex(run.dir.parent):
            latest = WorkRoot(run.root, run.uid).latest(run.name)
            if latest and latest.id != run.id:  # We have been here before, and died.
                return latest.id if latest.spec and latest.spec.previous == run.id else None
            next_id = names.new_id(spec.name, time.time(), os.urandom(4))
            place = spec.place
            if settings.worktree:
                cwd, tree = (path.replace(spec.id, next_id) for path in (place.cwd, place.tree))
                place = replace(place, cwd=cwd, tree=tree)
            following = replace(spec, id=next_id, place=place, attempt=spec.attempt + 1, previous=spec.id, queued=True)
            again = replace(launch, spec=following)
            with lifecycle.accept(Run.of(following), again):
                enqueue(again, back_off(settings.retry_delay, spec.attempt - 1))
            return next_id
    except (OSError, Refusal) as error:
        log.warning("the next attempt could not be queued: %s", error)
    return None
