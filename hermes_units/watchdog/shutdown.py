"""Notices that the host, or the manager of our units, is shutting down.

Ubuntu gives a user's manager 5 s and then kills all that is left, so the verdict cannot wait for the worker's end.
"""

import fcntl
import logging
import os
import time
from collections.abc import Callable

from hermes_units.core.job import Placement
from hermes_units.system import bus, threads

log = logging.getLogger(__name__)

_ASK_EVERY = 2.0


def call_when_begun(place: Placement, callback: Callable[[], None]) -> None:
    """Has a thread call back when the run's manager begins to shut down.

    systemd stops a watchdog only after its worker has gone, and says nothing to it until then. So somebody must ask.
    """
    if place.manager:
        threads.start(lambda: _await_shutdown(place, callback))


def _await_shutdown(place: Placement, callback: Callable[[], None]) -> None:
    """Only the watchdog that holds the lock asks, so a host's runs cost its manager no more than one does.

    The lock goes to the next when this one exits or has its answer, and the next then asks at once.
    """
    assert place.manager
    time.sleep(_ASK_EVERY)
    try:
        lock = os.open(place.runtime, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        log.info("a shutdown will be noticed only once the worker has ended: %s", error)
        return
    fcntl.flock(lock, fcntl.LOCK_EX)
    while not _is_stopping(place.manager):
        time.sleep(_ASK_EVERY)
    os.close(lock)
    callback()


def _is_stopping(manager: str) -> bool:
    try:
        return bool(bus.Manager(manager, 1).read(None, ["Manager.SystemState"])["SystemState"] == "stopping")
    except bus.BusError:  # It is busy or executing itself again, and the next question comes soon.
        return False
