"""The environment that the caller asks for: its own, then --env-file, then --env."""

import pwd
import re
from pathlib import Path

from hermes_units.core.errors import Refusal
from hermes_units.core.parsers import VARIABLE
from hermes_units.core.settings import Settings
from hermes_units.dispatch.config import read_text

_ASSIGNMENT = rf"""(?sx) [ \t]* (?: (?:export[ \t]+)? (?P<name>{VARIABLE}) [ \t]* =
    (?: [ \t]* "(?P<double>(?:[^"\\]|\\.)*)" | [ \t]* '(?P<single>[^']*)' | (?![ \t]*["'“‘]) (?P<bare>[^\n]*?) ) )?
    (?: [ \t]* | (?:(?m:^)|[ \t]+) [ \t]* \#[^\n]* ) (?:\n|\Z)"""
_ESCAPES = {"n": "\n", "t": "\t", '"': '"', "\\": "\\", "$": "$"}
_LENT = ("PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TERM", "TZ")


def parse_env_file(text: str, path: Path) -> dict[str, str]:
    """As dotenv and systemd write them, with no expansion. An error never quotes the line, which may be a secret."""
    found, position, pattern = {}, 0, re.compile(_ASSIGNMENT)
    while position < len(text):
        match = pattern.match(text, position)
        if not match or "\0" in match[0]:
            line = text.count("\n", 0, position) + 1
            raise Refusal(f"{path}, line {line}: this is not NAME=VALUE", "correct it, and close any straight quote")
        if match["double"] is not None:
            found[match["name"]] = re.sub(r"\\(.)", lambda pair: _ESCAPES.get(pair[1], pair[0]), match["double"])
        elif match["name"]:
            found[match["name"]] = match["single"] if match["single"] is not None else match["bare"].strip()
        position = match.end()
    return found


def for_account(account: pwd.struct_passwd, caller: dict[str, str]) -> dict[str, str]:
    """Root's own variables, and its secrets, are not for another account."""
    identity = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name, "SHELL": account.pw_shell}
    return {name: caller[name] for name in _LENT if name in caller} | identity


def additions(settings: Settings, caller: dict[str, str]) -> dict[str, str]:
    env: dict[str, str] = {}
    for path in map(Path, settings.env_file):
        env |= parse_env_file(read_text(path, "env file"), path)
    for name, equals, value in (item.partition("=") for item in settings.env):
        if not equals and name not in env and name not in caller:
            raise Refusal(f"the variable {name} is not set", "export it, or give it in an --env-file")
        env[name] = value if equals else env.get(name, caller.get(name, ""))
    return env
