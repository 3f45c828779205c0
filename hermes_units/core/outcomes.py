"""How a run ended, and why."""

import signal
from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    INCOMPLETE = "incomplete"
    TIMED_OUT = "timed-out"
    STALLED = "stalled"
    LOOPING = "looping"
    OVER_BUDGET = "over-budget"
    OOM_KILLED = "oom-killed"
    STOPPED = "stopped"
    NOT_STARTED = "not-started"
    UNKNOWN = "unknown"


LIVE = (Outcome.QUEUED, Outcome.RUNNING)
VERIFY_FAILED = "--verify failed"  # How that reason starts.
AFTER = "after"  # The rule that ends a run because one that it waited for has failed.

EXIT_STATUS = {
    Outcome.SUCCEEDED: 0,
    Outcome.FAILED: 1,
    Outcome.INCOMPLETE: 1,
    Outcome.TIMED_OUT: 124,
    Outcome.STALLED: 124,
    Outcome.LOOPING: 124,
    Outcome.OVER_BUDGET: 124,
    Outcome.OOM_KILLED: 137,
    Outcome.STOPPED: 143,
    Outcome.NOT_STARTED: 69,
    Outcome.UNKNOWN: 125,
}


class Cause(StrEnum):
    """How the model's side is to blame."""

    AUTH = "auth"
    RATE_LIMIT = "rate_limit"
    PROVIDER = "provider"


class Verdict(NamedTuple):
    """Why a run ended, kept apart from how its worker died."""

    outcome: Outcome
    reason: str
    rule: str = ""  # The audit log's `reason`. Empty when nobody intervened.
    facts: dict[str, float | str] | None = None  # Keys that this kind of ending adds to the summary.
    status: int | None = None  # Where it is not the outcome's usual one.

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.outcome] if self.status is None else self.status


class Exit(NamedTuple):
    """How the worker's main process died and what its tree used. Not measured is None."""

    code: int | None = None
    signal: int | None = None
    unit_result: str | None = None
    cpu_s: float | None = None
    memory_peak_bytes: int | None = None
    oom_kills: int | None = None
    oom_killer: str | None = None  # Where it is not the kernel.

    @property
    def rc(self) -> int | None:
        return 128 + self.signal if self.signal else self.code


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def interrupted_verdict(number: int) -> Verdict:
    return Verdict(Outcome.STOPPED, f"the client got {signal_name(number)}", "stop", status=128 + number)


def natural_verdict(death: Exit, exec_error: str | None = None) -> Verdict:
    """The verdict on a worker that nobody stopped."""
    if exec_error:
        return Verdict(Outcome.FAILED, exec_error, status=death.rc or 127)
    if death.rc is None:
        return Verdict(Outcome.UNKNOWN, "the worker ended, but its exit status was lost")
    if death.oom_killer:
        return Verdict(Outcome.OOM_KILLED, f"{death.oom_killer} killed the worker for lack of memory")
    # A shell reports its child's SIGKILL as 137.
    if death.unit_result == "oom-kill" or (death.oom_kills and death.rc == 128 + signal.SIGKILL):
        return Verdict(Outcome.OOM_KILLED, "the kernel killed the worker for lack of memory")
    if death.signal:
        return Verdict(Outcome.FAILED, f"died of {signal_name(death.signal)}, which we did not send", status=death.rc)
    if death.code:
        return Verdict(Outcome.FAILED, f"exited with status {death.code}", status=death.code)
    return Verdict(Outcome.SUCCEEDED, "")
