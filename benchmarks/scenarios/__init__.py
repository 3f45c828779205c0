"""Workers for verdicts.py. Whether each is healthy or stuck is model-labelled.

held_out/ was kept from the rules until its first score. Its later scores say nothing about unseen work.
"""

from importlib import import_module

from scenarios.common import Scenario

PARTS = ("earlier", "tuning", "held-out")


def load(part: str) -> list[Scenario]:
    return import_module(f"scenarios.{part.replace('-', '_')}").SCENARIOS
