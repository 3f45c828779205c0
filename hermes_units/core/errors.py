"""Errors that a user can act on: a fact, a remedy and an exit status."""


class Refusal(Exception):
    """Bad input or a failed check. Nothing was started."""

    status = 2
    kind = "invalid"

    def __init__(self, fact: str, remedy: str = "") -> None:
        super().__init__(f"{fact}; {remedy}" if remedy else fact)
        self.fact = fact
        self.remedy = remedy


class Paused(Refusal):
    """An emergency stop is engaged."""

    status = 75
    kind = "paused"


class Unavailable(Refusal):
    """The runner itself cannot work on this host just now."""

    status = 69
    kind = "unavailable"


class NoSuchRun(Refusal):
    """No run has that id or name."""
