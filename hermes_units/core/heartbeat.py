"""Tells output that shows work from output that says only that time has passed."""

import re

from hermes_units.core.events import Event, GhostTurn, Heartbeat, Iteration, Progress, Source
from hermes_units.core.text import strip_escapes

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_UNIT = r"(?:ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)"
_TIME = re.compile(
    rf"""(?<![\w.:/-])(?:
      (?P<stamp>
          \d{{4}}[-/]\d\d[-/]\d\d[T\ ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?
        | (?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?\ )?(?:{_MONTH}\ +\d\d?|\d\d?\ {_MONTH}\ \d{{4}})\ \d\d:\d\d:\d\d
      )
      | (?P<clock>\d+(?::[0-5]\d){{1,2}}(?:[.,]\d+)?)(?:\ [AP]M)?
      | (?P<span>(?:\d+(?:\.\d+)?\ ?{_UNIT}\ ?){{0,2}}\d+(?:\.\d+)?\ ?{_UNIT})
      | (?P<epoch>\d{{10}}(?:\d{{3}}|\.\d+)?)
    )(?![\w/])""",
    re.VERBOSE,
)
_LABELLED_TIME = re.compile(r"((?:elapsed|uptime)(?: time)?[:= ]+)(\d+(?:\.\d+)?)(?![\w.:]| [a-z])", re.IGNORECASE)
_SPAN_PART = re.compile(r"([\d.]+) ?(ms|[smh])")
_SPAN_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_SPINNER = re.compile(r"[\u2801-\u28ff◐◓◑◒◴◷◶◵◰◳◲◱⏳⌛🕐-🕧]|(?:^|(?<=[\s\[(.]))[|/\\-](?=$|[\])])|^[|/\\-](?=\s)")
_WAITING = re.compile(r"\b(?:still \w+ing|still (?:alive|here)|waiting|please wait|heartbeat|keep-?alive)\b", re.I)
_ITERATION = re.compile(r"iteration (\d{1,9})/(\d{1,9})")
_GATEWAY = re.compile(r"Still working\b.*\belapsed|Working\s+[—–-]\s+\d+ min")
_LINE_END = re.compile(rb"[\r\n]")

# More than this at once is a flood, which no heartbeat is and which would cost too much to read.
FLOOD = 8192
_LONGEST_LINE = 1000
_REMEMBERED = 64


def outline(line: str, wall: float) -> tuple[str, tuple[float, ...], bool]:
    """The line without what time alone changes, the elapsed times in it, and whether it had a stamp or spinner."""
    elapsed: list[float] = []
    ticking = False

    def blank(match: re.Match[str]) -> str:
        nonlocal ticking
        if match["epoch"] and abs(int(match["epoch"][:10]) - wall) > 86400:
            return match[0]
        if match["span"]:
            parts = _SPAN_PART.findall(match["span"])
            elapsed.append(sum(float(number) * _SPAN_SECONDS[unit] for number, unit in parts))
        elif match["clock"]:
            # `main.c 12:40` may be a line and a column, so a clock too must run forwards.
            digits = reversed(match["clock"].replace(",", ".").split(":"))
            elapsed.append(sum(float(digit) * 60**place for place, digit in enumerate(digits)))
            ticking = ticking or match["clock"].count(":") == 2
        else:
            ticking = True
        return "\0"

    text = _TIME.sub(blank, _LABELLED_TIME.sub(r"\1\2s", line))
    text, spinners = _SPINNER.subn("\0", text)
    return " ".join(text.split()), tuple(elapsed), ticking or spinners > 0


def _overstrike(line: str) -> str:
    """What is left on the screen after backspaces."""
    cells: list[str] = []
    cursor = 0
    for character in line:
        if character == "\b":
            cursor = max(cursor - 1, 0)
        else:
            cells[cursor : cursor + 1] = character
            cursor += 1
    return "".join(cells)


class Classifier:
    """Reads one stream. Whatever it is unsure of is progress."""

    def __init__(self) -> None:
        self._line = ""
        self._judged = False
        self._seen: dict[str, tuple[float, ...]] = {}

    def feed(self, data: bytes, wall: float) -> list[Event]:
        if len(data) > FLOOD:
            self._line = ""
            return [Progress(Source.OUTPUT)]
        events: list[Event] = []
        for index, piece in enumerate(_LINE_END.split(data)):
            if index:
                self._line = ""
            if piece:
                # An unfinished line is judged too: a test runner's dots have no newline for minutes.
                self._line = strip_escapes(self._line + piece.decode(errors="replace"))
                if "\b" in self._line:
                    self._line = _overstrike(self._line)
                events += self._classify(self._line.strip(), wall)
                if len(self._line) > _LONGEST_LINE:
                    self._line = ""
        if data.strip(b"\r\n"):
            self._judged = not data.endswith(b"\n")
        elif self._judged:
            self._judged = not data.endswith(b"\n")  # Only the end of a line that has been judged.
        else:
            events.append(Progress(Source.OUTPUT))
        return events

    def _classify(self, line: str, wall: float) -> list[Event]:
        if len(line) > _LONGEST_LINE:
            return [Progress(Source.OUTPUT)]
        if not line:
            return [Heartbeat()] if self._seen else []
        events: list[Event] = []
        if (iteration := _ITERATION.search(line)) and _GATEWAY.search(line):
            events.append(Iteration(int(iteration[1]), int(iteration[2])))
            if int(iteration[1]) == 0:
                return [*events, GhostTurn(line)]
        return [*events, Heartbeat() if self.repeats(line, wall) else Progress(Source.OUTPUT)]

    def repeats(self, line: str, wall: float) -> bool:
        shape, elapsed, ticking = outline(line, wall)
        before = self._seen.pop(shape, None)
        self._seen[shape] = elapsed
        if len(self._seen) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]
        # Elapsed time never falls; `ok (0.2s)` after `ok (0.3s)` is another piece of work.
        if before is None or any(now < then for now, then in zip(elapsed, before, strict=False)):
            return False
        # The same bare `ok` or `.` again may be one more item done.
        return ticking or elapsed != before or _WAITING.search(line) is not None
