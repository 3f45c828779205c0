"""`postmortem`."""

import logging
import os

import click

from hermes_units.cli.browse import find_run, journal_options, run_argument
from hermes_units.cli.console import print_json, print_lines
from hermes_units.cli.options import json_option, with_settings
from hermes_units.core import codec
from hermes_units.core.errors import NoSuchRun, Refusal, Unavailable
from hermes_units.core.masking import Masker
from hermes_units.core.secrets import find_secrets
from hermes_units.dispatch import handles
from hermes_units.report import document
from hermes_units.report.journaled import Journal, LoggedRun
from hermes_units.report.layout import terminal_width, wants_colour
from hermes_units.report.postmortem_text import Postmortem, SummarySource
from hermes_units.store.stored_run import Run
from hermes_units.store.view import view
from hermes_units.system import accounts

log = logging.getLogger(__name__)


@with_settings("work_root")
@click.command()
@run_argument
@click.option("--markdown", is_flag=True, help="Print a masked report for a ticket.")
@journal_options
@json_option
def postmortem(
    wanted: str, markdown: bool, journal_dir: str | None, host: str | None, as_json: bool, work_root: str | None
) -> None:
    """Explain why a run ended, and what to do next.

    RUN is an id, or a name for its latest run. If the run's directory is gone, the journal is enough.
    """
    if markdown and as_json:
        raise Refusal("--markdown and --json are two formats", "leave one of them out")
    if journal_dir is None and host is None:
        report = _of_this_host(wanted, work_root)
    else:
        journal = Journal(journal_dir, host)
        report = _from_journal(journal, journal.find(wanted))
    if as_json:
        diagnoses = [{"kind": each.kind, "text": each.text} for each in report.diagnoses]
        source = "directory" if report.origin.stored else "journal"
        found = {"verdict": report.verdict, "diagnoses": diagnoses, "next": codec.dump(report.steps), "source": source}
        found["remedies"] = report.remedies
        print_json({"id": report.summary.id, **found, "summary": report.summary.to_json()})
    elif markdown:
        print_lines(document.as_markdown(report.verdict, report.sections(), Masker(find_secrets(os.environ))))
    else:
        print_lines(document.as_text(report.verdict, report.sections(), bold=wants_colour(1), width=terminal_width()))


def _of_this_host(wanted: str, work_root: str | None) -> Postmortem:
    journal = Journal()
    try:
        run = find_run(wanted, work_root)
    except NoSuchRun as missing:
        try:
            return _from_journal(journal, journal.find(wanted))
        except NoSuchRun:
            raise NoSuchRun(f"{missing.fact}, on disk or in the journal", missing.remedy) from None
        except Unavailable as error:
            raise NoSuchRun(f"{missing.fact} on disk, and we {error.fact}", missing.remedy) from None
    handles.of(run).refresh()
    summary = view(run)
    with run.as_owner():
        intact, has_log = bool(run.spec or run.summary()), os.path.isfile(run.log)
    # A live run, and one that a reboot cut short, have their masked output only in the journal.
    if not intact or (summary.may_have_worked and not summary.last_output and not summary.cluster):
        try:
            if logged := _logged_run(run, journal):
                if not intact:
                    return _from_journal(journal, logged)
                summary.last_output = journal.last_output(logged)
        except Unavailable as error:
            log.warning("the last output is missing: %s", error)
    owner = None if run.uid == os.geteuid() else accounts.name_of(run.uid)
    return Postmortem.of(summary, SummarySource(True, has_log, elsewhere=owner, work_root=work_root))


def _logged_run(run: Run, journal: Journal) -> LoggedRun | None:
    return next(iter(journal.runs(f"HERMES_RUN={run.id}", f"_UID={run.uid}")), None)


def _from_journal(journal: Journal, logged: LoggedRun) -> Postmortem:
    summary = next(journal.summaries([logged]))
    summary.last_output = summary.last_output or journal.last_output(logged)
    own = journal.directory is None and logged.uid == os.geteuid()
    origin = SummarySource(False, journal_dir=journal.directory, elsewhere=None if own else journal.whose(logged))
    return Postmortem.of(summary, origin)
