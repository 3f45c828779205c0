"""Notifications that the user asked for, as `[[hooks]]` tables."""

import re
from typing import Any, NamedTuple

from hermes_units.core import parsers
from hermes_units.core.outcomes import Outcome

EVENTS = ("start", "stall", "finish", "refusal", "hold")
LONGEST = 300.0


class Hook(NamedTuple):
    name: str
    events: list[str]
    outcomes: list[str]
    command: list[str]
    url: str
    secret_env: str
    timeout: float

    def wants(self, event: str, outcome: str | None) -> bool:
        """The filter on outcomes applies to the events that have one."""
        return event in self.events and (not self.outcomes or outcome is None or outcome in self.outcomes)


class HookResult(NamedTuple):
    name: str
    event: str
    ok: bool
    detail: str


def parse_hooks(value: object) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(table, dict) for table in value):
        raise ValueError("start each hook with [[hooks]], in double brackets")
    return [_parse(table, number)._asdict() for number, table in enumerate(value, 1)]


def _parse(table: dict[str, Any], number: int) -> Hook:
    def get(key: str, parse: Any, default: Any) -> Any:
        try:
            return parse(table[key]) if table.get(key) not in (None, "", []) else default
        except ValueError as error:
            raise ValueError(f"hook {number}, {key}: {error}") from None

    if unknown := table.keys() - Hook._fields:
        raise ValueError(f"hook {number} has the unknown key {min(unknown)!r}; use {', '.join(Hook._fields)}")
    command = get("command", parsers.argv, [])
    url = get("url", parsers.matching(r"https?://[^\s/]+\S*", "an http:// or https:// address"), "")
    secret_env = get("secret_env", parsers.matching(parsers.VARIABLE, "a variable's name, not the secret"), "")
    timeout = get("timeout", parsers.interval, 10.0)
    if bool(command) == bool(url):
        raise ValueError(f"give hook {number} either a command or a url")
    if url and not secret_env:
        raise ValueError(f"give hook {number} a secret_env; a webhook is never sent unsigned")
    if timeout > LONGEST:
        raise ValueError(f"give hook {number} a timeout of at most {LONGEST:g} s")
    # A webhook's path is often its secret, so the default name shows the host alone.
    name = command[0] if command else re.split(r"[/?#]", url)[2].rpartition("@")[2]
    return Hook(
        name=get("name", parsers.text, name),
        events=get("events", parsers.many(parsers.choice(*EVENTS)), ["finish"]),
        outcomes=get("outcomes", parsers.many(parsers.choice(*Outcome)), []),
        command=command,
        url=url,
        secret_env=secret_env,
        timeout=timeout,
    )
