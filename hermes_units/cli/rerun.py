"""`rerun`."""

import os

import click

from hermes_units.cli.console import screen
from hermes_units.cli.operate import batch_option, chosen_runs, runs_argument
from hermes_units.cli.options import json_option, with_settings
from hermes_units.cli.start import ClientOptions, start
from hermes_units.core.errors import Refusal
from hermes_units.core.masking import unmask
from hermes_units.core.outcomes import Outcome
from hermes_units.core.settings import Settings
from hermes_units.dispatch import environment, request
from hermes_units.report.selection import parse_outcomes
from hermes_units.store.run import Run
from hermes_units.store.view import view
from hermes_units.system import accounts, files, procs


@with_settings("work_root")
@click.command()
@runs_argument
@batch_option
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
    **client: bool,
) -> int:
    """Run again with the stored options and brief, and your present environment.

    For a batch, --outcome defaults to all that did not succeed.
    """
    chosen = parse_outcomes(outcomes)
    if batch and not chosen:
        chosen = set(Outcome) - {Outcome.SUCCEEDED, Outcome.RUNNING, Outcome.QUEUED}
    runs = [run for run in chosen_runs(wanted, batch, work_root) if not chosen or view(run).outcome in chosen]
    if not runs:
        screen.say("no run has such an outcome, so there is nothing to do")
        return 0
    detach = client["detach"] or len(runs) > 1
    how = ClientOptions(detach=client["detach"], replace=client["replace"], as_json=client["as_json"])
    return start([_stored_request(run, force, detach) for run in runs], how)


def _stored_request(run: Run, force: bool, detach: bool) -> request.Request:
    if run.uid != os.geteuid():
        owner = accounts.name_of(run.uid)
        raise Refusal(f"{run.id} belongs to {owner}", f"use `runuser -u {owner} -- hermes-units rerun {run.id}`")
    if not (spec := run.spec):
        raise Refusal(f"the options of {run.id} cannot be read from {run.dir}", "start it afresh with `run`")
    if view(run).outcome is Outcome.UNKNOWN and not force:
        raise Refusal(f"{run.id} ended as unknown, so its side effects may have happened", "check, then give --force")
    settings = Settings(spec.job.given | {"uid": "", "quiet": False, "work_root": str(run.root)})
    caller = procs.original_environment()
    try:
        known = caller | environment.additions(settings.changed(env=[]), caller)
        brief = files.read_bytes(run.dir / "brief").decode(errors="surrogateescape") if settings.brief else None
        settings, brief = Settings(unmask(settings.given, known)), unmask(brief, known)
    except KeyError as error:
        raise Refusal(f"{run.id} used the secret {error.args[0]}, which is not stored", "export it first") from None
    except OSError as error:
        raise Refusal(f"the stored brief of {run.id} cannot be read: {error.strerror}", "start it afresh") from None
    return request.build(settings, environment.gather(settings), job_file=spec.job.file, detach=detach, brief=brief)
