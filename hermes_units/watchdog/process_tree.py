"""The watch loop's view of a command's processes. The loop reads /proc and signals single processes only here."""

import signal
from collections.abc import Callable, Collection, Iterable, Mapping

from hermes_units.core.masking import Masker
from hermes_units.system import procs, threads
from hermes_units.watchdog.snapshot import SnapshotTaker


class ProcessTree:
    def __init__(self, members: Callable[[], list[int]], env: Mapping[str, str], masker: Masker) -> None:
        self.members, self._env, self._masker = members, env, masker

    def begin_snapshot(self) -> SnapshotTaker:
        return SnapshotTaker(self.members, self._env, self._masker)

    def filters(self, known: Collection[int] = ()) -> list[int]:
        """Returns the processes that read a pipe or are known as filters, and their children."""
        members = self.members()
        # A look at a file on a dead mount would block us.
        readers: list[int] = threads.within(1, lambda: list(filter(procs.reads_a_pipe, members)), [])
        readers += [pid for pid in members if pid in known]
        children = {pid for reader in readers for pid in procs.descendants(reader)}
        return list(children.union(readers).intersection(members))

    def is_any_running(self, pids: Iterable[int]) -> bool:
        return any(stat.state in "RD" for stat in filter(None, map(procs.stat_of, pids)))

    def terminate(self, pids: Iterable[int]) -> None:
        procs.send(pids, signal.SIGTERM)
