"""Ends what a worker leaves behind, after letting its last output through.

A script that logs through a filter exits before the filter has passed its last lines on. The filter ends by itself
once nothing can write to it, so everything else is ended first.
"""

import signal
import time
from collections.abc import Callable, Iterable

from hermes_units.system import procs, threads

# How long leftovers may show no sign of life, and how long they get in all.
_LAST_WORDS = 0.25, 0.5
_FILTERS = 1.0, 5.0


class Leftovers:
    def __init__(self, members: Callable[[], list[int]], wait: Callable[[float], bool], has_to_go: Callable[[], bool]):
        """`wait` records output for at most that long, and says whether there was any."""
        self._members, self._wait, self._has_to_go = members, wait, has_to_go

    def end(self) -> int:
        """Sends SIGTERM to those that do not end by themselves, and returns their number."""
        self._drain(self._members, *_LAST_WORDS)
        members, filters = set(self._members()), set(self._filters())
        others = members.intersection(self._members()) - filters  # A filter's child may have ended in between.
        procs.send(others, signal.SIGTERM)
        self._drain(self._filters, *_FILTERS)
        # Not what the others have started meanwhile, which is how they clean up.
        rest = (filters.intersection(self._members()) | set(self._filters())) - others
        procs.send(rest, signal.SIGTERM)
        return len(others | rest)

    def _filters(self) -> list[int]:
        """The leftovers that read a pipe, and their children."""
        members = self._members()
        # A look at a file on a dead mount would block us.
        readers: list[int] = threads.within(1, lambda: list(filter(procs.reads_a_pipe, members)), [])
        return list({*readers, *(pid for reader in readers for pid in procs.descendants(reader))} & set(members))

    def _drain(self, chosen: Callable[[], list[int]], quiet: float, longest: float) -> None:
        began = alive_at = time.monotonic()
        before: list[int] = []
        while (pids := chosen()) and not self._has_to_go():
            if (now := time.monotonic()) > min(alive_at + quiet, began + longest):
                return
            if self._wait(min(now - began + 0.002, 0.02)) or set(pids) != set(before) or _any_running(pids):
                alive_at = time.monotonic()
            before = pids


def _any_running(pids: Iterable[int]) -> bool:
    return any(stat.state in "RD" for stat in filter(None, map(procs.stat_of, pids)))
