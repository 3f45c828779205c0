"""Saves changes.diff. Like worker.log it is private, so nothing in it is masked."""

import os
import stat
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from hermes_units.core.text import printable, shorten
from hermes_units.finish.changes import Changes, checkout_of, stored_baseline
from hermes_units.store.launch import Launch
from hermes_units.store.run import Run
from hermes_units.system import files, patch, threads
from hermes_units.system.checkout import Baseline, Checkout
from hermes_units.system.git import SUBMODULE, Git, quoted, split_paths

_PATIENCE = 60.0
_IGNORED = "ignored by git"
_NAMED_IN_WARNING = 5
_HEADING_LIMIT = files.MIB - 100


class Saved(NamedTuple):
    path: str | None = None
    warning: str | None = None


def save(run: Run, launch: Launch, changes: Changes) -> Saved:
    if not changes.paths:
        return Saved()
    return threads.within(_PATIENCE, lambda: _save(run, launch, changes), _failed(launch, "it took too long"))


def _failed(launch: Launch, why: object) -> Saved:
    return Saved(warning=f"changes.diff could not be saved: {why}; the changes are still in {launch.spec.place.tree}")


def _save(run: Run, launch: Launch, changes: Changes) -> Saved:
    baseline, checkout, target = stored_baseline(launch), checkout_of(launch, timeout=10), run.dir / "changes.diff"
    if not baseline or not checkout.top:
        return _failed(launch, "the checkout, or our record of its start, is gone")
    git = Git(checkout.top, checkout.git.env)
    try:
        text, omitted = patch.make(git, git.tree_of(baseline.head), changes.paths or [], run.dir / ".objects")
        omitted = _unseen(checkout, git, changes.paths or [], baseline) | omitted
        if text:
            files.write_atomic(target, _heading(omitted, changes.elsewhere or []) + text, durable=True)
    except OSError as error:
        return _failed(launch, error)
    return Saved(str(target) if text else None, _warning(omitted, launch.spec.place.tree, bool(text)))


def _unseen(checkout: Checkout, git: Git, paths: list[str], baseline: Baseline) -> dict[str, str]:
    """What the run wrote that is no change to git, with the reason. A folder stands for all within it."""
    found: dict[str, str] = {}
    try:
        if baseline.taken_at:
            seen = {path for path, _, _ in baseline.dirty_paths()}
            seen.update(paths)
            found.update(_written(checkout, git, seen, baseline.taken_at))
    except OSError as error:
        found["."] = f"perhaps files that git ignores: {error}"
    return found


def _written(checkout: Checkout, git: Git, seen: set[str], since: float) -> Iterator[tuple[str, str]]:
    index = git.index()
    tracked = {entry.path for entry in index}
    ignored = set(split_paths(git.run("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")))
    folders = {path.rstrip("/"): _IGNORED for path in ignored if path.endswith("/")}
    folders |= {entry.path: patch.NESTED for entry in index if entry.mode == SUBMODULE}
    folders |= {path: patch.NESTED for path in seen if os.path.lexists(git.directory / path / ".git")}
    for file, info in checkout.walk():
        if info.st_ctime < since:
            continue
        path = PurePath(file).relative_to(git.directory)
        if stat.S_ISDIR(info.st_mode):
            if not os.access(file, os.R_OK | os.X_OK):
                yield str(path), patch.UNREADABLE
            elif str(path) not in folders and not os.listdir(file):
                yield _outermost(path, folders) or (str(path), "an empty directory")
        elif str(path) not in seen and str(path) not in tracked:
            why = _IGNORED if str(path) in ignored else "written after the worker ended"
            ordinary = stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)
            yield _outermost(path, folders) or (str(path), why if ordinary else patch.SPECIAL)


def _outermost(path: PurePath, folders: dict[str, str]) -> tuple[str, str] | None:
    return next(((each, folders[each]) for each in map(str, reversed(path.parents)) if each in folders), None)


def _heading(omitted: dict[str, str], elsewhere: list[str]) -> bytes:
    """`git apply` skips what comes before the first file."""
    lines = [f"# Left out: {printable(place)}\n" for place in elsewhere]
    lines += [f"# Left out: {quoted(path)} ({printable(why)})\n" for path, why in sorted(omitted.items())]
    heading = "".join(lines).encode(errors="replace")
    if len(heading) > _HEADING_LIMIT:
        heading = heading[: heading.rindex(b"\n", 0, _HEADING_LIMIT) + 1]
        heading += b"# Left out: %d more\n" % (len(lines) - heading.count(b"\n"))
    return heading


def _warning(omitted: dict[str, str], tree: str, saved: bool) -> str | None:
    if not omitted:
        return None
    # Most builds write ignored files, so those are the least news.
    first = sorted(omitted.items(), key=lambda each: (each[1] == _IGNORED, each[0]))[:_NAMED_IN_WARNING]
    named = [f"{shorten(printable(path), 200)} ({why})" for path, why in first]
    more = f" and {len(omitted) - len(named)} more" if len(omitted) > len(named) else ""
    fact = "changes.diff leaves out" if saved else "there is no changes.diff, since it cannot hold"
    return f"{fact} {', '.join(named)}{more}; look in {tree}"
