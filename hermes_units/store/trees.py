"""Which live runs share a working tree."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path

from hermes_units.core.records import Spec
from hermes_units.store import places
from hermes_units.store.launch import ancestors_of
from hermes_units.store.run import Run
from hermes_units.system import files

log = logging.getLogger(__name__)


def marks_of(spec: Spec) -> Path:
    return Path(spec.runtime, "trees", files.key_of(spec.tree))


def occupants(marks: Path, but: str) -> Iterator[Run]:
    # An account's runs from cron and from a login can have different runtime directories.
    for folder in {marks, *(runtime / "trees" / marks.name for runtime in places.own_runtimes())}:
        for run_id in files.names_in(folder):
            if run_id == but or not (marker := files.link_of(folder / run_id)):
                continue
            if (run := Run.at_marker(Path(marker))) and run.is_alive():
                yield run
            else:
                files.remove(folder / run_id)


@contextmanager
def lock(spec: Spec) -> Iterator[None]:
    """Held from the look into a tree until the run has entered it, whatever its work root."""
    with ExitStack() as held:
        for runtime in sorted({Path(spec.runtime), *places.own_runtimes()}):
            held.enter_context(files.mutex(runtime / "trees"))
        yield


def is_taken(spec: Spec) -> bool:
    """A run that this one is part of does not count: it would wait for us while we waited for it."""
    ancestors = ancestors_of(spec)
    return any(run.id not in ancestors for run in occupants(marks_of(spec), spec.id))


def enter(run: Run, spec: Spec) -> None:
    """Call it under the lock."""
    marks = marks_of(spec)
    others = list(islice(occupants(marks, run.id), 3))  # Beyond the first few, they have been told already.
    files.make_private_dirs(marks)
    with suppress(FileExistsError):  # A queue that crashed had come this far.
        os.symlink(run.marker, marks / run.id)
    for other in others:
        for one, another in ((run, other), (other, run)):
            try:
                with open(one.runtime.path / "shared", "a") as notes:
                    notes.write(another.id + "\n")
            except OSError as error:
                log.info("cannot tell %s that %s shares its tree: %s", one.id, another.id, error.strerror)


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
