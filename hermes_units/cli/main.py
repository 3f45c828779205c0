"""The executables. A command's module is imported only when it is used."""

import os
import sys
from itertools import takewhile
from typing import Any, NoReturn

import click

from hermes_units import __version__
from hermes_units.cli.console import as_json, log_to_screen, screen
from hermes_units.core.errors import Refusal, Unavailable
from hermes_units.core.settings import Origin, OriginKind
from hermes_units.core.text import valid_utf8
from hermes_units.system import importing, inherited, journal
from hermes_units.system.log import DEBUG_VARIABLE

COMMANDS = {
    "run": "run.run",
    "chat": "chat.chat",
    "list": "browse.list_runs",
    "show": "browse.show",
    "logs": "logs.logs",
    "transcript": "transcript.transcript",
    "diff": "work.diff",
    "report": "report.report",
    "merge": "merge.merge",
    "queue": "queue.queue",
    "wait": "operate.wait",
    "stop": "operate.stop",
    "extend": "extend.extend",
    "continue": "rerun.continue_run",
    "rerun": "rerun.rerun",
    "discard": "work.discard",
    "postmortem": "postmortem.postmortem",
    "replay": "replay.replay",
    "pause": "pause.pause",
    "resume": "pause.resume",
    "status": "status.status",
    "doctor": "doctor.doctor",
    "config": "config.config",
    "metrics": "metrics.metrics",
    "gc": "gc.gc",
    "node": "node.node",
}
_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 120}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name].partition(".")
        command: click.Command = getattr(importing.load(f"hermes_units.cli.{module}"), name)
        return with_debug(command)


def with_debug(command: click.Command) -> click.Command:
    def turn_on(_context: click.Context, _option: click.Parameter, given: bool) -> None:
        if given:
            log_to_screen(debug=True)

    if not any(option.name == "debug" for option in command.params):
        text = f"Say what is decided, and why; a watchdog says it in the journal.  [${DEBUG_VARIABLE}]"
        option = click.Option(["--debug"], is_flag=True, is_eager=True, expose_value=False, callback=turn_on, help=text)
        command.params.append(option)
    return command


@with_debug
@click.group(cls=_Commands, context_settings=_SETTINGS)
@click.version_option(__version__, prog_name="hermes-units", message="%(prog)s %(version)s")
def cli() -> None:
    """Run unattended workers so that they never hang, leave nothing behind and always say why they ended.

    \b
    Examples:
      hermes-units run --timeout 10m --idle 2m -- make test
      hermes-units chat --brief fix.md --repo /srv/app --detach
      hermes-units list
      hermes-units postmortem fix
    """


def _refuse(refusal: Refusal) -> None:
    screen.say(str(refusal))
    # The flag is looked for by hand, since click may have given up before it came to it.
    if "--json" in takewhile("--".__ne__, sys.argv):
        error = {"error": valid_utf8(str(refusal)), "kind": refusal.kind, "exit_status": refusal.status}
        error |= {"fact": valid_utf8(refusal.fact), "remedy": valid_utf8(refusal.remedy)}
        screen.pass_on(1, as_json(error).encode() + b"\n")


def exit_with(command: click.Command, name: str, **extra: Any) -> NoReturn:
    inherited.restart_in_utf8()
    inherited.put_right()
    journal.keep_arguments_out()
    log_to_screen(debug=os.environ.get(DEBUG_VARIABLE, "") not in ("", "0"))
    status, refusal = 2, None
    try:
        status = command.main(prog_name=name, standalone_mode=False, **extra) or 0
    except Refusal as error:
        refusal = error
    except click.UsageError as error:
        if type(error).__name__ == "NoArgsIsHelpError":
            error.show()
        else:
            called = error.ctx.command_path if error.ctx else name
            refusal = Refusal(error.format_message().rstrip("."), f"see `{called} --help`")
    except click.Abort:
        status = 130
    except OSError as error:
        refusal = Unavailable(str(error), "see `hermes-units doctor`")
    if refusal:
        status = refusal.status
        _refuse(refusal)
    screen.finish()
    if status == 0 and screen.has_lost_stdout:  # Or `run -- dump > file && rm ...` would trust half a file.
        status = os.EX_IOERR
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(status)  # Tearing the interpreter down would add a tenth to a short run.


def main() -> NoReturn:
    exit_with(cli, "hermes-units")


def drop_in() -> NoReturn:
    """hermes-worker-run: `run --quiet`, with the defaults of the script that it replaces."""
    from hermes_units.cli.run import run
    from hermes_units.dispatch.layers import Layer

    root = os.path.abspath(os.path.join(os.environ.get("TMPDIR") or "/tmp", "hermes-workers"))
    values = {"quiet": True, "timeout": 900.0, "work_root": root}
    origins = dict.fromkeys(values, Origin(OriginKind.PROGRAM, "hermes-worker-run"))
    exit_with(with_debug(run), "hermes-worker-run", obj=Layer(values, origins), **_SETTINGS)
