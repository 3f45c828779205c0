"""A link for each of a work root's latest runs, which spares `list` a look into every name. Only a hint."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from hermes_units.core import names
from hermes_units.system import files

log = logging.getLogger(__name__)

_KEPT = 100


def _newest_first(root: Path) -> list[str]:
    return sorted(filter(names.is_id, files.names_in(root / ".recent")), key=names.created_at, reverse=True)


def note(root: Path, name: str, run_id: str) -> None:
    try:
        files.make_private_dirs(root / ".recent")
        os.symlink(name, root / ".recent" / run_id)
    except OSError as error:
        log.debug("%s is not noted as recent: %s", run_id, error.strerror)
    if len(files.names_in(root / ".recent")) > 2 * _KEPT:
        for old in _newest_first(root)[_KEPT:]:
            files.remove(root / ".recent" / old)


def latest(root: Path) -> Iterator[tuple[str, str]]:
    """The name and id of those that are still there, newest first. Beyond _KEPT, there may be gaps."""
    for run_id in _newest_first(root)[:_KEPT]:
        try:
            name = names.check_name(os.readlink(f"{root}/.recent/{run_id}"))
            if os.path.isdir(f"{root}/{name}/{run_id}"):
                yield name, run_id
        except (OSError, ValueError) as error:
            log.debug("the hint at %s is of no use: %s", run_id, error)
