"""Bends imports: to spare a library a large module that it rarely uses, and to outlive our private copy."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


@contextmanager
def postponed(module: str, function: str, instead: Callable[..., Any] | None = None) -> Iterator[None]:
    """Within the block, MODULE.FUNCTION is `instead`, or else a function that loads the module when it is called."""
    if module in sys.modules:
        yield
        return

    def other(name: str) -> Any:
        """Another version of the library may want more."""
        if name.startswith("__"):
            raise AttributeError(name)
        withdraw()
        return getattr(import_module(module), name)

    def withdraw() -> None:
        if sys.modules.get(module) is stand_in:
            del sys.modules[module]

    stand_in = sys.modules[module] = ModuleType(module)
    vars(stand_in).update(
        {"__getattr__": other, function: instead or (lambda *args, **kw: other(function)(*args, **kw))}
    )
    try:
        yield
    finally:
        withdraw()


def load_click() -> None:
    """A third of its cost is inspect, which it needs on the way to a command only to tidy one-line help texts."""

    def cleandoc(text: str) -> str:
        return text if text.isprintable() and text[:1] != " " else str(import_module("inspect").cleandoc(text))

    with postponed("inspect", "cleandoc", cleandoc):
        import_module("click")


def load_pathlib() -> None:
    """Before Python 3.13, more than half of its cost is urllib, which only `as_uri` needs."""
    with postponed("urllib.parse", "quote_from_bytes"):
        import_module("pathlib")


class Installed:
    """The last finder. If the private copy has been deleted, as by a worker that empties /tmp, a run goes on."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("hermes_units."):
            return None
        package = name.rpartition(".")[0].replace(".", "/")
        return PathFinder.find_spec(name, [f"{root}/{package}" for root in sys.path if root])
