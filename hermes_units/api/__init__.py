"""The Python API. `hermes_units` exports its names."""

from hermes_units.api.public import Batch, Run, get, runs, submit
from hermes_units.core.errors import NoSuchRun, Paused, Refusal, Unavailable
from hermes_units.core.outcomes import Outcome
from hermes_units.core.summary import Summary

__all__ = [
    "Batch",
    "NoSuchRun",
    "Outcome",
    "Paused",
    "Refusal",
    "Run",
    "Summary",
    "Unavailable",
    "get",
    "runs",
    "submit",
]
