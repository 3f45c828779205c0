"""`list` and `show`."""

import fnmatch
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

import click

from hermes_units.cli.console import print_json, print_lines, screen, write
from hermes_units.cli.options import PATH, F, complete_run, json_option, roots_for, with_settings
from hermes_units.core import names
from hermes_units.core.errors import Refusal
from hermes_units.core.outcomes import Outcome
from hermes_units.core.quantities import parse_duration
from hermes_units.core.summary import Summary
from hermes_units.report import lookup, views
from hermes_units.report.layout import wants_colour
from hermes_units.store.run import Run
from hermes_units.store.workroot import WorkRoot, age_order
from hermes_units.system import files

run_argument = click.argument("wanted", metavar="RUN", shell_complete=complete_run)


def journal_options(function: F) -> F:
    where = "Read runs from the journal files in this directory, such as /var/log/journal/remote."
    directory = click.option("--journal-dir", metavar="DIR", type=PATH, help=where)
    host = click.option("--host", metavar="HOST", help="Only this host's runs in the journal: its name or machine id.")
    return directory(host(function))


def parse_outcomes(given: Sequence[str]) -> set[Outcome]:
    try:
        return {Outcome(word.strip()) for each in given for word in each.split(",")}
    except ValueError:
        raise Refusal(f"--outcome: bad value {','.join(given)!r}", f"choose from {', '.join(Outcome)}") from None


def _live_runs(root: WorkRoot) -> list[Run]:
    """Loads the code that recovers runs only where there may be any."""
    if not files.names_in(root.path / ".live") and root.uid == os.geteuid():
        return []
    from hermes_units.dispatch import control

    return control.tidy(root)


def find_run(wanted: str, work_root: str | None) -> Run:
    run = lookup.find(roots_for(work_root), wanted)
    if run.uid == os.geteuid() and os.path.lexists(run.marker):
        from hermes_units.dispatch import control
        from hermes_units.finish import queueing

        control.settle(run)
        queueing.revive_queue(run.root)
    return run


class Filter(NamedTuple):
    name: str | None
    outcomes: set[Outcome]
    batch: str | None
    since: float  # Wall-clock.

    def takes_name(self, name: str) -> bool:
        return self.name in (None, name) or fnmatch.fnmatchcase(name, self.name or "")

    def takes(self, summary: Summary) -> bool:
        return (
            self.takes_name(summary.name)
            and (not self.outcomes or summary.outcome in self.outcomes)
            and self.batch in (None, summary.batch)
            and names.created_at(summary.id) >= self.since
        )


def _stored(roots: list[WorkRoot], wanted: Filter, limit: int | None) -> list[Summary]:
    """Every live run, then the latest that are over."""
    live = sorted((run for root in roots for run in _live_runs(root)), key=age_order)
    seen = {run.id for run in live}
    recent = takewhile(lambda run: names.created_at(run.id) >= wanted.since, lookup.newest_first(roots))

    def matching(runs: Iterable[Run]) -> Iterator[Summary]:
        return filter(wanted.takes, (run.view() for run in runs if wanted.takes_name(run.name)))

    first = sorted(matching(live), key=lambda summary: summary.outcome is not Outcome.RUNNING)
    return [*first, *islice(matching(run for run in recent if run.id not in seen), limit)]


def _journaled(directory: str | None, host: str | None, wanted: Filter, limit: int | None) -> list[Summary]:
    """The same, from a journal. Its code is loaded only here, to keep a plain `list` quick."""
    from hermes_units.report.journaled import Journal

    journal = Journal(directory, host)
    claims = [each for each in journal.claims() if wanted.takes_name(each.name)]
    claims = [each for each in claims if names.created_at(each.id) >= wanted.since]
    unfinished = list(filter(wanted.takes, journal.summaries(each for each in claims if not each.finished)))
    finished = filter(wanted.takes, journal.summaries(each for each in claims if each.finished))
    over = [*(summary for summary in unfinished if not summary.live), *islice(finished, limit)]
    over.sort(key=lambda summary: -names.created_at(summary.id))
    return [*(summary for summary in unfinished if summary.live), *over[:limit]]


@with_settings("work_root")
@click.command("list")
@click.option("--name", metavar="GLOB", help="Only runs of this name.")
@click.option("--outcome", "outcomes", multiple=True, metavar="OUTCOME", help="Only runs with this outcome.  [repeats]")
@click.option("--since", metavar="TIME", help="Only runs that are younger than this, such as 12h.")
@click.option("--batch", metavar="TAG", help="Only this batch, and all of it.")
@click.option("--limit", type=click.IntRange(0), metavar="N", help="How many finished runs; 0 for all.  [default: 20]")
@click.option("--watch", is_flag=True, help="Draw the list again every second, until Ctrl-C.")
@journal_options
@json_option
def list_runs(
    name: str | None,
    outcomes: tuple[str, ...],
    since: str | None,
    batch: str | None,
    limit: int | None,
    watch: bool,
    journal_dir: str | None,
    host: str | None,
    as_json: bool,
    work_root: str | None,
) -> None:
    """List runs, live ones first."""
    try:
        age = parse_duration(since or "infinity") or float("inf")
    except ValueError as error:
        raise Refusal(f"--since: bad value {since!r}", str(error)) from None
    if watch and as_json:
        raise Refusal("--json prints one object, so it cannot --watch", "leave one of them out")
    journaled = journal_dir is not None or host is not None
    roots, chosen = [] if journaled else roots_for(work_root), parse_outcomes(outcomes)
    most = (None if batch or since else 20) if limit is None else limit or None
    while True:
        wanted = Filter(name, chosen, batch, time.time() - age)
        summaries = _journaled(journal_dir, host, wanted, most) if journaled else _stored(roots, wanted, most)
        if as_json:
            return print_json({"runs": [summary.to_json() for summary in summaries]})
        lines = views.listing(summaries, time.time(), wants_colour(1), hosts=journaled)
        if not watch:
            print_lines(lines)
            if limit is None and sum(not summary.live for summary in summaries) == most and os.isatty(2):
                screen.say(f"these are the latest {most}; --limit 0 lists all")
            return None
        if os.isatty(1):
            write(1, b"\x1b[H\x1b[J")
            lines = lines[: (os.get_terminal_size(1).lines or 1000) - 1]
        print_lines(lines)
        time.sleep(1)


@with_settings("work_root")
@click.command()
@run_argument
@json_option
def show(wanted: str, as_json: bool, work_root: str | None) -> None:
    """Show one run, live or over. RUN is an id, or a name for its latest run."""
    summary = find_run(wanted, work_root).view()
    if as_json:
        print_json(summary.to_json())
    else:
        print_lines(views.details(summary, wants_colour(1)))
