"""Where this process's log records go. Each is masked first."""

import logging
from collections.abc import Callable

from hermes_units.core.masking import Masker

DEBUG_VARIABLE = "HERMES_UNITS_DEBUG"
_PACKAGE = logging.getLogger("hermes_units")


class _Handler(logging.Handler):
    def __init__(self, write: Callable[[int, str], object], masker: Masker) -> None:
        super().__init__()
        self._write, self.maskers = write, [masker]

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        for masker in self.maskers:
            text = masker.text(text)
        self._write(record.levelno, text)


def send_to(write: Callable[[int, str], object], masker: Masker, level: int) -> None:
    """Sets where the log goes.

    `write` gets each record's level and text. For our own executables; a library leaves logging to its caller.
    """
    _PACKAGE.handlers, _PACKAGE.propagate = [_Handler(write, masker)], False
    _PACKAGE.setLevel(level)


def also_mask(masker: Masker) -> None:
    """Masks a run's secrets in the log too, since they may come from files."""
    for handler in _PACKAGE.handlers:
        if isinstance(handler, _Handler):
            handler.maskers[1:] = [masker]


def is_debugging() -> bool:
    return _PACKAGE.isEnabledFor(logging.DEBUG)
