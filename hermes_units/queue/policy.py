"""Decides whether a job may start. A submission, the queue service and a cluster's node all ask `decide`."""

from enum import StrEnum
from typing import NamedTuple

from hermes_units.core.job import Job
from hermes_units.core.names import created_at
from hermes_units.core.outcomes import Facts, Outcome, Verdict, Why
from hermes_units.core.quantities import local_time, span
from hermes_units.core.summary import timestamp
from hermes_units.core.text import shorten
from hermes_units.queue.breaker import Breaker, Spending, UsageLimit


class Ticket(NamedTuple):
    """All that the queue needs in order to decide on a job. Times are wall-clock, since it outlasts a reboot."""

    name: str
    order: int = 0
    priority: int = 0
    cap: int = 0
    submitted_at: float = 0.0
    queued_at: float = 0.0
    delay: float = 0.0  # From then on, before a retry or a continuation.
    until: float | None = None
    after: list[str] | None = None
    heeds_holds: bool = True  # Whether the pool's breaker and the runs before it hold it up.
    login: str = ""  # The key of the login whose usage limit and breaker hold it up.
    daily_max_cost: float = 0.0
    daily_max_tokens: int = 0
    min_free: int = 0
    sentinels: list[str] | None = None
    locks_tree: bool = False
    lacks: list[str] | None = None  # The secrets and env files that it has not had since a reboot.
    submission: str = ""  # A file that exists until all the runs that were submitted with it are stored.
    boot_id: str = ""
    code: str = ""  # The copy of this package whose queue service starts it.

    @staticmethod
    def of(job: Job) -> "Ticket":
        settings = job.settings
        return Ticket(
            name=job.name,
            priority=settings.priority,
            cap=settings.max_concurrent,
            submitted_at=job.submitted_at or created_at(job.id),
            until=job.until,
            after=job.after,
            heeds_holds=settings.uses_queue(),
            login=job.held_login.key if job.held_login else "",
            daily_max_cost=settings.daily_max_cost,
            daily_max_tokens=settings.daily_max_tokens,
            min_free=settings.min_free,
        )

    @property
    def heeds_breaker(self) -> bool:
        return self.heeds_holds or bool(self.login)

    @property
    def rank(self) -> tuple[int, int]:
        return -self.priority, self.order


class CapChange(NamedTuple):
    """A cap that `queue --max-concurrent` has given to the runs that were in the pool at the time."""

    cap: int
    at: float


class PoolState(NamedTuple):
    breaker: Breaker = Breaker()  # For the runs whose login is not known. Once tripped, it is everybody's.
    spending: Spending = Spending()
    cap_change: CapChange | None = None
    counted: list[str] | None = None  # The latest runs in `spending`, so that a crash counts none twice.
    holds: dict[str, str] | None = None  # Those that have been announced and still last: the words, and the kind.
    login_breakers: dict[str, Breaker] | None = None  # By the login's key.

    def breaker_for(self, login: str) -> Breaker:
        if self._shares_breaker(login):
            return self.breaker
        return (self.login_breakers or {}).get(login, Breaker())

    def with_breaker(self, login: str, breaker: Breaker) -> "PoolState":
        if self._shares_breaker(login):
            return self._replace(breaker=breaker)
        breakers = (self.login_breakers or {}) | {login: breaker}
        return self._replace(login_breakers={key: each for key, each in breakers.items() if each.failures} or None)

    def with_probe(self, ticket: Ticket, run_id: str) -> "PoolState":
        """Returns the state once a run has started, which is a probe if its breaker has tripped."""
        breaker = self.breaker_for(ticket.login)
        if ticket.heeds_breaker and breaker.tripped:
            return self.with_breaker(ticket.login, breaker._replace(probe=run_id))
        return self

    def _shares_breaker(self, login: str) -> bool:
        return not login or self.breaker.tripped

    @property
    def tripped_breakers(self) -> list[Breaker]:
        return [each for each in (self.breaker, *(self.login_breakers or {}).values()) if each.tripped]

    def cap_for(self, ticket: Ticket) -> int:
        if self.cap_change and ticket.submitted_at <= self.cap_change.at:
            return self.cap_change.cap
        return ticket.cap


class Awaited(NamedTuple):
    """How the runs stand that a job comes after. With neither field, all have succeeded."""

    unfinished: str = ""  # The id of one that is not over.
    failure: Verdict | None = None  # For the job that waits.


class Conditions(NamedTuple):
    """How things stand for one job."""

    pool: PoolState = PoolState()
    running: int = 0
    probe_is_running: bool = False
    limit: UsageLimit | None = None  # The latest that its login has met.
    awaited: Awaited = Awaited()
    is_being_submitted: bool = False
    is_of_earlier_boot: bool = False
    paused_by: str = ""
    disk_problem: str = ""
    tree_user: str = ""  # The id of a run whose working tree it would share.
    is_outranked: bool = False  # A run that comes before it waits for the pool.


class WaitsFor(StrEnum):
    SUBMISSION = "submission"
    RESUME = "resume"
    AFTER = "after"
    SECRET = "secret"
    PAUSE = "pause"
    DELAY = "delay"
    TREE = "tree"
    DISK = "disk"
    BUDGET = "budget"
    LIMIT = "limit"
    BREAKER = "breaker"
    SLOT = "slot"
    TURN = "turn"


_HOLDS = (WaitsFor.SECRET, WaitsFor.PAUSE, WaitsFor.DISK, WaitsFor.BUDGET, WaitsFor.LIMIT, WaitsFor.BREAKER)


class Wait(NamedTuple):
    kind: WaitsFor
    why: str

    @property
    def keeps_place(self) -> bool:
        """Whether the runs behind it must wait too."""
        return self.kind in (WaitsFor.BUDGET, WaitsFor.SLOT)

    @property
    def is_hold(self) -> bool:
        """Whether it may last until somebody acts, or for hours."""
        return self.kind in _HOLDS


def decide(ticket: Ticket, conditions: Conditions, now: float) -> Wait | Verdict | None:
    """Says what a job waits for, or why it will never start. None if it may start now."""
    if conditions.is_being_submitted:
        return Wait(WaitsFor.SUBMISSION, "the rest of its batch is being stored")
    if conditions.awaited.failure:
        return conditions.awaited.failure
    if ticket.until is not None and now >= ticket.until:
        return Verdict.of(Why.TOO_LATE, until=timestamp(ticket.until))
    return _own_wait(ticket, conditions, now) or _pool_wait(ticket, conditions, now)


def _own_wait(ticket: Ticket, conditions: Conditions, now: float) -> Wait | None:
    if conditions.is_of_earlier_boot:
        return Wait(WaitsFor.RESUME, "the host has restarted; `hermes-units resume` takes the queue up")
    if ticket.lacks:
        remedy = "run `hermes-units resume` in a shell that has it"
        return Wait(WaitsFor.SECRET, f"it lacks {', '.join(ticket.lacks)} since the host restarted; {remedy}")
    if conditions.awaited.unfinished:
        return Wait(WaitsFor.AFTER, f"{conditions.awaited.unfinished} must succeed first")
    if conditions.paused_by:
        return Wait(WaitsFor.PAUSE, f"paused by {conditions.paused_by}")
    # A clock that was set back does not lengthen the delay.
    if ticket.queued_at <= now < ticket.queued_at + ticket.delay:
        return Wait(WaitsFor.DELAY, f"its next attempt is due at {local_time(ticket.queued_at + ticket.delay)}")
    if conditions.tree_user:
        return Wait(WaitsFor.TREE, f"{conditions.tree_user} works in the same checkout")
    if conditions.disk_problem:
        return Wait(WaitsFor.DISK, conditions.disk_problem)
    return None


def _pool_wait(ticket: Ticket, conditions: Conditions, now: float) -> Wait | None:
    pool = conditions.pool
    if spent := pool.spending.exceeds(ticket.daily_max_cost, ticket.daily_max_tokens):
        return Wait(WaitsFor.BUDGET, spent)
    limit = conditions.limit
    if limit and limit.holds(now):
        return Wait(WaitsFor.LIMIT, str(limit))
    breaker = pool.breaker_for(ticket.login)
    if ticket.heeds_breaker and breaker.tripped and (conditions.probe_is_running or breaker.wait(now) > 0):
        return Wait(WaitsFor.BREAKER, breaker_hold(breaker, now))
    cap = pool.cap_for(ticket)
    if 0 < cap <= conditions.running:
        return Wait(WaitsFor.SLOT, f"all {cap} slots are taken")
    if ticket.heeds_holds and conditions.is_outranked:
        return Wait(WaitsFor.TURN, "others come first")
    return None


def breaker_hold(breaker: Breaker, now: float) -> str:
    """Says why a tripped breaker holds its queue."""
    probe = f"next try in {span(breaker.wait(now))}"
    if breaker.probe:
        probe = f"{breaker.probe} is trying"
    if breaker.remedy:
        return f"the provider refuses {breaker.login} ({breaker.cause}): {breaker.remedy}; {probe}"
    whose = f" with {breaker.login}" if breaker.login else ""
    return f"{breaker.failures} runs in a row failed on the provider's side ({breaker.cause}){whose}; {probe}"


def failed_dependency(run_id: str, outcome: Outcome, reason: str, facts: Facts | None) -> Verdict:
    """Returns the verdict on a job that was to run after this one. Along a chain, each names the first that failed."""
    facts = facts or {}
    if "culprit" not in facts:
        how = f"ended as {outcome}: {shorten(reason, 200)}"
        return Verdict.of(Why.DEPENDENCY_FAILED, run=run_id, how=how, culprit=run_id, culprit_how=how)
    culprit, culprit_how = facts["culprit"], facts.get("culprit_how", "failed")
    how = f"never started because {culprit} {culprit_how}"
    return Verdict.of(Why.DEPENDENCY_FAILED, run=run_id, how=how, culprit=culprit, culprit_how=culprit_how)
