"""The service behind a work root's queue. It starts runs as slots come free, and leaves when nothing is queued."""

import logging
import os
import select
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from hermes_units.backends import starter
from hermes_units.core.errors import Refusal
from hermes_units.core.outcomes import Verdict, Why
from hermes_units.finish import recover
from hermes_units.finish.conclude import end_if_queued
from hermes_units.finish.from_outside import ENDED_AT_ONCE
from hermes_units.queue import accounting, enqueuing, pools, service_link
from hermes_units.queue.scheduler import Scheduler
from hermes_units.store import code, lifecycle
from hermes_units.store.run_log import log_to_journal
from hermes_units.store.stored_run import Run
from hermes_units.store.workroot import WorkRoot
from hermes_units.system import bus, files, going_down, procs

log = logging.getLogger(__name__)

# A removed sentinel, a dead run and the end of a delay wake nobody.
_LOOK_EVERY = 1.0


def main(link: str) -> None:
    procs.set_name(procs.QUEUE_SERVICE)
    log_to_journal()
    root, own_code = Path(link).readlink(), code.running_copy()
    try:
        fifo = files.open_fifo(service_link.fifo_of(root, own_code))
        lock = service_link.open_lock(root, own_code)
    except OSError as error:
        log.warning("the queue of %s waits for the next command to start it: %s", root, error)
        recover.end_deleted(root)
        return
    if files.wait_until(lambda: files.try_lock(lock), 0.5):
        actions = _Actions(root)
        actions.finish_all_lost()  # A service before us may have died as it was ending some.
        _serve(root, own_code, fifo, lock, actions)
        actions.finish()
        recover.end_deleted(root)


def _serve(root: Path, own_code: str, fifo: int, lock: int, actions: "_Actions") -> None:
    """Starts queued runs until none is left, or the work root has been deleted."""
    schedulers: dict[str, Scheduler] = {}

    def of_each_pool() -> list[Scheduler]:
        for pool in pools.pools_in(root):
            if pool.name not in schedulers:
                schedulers[pool.name] = Scheduler(pool, own_code, procs.boot_id(), actions)
        return list(schedulers.values())

    def has_tickets() -> bool:
        for scheduler in of_each_pool():
            scheduler.forget_tickets()
            scheduler.read_tickets()
        return any(scheduler.tickets for scheduler in schedulers.values())

    complaint = ""
    while os.fstat(lock).st_nlink:
        if service_link.REREAD in procs.read_ready(fifo):
            for scheduler in schedulers.values():
                scheduler.forget_tickets()
        try:
            more_is_due = [scheduler.advance(time.time()) for scheduler in of_each_pool()]
            if any(more_is_due):
                continue
            if not any(scheduler.tickets for scheduler in schedulers.values()):
                with pools.queue_lock(root):
                    if not has_tickets():
                        os.close(lock)
                        return
        except (Refusal, OSError) as error:  # A full disk or a stuck lock.
            if str(error) != complaint:
                complaint = str(error)
                log.warning("the queue of %s will try again: %s", root, complaint)
        select.select([fifo], [], [], _LOOK_EVERY)
    # A deletion of the whole work root may still be under way.
    files.wait_until(lambda: not root.exists(), _LOOK_EVERY)
    actions.finish_all_lost("its place in the queue was lost")
    enqueuing.revive_queue(root)


class _Actions:
    """Carries out the scheduler's decisions. Whatever fires hooks goes to a thread, so the queue never waits."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._endings = ThreadPoolExecutor(ENDED_AT_ONCE)
        # Apart from those, since a lost run has a slot that others wait for.
        self._urgent = ThreadPoolExecutor(64)
        self._under_way: dict[str, Future[None]] = {}

    def start(self, run: Run) -> Verdict | None:
        if not run.spec or (hold := lifecycle.hold(run)) is None:
            return None
        # Outside a unit, nobody stops us until the disks are unmounted. What is queued waits for the next boot.
        if not run.spec.place.manager and going_down.is_under_way(["system"]):
            os._exit(0)
        try:
            starter.start_run(run.spec, hold)
        except (OSError, bus.BusError) as error:
            # Without an answer, the scheduler tries again. In a shutdown, the run stays queued for the next boot.
            if isinstance(error, bus.BusError) and error.answered and not going_down.is_under_way():
                return Verdict.of(Why.START_FAILED, detail=f"its units could not be started: {error}")
        finally:
            os.close(hold)
        return None

    def load_ahead(self, run: Run) -> None:
        self.start(run)  # If that fails, it fails again when the run has its slot.

    def end(self, run: Run, verdict: Verdict) -> None:
        self._endings.submit(_logging_errors, lambda: end_if_queued(run, verdict))

    def finish_if_lost(self, run: Run, detail: str = "") -> None:
        if not lifecycle.is_live(run):
            self._once(run.id, lambda: recover.finish_lost(run, detail))

    def finish_all_lost(self, detail: str = "") -> None:
        for run in WorkRoot(self._root, os.geteuid()).unreleased():
            self.finish_if_lost(run, detail)

    def end_deleted(self) -> None:
        self._once("deleted runs", lambda: recover.end_deleted(self._root))

    def announce_hold(self, run: Run, why: str) -> None:
        if launch := run.runtime.load():
            self._once(why, lambda: accounting.announce_hold(launch, why))

    def _once(self, key: str, action: Callable[[], object]) -> None:
        self._under_way = {name: future for name, future in self._under_way.items() if not future.done()}
        if key not in self._under_way:
            self._under_way[key] = self._urgent.submit(_logging_errors, action)

    def finish(self) -> None:
        self._endings.shutdown()
        self._urgent.shutdown()


def _logging_errors(action: Callable[[], object]) -> None:
    try:
        action()
    except Exception:  # An executor would keep it to itself.
        log.exception("the queue could not see to a run")
