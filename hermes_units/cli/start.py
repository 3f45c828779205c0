"""Starts checked requests, in the foreground or detached, and reports on them."""

from typing import NamedTuple

from hermes_units.cli.console import print_json, print_lines, screen
from hermes_units.core.errors import Refusal
from hermes_units.core.outcomes import Outcome
from hermes_units.core.summary import Summary
from hermes_units.dispatch import control, request, submit
from hermes_units.dispatch.request import Request
from hermes_units.gates import clearance
from hermes_units.report import views
from hermes_units.store import trees
from hermes_units.store.launch import Launch
from hermes_units.store.run import Run
from hermes_units.system import files
from hermes_units.system.log import also_mask


class Manner(NamedTuple):
    """How this client deals with the run. None of it is a setting of the run itself."""

    job: str | None = None
    detach: bool = False
    replace: bool = False
    dry_run: bool = False
    save_job: str | None = None
    as_json: bool = False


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
    also_mask(launch.masker())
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
