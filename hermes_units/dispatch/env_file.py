"""Reads an --env-file as systemd and dotenv write them, with no expansion.

python-dotenv would change values that 0.1.0 reads: it decodes the \\b of "C:\\bin", and cannot continue a line.
"""

import re
from pathlib import Path

from hermes_units.core.errors import Refusal
from hermes_units.core.parsers import VARIABLE

# Every repeat is possessive, so that the time is linear.
_ENTRY = re.compile(
    rf"""(?sx) [ \t]*+ (?:
        [#;] [^\n]*+
      | (?:export[ \t]++)? (?P<name>{VARIABLE}) [ \t]*+ = (?:
            [ \t]*+ (?: "(?P<double>(?:[^"\\]|\\.)*+)" | '(?P<single>[^']*+)' ) (?: [ \t]++ (?:\#[^\n]*+)? )?
          | (?![ \t]*+["'“‘]) (?P<bare>(?:[^\\\n \t] | \\[^ \t] | \\ | [ \t]++(?!\#))*+) [^\n]*+
        )
    )? (?:\n|\Z)"""
)
_ESCAPES = {"n": "\n", "t": "\t", '"': '"', "\\": "\\", "$": "$", "\n": ""}


def parse_env_file(text: str, path: Path) -> dict[str, str]:
    """Reads the variables of an env file. An error never quotes the line, which may be a secret."""
    found, position = {}, 0

    def refusal(fact: str, remedy: str) -> Refusal:
        line = text.count("\n", 0, position) + 1
        return Refusal(f"{path}, line {line}: {fact}", remedy)

    while position < len(text):
        entry = _ENTRY.match(text, position)
        if not entry or "\0" in entry[0]:
            raise refusal("this is not NAME=VALUE", "correct it, and close any straight quote")
        if entry["double"] is not None:
            found[entry["name"]] = re.sub(r"(?s)\\(.)", lambda pair: _ESCAPES.get(pair[1], pair[0]), entry["double"])
        elif entry["single"] is not None:
            found[entry["name"]] = entry["single"]
        elif entry["name"]:
            value = entry["bare"].replace("\\\n", "")
            if value != entry["bare"] and ("\\" in value or entry.end("bare") < entry.end() - 1):
                remedy = "put the value in single quotes, or in double quotes to continue it"
                raise refusal("systemd and dotenv would read this continued line differently", remedy)
            found[entry["name"]] = value.strip()
        position = entry.end()
    return found
