"""Writes a man page for each executable and each command, from the CLI itself: `manuals.py DIR`."""

import inspect
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click

from hermes_units import __version__
from hermes_units.cli import shim
from hermes_units.cli.main import COMMANDS, cli, drop_in
from hermes_units.core.errors import Paused, Refusal, Unavailable
from hermes_units.core.outcomes import EXIT_STATUS, Outcome
from hermes_units.core.settings import DECLARED
from hermes_units.store import places, sentinels
from hermes_units.system.log import DEBUG_VARIABLE

FILES = {
    str(places.HOST_CONFIG): "The host's settings, with every key explained. Job files lie in jobs/ beside it.",
    "~/.config/hermes-units/config.toml": "The account's settings, which win over the host's.",
    f"{places.HOST_STATE}/": "Root's runs and audit log.",
    "~/.local/state/hermes-units/": "An account's runs and audit log.",
    str(sentinels.HOST): "While this exists, no run starts on the host.",
    "/usr/share/doc/hermes-units/docs/": "The manual. Start with tutorial.md.",
}


def escape(text: str) -> str:
    glyphs = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha", '"': r"\(dq"}
    plain = "".join(glyphs.get(each, each if each.isascii() else rf"\[u{ord(each):04X}]") for each in text)
    return re.sub(r"(?m)^\.", r"\\&.", plain)


def prose(text: str) -> Iterator[str]:
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        # click's mark for a paragraph that keeps its lines.
        verbatim = paragraph.startswith("\b\n")
        yield from (".PP", ".nf", escape(paragraph[2:]), ".fi") if verbatim else (".PP", escape(paragraph))


def terms(title: str, entries: dict[str, str]) -> Iterator[str]:
    if entries:
        yield f".SH {title}"
    for term, meaning in entries.items():
        yield from (".TP", rf"\fB{escape(term)}\fR", escape(meaning))


def page(context: click.Context, summary: str, description: str, *sections: Iterator[str]) -> str:
    command, name = context.command, context.command_path.replace(" ", "-")
    date = time.strftime("%Y-%m-%d", time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time()))))
    records = (parameter.get_help_record(context) for parameter in command.get_params(context))
    related = [f"hermes-units-{each}" for each in COMMANDS] if command is cli else ["hermes-units"]
    related += [shim.NAME, "hermes-worker-run"] if command is cli else []
    lines = [
        f'.TH {escape(name.upper())} 1 {date} "hermes\\-units {__version__}" "User Commands"',
        *(".nh", ".ad l"),
        *(".SH NAME", rf"{escape(name)} \- {escape(summary.rstrip('.'))}"),
        *(".SH SYNOPSIS", rf"\fB{escape(context.command_path)}\fR"),
        escape(" ".join(command.collect_usage_pieces(context))),
        *(".SH DESCRIPTION", *list(prose(description))[1:]),
        *terms("OPTIONS", dict(filter(None, records))),
        *(line for section in sections for line in section),
        *(".SH SEE ALSO", ",\n".join(rf"\fB{escape(each)}\fR(1)" for each in related)),
    ]
    return "\n".join(lines) + "\n"


def summary_of(command: click.Command) -> str:
    return command.get_short_help_str(limit=200)


def exit_statuses() -> dict[str, str]:
    """Those of the commands that start or wait for a run."""
    meanings = {Refusal.status: ["refused"], Unavailable.status: ["the host cannot run it"], Paused.status: ["paused"]}
    for outcome, status in EXIT_STATUS.items():
        if outcome is not Outcome.FAILED:
            meanings.setdefault(status, []).append(outcome)
    listed = {str(status): ", or ".join(meanings[status]) for status in sorted(meanings)}
    return listed | {"any": "failed: the worker's own status"}


def pages() -> Iterator[tuple[str, str]]:
    top = click.Context(cli, info_name="hermes-units", **cli.context_settings)
    commands = {name: command for name in COMMANDS if (command := cli.get_command(top, name))}
    variables = {each.env: f"As {each.flag}. {each.help}" for each in DECLARED.values() if each.env}
    variables[DEBUG_VARIABLE] = "As --debug, if it is 1."
    overview = terms("COMMANDS", {name: summary_of(command) for name, command in commands.items()})
    sections = overview, terms("EXIT STATUS", exit_statuses()), terms("ENVIRONMENT", variables), terms("FILES", FILES)
    yield "hermes-units", page(top, summary_of(cli), cli.help or "", *sections)
    for name, command in commands.items():
        context = click.Context(command, top, name)
        inner = {key: summary_of(each) for key, each in getattr(command, "commands", {}).items() if not each.hidden}
        yield f"hermes-units-{name}", page(context, summary_of(command), command.help or "", terms("COMMANDS", inner))
    context = click.Context(commands["run"], info_name="hermes-worker-run", **cli.context_settings)
    description = f"{drop_in.__doc__}\n\nThose are a deadline of 900 s and the work root $TMPDIR/hermes-workers."
    yield "hermes-worker-run", page(context, "Supervise a command as hermes-worker-run.sh did", description)
    command = click.Command(shim.NAME, options_metavar="[HERMES_ARGUMENTS]...", add_help_option=False)
    context = click.Context(command, info_name=shim.NAME)
    yield shim.NAME, page(context, "Stand in for hermes, and supervise each of its turns", shim.main.__doc__ or "")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for title, text in pages():
        (folder / f"{title}.1").write_text(text)
