"""What progress sources tell the judge."""

from typing import NamedTuple

from hermes_units.core.phases import Phase, Source


class Progress(NamedTuple):
    """Real work. A sampled source that can date it says how many seconds ago it was."""

    source: Source
    age: float = 0.0


class Heartbeat(NamedTuple):
    """Output that says only that time has passed."""


class GhostTurn(NamedTuple):
    """The gateway's line about a turn that is still at iteration 0."""

    line: str


class Iteration(NamedTuple):
    number: int
    limit: int


class PhaseChange(NamedTuple):
    phase: Phase
    tool: str | None = None
    subagents: int = 0


class ToolResult(NamedTuple):
    """A finished tool call. `result` is a digest that is equal for equal results."""

    session: str
    tool: str
    arguments: str
    result: str


class Usage(NamedTuple):
    """This run's totals so far, subagents included. The cost is None when the model has no known price."""

    api_calls: int
    tokens: int
    cost_usd: float | None


class Notice(NamedTuple):
    """Something that the operator should hear, once."""

    text: str


Event = Progress | Heartbeat | GhostTurn | Iteration | PhaseChange | ToolResult | Usage | Notice
