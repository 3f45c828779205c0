"""What a run wrote that `git status` does not show, such as ignored files."""

import logging
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import NamedTuple

from hermes_units.system.git import SUBMODULE, Git, split_paths
from hermes_units.work.caches import Caches
from hermes_units.work.checkout import Baseline, Checkout
from hermes_units.work.left_out import LeftOut

log = logging.getLogger(__name__)


class Unseen(NamedTuple):
    path: str
    why: LeftOut
    shown_as: str  # The cache, ignored folder or nested repository that it is in, or else the path.


def find(checkout: Checkout, git: Git, baseline: Baseline, seen: Collection[str], caches: Caches) -> list[Unseen]:
    """Walks the checkout for what is neither in git's index, nor in `seen`, nor as the baseline has it.

    `git` is at the top.
    """
    try:
        return list(_find(checkout, git, baseline, seen, caches))
    except OSError as error:
        log.info("cannot look for ignored files in %s: %s", checkout.directory, error)
        return [Unseen(".", LeftOut.UNKNOWN, ".")]


def _find(checkout: Checkout, git: Git, baseline: Baseline, seen: Collection[str], caches: Caches) -> Iterator[Unseen]:
    ignored = {path.rstrip("/") for path in git.untracked("--ignored", "--exclude-standard", "--directory")}
    tracked, submodules = set(), set()
    for entry in git.index():
        tracked.add(entry.path)
        if entry.mode == SUBMODULE:
            submodules.add(entry.path)
    if submodules:
        tracked.update(split_paths(git.run("ls-files", "-z", "--recurse-submodules")))
    repositories = set(submodules)
    prefix, since = len(os.path.join(git.directory, "")), baseline.taken_at or 0
    for file, info in checkout.walk():
        path, is_folder = file[prefix:], stat.S_ISDIR(info.st_mode)
        if is_folder and os.path.lexists(f"{file}/.git"):
            repositories.add(path)
        if path in tracked or path in seen or not checkout.is_work(path, baseline):
            continue
        parents = [str(each) for each in reversed(PurePath(path).parents[:-1])]
        why = _why(file, info, path in repositories)
        # A full baseline lists every untracked file, except in nested repositories. The rest go by their dates.
        is_listed = baseline.ignored is not None and why is LeftOut.REFUSED and repositories.isdisjoint(parents)
        if why is None or not (is_listed or baseline.has(path) or info.st_ctime >= since):
            continue
        if why is LeftOut.EMPTY and path.startswith("."):  # The agents' sandboxes leave such mount points.
            continue
        around = next((each for each in [*parents, path] if each in ignored or each in repositories), None)
        if cache := caches.around(path):
            why, around = LeftOut.CACHE, cache
        elif around in ignored:
            why = LeftOut.IGNORED
        elif around:
            why = LeftOut.NESTED
        yield Unseen(path, why, around or path)


def _why(file: str, info: os.stat_result, is_repository: bool) -> LeftOut | None:
    """Why git would not hold an entry that it does not ignore. None for a folder that its files stand for."""
    if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
        return LeftOut.REFUSED
    if not stat.S_ISDIR(info.st_mode):
        return LeftOut.SPECIAL
    if not os.access(file, os.R_OK | os.X_OK):
        return LeftOut.UNREADABLE
    if is_repository:
        return LeftOut.NESTED
    return None if os.listdir(file) else LeftOut.EMPTY
