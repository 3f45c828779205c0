"""Loads the code of a command or a service."""

import gc
from importlib import import_module
from types import ModuleType


def load(name: str) -> ModuleType:
    """What an import makes lasts as long as the process, so looking for garbage in it would only cost time."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
