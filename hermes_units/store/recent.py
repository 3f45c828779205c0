"""A link for each of a work root's latest runs, which spares `list` a look into every name. Only a hint."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hermes_units.core import names
from hermes_units.system import files

_KEPT = 100


def _newest_first(root: Path) -> list[str]:
    return sorted(filter(names.is_id, files.names_in(root / ".recent")), key=names.created_at, reverse=True)


def note(root: Path, name: str, run_id: str) -> None:
    with suppress(OSError):
        files.make_private_dirs(root / ".recent")
        os.symlink(name, root / ".recent" / run_id)
    if len(files.names_in(root / ".recent")) > 2 * _KEPT:
        for old in _newest_first(root)[_KEPT:]:
            files.remove(root / ".recent" / old)


def latest(root: Path) -> Iterator[tuple[str, str]]:
    """The name and id of those that are still there, newest first. Beyond _KEPT, there may be gaps."""
    for run_id in _newest_first(root)[:_KEPT]:
        with suppress(OSError, ValueError):
            name = names.check_name(os.readlink(f"{root}/.recent/{run_id}"))
            if os.path.isdir(f"{root}/{name}/{run_id}"):
                yield name, run_id
