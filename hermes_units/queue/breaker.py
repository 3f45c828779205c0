"""What holds a queue: a usage limit, a provider that keeps failing, or a day's budget that is spent."""

from typing import NamedTuple

from hermes_units.core.quantities import local_time

TRIP_AFTER = 3
LONGEST_DELAY = 1800.0
_CLOCKS_DIFFER_BY = 2.0  # A reset is told in whole seconds, by the provider's clock.


def back_off(first: float, step: int) -> float:
    return min(first * 2.0 ** min(step, 32), max(LONGEST_DELAY, first))


class UsageLimit(NamedTuple):
    """A limit that a login has met, and whose end the provider has told."""

    login: str  # In words.
    resets_at: float
    met_at: float

    def holds(self, now: float) -> bool:
        return now < self.resets_at + _CLOCKS_DIFFER_BY

    def __str__(self) -> str:
        return f"{self.login} is at its usage limit until {local_time(self.resets_at)}"


class Breaker(NamedTuple):
    """A count of failures on the provider's side. Times are wall-clock, since this outlives a reboot."""

    failures: int = 0
    cause: str = ""
    delay: float = 0.0
    tripped_at: float = 0.0
    probes: int = 0
    probe: str = ""  # The one run that has been let through.
    began_at: float = 0.0  # The time of the first of these failures.
    login: str = ""  # In words. Empty for the breaker of a whole pool.
    remedy: str = ""  # What somebody must do, where waiting cannot help. One such failure trips it.

    @property
    def tripped(self) -> bool:
        return self.failures >= TRIP_AFTER or bool(self.remedy)

    def wait(self, now: float) -> float:
        """Returns the seconds until the next probe. A clock that was set back does not lengthen it."""
        return max(self.tripped_at + self.delay - now, 0) if now >= self.tripped_at else 0

    def after(
        self, run_id: str, cause: str | None, replied: bool, now: float, first_delay: float, remedy: str = ""
    ) -> "Breaker":
        """Returns the state once a run has ended. One that says nothing of the provider changes no count."""
        if not cause:
            if replied:
                return Breaker()
            return self._replace(probe="") if run_id == self.probe else self
        failed = self._replace(failures=self.failures + 1, cause=cause, began_at=self.began_at or now, remedy=remedy)
        if not failed.tripped:
            return failed._replace(probe="")
        if self.tripped and run_id != self.probe:
            return failed
        probes = self.probes + self.tripped
        return failed._replace(delay=back_off(first_delay, probes), tripped_at=now, probes=probes, probe="")


class Spending(NamedTuple):
    day: str = ""
    cost_usd: float = 0.0
    tokens: int = 0

    def plus(self, cost_usd: float | None, tokens: int) -> "Spending":
        return self._replace(cost_usd=self.cost_usd + (cost_usd or 0), tokens=self.tokens + tokens)

    def exceeds(self, max_cost: float, max_tokens: int) -> str | None:
        if 0 < max_cost <= self.cost_usd:
            return f"${self.cost_usd:.2f} spent today, and daily_max_cost is {max_cost:g}"
        if 0 < max_tokens <= self.tokens:
            return f"{self.tokens} tokens used today, and daily_max_tokens is {max_tokens}"
        return None
