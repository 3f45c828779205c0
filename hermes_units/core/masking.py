"""Keeps secrets, and the text of a brief, out of what we write."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_SECRET_NAME = (
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK)S?([_0-9]|$)|(^|_)(PASS|PAT|AUTH|DSN|JWT)(_|$)"
    r"|._PWD$|AUTHORIZATION|BEARER"
)
_NOT_THE_SECRET = ("_FILE", "_PATH", "_DIR", "_SOCK", "_MODE", "_TYPE", "_METHOD", "_ENABLED")
_URL_PASSWORD = r"://[^/\s:@]*:([^/\s@]+)@"
_PLACEHOLDER = r"\[masked:([^\]=]+)\]"
# Shorter values would blank ordinary words and numbers.
_SHORTEST_SECRET = 6
_SHORTEST_BRIEF_LINE = 24
# Programs read these back, and we made or checked them ourselves.
_STRUCTURAL = {
    *("id", "name", "outcome", "phase", "rule", "cause", "backend", "manager", "unit", "host", "boot_id", "log"),
    *("repo", "sentinels", "cwd", "tree", "work_root", "runtime", "code", "relay", "parent", "previous", "base"),
    *("next_attempt", "pool", "batch", "job", "progress", "diff", "worktree", "home", "resume_command"),
}


def find_secrets(env: Mapping[str, str], also: Iterable[str] = ()) -> dict[str, str]:
    """Each secret value, with its variable's name. `also` names variables that are secret whatever they look like."""
    named = set(also)
    found: dict[str, str] = {}
    for name, value in env.items():
        upper = name.upper()
        if name in named or (re.search(_SECRET_NAME, upper) and not upper.endswith(_NOT_THE_SECRET)):
            # Output is masked a line at a time, so each line of a key file counts too.
            found |= dict.fromkeys(value.splitlines(), f"{name}/part") | {value: name}
        elif "://" in value and (password := re.search(_URL_PASSWORD, value)):
            found[password[1]] = f"{name}/part"
            found[value] = name
    return {value: name for value, name in found.items() if len(value.strip()) >= _SHORTEST_SECRET}


class Masker:
    def __init__(self, secrets: Mapping[str, str], briefs: Mapping[str, str] | None = None) -> None:
        """`briefs` maps a brief's text to what stands for it."""
        self._briefs = {text.strip(): label for text, label in (briefs or {}).items() if text.strip()}
        swaps = {value: f"[masked:{name}]" for value, name in secrets.items()}
        for text, label in self._briefs.items():
            parts = (text, *map(str.strip, text.splitlines()))
            swaps |= {part: label for part in parts if len(part) >= _SHORTEST_BRIEF_LINE}
        self._swaps = sorted(swaps.items(), key=lambda swap: -len(swap[0]))

    def text(self, text: str) -> str:
        for value, label in self._swaps:
            if value in text:
                text = text.replace(value, label)
        return text

    def argv(self, words: Iterable[str]) -> list[str]:
        """An argument that is the brief is hidden however short it is."""
        masked = []
        for word in words:
            flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
            label = self._briefs.get(value.strip())
            masked.append(flag + equals + label if label else self.text(word))
        return masked

    def deep(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.deep(item) for item in value]
        if isinstance(value, dict):
            masked = {key: item if key in _STRUCTURAL else self.deep(item) for key, item in value.items()}
            if isinstance(labels := masked.get("labels"), dict):  # Their keys are the user's, whatever they are called.
                masked["labels"] = {key: self.deep(item) for key, item in labels.items()}
            return masked
        return value


def unmask(value: Any, env: Mapping[str, str]) -> Any:
    """Put today's secrets back into a stored request. Raises KeyError with a variable that is not set."""
    if isinstance(value, str):
        return re.sub(_PLACEHOLDER, lambda match: env[match[1]], value)
    if isinstance(value, list):
        return [unmask(item, env) for item in value]
    if isinstance(value, dict):
        return {key: unmask(item, env) for key, item in value.items()}
    return value
