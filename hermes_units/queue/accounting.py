"""What a run means for its pool: the slot, its login's usage limit, the breaker and the day's spending."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from hermes_units.core.errors import Refusal
from hermes_units.core.hooks import HookResult
from hermes_units.core.job import Spec
from hermes_units.core.login import Login
from hermes_units.core.outcomes import Cause
from hermes_units.core.registry import GENERIC
from hermes_units.core.summary import Summary, time_of, timestamp
from hermes_units.finish.notifying import fire_for
from hermes_units.queue import policy, service_link, usage_limits
from hermes_units.queue.breaker import Breaker, UsageLimit
from hermes_units.queue.enqueuing import revive_queue
from hermes_units.queue.pools import Pool
from hermes_units.store import lifecycle
from hermes_units.store.launch import Launch
from hermes_units.store.run_log import HOLD, RunLog
from hermes_units.system import journal

log = logging.getLogger(__name__)

_REMEMBERED = 100


def account(spec: Spec, summary: Summary) -> str | None:
    """Counts a run in its breaker and its pool's budgets. If that trips the breaker, it says why the queue is held."""
    pool, login = Pool.of(spec), _login_key(spec)
    if spec.agent == GENERIC and pool.state().breaker.probe != spec.id:
        return None
    if summary.resets_at:
        note_limit(spec, summary.resets_at)
    try:
        if login and summary.got_a_reply and not summary.cause:
            usage_limits.lift(pool.root, login, time_of(summary.started_at) or 0)
        with pool.state_lock():
            before = pool.state()
            counted = before.counted or []
            if spec.id in counted:  # A watchdog has come this far, and died.
                return None
            breaker = _breaker_after(before.breaker_for(login), spec, summary)
            spending = before.spending.plus(summary.agent_number("cost_usd"), summary.tokens or 0)
            after = before.with_breaker(login, breaker)
            pool.save(after._replace(spending=spending, counted=[*counted[-_REMEMBERED:], spec.id]))
            if breaker.tripped and not before.breaker_for(login).tripped:
                return policy.breaker_hold(breaker, time.time())
    except (OSError, Refusal) as error:
        log.warning("this run is not counted in the breaker and the budgets of the pool %s: %s", pool.name, error)
    return None


def _login_key(spec: Spec) -> str:
    return spec.login.key if spec.login else ""


def _breaker_after(breaker: Breaker, spec: Spec, summary: Summary) -> Breaker:
    login, now, delay = spec.login, time.time(), spec.settings.breaker_delay
    if not login:
        return breaker.after(spec.id, summary.cause, summary.got_a_reply, now, delay)
    if summary.resets_at:  # The provider is up, and the limit holds the queue by itself.
        return Breaker()
    # A lone run's user is told at once, and may have mended the cause long before anything is queued.
    remedy = _remedy(login, summary) if spec.is_in_batch else ""
    breaker = breaker.after(spec.id, summary.cause, summary.got_a_reply, now, delay, remedy)
    return breaker._replace(login=_named(spec.agent, login)) if breaker.failures else breaker


def _remedy(login: Login, summary: Summary) -> str:
    """Says what to do about a failure that waiting does not mend. Empty for any other."""
    if (summary.agent or {}).get("no_credit"):
        return "add credit or raise the spending limit, then run `hermes-units resume`"
    if summary.cause != Cause.AUTH:
        return ""
    if login.variables:  # Queued runs keep the environment of their submission.
        return f"{login.remedy}, then stop the queued runs and `rerun` them"
    return f"{login.remedy}, then run `hermes-units resume`"


def _named(agent: str, login: Login) -> str:
    return f"{login.words} (for {agent})"


def note_limit(spec: Spec, resets_at: str) -> None:
    """Holds the queued runs that have this one's login until its usage limit ends."""
    until = time_of(resets_at)
    if not spec.login or not until:
        return
    try:
        limit = UsageLimit(_named(spec.agent, spec.login), until, time.time())
        usage_limits.note(Pool.of(spec).root, spec.login.key, limit)
    except OSError as error:
        log.warning("the usage limit that this run has met holds no other: %s", error)


def note_reply(spec: Spec) -> None:
    """Closes the breaker if this run is its probe, so that the queue need not wait for the run's end."""
    pool, login = Pool.of(spec), _login_key(spec)
    if pool.state().breaker_for(login).probe == spec.id:
        with suppress(OSError, Refusal), pool.state_lock():  # The run's end closes it too.
            pool.save(pool.state().with_breaker(login, Breaker()))


def announce_hold(launch: Launch, why: str) -> list[HookResult]:
    spec, run_log = launch.spec, RunLog.of(launch.spec, launch.inputs)
    pool = Pool.of(spec)
    limit = usage_limits.of(pool.root, _login_key(spec))
    resets_at = timestamp(limit.resets_at) if limit and limit.holds(time.time()) else None
    run_log.say(f"The pool {pool.name} holds its queue: {why}", journal.WARNING, MESSAGE_ID=HOLD, HERMES_POOL=pool.name)
    run_log.audit("hold", pool=pool.name, detail=why)
    facts = {"pool": pool.name, "reason": why, "resets_at": resets_at, "id": spec.id, "host": spec.place.host}
    return fire_for(launch, "hold", facts)


def free_slot(spec: Spec) -> None:
    root = Path(spec.place.work_root)
    lifecycle.vacate(spec)
    service_link.wake(root)
    # Only the process backend has nobody else to restart the queue service.
    if not spec.place.manager:
        revive_queue(root)
