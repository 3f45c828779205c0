"""Pools on the disk: who has a slot, who waits for one, and the state that holds a queue."""

import os
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from hermes_units.core import codec
from hermes_units.core.job import Spec
from hermes_units.core.names import is_id
from hermes_units.queue import policy
from hermes_units.queue.breaker import Breaker, Spending
from hermes_units.queue.policy import PoolState, Ticket
from hermes_units.store.stored_run import SLOTS, TICKETS, Run
from hermes_units.system import files
from hermes_units.system.zones import host_date


def today() -> str:
    """Returns the host's date. Clients with zones of their own would each find the state out of date."""
    if "TZ" not in os.environ:
        return time.strftime("%Y-%m-%d")
    return host_date()


def queue_lock(root: Path, timeout: float = 60) -> AbstractContextManager[None]:
    """Held while a slot is given out, and while a queue service decides to leave."""
    return files.mutex(root / ".pools", timeout)


def reserve_places(root: Path, count: int) -> int:
    """Returns the first of that many numbers for the order of new tickets. Call it under the queue's lock."""
    path = root / ".pools/.last-order"
    last = files.link_of(path)
    first = time.time_ns()
    if last.isdecimal():  # The clock may have been set back.
        first = max(first, int(last) + 1)
    files.point_link(path, str(first + count))
    return first


def pools_in(root: Path) -> list["Pool"]:
    return [Pool(root, name) for name in sorted(files.names_in(root / ".pools")) if name[0] != "."]


class Pool:
    def __init__(self, root: Path, name: str) -> None:
        self.root, self.name = root, name
        self.path = root.joinpath(".pools", name)

    @staticmethod
    def of(spec: Spec) -> "Pool":
        return Pool(Path(spec.place.work_root), spec.settings.pool)

    def running(self) -> list[str]:
        """Returns the ids of the runs that have a slot."""
        return [name for name in files.names_in(self.path / SLOTS) if is_id(name)]

    def has_slot(self, run_id: str) -> bool:
        return os.path.exists(f"{self.path}/{SLOTS}/{run_id}")

    def take_slot(self, run_id: str) -> None:
        files.make_private_dirs(self.path / SLOTS)
        (self.path / SLOTS / run_id).touch(0o600)

    def free_slot(self, run_id: str) -> None:
        files.remove(self.path / SLOTS / run_id)

    def queued(self) -> list[str]:
        return [name for name in files.names_in(self.path / TICKETS) if name[0] != "."]

    def has_queue(self) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.path / TICKETS) as entries:
            return any(entry.name[0] != "." for entry in entries)
        return False

    def run(self, run_id: str) -> Run | None:
        return Run.at_marker(self.root / ".live" / run_id)

    def ticket(self, run_id: str) -> Ticket | None:
        try:
            return codec.load(Ticket, files.read_json(self.path / TICKETS / run_id))
        except ValueError:
            return None

    def tickets(self) -> dict[str, Ticket]:
        """Reads every ticket, and returns them by id in the order of the queue."""
        found = {}
        for run_id in self.queued():
            if ticket := self.ticket(run_id):
                found[run_id] = ticket
        return in_order(found)

    def save_ticket(self, run_id: str, ticket: Ticket) -> None:
        files.make_private_dirs(self.path / TICKETS)
        files.write_json(self.path / TICKETS / run_id, codec.dump(ticket))

    def remove_ticket(self, run_id: str) -> None:
        files.remove(self.path / TICKETS / run_id)

    def state(self) -> PoolState:
        state = codec.load(PoolState, files.read_json(self.path / "ledger.json") or {})
        if state.spending.day == today():
            return state
        return state._replace(spending=Spending(today()))

    def state_lock(self) -> AbstractContextManager[None]:
        return files.mutex(self.path, 10)

    def save(self, state: PoolState) -> None:
        files.write_json(self.path / "ledger.json", codec.dump(state), durable=True)

    def reset_breaker(self) -> bool:
        """Closes all its breakers, and returns whether one was holding the queue."""
        state = self.state()
        if not state.breaker.failures and not state.login_breakers:
            return False
        with self.state_lock():
            state = self.state()
            self.save(state._replace(breaker=Breaker(), login_breakers=None))
        return bool(state.tripped_breakers)

    def hold(self) -> str | None:
        """Says why the queue does not move, as far as the pool's state tells."""
        state = self.state()
        breakers = (policy.breaker_hold(breaker, time.time()) for breaker in state.tripped_breakers)
        return "; ".join((*breakers, *(state.holds or ()))) or None


def in_order(tickets: dict[str, Ticket]) -> dict[str, Ticket]:
    return dict(sorted(tickets.items(), key=lambda item: item[1].rank))
