"""Keeps secrets, and the text of a brief, out of what we write."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from hermes_units.core.secrets import URL_PASSWORD, value_of
from hermes_units.core.text import visible

_PLACEHOLDER = r"\[masked:([^\]\[=]+)\]"
_SHORTEST_BRIEF_LINE = 24
_SHORTEST_CUT_SECRET = 8
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,11}")
_BEFORE_A_PASSWORD = r"""(?i:pass[a-z]{0,20}|pwd|secret|token|key)["']?[=:] ?["']?|-(?:password|secret) |(?<!\S)-p"""
# Programs read these back, and we made or checked them ourselves.
_STRUCTURAL = {
    *("id", "name", "outcome", "phase", "rule", "cause", "backend", "manager", "unit", "host", "boot_id", "log"),
    *("repo", "sentinels", "cwd", "tree", "work_root", "runtime", "code", "relay", "parent", "previous", "base"),
    *("next_attempt", "pool", "batch", "job", "progress", "diff", "worktree", "home", "resume_command"),
    *("after", "commit", "continuation"),
}


class _Brief:
    """Finds a brief's lines in a text, in a time that does not depend on how many it has."""

    def __init__(self, text: str) -> None:
        self._parts = {part for part in (text, *map(str.strip, text.splitlines())) if len(part) >= _SHORTEST_BRIEF_LINE}
        self._lengths: dict[str, tuple[int, ...]] = {}  # Of the parts that start alike, longest first.
        for part in sorted(self._parts, key=len, reverse=True):
            start = part[:_SHORTEST_BRIEF_LINE]
            if len(part) not in (lengths := self._lengths.get(start, ()))[-1:]:
                self._lengths[start] = (*lengths, len(part))

    def replace(self, text: str, label: str) -> str:
        pieces, done = [], 0
        for at in range(len(text) - _SHORTEST_BRIEF_LINE + 1):
            for length in self._lengths.get(text[at : at + _SHORTEST_BRIEF_LINE], ()):
                if done <= at <= len(text) - length and text[at : at + length] in self._parts:
                    pieces += [text[done:at], label]
                    done = at + length
        return "".join([*pieces, text[done:]])


_indexed = lru_cache(maxsize=2)(_Brief)


def _spellings(value: str) -> set[str]:
    """The forms of a secret: as it is, as JSON and Python quote it, and as read out of a URL."""
    return {value, json.dumps(value)[1:-1], repr(value)[1:-1], unquote(value)}


def _longest_first(swaps: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(value, f"[masked:{swaps[value]}]") for value in sorted(swaps, key=len, reverse=True)]


class Masker:
    """Masks text that leaves the run directory: the journal, summaries, hooks and the terminal."""

    def __init__(self, secrets: Mapping[str, str], briefs: Mapping[str, str] | None = None) -> None:
        """`secrets` maps a value to its label, and `briefs` a brief's text to what stands for it."""
        self._swaps = _longest_first({each: label for value, label in secrets.items() for each in _spellings(value)})
        self._briefs = {text.strip(): label for text, label in (briefs or {}).items() if text.strip()}
        self._indexes = [(_indexed(text), label) for text, label in self._briefs.items()]

    def text(self, text: str) -> str:
        masked = self._replace(text)
        # A colour code inside a secret hides it from us, but not from a reader.
        if (plain := visible(masked)) != masked and (again := self._replace(plain)) != plain:
            return again
        return masked

    def _replace(self, text: str) -> str:
        for brief, label in self._indexes:
            text = brief.replace(text, label)
        for value, label in self._swaps:
            text = text.replace(value, label)
            if "..." in text and value[:_SHORTEST_CUT_SECRET] in text:
                text = _without_cut(text, value, label)
        return URL_PASSWORD.sub(_without_password, text)

    def argv(self, words: Iterable[str]) -> list[str]:
        """Masks a command. An argument that is the brief is hidden however short it is."""
        masked = []
        for word in words:
            flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
            label = self._briefs.get(value.strip())
            masked.append(flag + equals + label if label else self.text(word))
        return masked

    def deep(self, value: Any) -> Any:
        return _each_text(value, self.text)


def _without_cut(text: str, value: str, label: str) -> str:
    """Masks the start of a secret whose end was shortened to three dots."""
    *pieces, last = text.split("...")
    for index, piece in enumerate(pieces):
        at = piece.rfind(value[:_SHORTEST_CUT_SECRET])
        if at >= 0 and value.startswith(piece[at:]):
            pieces[index] = piece[:at] + label
    return "...".join([*pieces, last])


def _without_password(url: re.Match[str]) -> str:
    return url[0] if url[1].startswith("[masked:") else f"{url[0][: url.start(1) - url.start()]}[masked:password]@"


def _each_text(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, list):
        return [_each_text(item, mask) for item in value]
    if isinstance(value, dict):
        masked = {key: item if key in _STRUCTURAL else _each_text(item, mask) for key, item in value.items()}
        if isinstance(labels := value.get("labels"), dict):  # Their keys are the user's, whatever they are called.
            masked["labels"] = {key: _each_text(item, mask) for key, item in labels.items()}
        return masked
    return value


def mask_request(request: Any, secrets: Mapping[str, str]) -> Any:
    """Masks options and briefs that are stored to run again. `unmask` gives them back, with that day's secrets.

    A password that is a plain word, such as `postgres`, is masked only where it is written as a password. Elsewhere
    it is an account or a directory, which must not change with the password.
    """
    swaps = _longest_first(secrets)

    def mask(text: str) -> str:
        for value, label in swaps:
            if _PLAIN_WORD.fullmatch(value):
                text = re.sub(rf"({_BEFORE_A_PASSWORD}|:(?={value}@)){value}\b", _after_group(label), text)
            else:
                text = text.replace(value, label)
        return text

    return _each_text(request, mask)


def _after_group(label: str) -> Callable[[re.Match[str]], str]:
    return lambda match: match[1] + label


def unmask(value: Any, env: Mapping[str, str]) -> Any:
    """Puts today's secrets back into a stored request. Raises KeyError with a variable that is not set."""
    if isinstance(value, str):
        return re.sub(_PLACEHOLDER, lambda match: value_of(match[1], env), value)
    if isinstance(value, list):
        return [unmask(item, env) for item in value]
    if isinstance(value, dict):
        return {key: unmask(item, env) for key, item in value.items()}
    return value
