"""The result of a health check, and a step that a report suggests."""

from enum import StrEnum
from typing import NamedTuple


class Severity(StrEnum):
    OK = "ok"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Finding(NamedTuple):
    severity: Severity
    check: str
    evidence: str
    remedy: str = ""


class Step(NamedTuple):
    """A command that a report suggests."""

    command: str
    why: str
