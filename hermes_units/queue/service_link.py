"""How other processes reach a work root's queue services.

There is one for each installed version that has runs waiting, so a run starts on the code that it was submitted to.
"""

import fcntl
import logging
import os
from contextlib import suppress
from pathlib import Path

from hermes_units.core.job import Spec
from hermes_units.store import formats
from hermes_units.system import files

log = logging.getLogger(__name__)

REREAD = b"r"  # Says that tickets have changed. Any other byte only wakes a service.
_LOCK, _FIFO = ".service-", ".wake-"


def lock_of(root: Path, code: str) -> Path:
    """Returns the file that the service of this copy of the code holds locked."""
    return root / ".pools" / (_LOCK + files.key_of(code))


def open_lock(root: Path, code: str) -> int:
    """Opens that file even on a disk that has turned read-only, where a service must still end what is queued."""
    path = lock_of(root, code)
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    return files.open_to_lock(path)


def fifo_of(root: Path, code: str) -> Path:
    return root / ".pools" / (_FIFO + files.key_of(code))


def is_serving(spec: Spec) -> bool:
    """Whether the service runs that would start this run."""
    root = Path(spec.place.work_root)
    return files.is_locked(formats.service_lock(spec) or lock_of(root, spec.place.code), fcntl.LOCK_SH)


def any_runs(root: Path) -> bool:
    return any(files.is_locked(path, fcntl.LOCK_SH) for path in _entries(root, _LOCK))


def wake(root: Path, message: bytes = b".") -> None:
    for path in _entries(root, _FIFO):
        try:
            with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "wb", buffering=0) as fifo:
                fifo.write(message)
        except OSError as error:
            log.debug("no queue service to wake: %s", error.strerror)


def _entries(root: Path, prefix: str) -> list[Path]:
    return [root / ".pools" / name for name in files.names_in(root / ".pools") if name.startswith(prefix)]
