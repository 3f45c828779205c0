"""A client that stays with its run: it passes the output on, shows a live line and turns signals into stops."""

import os
import signal
import threading
import time

from hermes_units.cli.console import screen
from hermes_units.core.job import Spec
from hermes_units.core.outcomes import interrupted_verdict
from hermes_units.core.summary import Summary
from hermes_units.dispatch import control, stopping
from hermes_units.report import queue_listing, views
from hermes_units.store import lifecycle, relay
from hermes_units.store.stored_run import Run
from hermes_units.store.view import view
from hermes_units.system import going_down, procs


def leave_if_shutting_down(number: int) -> None:
    """Exits in a shutdown, in which systemd stops what runs, and what is queued waits for the next boot."""
    if going_down.is_under_way():
        screen.say("the host or this account's manager is shutting down; queued runs stay queued")
        os._exit(128 + number)


class Foreground:
    """The client of a run that is not detached.

    Make it before the run is accepted, so that no output and no signal is missed.
    """

    def __init__(self, spec: Spec) -> None:
        self._signals = procs.signal_pipe(signal.SIGINT, signal.SIGTERM)
        self._receiver = relay.Receiver(spec)
        self._thread = threading.Thread(target=self._pass_output_on, daemon=True)
        self._caught: list[int] = []
        self._asked: tuple[str, int] | None = None
        self._insist_at = float("inf")
        self._standing = "", 0, ""
        self._next_look = 0.0

    def _pass_output_on(self) -> None:
        for stream, data in self._receiver.frames():
            if stream == relay.NOTE:
                note = data.decode(errors="surrogateescape")
                screen.say(f"warning: {note}")
            else:
                screen.pass_on(stream, data)

    def follow(self, run: Run) -> Summary:
        self._thread.start()
        summary = control.wait_for_last(run, self._tick, self._signals)
        self._receiver.end()
        # The reader sets the pace from here, unless a signal says to go.
        while self._thread.is_alive():
            self._caught += procs.read_ready(self._signals)
            self._thread.join(1 if self._caught else 0.2)
            if self._caught:
                break
        screen.live("")
        if self._receiver.lacks_stdout:
            screen.lose_stdout("the work root's disk was full, or the reader was too far behind")
        return summary

    def close(self) -> None:
        self._receiver.end()

    def _tick(self, run: Run) -> float:
        now = time.monotonic()
        self._caught += procs.read_ready(self._signals)
        if self._caught and self._asked != (run.id, len(self._caught)):
            if lifecycle.is_queued(run):
                leave_if_shutting_down(self._caught[0])
            self._asked = run.id, len(self._caught)
            stopping.request_stop(run, interrupted_verdict(self._caught[0]), now=self._asked[1] > 1)
            self._insist_at = now + stopping.ANSWER_TIME
            if screen.is_live and self._asked[1] == 1:
                screen.say("stopping; press Ctrl-C again to kill at once")
        if now >= self._insist_at:
            self._insist_at = float("inf")
            if not stopping.has_answered(run):
                stopping.insist(run)
        queued = lifecycle.is_queued(run)
        if now >= self._next_look and (queued or screen.is_live):
            self._next_look = now + 0.5
            if not queued:
                screen.live(views.live_line(view(run)))
            else:
                self._say_standing(run)
        return min(0.5 if screen.is_live else 3600, max(self._insist_at - now, 0))

    def _say_standing(self, run: Run) -> None:
        """Says so when a queued run's place changes, or the kind of thing that it waits for."""
        waiting = queue_listing.of_run(run)
        if waiting and (waiting.id, waiting.position, waiting.waits_for) != self._standing:
            self._standing = waiting.id, waiting.position, waiting.waits_for
            screen.say(f"{run.id} is queued, number {waiting.position} in the pool {waiting.pool}; {waiting.reason}")
