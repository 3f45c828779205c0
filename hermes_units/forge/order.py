"""What a watchdog and the process that opens its pull request tell each other."""

from typing import Any, NamedTuple


class Order(NamedTuple):
    summary: dict[str, Any]  # As it stands after the push.
    lacking: list[str]  # As in a Handover.


class Receipt(NamedTuple):
    url: str
    warnings: list[str]
