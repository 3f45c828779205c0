"""Runs the commands around a worker: --setup before it, and git's commit and push after it."""

import os
from collections.abc import Callable, Mapping, Sequence

from hermes_units.system import contained
from hermes_units.watchdog.inbox import Inbox
from hermes_units.watchdog.output import Output
from hermes_units.watchdog.reporter import Reporter

_PIECE = 4096  # Fits into the smallest pipe.


class Steps:
    def __init__(self, reporter: Reporter, inbox: Inbox, output: Output, allow: Callable[[str, float], None]) -> None:
        self._reporter, self._inbox, self._output, self._allow = reporter, inbox, output, allow
        self._stderr = next(fd for fd, name in output.streams.items() if name == "stderr")

    def run(self, phase: str, argv: Sequence[str], env: Mapping[str, str], cwd: str, limit: float) -> contained.Ended:
        """Runs a command until it ends, its limit passes or a stop is asked for, and leaves no process."""
        state = self._reporter.state
        state.step = phase
        self._reporter.mark(phase)
        self._reporter.save()
        self._allow(phase, limit)
        try:
            return contained.run(
                argv, env=env, cwd=cwd, timeout=limit, echo=self._record, cancelled=lambda: bool(self._inbox.stop_now())
            )
        finally:
            state.step = None

    def _record(self, data: bytes) -> None:
        """Through the worker's own pipe, and so to the log, the journal and the client."""
        for start in range(0, len(data), _PIECE):
            self._output.drain()
            os.write(self._stderr, data[start : start + _PIECE])
        self._output.drain()
