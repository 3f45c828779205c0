"""`run` and the drop-in."""

import os
from pathlib import Path
from typing import Any

import click

from hermes_units.cli.console import screen
from hermes_units.cli.options import json_option, with_settings
from hermes_units.cli.start import Manner, start
from hermes_units.core.errors import Refusal
from hermes_units.core.settings import Settings
from hermes_units.dispatch import config, request, submit
from hermes_units.dispatch.request import Request
from hermes_units.system import procs

_COMMAND_FOLLOWS = {"allow_interspersed_args": False}


def manner_options(function: Any) -> Any:
    options = [
        click.option("--job", metavar="FILE|NAME", help="Take options from a job file, or from jobs/NAME.toml."),
        click.option("--detach", is_flag=True, help="Print the id and return once the run has started."),
        click.option("--replace", is_flag=True, help="End the live run of this name first."),
        click.option("--dry-run", is_flag=True, help="Print the units and the command, and run nothing."),
        click.option("--save-job", metavar="FILE", help="Write the options to a job file, and run nothing."),
        json_option,
    ]
    for option in reversed(options):
        function = option(function)
    return function


@with_settings()
@click.command(context_settings=_COMMAND_FOLLOWS)
@manner_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- CMD...")
@click.pass_obj
def run(defaults: config.Layer | None, /, **options: Any) -> int:
    """Supervise a command.

    \b
    Examples:
      hermes-units run --timeout 10m --idle 2m -- make test
      hermes-units run --name fix-1178 --repo /srv/app --require-symbol runCheck \\
          --preflight 'go build ./...' -- hermes chat -Q --query='Fix issue 1178'
      hermes-units run --job nightly --detach

    TIME is 90, 1.5, 90s, 10m or 1h30m; 0 or infinity turns a limit off.

    Exits with the worker's status; 124 after a limit; 1 if incomplete; 137 out of memory; 143 stopped; 125 unknown;
    2 refused; 75 paused; 69 if the runner cannot work.
    """
    manner = Manner(**{key: options.pop(key) for key in Manner._fields})
    return dispatch([options], manner, defaults)


def dispatch(flag_sets: list[dict[str, Any]], manner: Manner, defaults: config.Layer | None) -> int:
    try:
        job = config.find_job(manner.job) if manner.job else None
        loaded = [config.load(flags, job, defaults) for flags in flag_sets]
        if manner.save_job:
            from hermes_units.dispatch import jobs

            jobs.save(Path(manner.save_job), loaded[0], job)
            screen.say(f"saved; start it with `hermes-units run --job {manner.save_job}`")
            for name in (item.partition("=")[0] for item in loaded[0].env if "=" in item):
                screen.say(f"warning: the value of {name} was not saved; export it for the job, or use --env-file")
            return 0
        detach = manner.detach or len(loaded) > 1
        first = request.gather(loaded[0], job=job.stem if job else None, detach=detach)
    except Refusal as refusal:
        if not manner.dry_run and not manner.save_job:
            _log_early_refusal(flag_sets[0], defaults, refusal)
        raise
    return start([first, *(first._replace(settings=settings) for settings in loaded[1:])], manner)


def _log_early_refusal(flags: dict[str, Any], defaults: config.Layer | None, refusal: Refusal) -> None:
    """With what settings can still be read."""
    for usable in ({key: flags[key] for key in keys} for keys in (("work_root", "name"), ("work_root",))):
        try:
            settings = config.load(usable, None, defaults)
            break
        except Refusal:
            root = flags["work_root"] or os.environ.get("HERMES_WORK_ROOT")
            settings = Settings({"work_root": os.path.abspath(root)} if root else defaults.values if defaults else {})
    submit.log_refusal(request.draft(Request(settings, procs.original_environment())), refusal)
