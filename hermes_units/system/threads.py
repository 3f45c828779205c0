"""Threads for work that must not hold its caller up."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threading import Thread


def start(work: Callable[[], object]) -> "Thread | None":
    """None if the host is out of threads; the work has then not been done."""
    from threading import Thread  # A watchdog needs none before its worker runs.

    thread = Thread(target=work, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread
