"""Keeps an account's watchdogs from all calling on systemd at once.

A manager sends each change of each unit to every open connection, and holds no more than 4,096. Calls that give up
leave theirs behind, so a thousand runs that end together would keep it from ever answering.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hermes_units.system import files

AT_ONCE = 8
_folder: Path | None = None


def take_in(folder: Path) -> None:
    """Has this process take turns with all others that name the folder."""
    global _folder
    _folder = folder


@contextmanager
def try_one() -> Iterator[bool]:
    """Yields whether we may call now. It tries one of the locks, so a frozen process holds up only some tries."""
    fd = _open_one()
    try:
        yield fd is None or files.try_lock(fd)
    finally:
        if fd is not None:
            os.close(fd)


def _open_one() -> int | None:
    if not _folder:
        return None
    try:
        return os.open(_folder / f"turn-{os.urandom(1)[0] % AT_ONCE}", os.O_RDONLY | os.O_CREAT, 0o600)
    except OSError:  # The folder is full or gone, and the call matters more.
        return None
