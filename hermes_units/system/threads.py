"""Threads for work that must not hold its caller up."""

from collections.abc import Callable
from threading import Thread
from typing import TypeVar

T = TypeVar("T")


def start(work: Callable[[], object]) -> Thread | None:
    """Starts work in a thread. None if the host is out of threads; the work has then not been done."""
    thread = Thread(target=work, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def within(limit: float, work: Callable[[], T], otherwise: T) -> T:
    """Calls a function in a thread, and gives it up after a time.

    For work on the user's files, where a dead mount blocks for ever and no timeout can be set.
    """
    results = [otherwise]
    if not (thread := start(lambda: results.append(work()))):
        return work()
    thread.join(limit)
    return results[-1]
