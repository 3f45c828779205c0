"""Writes the host's config file, with every setting commented out at its default: `config.py FILE`."""

import json
import sys
import textwrap
from pathlib import Path
from typing import Any

from hermes_units import agents
from hermes_units.core.settings import DECLARED, Setting

HEAD = """\
# Settings of hermes-units for every account on this host. Every account can read this file: keep secrets out.
#
# A flag wins, then a job file, the environment, ~/.config/hermes-units/config.toml, and then this file.
# `hermes-units config` shows each value and where it came from. A change applies to the next run.
#
# A time is 90, "90s", "10m" or "1h30m", and a size is "512M" or "2G"; 0 turns a limit off.
# Each setting is shown at its default. One that has none shows the form of its value in a comment.
"""
TABLES = """\
# Tables come last, because every key below a table's heading belongs to that table.
#
# A pool can have its own max_concurrent, daily_max_cost, daily_max_tokens and breaker_delay:
#   [pools.night]
#   max_concurrent = 4
#
# A hook is a command, which gets JSON on its standard input, or a url with a secret_env:
#   [[hooks]]
#   events = ["finish"]
#   outcomes = ["stalled", "timed-out", "unknown"]
#   command = ["logger", "--tag", "hermes-alert"]
#
# This one tells Slack or Mattermost when a batch is over. The address is a secret, so it comes from a
# variable, and a run is refused while that is not set:
#   [[hooks]]
#   events = ["batch"]
#   format = "chat"
#   url = "[masked:CHAT_URL]"
"""
_UNITS = {
    **dict.fromkeys(("duration", "interval", "grace"), (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))),
    **dict.fromkeys(("size", "log_size"), (("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10))),
}


def literal(setting: Setting[Any], value: Any) -> str:
    for suffix, unit in _UNITS.get(setting.parse.__name__, ()):
        if value and value % unit == 0:
            return f'"{int(value // unit)}{suffix}"'
    return json.dumps(value)


def entry(setting: Setting[Any]) -> str:
    about = setting.help
    agents_own = [agent for agent in agents.every() if setting.key in agent.defaults]
    if own := ", ".join(f"{each.title} {literal(setting, each.defaults[setting.key] or 0)}" for each in agents_own):
        about += f" Agents have their own defaults: {own}. A value here replaces those too."
    if setting.default in ("", None):
        example = f"#   {setting.key} = " + ("N" if setting.metavar == "N" else f'"{setting.metavar}"')
    else:
        example = f"#{setting.key} = {literal(setting, setting.default)}"
        about += f" Each is {setting.metavar}." if setting.default == [] else ""
    return "\n".join([*textwrap.wrap(about, 110, initial_indent="# ", subsequent_indent="# "), example, ""])


if __name__ == "__main__":
    entries = [entry(setting) for key, setting in DECLARED.items() if not setting.one_run and key != "hooks"]
    Path(sys.argv[1]).write_text("\n".join([HEAD, *entries, TABLES]))
