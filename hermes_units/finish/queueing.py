"""What the end of a run means for its pool: the breaker, the day's spending and the next attempt."""

import os
import time
from contextlib import suppress
from pathlib import Path

from hermes_units.backends import starter
from hermes_units.core import names
from hermes_units.core.breaker import back_off
from hermes_units.core.errors import Refusal
from hermes_units.core.hooks import HookResult
from hermes_units.core.outcomes import Outcome
from hermes_units.core.records import Spec, State
from hermes_units.core.summary import Summary
from hermes_units.gates import clearance
from hermes_units.store import logbook, pools, trees
from hermes_units.store.launch import Launch
from hermes_units.store.pools import Pool, Ticket
from hermes_units.store.run import Run
from hermes_units.store.workroot import WorkRoot
from hermes_units.system import files, journal


def pool_of(spec: Spec) -> Pool:
    return Pool(Path(spec.work_root), spec.settings.pool)


def ticket_for(launch: Launch, delay: float = 0) -> Ticket:
    settings = launch.spec.settings
    return Ticket(
        order=time.monotonic(),
        cap=settings.max_concurrent,
        sentinels=[str(path) for path in clearance.sentinels_of(launch)],
        lock=str(trees.marks_of(launch.spec)) if settings.lock_repo else None,
        not_before=time.monotonic() + delay,
        daily_max_cost=settings.daily_max_cost,
        daily_max_tokens=settings.daily_max_tokens,
    )


def enqueue(launch: Launch, delay: float = 0) -> None:
    """Under the queue's lock. The keeper comes first, so that no crash of ours leaves a ticket without one."""
    starter.ensure_keeper(launch.spec)
    pool_of(launch.spec).enqueue(launch.spec.id, ticket_for(launch, delay))
    starter.wake_keeper(Path(launch.spec.work_root))


def account(spec: Spec, summary: Summary) -> str | None:
    """Returns why the pool holds its queue, if this run has tripped the breaker."""
    pool = pool_of(spec)
    if not spec.hermes and not pool.ledger().breaker.failures:
        return None
    with suppress(OSError, Refusal), pool.ledger_lock():
        before = pool.ledger()
        replied = bool(summary.hermes_number("api_calls")) or (not spec.hermes and summary.exit_status == 0)
        breaker = before.breaker.after(spec.id, summary.cause, replied, time.time(), spec.settings.breaker_delay)
        spending = before.spending.plus(summary.hermes_number("cost_usd"), summary.tokens or 0)
        pool.save(before._replace(breaker=breaker, spending=spending))
        if breaker.tripped and not before.breaker.tripped:
            return pool.hold()
    return None


def announce_hold(launch: Launch, why: str) -> list[HookResult]:
    pool = launch.spec.settings.pool
    book = logbook.Logbook(launch.spec, launch.masker())
    book.say(f"The pool {pool} holds its queue: {why}", journal.WARNING, MESSAGE_ID=logbook.HOLD, HERMES_POOL=pool)
    logbook.audit(Path(launch.spec.work_root), book.masker, "hold", launch.spec.id, pool=pool, detail=why)
    if not launch.spec.settings.hooks:
        return []
    from hermes_units.finish.hooks import fire_all

    return fire_all(launch, "hold", {"pool": pool, "reason": why, "id": launch.spec.id, "host": launch.spec.host})


def free_slot(spec: Spec) -> None:
    pool = pool_of(spec)
    pool.free_slot(spec.id)
    trees.leave(spec)
    starter.wake_keeper(pool.root)
    # Only the process backend has nobody else to restart a keeper.
    if not spec.manager:
        revive_queue(WorkRoot(pool.root, spec.uid))


def revive_queue(root: WorkRoot) -> None:
    if not starter.has_keeper(root.path) and (run := pools.any_queued(root.path)) and run.spec:
        with suppress(OSError, Refusal), pools.queue_lock(root.path):
            starter.ensure_keeper(run.spec)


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
    with suppress(OSError, Refusal), pools.queue_lock(run.root), files.mutex(run.dir.parent):
        latest = WorkRoot(run.root, run.uid).latest(run.name)
        if latest and latest.id != run.id:  # We have been here before, and died.
            return latest.id if latest.spec and latest.spec.previous == run.id else None
        next_id = names.new_id(spec.name, time.time(), os.urandom(4))
        moved = {key: getattr(spec, key).replace(spec.id, next_id) for key in ("cwd", "tree") if settings.worktree}
        following = spec._replace(id=next_id, attempt=spec.attempt + 1, previous=spec.id, queued=True, **moved)
        again = launch._replace(spec=following)
        with Run.of(following).create(again):
            enqueue(again, back_off(settings.retry_delay, spec.attempt - 1))
        return next_id
    return None
