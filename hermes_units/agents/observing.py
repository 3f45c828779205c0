"""What the observers of all agents share."""

from hermes_units.core.events import Notice
from hermes_units.core.outcomes import Cause
from hermes_units.core.phases import Phase
from hermes_units.core.text import printable, shorten

# Of an agent and its subagents, the one whose phase comes last here decides the idle limit.
STRICTEST_FIRST = (Phase.FIRST_CALL, Phase.MODEL, Phase.ANSWERED, Phase.TOOL)
CAUSE_OF_STATUS = {401: Cause.AUTH, 403: Cause.AUTH, 402: Cause.RATE_LIMIT, 429: Cause.RATE_LIMIT}


class Unreadable(Exception):
    """An agent's state is not in a form that we know."""


def cannot_read(title: str, why: str) -> Notice:
    meanwhile = "going by other progress and --tool-idle, blind to budgets and tool loops"
    return Notice(f"cannot read {title}'s state ({why}); {meanwhile}")


def quoted(text: str) -> str:
    """An agent's words, fit for a run's reason."""
    return shorten(printable(text.strip()), 300)


def provider_failed(message: str) -> str:
    return f"the model's provider failed: {quoted(message)}"
