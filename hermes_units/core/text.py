"""Other people's text, made safe to show."""

import re
from collections.abc import Iterable
from itertools import islice

_ESCAPES = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Z])"
# C0 and C1 controls, line separators and the marks that reorder text.
_CONTROLS = "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
_INVISIBLE = "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2060-\u2069]"


def strip_escapes(text: str) -> str:
    return re.sub(_ESCAPES, "", text) if "\x1b" in text else text


def visible(text: str) -> str:
    """What a reader sees of it on a terminal: no escape sequences, and no controls but tabs and line ends."""
    return text if text.isprintable() else re.sub(_INVISIBLE, "", strip_escapes(text))


def valid_utf8(text: str) -> str:
    """Spell out bytes that were not UTF-8."""
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """One line that cannot move the cursor, recolour or retitle a terminal."""
    if text.isprintable():
        return text
    return re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], strip_escapes(valid_utf8(text)))


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def some(items: Iterable[str], most: int = 3) -> str:
    """The first few, on one line."""
    first = list(islice(items, most + 1))
    return printable(", ".join(first[:most])) + (" and more" if first[most:] else "")


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def nearest(word: str, known: Iterable[str], most: int = 3) -> list[str]:
    import difflib  # Only a refusal needs it, and it is large.

    return difflib.get_close_matches(word, list(known), n=most)
