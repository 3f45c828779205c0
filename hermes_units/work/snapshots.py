"""Takes the snapshot of a checkout: its files as git would commit them, and a list of what git cannot hold.

All that is said of a run's work, or done with it, derives from a snapshot. It is staged in a copy of the index, so the
checkout is not written to.
"""

import logging
import math
import os
import shutil
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hermes_units.system import files
from hermes_units.system.git import (
    ABSENT,
    DELETED,
    RAW_DIFF,
    SUBMODULE,
    UNCHANGED,
    DiffEntry,
    Git,
    GitError,
    IndexEntry,
    StatusEntry,
    join_lines,
    join_paths,
    parse_diff,
)
from hermes_units.work import history, unseen
from hermes_units.work.caches import Caches
from hermes_units.work.checkout import Baseline, Checkout
from hermes_units.work.left_out import LeftOut
from hermes_units.work.unseen import Unseen

log = logging.getLogger(__name__)

# Otherwise a setting could hide an edit, refuse a file, or touch the repository for the sake of a scratch index.
_EXACT = (
    *("core.ignoreStat=false", "core.trustctime=true", "core.checkStat=default", "core.safecrlf=false"),
    *("core.sparseCheckout=false", "index.sparse=false", "core.splitIndex=false", "core.untrackedCache=false"),
)
_MOST_HALVINGS = 6
# A snapshot that only serves for a patch takes no more than a patch can hold. Each file costs git at least a block.
ROOM, _BLOCK = 63 * files.MIB, 4096

# Says why a changed file or link is to be left out, if it is.
Sieve = Callable[[str, os.stat_result], LeftOut | None]


@dataclass
class WorkSnapshot:
    git: Git  # At the top, with the snapshot's index and objects.
    scratch: Path
    base: str | None  # The commit that it is compared with. None before a repository's first.
    head: str | None
    branch: str | None
    entries: list[DiffEntry]
    caches: Caches
    left_out: dict[str, LeftOut]  # Changes that git shows, and that `entries` lack in whole or in part.
    unignored_caches: set[str]
    more_paths: list[str] = field(default_factory=list)  # Changes that are in neither.
    elsewhere: list[str] = field(default_factory=list)  # The branches, commits and stashes that hold some of those.
    unseen: list[Unseen] = field(default_factory=list)
    tree: str | None = None  # Once `write_tree` has been called.

    @property
    def paths(self) -> list[str]:
        """The changed paths."""
        left_out = (path for path, why in self.left_out.items() if why is not LeftOut.STRAY_LINK)
        return sorted({*(entry.path for entry in self.entries), *left_out, *self.more_paths})

    def all_left_out(self) -> dict[str, LeftOut]:
        set_aside = set(self.more_paths).difference(entry.path for entry in self.entries)
        unseen = {each.shown_as: each.why for each in self.unseen}
        return dict.fromkeys(set_aside, LeftOut.SET_ASIDE) | unseen | self.left_out

    def write_tree(self) -> str:
        self.tree = self.tree or self.git.text("write-tree", "--missing-ok")
        return self.tree

    def add_unseen(self, checkout: Checkout, baseline: Baseline) -> None:
        """Looks for what git does not show, which takes a walk of the whole checkout."""
        self.unseen = unseen.find(checkout, self.git, baseline, self.left_out, self.caches)

    def add_set_aside(self, checkout: Checkout, baseline: Baseline) -> None:
        """Looks for work in stashes, and in commits that are not checked out."""
        if not baseline.position:
            return
        try:
            aside = history.set_aside(checkout.git, baseline.position, baseline.head, self.head, self.branch)
        except OSError as error:
            log.warning("commits on other branches of %s, and stashes, are not counted: %s", checkout.top, error)
            return
        self.elsewhere = aside.places
        self.more_paths += [path for path in aside.paths if not checkout.is_excluded(f"{checkout.top}/{path}")]


def take(
    checkout: Checkout,
    baseline: Baseline,
    base: str | None,
    scratch: Path,
    sieve: Sieve,
    *,
    is_allowed: Callable[[str], bool],
    lasting: bool = False,
) -> WorkSnapshot:
    """Takes a snapshot, in which what is not work is as HEAD has it. Raises OSError.

    Its objects go into the checkout's repository if it is `lasting`, and otherwise into `scratch`. It has no cache
    that the base lacks, unless that `is_allowed`.
    """
    top = checkout.top
    if not top or not os.path.lexists(top / ".git"):  # git would answer for a repository further up.
        raise GitError(f"{checkout.directory} is no longer a git checkout")
    git = _scratch_git(checkout.git.at(top), scratch, lasting)
    scope = checkout.directory.relative_to(top)
    caches = Caches(str(top), git, [base] if base else [], is_allowed)
    draft = _Draft(checkout, baseline, git, sieve, caches)
    draft.clear_flags()
    status = git.listing(scope)
    draft.stage(status.entries(), math.inf if lasting else ROOM)
    entries = []
    if draft.paths or status.head != base:
        compare = "diff-index", "--cached", *RAW_DIFF, git.tree_of(base), "--", f":(literal){scope}"
        entries = parse_diff(git.run(*compare))
    left_out = draft.left_out
    if unaccounted := draft.paths.difference(left_out, (entry.path for entry in entries)):
        in_git = draft.staged | {entry.path for entry in git.differences(base, status.head)}
        if checkout.git.commit_of("MERGE_HEAD"):  # What it brings from the base is staged too, and is not undone.
            staged = checkout.git.run("diff-index", "--cached", *RAW_DIFF, git.tree_of(base), "--")
            in_git = {entry.path for entry in parse_diff(staged)}
        left_out |= dict.fromkeys(unaccounted & in_git, LeftOut.UNDONE)
    for path in checkout.in_empty_submodules(top):
        if checkout.is_work(path, baseline):
            left_out[path] = LeftOut.NESTED
    return WorkSnapshot(git, scratch, base, status.head, status.branch, entries, caches, left_out, draft.caches_met)


def _scratch_git(git: Git, scratch: Path, lasting: bool) -> Git:
    """A git that works on a copy of the index, and has no setting that hides a difference."""
    index, objects = git.path_of("index"), git.path_of("objects")
    files.remove_tree(scratch)
    files.make_private_dirs(scratch / "objects/info")
    with suppress(FileNotFoundError):  # Nothing has ever been staged.
        shutil.copy2(index, scratch / "index")  # git compares the index's date with those of the files.
    git = git.using(*_EXACT, GIT_INDEX_FILE=scratch / "index")
    # A file system without modes shows every file as executable, git's own too.
    dot_git = git.directory / ".git"
    if not (dot_git / "HEAD" if dot_git.is_dir() else dot_git).stat().st_mode & stat.S_IXUSR:
        git = git.using("core.fileMode=true")
    if lasting:
        return git
    (scratch / "objects/info/alternates").write_bytes(join_lines([str(objects)]))
    return git.using(GIT_OBJECT_DIRECTORY=scratch / "objects")


class _Draft:
    """Brings a scratch index up to the files on the disk."""

    def __init__(self, checkout: Checkout, baseline: Baseline, git: Git, sieve: Sieve, caches: Caches) -> None:
        self._checkout, self._baseline, self._git, self._sieve = checkout, baseline, git, sieve
        self._top, self._caches = git.directory, caches
        self.paths: set[str] = set()  # The work that differs from HEAD.
        self.staged: set[str] = set()
        self.left_out: dict[str, LeftOut] = {}
        self.caches_met: set[str] = set()

    def clear_flags(self) -> None:
        """Has git look at the files that it was told to pass over, and that have been written since the baseline."""
        try:
            flagged = self._git.passed_over()
        except GitError as error:  # As after a power cut.
            log.warning("the index of %s is damaged, so only its files are looked at: %s", self._top, error)
            files.remove(self._git.env["GIT_INDEX_FILE"])
            self._git.run("read-tree", "HEAD")
            return
        self._git.look_at([path for path in flagged if not self._is_old(path)])

    def _is_old(self, path: str) -> bool:
        """Whether a path has not been written since the baseline. A deletion dates the nearest folder that is left."""
        file = self._top / path
        nearest = next(each for each in (file, *file.parents) if os.path.lexists(each))
        return nearest.lstat().st_ctime < (self._baseline.taken_at or 0)

    def stage(self, status: Iterable[StatusEntry], room: float) -> None:
        as_in_head: list[IndexEntry] = []
        gone, present = [], []
        for entry in status:
            path = entry.path
            if not self._is_work(entry):
                as_in_head += filter(None, [entry.in_head])
                continue
            self.paths.add(path)
            if entry.staged != UNCHANGED:
                self.staged.add(path)
            if entry.unstaged == DELETED:
                gone.append(path)
            elif why := self._obstacle(entry):
                self.left_out[path] = why
                if entry.staged == "U" or why is LeftOut.STRAY_LINK:
                    as_in_head += filter(None, [entry.in_head])
            elif entry.unstaged != UNCHANGED:
                present.append(entry)
            if entry.is_dirty_submodule:
                self.left_out[path] = LeftOut.NESTED
        self._git.stage(as_in_head)
        if gone:  # These go first, since git refuses a path whose place a directory or a link has taken.
            self._git.run("update-index", "--force-remove", "-z", "--stdin", stdin=join_paths(gone))
        self._add(self._fitting(present, room), _MOST_HALVINGS)

    def _fitting(self, entries: list[StatusEntry], room: float) -> list[str]:
        """Those that there is room for. Tracked and small files come first, so that data does not crowd source out."""
        sizes = {entry.path: _BLOCK for entry in entries}
        for path in sizes:
            with suppress(OSError):  # It has gone meanwhile.
                sizes[path] = max(os.lstat(self._top / path).st_size, _BLOCK)
        fitting = []
        for entry in sorted(entries, key=lambda each: (each.in_head is None, sizes[each.path])):
            if sizes[entry.path] <= room or entry.staged == "U":
                fitting.append(entry.path)
                room -= sizes[entry.path]
            else:
                self.left_out[entry.path] = LeftOut.NO_ROOM
        return sorted(fitting)

    def _is_work(self, entry: StatusEntry) -> bool:
        # The user's core.fileMode may have hidden a mode from the baseline.
        if entry.has_new_mode and entry.unstaged == "M" and entry.staged == UNCHANGED and self._is_old(entry.path):
            return False
        if not self._checkout.is_work(entry.path, self._baseline):
            return False
        if cache := self._caches.keeping_out(entry.path):
            self.caches_met.add(cache)
        return not cache

    def _obstacle(self, entry: StatusEntry) -> LeftOut | None:
        file = self._top / entry.path
        try:
            info = file.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            return LeftOut.UNREADABLE
        if stat.S_ISDIR(info.st_mode):
            if not os.path.lexists(file / ".git"):
                return None
            # Of a repository that the worker has made, git would hold only a pointer that leads nowhere.
            is_submodule = entry.in_head is not None and entry.in_head.mode in (SUBMODULE, ABSENT)
            return None if is_submodule or entry.unstaged == UNCHANGED else LeftOut.NESTED
        if not stat.S_ISREG(info.st_mode) and not stat.S_ISLNK(info.st_mode):
            return LeftOut.SPECIAL
        if stat.S_ISREG(info.st_mode) and not os.access(file, os.R_OK):
            return LeftOut.UNREADABLE
        return self._sieve(entry.path, info)

    def _add(self, paths: list[str], halvings: int) -> None:
        """Adds ever smaller groups of paths, since git gives up on all if a filter fails on one."""
        if not paths:
            return
        try:
            self._git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=join_paths(paths))
        except GitError as error:
            if len(paths) == 1 or not halvings:
                if not self._are_to_blame(paths):
                    raise
                log.info("git cannot add %s: %s", paths[0], error)
                self.left_out |= dict.fromkeys(paths, LeftOut.UNFILTERED)
                return
            self._add(paths[: len(paths) // 2], halvings - 1)
            self._add(paths[len(paths) // 2 :], halvings - 1)

    def _are_to_blame(self, paths: list[str]) -> bool:
        """Whether git fails on these files even if it need not store them. Raises GitError if it can write nothing."""
        self._git.run("update-index", "--force-write-index")
        options = "--dry-run", "--force", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul"
        try:
            self._git.run("--literal-pathspecs", "add", *options, stdin=join_paths(paths))
        except GitError:
            return True
        return False


def restore(git: Git, entries: Iterable[IndexEntry]) -> None:
    """Puts entries into an index, removals first, so that a file can take the place of a folder."""
    git.stage(sorted(entries, key=lambda entry: entry.mode != ABSENT))
