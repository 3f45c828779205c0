"""Which live runs share a working tree."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hermes_units.core.job import Spec
from hermes_units.core.registry import CHAT_AGENTS
from hermes_units.store import lifecycle, places
from hermes_units.store.runtime import ancestors_of, marks_of
from hermes_units.store.stored_run import Run
from hermes_units.system import files

log = logging.getLogger(__name__)


def occupants(marks: Path, but: str) -> Iterator[Run]:
    """The other live runs in the tree."""
    return (run for link in _links(marks) if link.name != but and (run := _live_run_at(link)))


def _links(marks: Path) -> list[Path]:
    # An account's runs from cron and from a login can have different runtime directories.
    folders = {marks, *(runtime / "trees" / marks.name for runtime in places.own_runtimes())}
    return [folder / run_id for folder in folders for run_id in files.names_in(folder)]


def _live_run_at(link: Path) -> Run | None:
    run = Run.at_marker(Path(marker)) if (marker := files.link_of(link)) else None
    return run if run and lifecycle.is_live(run) else None


@contextmanager
def lock(spec: Spec) -> Iterator[None]:
    """Held from the look into a tree until the run has entered it, whatever its work root."""
    with ExitStack() as held:
        for runtime in sorted({Path(spec.place.runtime), *places.own_runtimes()}):
            held.enter_context(files.mutex(runtime / "trees"))
        yield


def takes_turns(spec: Spec) -> bool:
    """Whether the run waits for others in its working tree. Unless it is told, an agent in a git checkout does."""
    settings = spec.settings
    if "lock_repo" in settings.given:
        return settings.lock_repo
    if spec.agent not in CHAT_AGENTS or settings.worktree or spec.parent:
        return False
    return os.path.lexists(os.path.join(spec.place.tree, ".git"))


def rival_of(spec: Spec) -> str:
    """Returns the id of a live run in the same working tree that this one must wait for, if there is one.

    A run that this one is part of does not count: it would wait for us while we waited for it.
    """
    if not takes_turns(spec):
        return ""
    ancestors = ancestors_of(spec)
    for run in occupants(marks_of(spec), spec.id):
        is_rival = spec.settings.lock_repo or (
            run.spec and (run.spec.agent in CHAT_AGENTS or run.spec.settings.lock_repo)
        )
        if is_rival and run.id not in ancestors:
            return run.id
    return ""


def enter(run: Run, spec: Spec) -> None:
    """Marks the run as being in its tree, and tells the others there. Call it under the lock."""
    marks = marks_of(spec)
    others: list[Run] = []
    for link in (link for link in _links(marks) if link.name != run.id):
        if other := _live_run_at(link):
            if other.id != spec.previous and not other.summary():  # Those are only seeing to their hooks.
                others.append(other)
        else:
            files.remove(link)
        if len(others) == 3:  # Beyond the first few, they have been told already.
            break
    files.make_private_dirs(marks)
    with suppress(FileExistsError):  # A queue that crashed had come this far.
        os.symlink(run.marker, marks / run.id)
    for other in others:
        for one, another in ((run, other), (other, run)):
            try:
                with open(one.runtime.shared, "a") as notes:
                    notes.write(another.id + "\n")
            except OSError as error:
                log.info("cannot tell %s that %s shares its tree: %s", one.id, another.id, error.strerror)


def sharing_note(run: Run, spec: Spec) -> str | None:
    try:
        others = list(dict.fromkeys(run.runtime.shared.read_text().split()))
    except OSError:
        return None
    return (
        f"{', '.join(others[:3])}{' and others' if others[3:] else ''} ran in {spec.place.tree} at the same time, so "
        "progress and changed files may be the other run's; use --lock-repo or --worktree"
    )
