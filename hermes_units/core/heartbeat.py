"""Tells output that shows work from output that says only that time has passed.

A line is a heartbeat when all that has changed since it was last seen is a clock or a spinner. Killing healthy work
is the worse mistake, so a number must behave as a clock does before it is taken for one.
"""

import codecs
import re
from enum import Enum
from typing import NamedTuple

from hermes_units.core.events import Event, GhostTurn, Heartbeat, Iteration, Progress
from hermes_units.core.phases import Source
from hermes_units.core.text import strip_escapes

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_UNIT = r"(?:ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)"
_GLYPH = "[\u2801-\u28ff◐-◓◰-◷◢-◥◜-◡▖▘▝▗←-↙✶-✻⏳⌛🌑-🌘🕐-🕧]"
_MOVING = re.compile(
    rf"""(?<![\w.:/-])(?:
        (?P<date>
            \d{{4}}[-/]\d\d[-/]\d\d[T\ ] | \d\d/{_MONTH}/\d{{4}}:
          | (?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?\ )?(?:{_MONTH}\ +\d\d?|\d\d?\ {_MONTH}\ \d{{4}})\ (?=\d)
        )?(?P<clock>\d{{1,4}}(?::[0-5]\d){{1,2}}(?:[.,]\d+)?)(?:Z|[+-]\d\d:?\d\d|\ [AP]M)?
      | (?P<span>(?:\d+(?:\.\d+)?\ ?{_UNIT}\ ?){{0,2}}\d+(?:\.\d+)?\ ?{_UNIT})
      | (?P<epoch>\d{{10}}(?:\d{{3}}|\.\d+)?)
    )(?![\w/])
    | (?<!{_GLYPH}){_GLYPH}(?!{_GLYPH})  # Several in a row are a bar.
    | (?<![|/\\-])[|/\\-](?![\w|/\\-])""",
    re.VERBOSE,
)
_LABELLED_TIME = re.compile(r"((?:elapsed|uptime)(?: time)?[:= ]+)(\d+(?:\.\d+)?)(?![\w.:]| [a-z])", re.IGNORECASE)
_SPAN_PART = re.compile(r"([\d.]+) ?(ms|[smh])")
_SPAN_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_MEASUREMENT = re.compile(r"\b(?:took|in|duration|latency)[:= ]+\Z", re.IGNORECASE)
_WAITING = re.compile(r"\b(?:still \w+ing|still (?:alive|here)|waiting|please wait|heartbeat|keep-?alive)\b", re.I)
_NOT_WORDS = re.compile(r"[\W\d]+")
_ITERATION = re.compile(r"iteration (\d{1,9})/(\d{1,9})")
_GATEWAY = re.compile(r"Still working\b.{0,80}\belapsed|Working\s+[—–-]\s+\d+ min")
_LINE_END = re.compile(r"[\r\n]")
_CURSOR_UP = re.compile(r"\x1b\[[0-9;]{0,9}[AFH]")
_CURSOR_HOME = re.compile(rf"{_CURSOR_UP.pattern}|\x1b\[(?:[01]?G|[0-9]{{2,9}}D)")
_CURSOR_BACK = re.compile(r"\x1b\[([1-9]?)D")
_CUT_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,40})?\Z")
_MARKS = re.compile(r"[.#=*+sxFE]+")

# More than this at once is a flood, which no heartbeat is and which would cost too much to read.
FLOOD = 8192
_LONGEST_LINE = 1000
_REMEMBERED = 64
_DAY = 86400


class _Kind(Enum):
    TICKER = 1  # A spinner, or the stamp that a logger puts first. Any change is time passing.
    SPAN = 2
    CLOCK = 3  # 12:40 may be a time of day, an elapsed time, or a line and a column.
    MEASUREMENT = 4  # How long a piece of work took.


class _Reading(NamedTuple):
    kind: _Kind
    text: str
    seconds: float = 0
    step: float = 1  # The least change that it can show.

    def keeps_time(self, before: "_Reading", waited: float, line: str) -> bool:
        """Whether it has moved as a clock would have in that time."""
        if self.kind is not before.kind or self.kind is _Kind.MEASUREMENT:
            return False
        if self.kind is _Kind.TICKER:
            return True
        gain, step = self.seconds - before.seconds, max(self.step, before.step)
        if _WAITING.search(line):
            return gain > 0
        ahead = float("inf") if "elapsed" in line.lower() else 2 * waited + max(30, 10 * step)
        scales = (1, 60) if self.text.count(":") == 1 else (1,)
        return gain > 0 and any(waited / 2 <= (gain + step) * scale and gain * scale <= ahead for scale in scales)


def _reading(match: re.Match[str], wall: float) -> _Reading | None:
    text, before = match[0], match.string[max(match.start() - 12, 0) : match.start()]
    if match["epoch"]:
        return _Reading(_Kind.TICKER, text) if abs(int(text[:10]) - wall) < _DAY else None
    if not match["span"] and not match["clock"]:
        return _Reading(_Kind.TICKER, text)
    if _MEASUREMENT.search(before):
        return _Reading(_Kind.MEASUREMENT, text)
    if match["span"]:
        parts = _SPAN_PART.findall(text)
        step = _SPAN_SECONDS[parts[-1][1]] / 10 ** min(len(parts[-1][0].partition(".")[2]), 9)
        return _Reading(_Kind.SPAN, text, sum(float(number) * _SPAN_SECONDS[unit] for number, unit in parts), step)
    if match.start() <= 1 and (match["date"] or text.count(":") == 2):
        return _Reading(_Kind.TICKER, text)
    digits = reversed(match["clock"].replace(",", ".").split(":"))
    return _Reading(_Kind.CLOCK, text, sum(float(digit) * 60**place for place, digit in enumerate(digits)))


def _outline(line: str, wall: float) -> tuple[str, list[_Reading]]:
    """The line without what time alone may change, and what was taken out."""
    # Up to three dots after a text are a spinner too.
    bare = line.rstrip(".")
    bare = bare if bare and len(line) - len(bare) <= 3 else line
    readings = [_Reading(_Kind.TICKER, line[len(bare) :])]

    def blank(match: re.Match[str]) -> str:
        if not (reading := _reading(match, wall)):
            return match[0]
        readings.append(reading)
        return "\0"

    return " ".join(_MOVING.sub(blank, _LABELLED_TIME.sub(r"\1\2s", bare.replace("\0", " "))).split()), readings


class _Change(Enum):
    WORK = 1
    NONE = 2  # The same bare `ok` again may be one more item done.
    TIME = 3


class _Sighting(NamedTuple):
    shape: str
    readings: list[_Reading]
    changed_at: float
    ticks: int = 0  # Changes in a row that kept time.
    ticking_until: float = float("-inf")  # Until then, a clock that shows the same is just being drawn again.


class Classifier:
    """Reads one stream. Whatever it is unsure of is progress."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._cut_escape = ""
        self._cells: list[str] = []
        self._cursor = 0
        self._idling = False
        self._seen: dict[str, _Sighting] = {}

    def feed(self, data: bytes, wall: float) -> list[Event]:
        if len(data) > FLOOD:
            self._cells, self._cursor, self._idling = [], 0, False
            return [Progress(Source.OUTPUT)]
        text = self._cut_escape + self._decoder.decode(data)
        self._cut_escape = cut[0] if (cut := _CUT_ESCAPE.search(text)) else ""
        text = text.removesuffix(self._cut_escape)
        events: list[Event] = []
        changes = self._draw(text, wall, events)
        if not changes:  # An empty line goes with the line before it.
            return events or [Progress(Source.OUTPUT) if "\n" in text and not self._idling else Heartbeat()]
        # A display of several lines draws them all again whenever its clock moves.
        repainted = _Change.TIME in changes and _CURSOR_UP.search(text)
        self._idling = _Change.WORK not in changes and (_Change.NONE not in changes or bool(repainted))
        ghosts = [event for event in events if isinstance(event, GhostTurn)]
        if not ghosts:
            return [*events, Heartbeat() if self._idling else Progress(Source.OUTPUT)]
        return events if self._idling else [Progress(Source.OUTPUT), *events]

    def _draw(self, text: str, wall: float, events: list[Event]) -> set[_Change]:
        """An unfinished line is judged too: a test runner's dots have no newline for minutes."""
        changes = set()
        text = _CURSOR_BACK.sub(lambda match: "\b" * int(match[1] or 1), _CURSOR_HOME.sub("\r", text))
        for index, piece in enumerate(_LINE_END.split(strip_escapes(text))):
            if index or len(self._cells) > _LONGEST_LINE:
                self._cells, self._cursor = [], 0
            appended = 0 < self._cursor == len(self._cells)
            line = self._overstrike(piece)
            if not line or not piece.strip("\b \t"):
                continue
            if len(line) > _LONGEST_LINE or (appended and _MARKS.fullmatch(piece) and not _WAITING.search(line)):
                changes.add(_Change.WORK)
                self._seen.clear()  # Or the first mark of the next row would look like a repeat.
                continue
            if (iteration := _ITERATION.search(line)) and _GATEWAY.search(line):
                events.append(Iteration(int(iteration[1]), int(iteration[2])))
                if int(iteration[1]) == 0:
                    events.append(GhostTurn(line))
                    changes.add(_Change.TIME)
                    continue
                events[:] = [event for event in events if not isinstance(event, GhostTurn)]
            changes.add(self._change(line, wall))
        return changes

    def _overstrike(self, piece: str) -> str:
        """What the line shows once the piece is on it."""
        for index, part in enumerate(piece.split("\b")):
            start = max(self._cursor - 1, 0) if index else self._cursor
            self._cursor = start + len(part)
            self._cells[start : self._cursor] = part
        return "".join(self._cells).strip()

    def repeats(self, line: str, wall: float) -> bool:
        return len(line) <= _LONGEST_LINE and self._change(line, wall) is _Change.TIME

    def _change(self, line: str, wall: float) -> _Change:
        shape, readings = _outline(line, wall)
        # By its words alone, so that a counter or a bar that starts again is compared with its last value.
        words = _NOT_WORDS.sub("", shape)
        before = self._seen.pop(words, None)
        if before and before.shape == shape:
            change, self._seen[words] = _compare(before, readings, line, wall)
        else:
            change, self._seen[words] = _Change.WORK, _Sighting(shape, readings, wall)
        if len(self._seen) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]
        return change


def _compare(before: _Sighting, readings: list[_Reading], line: str, wall: float) -> tuple[_Change, _Sighting]:
    moved = [(now, then) for now, then in zip(readings, before.readings, strict=True) if now.text != then.text]
    waiting = _WAITING.search(line) is not None
    if not moved:
        return _Change.TIME if waiting or wall <= before.ticking_until else _Change.NONE, before
    if not all(now.keeps_time(then, wall - before.changed_at, line) for now, then in moved):
        return _Change.WORK, _Sighting(before.shape, readings, wall)
    after = _Sighting(before.shape, readings, wall, before.ticks + 1)
    # `ok (2s)` after `ok (1s)` may be chance.
    if after.ticks < 2 and not waiting and any(now.kind is not _Kind.TICKER for now, _ in moved):
        return _Change.WORK, after
    step = max(now.step * (60 if now.text.count(":") == 1 else 1) for now, _ in moved)
    return _Change.TIME, after._replace(ticking_until=wall + 2 * step)
