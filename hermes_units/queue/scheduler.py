"""Moves one pool's queue on. It is given the time, and what to do with a run, so that tests can drive it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from hermes_units.core.outcomes import Verdict, Why
from hermes_units.queue import pools, shared_trees
from hermes_units.queue.dependencies import Dependencies
from hermes_units.queue.policy import Ticket, Wait, WaitsFor
from hermes_units.queue.pools import Pool
from hermes_units.queue.waiting_runs import PoolView
from hermes_units.store import attempts, lifecycle, submissions
from hermes_units.store.stored_run import Run
from hermes_units.system import files

_SWEEP_EVERY = 0.5
_RESTART_AFTER = 2.0
_MOST_STARTS = 5
_BUSY_WITHIN = 5.0  # A pool that has given out a slot this recently will probably free one soon.
_STARTED_AT_ONCE = 16  # Then the queue's lock is let go, so that others can submit and stop.
# The run that trips the breaker announces that, and a pause is the user's own doing.
_ANNOUNCED = (WaitsFor.SECRET, WaitsFor.DISK, WaitsFor.BUDGET, WaitsFor.LIMIT)


class Actions(Protocol):
    """What the scheduler has done to runs. None of these may wait for a hook."""

    def start(self, run: Run) -> Verdict | None:
        """Starts the watchdog of a run that has a slot. A verdict says why it never will start."""

    def load_ahead(self, run: Run) -> None:
        """Starts the watchdog of a run that has no slot yet. It waits a little for one, and otherwise leaves."""

    def end(self, run: Run, verdict: Verdict) -> None:
        """Ends a queued run."""

    def finish_if_lost(self, run: Run, detail: str = "") -> None: ...

    def end_deleted(self) -> None:
        """Ends the queued runs whose records have been deleted."""

    def announce_hold(self, run: Run, why: str) -> None: ...


class Scheduler:
    """One pool's queue. A ticket stays in it until the run's watchdog takes it, so our own crash loses nothing."""

    def __init__(self, pool: Pool, code: str, boot_id: str, actions: Actions) -> None:
        self._pool, self._code, self._boot_id, self._actions = pool, code, boot_id, actions
        self.tickets: dict[str, Ticket] = {}
        self._not_ours: set[str] = set()  # They belong to another version, or have yet to be taken up after a reboot.
        self._given_up: set[str] = set()  # Their runs have ended, on a disk where no ticket can be removed.
        self._ending: dict[str, Verdict] = {}
        self._starts: dict[str, tuple[int, float]] = {}  # How often each watchdog has been started, and when last.
        self._dependencies = Dependencies()
        self._swept_at = 0.0
        self._next_in_line: list[str] = []  # They wait for nothing but a slot.
        self._loaded_ahead: set[str] = set()
        self._busy_until = 0.0

    def forget_tickets(self) -> None:
        self.tickets.clear()
        self._not_ours.clear()

    def advance(self, now: float) -> bool:
        """Starts and ends what is due. Returns whether more may be due at once."""
        self.read_tickets()
        if not self.tickets:
            return False
        if not os.access(self._pool.path, os.W_OK):
            self._give_up(f"the work root {self._pool.root} can no longer be written")
            return False
        if abs(now - self._swept_at) >= _SWEEP_EVERY:
            self._swept_at = now
            self._sweep(now)
        with pools.queue_lock(self._pool.root):
            starting, holds = self._give_out_slots(now)
        for run in starting:
            self._start(run, now)
        self._load_ahead(now, has_moved=bool(starting))
        if len(starting) < _STARTED_AT_ONCE:
            self._announce(holds)
        return len(starting) == _STARTED_AT_ONCE

    def read_tickets(self) -> None:
        present = set(self._pool.queued())
        had_tickets = bool(self.tickets)
        for gone in (self.tickets.keys() | self._ending.keys()) - present:
            self.tickets.pop(gone, None)
            self._starts.pop(gone, None)
            self._ending.pop(gone, None)
            self._loaded_ahead.discard(gone)
        arrivals = {}
        for run_id in present - self.tickets.keys() - self._not_ours - self._given_up:
            ticket = self._pool.ticket(run_id)
            if not ticket:
                self._drop(run_id)
            elif (ticket.code, ticket.boot_id) == (self._code, self._boot_id):
                arrivals[run_id] = ticket
            else:
                self._not_ours.add(run_id)
        if arrivals:
            self.tickets = pools.in_order(self.tickets | arrivals)
        if had_tickets and not self.tickets:
            self._announce({})

    def _give_out_slots(self, now: float) -> tuple[list[Run], dict[Wait, str]]:
        """Returns the runs that have been given a slot, and each hold with the first run that it holds."""
        self._dependencies.look_again()
        view = PoolView(self._pool, now, self._dependencies)
        starting: list[Run] = []
        holds: dict[Wait, str] = {}
        self._next_in_line = []
        for run_id, ticket, result in view.decisions(dict(self.tickets), dict(self._ending)):
            if isinstance(result, Wait):
                if result.kind in _ANNOUNCED:
                    holds.setdefault(result, run_id)
                if result.kind is WaitsFor.SLOT and len(self._next_in_line) < min(len(view.running), _STARTED_AT_ONCE):
                    self._next_in_line.append(run_id)
            elif not (run := self._queued_run(run_id)):
                view.running.discard(run_id)
            elif result:
                self._end(run, result)
            elif self._give_slot(run, ticket):
                starting.append(run)
            else:
                view.running.discard(run_id)
            if len(starting) == _STARTED_AT_ONCE:
                break
        return starting, holds

    def _queued_run(self, run_id: str) -> Run | None:
        """Returns a ticket's run, or forgets the ticket if the run is no longer ours to start."""
        run = self._pool.run(run_id)
        if not run or not lifecycle.is_queued(run):
            self._drop(run_id)
            return None
        if not run.has_launch():  # Its manager has restarted, and taken the runtime directory with it.
            self._not_ours.add(run_id)
            del self.tickets[run_id]
            return None
        return run

    def _give_slot(self, run: Run, ticket: Ticket) -> bool:
        if not run.spec:
            return False
        if before := attempts.still_ending_before(run):
            self._actions.finish_if_lost(before)
            return False
        with shared_trees.lock(run.spec):
            if shared_trees.rival_of(run.spec):  # A run of another work root was quicker.
                return False
            shared_trees.enter(run, run.spec)
        self._pool.take_slot(run.id)
        if self._pool.state().tripped_breakers:
            with self._pool.state_lock():
                self._pool.save(self._pool.state().with_probe(ticket, run.id))
        return True

    def _load_ahead(self, now: float, *, has_moved: bool) -> None:
        """Starts the next watchdogs of a pool whose runs are short, so that they have loaded when a slot comes free."""
        if not has_moved:
            return
        is_busy, self._busy_until = now < self._busy_until, now + _BUSY_WITHIN
        for run_id in self._next_in_line:
            if is_busy and run_id not in self._loaded_ahead and (run := self._queued_run(run_id)):
                self._loaded_ahead.add(run_id)
                self._actions.load_ahead(run)

    def _start(self, run: Run, now: float) -> None:
        count, _ = self._starts.get(run.id, (0, now))
        self._starts[run.id] = count + 1, now
        if run.id in self._loaded_ahead and files.is_locked(run.marker):  # Its watchdog waits for this slot.
            return
        if verdict := self._actions.start(run):
            self._end(run, verdict)

    def _end(self, run: Run, verdict: Verdict) -> None:
        if run.id not in self._ending:
            self._ending[run.id] = verdict
            self._actions.end(run, verdict)

    def _give_up(self, why: str) -> None:
        for run_id in self.tickets:
            if run := self._pool.run(run_id):
                self._end(run, Verdict.of(Why.START_FAILED, detail=why))
        self._given_up.update(self.tickets)
        self.tickets.clear()

    def _drop(self, run_id: str) -> None:
        self._pool.remove_ticket(run_id)
        self.tickets.pop(run_id, None)
        if run := self._pool.run(run_id):
            self._actions.finish_if_lost(run, "its place in the queue was lost")
        else:
            self._actions.end_deleted()

    def _sweep(self, now: float) -> None:
        """Sees to what wakes nobody: runs and clients that have died, and watchdogs that never came up."""
        for path in {ticket.submission for ticket in self.tickets.values() if ticket.submission}:
            if os.path.lexists(path):
                submissions.erase_abandoned(Path(path).parents[1])
        self._queued_run(next(iter(self.tickets)))
        for run in self._dependencies.unfinished:
            self._actions.finish_if_lost(run)
        self._check_slots(self._pool.running(), now)

    def _check_slots(self, run_ids: Iterable[str], now: float) -> None:
        for run_id in run_ids:
            run = self._pool.run(run_id)
            if not run:
                self._pool.free_slot(run_id)
            elif not lifecycle.is_live(run):
                self._actions.finish_if_lost(run)
            elif run_id in self.tickets and lifecycle.is_queued(run):
                self._start_again(run, now)

    def _start_again(self, run: Run, now: float) -> None:
        count, last = self._starts.get(run.id, (0, 0.0))
        if lifecycle.has_units(run) or files.is_locked(run.marker) or abs(now - last) < _RESTART_AFTER:
            return
        if count < _MOST_STARTS:
            self._start(run, now)
        else:
            self._end(run, Verdict.of(Why.START_FAILED, detail="its watchdog would not start; see the journal"))

    def _announce(self, holds: dict[Wait, str]) -> None:
        announced, lasting = self._pool.state().holds or {}, {hold.why: str(hold.kind) for hold in holds}
        if lasting == announced:
            return
        with self._pool.state_lock():
            self._pool.save(self._pool.state()._replace(holds=lasting))
        for hold, run_id in holds.items():
            if hold.why not in announced and (run := self._pool.run(run_id)):
                self._actions.announce_hold(run, hold.why)
