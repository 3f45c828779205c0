"""Which live runs share a working tree."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from hermes_units.core.records import Spec
from hermes_units.store import places
from hermes_units.store.run import Run
from hermes_units.system import files


def marks_of(spec: Spec) -> Path:
    return Path(spec.runtime, "trees", files.key_of(spec.tree))


def occupants(marks: Path, but: str) -> Iterator[Run]:
    # An account's runs from cron and from a login can have different runtime directories.
    for folder in {marks, *(runtime / "trees" / marks.name for runtime in places.own_runtimes())}:
        for run_id in files.names_in(folder):
            with suppress(OSError):
                run = Run.at_marker((folder / run_id).readlink())
                if run_id != but and run and run.is_alive():
                    yield run
                elif run_id != but:
                    files.remove(folder / run_id)


def enter(run: Run, spec: Spec, *, alone: bool) -> bool:
    """With `alone`, only if nobody else is in the tree."""
    marks = marks_of(spec)
    with files.mutex(marks.parent):
        # Beyond the first few, they have been told already.
        others = list(islice(occupants(marks, run.id), 3))
        if others and alone:
            return False
        files.make_private_dirs(marks)
        with suppress(FileExistsError):
            os.symlink(run.marker, marks / run.id)
    for other in others:
        for one, another in ((run, other), (other, run)):
            with suppress(OSError), open(one.runtime.path / "shared", "a") as notes:
                notes.write(another.id + "\n")
    return True


def leave(spec: Spec) -> None:
    files.remove(marks_of(spec) / spec.id)


def sharing_note(run: Run, spec: Spec) -> str | None:
    try:
        others = list(dict.fromkeys((run.runtime.path / "shared").read_text().split()))
    except OSError:
        return None
    return (
        f"{', '.join(others[:3])}{' and others' if others[3:] else ''} ran in {spec.tree} at the same time, so "
        "progress and changed files may be the other run's; use --lock-repo or --worktree"
    )
