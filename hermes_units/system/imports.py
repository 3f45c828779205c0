"""Lets a run outlive the private copy of its code."""

import sys
from importlib.machinery import ModuleSpec, PathFinder


class Installed:
    """The last finder. If the private copy has been deleted, as by a worker that empties /tmp, a run goes on."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("hermes_units."):
            return None
        package = name.rpartition(".")[0].replace(".", "/")
        return PathFinder.find_spec(name, [f"{root}/{package}" for root in sys.path if root])
