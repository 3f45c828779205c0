"""What the end of a run means for its pool: the slot, the breaker and the day's spending."""

import logging
import time
from pathlib import Path

from hermes_units.core.errors import Refusal
from hermes_units.core.hooks import HookResult
from hermes_units.core.records import Spec
from hermes_units.core.summary import Summary
from hermes_units.store import logbook, pools, trees
from hermes_units.store.launch import Launch
from hermes_units.store.pools import Pool
from hermes_units.system import journal

log = logging.getLogger(__name__)


def account(spec: Spec, summary: Summary) -> str | None:
    """Returns why the pool holds its queue, if this run has tripped the breaker."""
    pool = Pool.of(spec)
    if not spec.hermes and not pool.ledger().breaker.failures:
        return None
    try:
        with pool.ledger_lock():
            before = pool.ledger()
            replied = bool(summary.hermes_number("api_calls")) or (not spec.hermes and summary.exit_status == 0)
            breaker = before.breaker.after(spec.id, summary.cause, replied, time.time(), spec.settings.breaker_delay)
            spending = before.spending.plus(summary.hermes_number("cost_usd"), summary.tokens or 0)
            pool.save(before._replace(breaker=breaker, spending=spending))
            if breaker.tripped and not before.breaker.tripped:
                return pool.hold()
    except (OSError, Refusal) as error:
        log.warning("this run is not counted in the breaker and the budgets of the pool %s: %s", pool.name, error)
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
    pool = Pool.of(spec)
    pool.free_slot(spec.id)
    trees.leave(spec)
    pools.wake_keeper(pool.root)
    # Only the process backend has nobody else to restart a keeper.
    if not spec.manager and pools.any_stranded(pool.root):
        from hermes_units.finish.queueing import revive_queue

        revive_queue(pool.root)
