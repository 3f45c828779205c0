"""Tables and labelled lines. Every cell is neutralised, since most come from a worker or from another account.

Debian 12's tabulate strips a cell's indentation, which `show` needs for subagents, unless a global switch is set.
"""

import os
import shlex
import unicodedata
from collections.abc import Iterable, Sequence

from hermes_units.core.outcomes import Outcome
from hermes_units.core.text import printable

_COLOURS = {
    Outcome.SUCCEEDED: 32,
    Outcome.RUNNING: 36,
    Outcome.QUEUED: 36,
    Outcome.STOPPED: 33,
    Outcome.NOT_STARTED: 33,
}


def wants_colour(fd: int) -> bool:
    return os.isatty(fd) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(cell: object, text: str, colour: bool) -> str:
    return f"\x1b[{_COLOURS.get(cell, 31)}m{text}\x1b[0m" if colour and isinstance(cell, Outcome) else text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def table(rows: Sequence[Sequence[object]], colour: bool = False) -> list[str]:
    """None shows as a dash."""
    texts = [[printable("-" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    return [
        "  ".join(
            paint(cell, text, colour) + " " * (width - _width(text))
            for cell, text, width in zip(row, shown, widths, strict=True)
        ).rstrip()
        for row, shown in zip(rows, texts, strict=True)
    ]


def fields(pairs: Iterable[tuple[str, object]], colour: bool = False) -> list[str]:
    """Those that have a value."""
    return table([(label, value) for label, value in pairs if value not in (None, "")], colour)


def command_line(argv: Sequence[str]) -> str:
    return printable(shlex.join(argv))
