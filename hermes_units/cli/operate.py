"""`wait`, `stop` and `rerun`."""

import os
import signal
import time
from collections.abc import Sequence

import click

from hermes_units.cli.console import print_json, print_lines, screen
from hermes_units.cli.options import complete_run, json_option, roots_for, with_settings
from hermes_units.core.errors import Refusal
from hermes_units.core.masking import unmask
from hermes_units.core.outcomes import Outcome, Verdict, interrupted_verdict
from hermes_units.core.settings import Settings
from hermes_units.core.summary import Summary
from hermes_units.dispatch import control, environment, request
from hermes_units.finish import queueing
from hermes_units.report import lookup, views
from hermes_units.report.layout import wants_colour
from hermes_units.store.run import Run
from hermes_units.system import accounts, files, procs

_runs_argument = click.argument("wanted", nargs=-1, metavar="RUN...", shell_complete=complete_run)
_batch_option = click.option("--batch", metavar="TAG", help="Every run of this batch.")


def _chosen(wanted: Sequence[str], batch: str | None, work_root: str | None) -> list[Run]:
    if not wanted and not batch:
        raise Refusal("no run given", "give an id, a name or --batch; see `hermes-units list`")
    roots = roots_for(work_root)
    for root in roots:
        if root.uid == os.geteuid():
            queueing.revive_queue(root.path)
    runs = [lookup.find(roots, each) for each in wanted]
    return runs + ([run for run, _ in lookup.batch(roots, batch)] if batch else [])


def _report(summaries: list[Summary], as_json: bool, *, as_table: bool = False) -> None:
    if as_json:
        print_json({"runs": [summary.to_json() for summary in summaries]})
    else:
        print_lines(views.batch_table(summaries, wants_colour(1)) if as_table else map(views.ending, summaries))


def _first_failure(summaries: list[Summary]) -> int:
    return next((summary.exit_status for summary in summaries if summary.exit_status), 0)


def await_batch(runs: list[Run], as_json: bool, *, stop_on_signal: bool = False) -> int:
    """With a bar on a terminal, and a table at the end."""
    signals = procs.signal_pipe(signal.SIGINT, signal.SIGTERM) if stop_on_signal else None
    caught: list[int] = []
    pending, drawn = list(runs), 0.0

    def still_live(run: Run) -> Run | None:
        summary = run.view()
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
    _report(summaries, as_json, as_table=True)
    return _first_failure(summaries)


@with_settings("work_root")
@click.command()
@_runs_argument
@_batch_option
@json_option
def wait(wanted: tuple[str, ...], batch: str | None, as_json: bool, work_root: str | None) -> int:
    """Wait for runs to end, and exit as the first one that failed.

    Retries are followed to the last attempt. Ctrl-C ends the waiting, not the runs.
    """
    runs = _chosen(wanted, batch, work_root)
    if batch:
        return await_batch(runs, as_json)
    summaries = [control.wait_for_last(run) for run in runs]
    _report(summaries, as_json)
    return _first_failure(summaries)


@with_settings("work_root")
@click.command()
@_runs_argument
@_batch_option
@click.option("--now", is_flag=True, help="Kill at once, with no grace.")
@json_option
def stop(wanted: tuple[str, ...], batch: str | None, now: bool, as_json: bool, work_root: str | None) -> None:
    """Stop runs, and return when they are gone."""
    verdict = Verdict(Outcome.STOPPED, f"by `hermes-units stop` ({accounts.name_of(os.getuid())})", "stop")
    _report(control.stop_and_wait(_chosen(wanted, batch, work_root), verdict, now=now), as_json)


@with_settings("work_root")
@click.command()
@_runs_argument
@_batch_option
@click.option("--outcome", "outcomes", multiple=True, metavar="OUTCOME", help="Only runs that ended so.  [repeats]")
@click.option("--force", is_flag=True, help="Even after `unknown`, when side effects may have happened.")
@click.option("--detach", is_flag=True, help="Print the ids and return.")
@click.option("--replace", is_flag=True, help="End the live run of the name first.")
@json_option
def rerun(
    wanted: tuple[str, ...],
    batch: str | None,
    outcomes: tuple[str, ...],
    force: bool,
    work_root: str | None,
    **manner: bool,
) -> int:
    """Run again with the stored options and brief, and your present environment.

    For a batch, --outcome defaults to all that did not succeed.
    """
    from hermes_units.cli.browse import parse_outcomes
    from hermes_units.cli.start import Manner, start

    chosen = parse_outcomes(outcomes)
    if batch and not chosen:
        chosen = set(Outcome) - {Outcome.SUCCEEDED, Outcome.RUNNING, Outcome.QUEUED}
    runs = [run for run in _chosen(wanted, batch, work_root) if not chosen or run.view().outcome in chosen]
    if not runs:
        screen.say("no run has such an outcome, so there is nothing to do")
        return 0
    detach = manner["detach"] or len(runs) > 1
    how = Manner(detach=manner["detach"], replace=manner["replace"], as_json=manner["as_json"])
    return start([_stored_request(run, force, detach) for run in runs], how)


def _stored_request(run: Run, force: bool, detach: bool) -> request.Request:
    if run.uid != os.geteuid():
        owner = accounts.name_of(run.uid)
        raise Refusal(f"{run.id} belongs to {owner}", f"use `runuser -u {owner} -- hermes-units rerun {run.id}`")
    if not (spec := run.spec):
        raise Refusal(f"the options of {run.id} cannot be read from {run.dir}", "start it afresh with `run`")
    if run.view().outcome is Outcome.UNKNOWN and not force:
        raise Refusal(f"{run.id} ended as unknown, so its side effects may have happened", "check, then give --force")
    settings = Settings(spec.given | {"uid": "", "quiet": False, "work_root": str(run.root)})
    caller = procs.original_environment()
    try:
        known = caller | environment.additions(settings.changed(env=[]), caller)
        brief = files.read_bytes(run.dir / "brief").decode(errors="surrogateescape") if settings.brief else None
        settings, brief = Settings(unmask(settings.given, known)), unmask(brief, known)
    except KeyError as error:
        raise Refusal(f"{run.id} used the secret {error.args[0]}, which is not stored", "export it first") from None
    except OSError as error:
        raise Refusal(f"the stored brief of {run.id} cannot be read: {error.strerror}", "start it afresh") from None
    return request.gather(settings, job=spec.job, detach=detach, brief=brief)
