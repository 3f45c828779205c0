"""`run`, `chat` and the drop-in."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import click

from hermes_units.cli.console import print_json, print_lines, screen
from hermes_units.cli.options import json_option, with_settings
from hermes_units.core.errors import Refusal
from hermes_units.core.outcomes import Outcome
from hermes_units.core.settings import Settings
from hermes_units.core.summary import Summary
from hermes_units.dispatch import config, control, request, submit
from hermes_units.dispatch.request import Request
from hermes_units.gates import clearance
from hermes_units.report import views
from hermes_units.store import trees
from hermes_units.store.launch import Launch
from hermes_units.store.run import Run
from hermes_units.system import files, procs

_COMMAND_FOLLOWS = {"allow_interspersed_args": False}


class Manner(NamedTuple):
    """How this client deals with the run. None of it is a setting of the run itself."""

    job: str | None = None
    detach: bool = False
    replace: bool = False
    dry_run: bool = False
    save_job: str | None = None
    as_json: bool = False


def _manner_options(function: Any) -> Any:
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
@_manner_options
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
    return _dispatch([options], manner, defaults)


@with_settings(but="brief")
@click.command()
@click.option(
    "--brief",
    "briefs",
    metavar="FILE",
    multiple=True,
    type=click.Path(),
    help="A brief, or a directory of them.  [repeats]",
)
@_manner_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- HERMES_ARGS]")
def chat(briefs: tuple[str, ...], command: tuple[str, ...], **options: Any) -> int:
    """Run `hermes chat -Q` on a brief, or on many.

    \b
    Examples:
      hermes-units chat --brief fix.md --repo /srv/app -- --max-turns 40
      hermes-units chat --brief briefs/ --batch night --max-concurrent 4 --worktree --detach

    Each run is named after its brief's file.
    """
    manner = Manner(**{key: options.pop(key) for key in Manner._fields})
    # `--brief *.md` leaves all but the first file in front of the --.
    after = len(sys.argv) - sys.argv.index("--") - 1 if "--" in sys.argv else 0
    split = max(len(command) - after, 0)
    paths = [path for given in (*briefs, *command[:split]) for path in _briefs_at(Path(given))]
    options |= {"chat": True, "command": command[split:]}
    if len(paths) > 1 and (options["name"] or manner.save_job):
        raise Refusal("--name and --save-job take one brief", "leave them out; each run is named after its file")
    if twice := {path.stem for path in paths if sum(other.stem == path.stem for other in paths) > 1}:
        raise Refusal(f"two briefs would give a run the name {min(twice)!r}", "rename one of the files")
    named = [options | {"brief": str(path), "name": options["name"] or path.stem} for path in paths]
    return _dispatch(named or [options], manner, None)


def _briefs_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    names = (name for name in sorted(files.names_in(path)) if name[0] not in ".#" and not name.endswith("~"))
    if not (found := [path / name for name in names if (path / name).is_file()]):
        raise Refusal(f"there is no brief in {path}", "put a file for each task in it")
    return found


def _dispatch(flag_sets: list[dict[str, Any]], manner: Manner, defaults: config.Layer | None) -> int:
    try:
        job = config.find_job(manner.job) if manner.job else None
        loaded = [config.load(flags, job, defaults) for flags in flag_sets]
        if manner.save_job:
            from hermes_units.dispatch import jobs

            jobs.save(Path(manner.save_job), loaded[0], job)
            screen.say(f"saved; start it with `hermes-units run --job {manner.save_job}`")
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


def start(requests: list[Request], manner: Manner) -> int:
    """Every request is checked before any starts, so that one bad brief does not leave half a batch."""
    launches = [_checked(each, manner) for each in requests]
    if manner.dry_run:
        from hermes_units.report.plan import describe

        described = [describe(launch) for launch in launches]
        if manner.as_json:
            print_json({"runs": [data for data, _ in described]})
        else:
            print_lines(line for _, lines in described for line in lines)
        return 0
    if not requests[0].detach:
        return _in_foreground(launches[0], manner)
    runs = []
    for launch in launches:
        runs.append(started := _accepted(launch, manner))
        if manner.detach and not manner.as_json:
            _await_start(started)
            print_lines([started.id])
    if not manner.detach:
        from hermes_units.cli.operate import await_batch

        return await_batch(runs, manner.as_json, stop_on_signal=True)
    summaries = [_await_start(each) for each in runs]
    if manner.as_json:
        print_json(summaries[0].to_json() if len(runs) == 1 else {"runs": [each.to_json() for each in summaries]})
    failed = [each for each in summaries if each.outcome is Outcome.NOT_STARTED and not each.next_attempt]
    for summary in failed:
        screen.say(views.ending(summary))
    return 69 if failed else 0


def _checked(wanted: Request, manner: Manner) -> Launch:
    launch = request.draft(wanted)
    try:
        clearance.check_pause(launch)
        launch = request.complete(wanted, launch)
        if manner.dry_run:
            launch = clearance.clear(launch, run_preflight=False)
        else:
            launch = submit.check(launch, replace=manner.replace, echo=lambda data: screen.pass_on(2, data))
    except Refusal as refusal:
        if not manner.dry_run:
            submit.log_refusal(launch, refusal)
        raise type(refusal)(launch.masker().text(str(refusal))) from None
    if manner.as_json:  # stdout is for the one object.
        launch = launch._replace(spec=launch.spec._replace(given=launch.spec.given | {"quiet": True}))
    for warning in launch.warnings:
        screen.say(f"warning: {launch.masker().text(warning)}")
    return launch


def _accepted(launch: Launch, manner: Manner) -> Run:
    try:
        accepted = submit.accept(launch, replace=manner.replace)
    except Refusal as refusal:
        submit.log_refusal(launch, refusal)
        raise
    if note := trees.sharing_note(accepted, launch.spec):
        screen.say(f"warning: {note}")
    return accepted


def _await_start(started: Run) -> Summary:
    if started.spec and not started.spec.queued:
        files.wait_until(lambda: started.state().pid or not started.is_alive(), float("inf"), slowest=0.02)
        control.settle(started)
    return started.view()


def _in_foreground(launch: Launch, manner: Manner) -> int:
    from hermes_units.cli.foreground import Foreground

    if manner.replace:
        submit.end_twin(launch)  # While Ctrl-C still just ends this client.
    foreground = Foreground(launch.spec)
    try:
        summary = foreground.follow(_accepted(launch, manner))
    finally:
        foreground.close()
    if manner.as_json:
        print_json(summary.to_json())
    for hook in summary.hooks:
        if not hook.ok:
            screen.say(f"warning: the {hook.event} hook {hook.name} failed: {hook.detail}")
    screen.say(views.ending(summary))
    if summary.outcome not in (Outcome.SUCCEEDED, Outcome.STOPPED):
        screen.say(f"see `hermes-units postmortem {summary.id}`")
    return summary.exit_status or 0
