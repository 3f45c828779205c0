"""Workers for verdicts.py. Whether each is healthy or stuck is model-labelled.

Whoever writes the watchdog's rules must not open held_out/, or its score will say nothing about unseen work.
"""

from importlib import import_module

from scenarios.common import Scenario

PARTS = ("earlier", "tuning", "held-out")


def load(part: str) -> list[Scenario]:
    return import_module(f"scenarios.{part.replace('-', '_')}").SCENARIOS
