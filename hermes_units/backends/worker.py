"""What the watchdog needs from a backend."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from hermes_units.core.outcomes import Exit, Outside

# The seconds for git and the journal, before and after the worker. A longer step asks for more.
HOUSEKEEPING = 180.0
# For each question about a command's end. When a thousand runs end at once, a manager can take minutes.
PATIENCE = 240.0


class Adopted(NamedTuple):
    """A command that an earlier watchdog of the run has started."""

    pid: int
    started: float  # Monotonic.
    has_exited: bool


class Worker(ABC):
    """One contained command: the worker itself, or --verify."""

    # How long the backend's own deadline and SIGKILL may be late before the watchdog steps in.
    lateness = 0.0
    # The exit status, where it arrives as a message from the worker's parent.
    reported: Exit | None = None
    report_limit = 3.0  # How long that message is waited for.
    # Whether the command goes on when the watchdog dies, for the next one to adopt.
    outlives_us = False

    @abstractmethod
    def start(self) -> None:
        """Asks for the command to be started. It may be called again until the exec step has said hello."""

    @abstractmethod
    def has_failed_to_start(self) -> str | None:
        """Says why the command cannot start, or returns None while it still may."""

    @abstractmethod
    def ping(self, status: str, allowance: float | None = None) -> None:
        """Says that the watchdog is well. With `allowance`, its next sign of life may take that long."""

    @abstractmethod
    def members(self) -> list[int]:
        """Returns the pids of the command and of all that it has started."""

    @abstractmethod
    def terminate(self, *, unhealthy: bool) -> None:
        """Begins to end the whole tree, with SIGTERM. `unhealthy` has systemd record a watchdog failure."""

    @abstractmethod
    def outside(self, max_wait: float) -> Outside | None:
        """Says why the manager is ending the command, if it is doing so by itself."""

    @abstractmethod
    def collect(self) -> Exit:
        """Reads how the command ended and what it used. Call it once the tree is empty."""

    @abstractmethod
    def kill(self) -> None:
        """Sends SIGKILL to the whole tree."""

    @abstractmethod
    def move_deadline(self, timeout: float) -> None:
        """Sets a new deadline. `timeout` counts from the command's start. Raises OSError."""

    def adopt(self) -> Adopted | None:
        """Finds the command that an earlier watchdog started, if any. Raises OSError."""
        return None

    def check_tools(self) -> None:  # noqa: B027
        """Raises Refusal if something that supervision needs has gone while the run was queued."""

    def keep_track(self, *, now: bool = False) -> None:  # noqa: B027
        """Follows processes that leave the tree: from time to time, or `now`."""

    def check_sandbox(self, unconfined: Sequence[str]) -> None:  # noqa: B027
        """Warns of sandbox settings that do not bind. `unconfined` names the missing namespaces and filters."""

    def remind(self) -> None:  # noqa: B027
        """Repeats a `terminate` that may have been lost."""

    def awaits_report(self) -> bool:
        """Whether the worker has ended, and its parent has yet to say how."""
        return False

    def begun(self, pid: int) -> Sequence[int]:
        """Takes note of the command's pid, and returns descriptors on which POLLPRI asks for `measure`."""
        return ()

    def measure(self) -> None:  # noqa: B027
        """Reads the cgroup's counters, which vanish with the tree."""
