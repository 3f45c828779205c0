"""Changes that a fuzzer of bytes seldom finds: a JSON value of another type, and a long repeat."""

import json
import re

ODD = (None, True, 0, -1, 3, 1e-9, 1e15, 2**63, 10**400, 1e308, -1e308, float("nan"), float("inf"))
ODD += ("", "x", "\0", "\ud800", "a\nb", "/", "../x", "9" * 5000, [], [[]], ["x"], [0], [{}], {}, {"x": 1}, {"": {}})
_DEEP = "a value that is nested deeply"
_REPEATS = (*' \n\r\b1a-\\"[', "1 ", "1.", "1:", "a ", "a.", "a1", "...", "://", "\x1b]")


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def in_json(data, dice, change):
    """`change` is given the container and the key of a value in one of the lines. None if that line is not JSON."""
    lines = data.split(b"\n")
    number = dice.randrange(max(len(lines) - 1, 1))
    try:
        row = json.loads(lines[number])
        change(*dice.choice(list(_places(row))))
        text = json.dumps(row, separators=(",", ":"))
    except (ValueError, IndexError, RecursionError):
        return None
    depth = dice.choice((100, 400, 900))
    lines[number] = text.replace(f'"{_DEEP}"', "[" * depth + "]" * depth).encode()
    return b"\n".join(lines)


def retyped(data, dice):
    def change(container, key):
        if dice.random() < 0.15:
            del container[key]
        else:
            container[key] = dice.choice((*ODD, _DEEP))

    return in_json(data, dice, change)


def _stretched(text, size, dice):
    words = list(re.finditer(r"\w+|\W", text)) or [re.match("", "")]
    first = dice.randrange(len(words))
    start, end = words[first].start(), words[min(first + dice.choice((0, 0, 1, 2, 3, 4, 8)), len(words) - 1)].end()
    unit = (dice.random() < 0.6 and text[start:end]) or dice.choice(_REPEATS)
    # A search is slowest when what it looks for never comes, so the rest is often cut off.
    return text[:start] + unit * (size // len(unit)) + dice.choice((text[end:], text[end:], "!\n"))


def stretched(data, size, dice):
    """With some of it repeated to about that size."""

    def change(container, key):
        value = container[key]
        if isinstance(value, list):
            container[key] = value * (size // len(json.dumps(value)))
        elif isinstance(value, str):
            container[key] = _stretched(value, size, dice)
        else:
            raise ValueError("nothing to repeat")

    if dice.random() < 0.1:
        return data * (size // len(data) + 1)
    for _ in range(4):
        if longer := in_json(data, dice, change):
            return longer
    return _stretched(data.decode("latin-1"), size, dice).encode("latin-1")
