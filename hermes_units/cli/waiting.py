"""Waits for several runs, and reports on them."""

import signal
import time

from hermes_units.cli.console import print_json, print_lines, screen
from hermes_units.core.outcomes import interrupted_verdict
from hermes_units.core.summary import Summary
from hermes_units.dispatch import control
from hermes_units.report import views
from hermes_units.report.layout import wants_colour
from hermes_units.store.run import Run
from hermes_units.store.view import view
from hermes_units.system import procs


def report(summaries: list[Summary], as_json: bool, *, as_table: bool = False) -> None:
    if as_json:
        print_json({"runs": [summary.to_json() for summary in summaries]})
    else:
        print_lines(views.batch_table(summaries, wants_colour(1)) if as_table else map(views.ending, summaries))


def first_failure(summaries: list[Summary]) -> int:
    return next((summary.exit_status for summary in summaries if summary.exit_status), 0)


def await_batch(runs: list[Run], as_json: bool, *, stop_on_signal: bool = False) -> int:
    """With a bar on a terminal, and a table at the end."""
    signals = procs.signal_pipe(signal.SIGINT, signal.SIGTERM) if stop_on_signal else None
    caught: list[int] = []
    pending, drawn = list(runs), 0.0

    def still_live(run: Run) -> Run | None:
        summary = view(run)
        following = control.next_attempt(run, summary)
        return run if summary.live else following and still_live(following)

    def tick(_: Run) -> float:
        nonlocal pending, drawn
        if signals is not None and (fresh := procs.read_ready(signals)):
            caught.extend(fresh)
            verdict = interrupted_verdict(caught[0])
            control.stop(list(filter(None, map(still_live, pending))), verdict, now=len(caught) > 1)
        if not screen.is_live:
            return 3600
        if time.monotonic() > drawn + 0.5:
            pending, drawn = list(filter(None, map(still_live, pending))), time.monotonic()
            done = len(runs) - len(pending)
            screen.live(f"[{'#' * (30 * done // len(runs)):.<30}] {done} of {len(runs)} finished")
        return 0.5

    try:
        summaries = [control.wait_for_last(run, tick, signals) for run in runs]
    finally:
        screen.live("")
    report(summaries, as_json, as_table=True)
    return first_failure(summaries)
