"""Ends what a worker leaves behind, after letting its last output through.

A script that logs through a filter exits before the filter has passed its last lines on. The filter ends by itself
once nothing can write to it, so everything else is ended first.
"""

from collections.abc import Callable

from hermes_units.watchdog.process_tree import ProcessTree


class Leftovers:
    def __init__(
        self,
        tree: ProcessTree,
        hears_output: Callable[[float], bool],
        must_stop: Callable[[], bool],
        clock: Callable[[], float],
    ) -> None:
        """`hears_output` records output for at most the given time, and returns whether there was any."""
        self._tree, self._hears_output, self._must_stop, self._clock = tree, hears_output, must_stop, clock

    def end(self) -> int:
        """Sends SIGTERM to those that do not end by themselves, and returns their number."""
        tree = self._tree
        self._let_finish(tree.members, quiet=0.25, longest=0.5)
        members, filters = set(tree.members()), set(tree.filters())
        others = members.intersection(tree.members()) - filters  # A filter's child may have ended in between.
        tree.terminate(others)
        # A filter that has read everything may close its pipe before it writes.
        self._let_finish(lambda: tree.filters(known=filters), quiet=1.0, longest=5.0)
        # Not what the others have started meanwhile, which is how they clean up.
        rest = set(tree.filters(known=filters)) - others
        tree.terminate(rest)
        return len(others | rest)

    def _let_finish(self, chosen: Callable[[], list[int]], *, quiet: float, longest: float) -> None:
        """Waits until the chosen processes are gone, show no sign of life for `quiet`, or `longest` has passed."""
        began = alive_at = self._clock()
        before: list[int] = []
        while (pids := chosen()) and not self._must_stop():
            now = self._clock()
            if now > min(alive_at + quiet, began + longest):
                return
            heard = self._hears_output(min(now - began + 0.002, 0.02))
            if heard or set(pids) != set(before) or self._tree.is_any_running(pids):
                alive_at = self._clock()
            before = pids
