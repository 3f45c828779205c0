"""A hook's event as a few lines for a chat channel."""

from collections.abc import Mapping
from typing import Any

from hermes_units.core.quantities import dollars, span
from hermes_units.core.text import plural, printable, shorten

_MOST_RUNS = 20
# Slack takes <...> for a link or a mention even in a code block, and a backtick could end the block.
_HARMLESS = str.maketrans({"<": "‹", ">": "›", "`": "'", "@": "@\u200b"})


def chat_text(event: str, body: Mapping[str, Any]) -> str:
    """Words an event for a chat.

    All of it is in a code block, so that neither Slack nor Mattermost reads a worker's words as markup.
    """
    lines = (shorten(printable(line), 300).translate(_HARMLESS) for line in _lines(event, body))
    return "\n".join(["```", *lines, "```"])


def _lines(event: str, body: Mapping[str, Any]) -> list[str]:
    where = f"on {body.get('host')}"
    if event == "batch":
        totals = body["totals"]
        counts = ", ".join(f"{count} {outcome}" for outcome, count in totals["outcomes"].items())
        cost = "" if totals["cost_usd"] is None else f"; {dollars(totals['cost_usd'])}"
        failed = [f"{run['name']} {run['outcome']}: {run['reason']}" for run in body["runs"] if run["exit_status"]]
        more = [f"and {plural(len(failed) - _MOST_RUNS, 'more run')}"] if failed[_MOST_RUNS:] else []
        headline = f"The batch {body['batch']} is over {where}: {counts}{cost}"
        return [headline, *failed[:_MOST_RUNS], *more, f"hermes-units report --batch {body['batch']}"]
    if event == "refusal":
        return [f"{body['name']} was refused {where}: {body['reason']}"]
    if event == "hold":
        return [f"The pool {body['pool']} holds its queue {where}: {body['reason']}"]
    if event == "start":
        return [f"{body['name']} has started {where} ({body['id']})"]
    took = "" if body.get("duration_s") is None else f" after {span(body['duration_s'])}"
    lines = [f"{body['name']} {body['outcome']} {where}{took}" + (f": {body['reason']}" if body["reason"] else "")]
    if body.get("next_attempt"):
        return [*lines, f"It goes on as {body['next_attempt']}."]
    return lines if body["outcome"] == "succeeded" else [*lines, f"hermes-units postmortem {body['id']}"]
