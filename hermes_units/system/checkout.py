"""What has changed in a directory, with git's help where it is a checkout."""

import logging
import os
import stat
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hermes_units.system import hidden, history
from hermes_units.system.files import MIB, read_bytes
from hermes_units.system.git import Git, GitError, Status, find_top, split_paths

log = logging.getLogger(__name__)

_HASHED_IN_ALL = 64 * MIB
_CLOCK_OF_FILES = 5  # CLOCK_REALTIME_COARSE: a file's time can lag behind the precise clock.


class Look(NamedTuple):
    """Equal digests mean that nothing changed between two looks."""

    digest: int | None
    head: str | None
    stamps: dict[str, str]  # In git, of each path that differs from the head.
    newest: float = 0  # Outside git, the wall-clock time of the latest change.


class Baseline(NamedTuple):
    """How things stood before the run."""

    in_git: bool
    head: str | None
    dirty: dict[str, list[str]]  # For each path, its stamp and its content's checksum.
    digest: int | None
    git_said: str | None = None  # Why a checkout is treated as a plain directory.
    taken_at: float | None = None
    position: history.Position | None = None

    def as_look(self) -> Look:
        return Look(self.digest, self.head, {path: marks[0] for path, marks in self.dirty.items()})


class Difference(NamedTuple):
    """How a checkout differs from its baseline."""

    paths: list[str]
    elsewhere: list[str]  # The branches, commits and stashes that hold changes which the files do not.
    head_name: str  # The branch that is checked out, or words for a detached HEAD.


def stamp(path: Path) -> str:
    try:
        info = path.lstat()
    except OSError:
        return "absent"
    return f"{info.st_mode}:{info.st_size}:{info.st_mtime_ns}:{info.st_ino}"


def _checksum(*parts: object) -> int:
    return zlib.crc32(os.fsencode(" ".join(map(str, parts))))


class Checkout:
    """Its methods raise OSError when git fails or the time runs out."""

    def __init__(self, directory: Path, env: Mapping[str, str], excluded: Sequence[str], timeout: float = 30) -> None:
        self.directory = directory
        self.git = Git(directory, env, timeout)
        self.top = find_top(directory)
        self._excluded = tuple(f"{path}/" for path in excluded if Path(path).is_relative_to(directory))

    def _ours(self, path: str | Path) -> bool:
        return f"{path}/".startswith(self._excluded)

    def _status(self, top: Path) -> Status:
        status = self.git.status()
        return status._replace(paths=[path for path in status.paths if not self._ours(f"{top}/{path}")])

    def baseline(self, *, exact: bool) -> Baseline:
        """Outside git, only `exact` pays for a walk before the worker starts."""
        git_said = None
        try:
            if self.top and (self.top == self.directory or not self.git.ignores_itself()):
                look, dirty, budget = self.look(), {}, _HASHED_IN_ALL
                for path, its_stamp in look.stamps.items():
                    content, size = self._content(self.top / path, min(budget, 4 * MIB))
                    dirty[path], budget = [its_stamp, content], budget - max(size, 4096)
                now = time.clock_gettime(_CLOCK_OF_FILES)
                return Baseline(True, look.head, dirty, look.digest, None, now, self._position(look.head))
        except GitError as error:  # Such as a repository that it will not trust.
            git_said = str(error)
        except FileNotFoundError:
            git_said = "git is not installed"
        self.top = None
        return Baseline(False, None, {}, self.look().digest if exact else None, git_said)

    def _position(self, head: str | None) -> history.Position | None:
        try:
            return history.position(self.git, head)
        except GitError as error:
            log.warning("commits on other branches of %s will not be counted: %s", self.top, error)
            return None

    def look(self) -> Look:
        if self.top:
            status = self._status(self.top)
            stamps = {path: self._stamp(self.top / path) for path in status.paths}
            return Look(_checksum(status.head) + sum(_checksum(*each) for each in stamps.items()), status.head, stamps)
        return self.look_without_git()

    def look_without_git(self) -> Look:
        digest, newest = 0, self.directory.stat().st_ctime  # A deletion shows in its directory's time.
        for path, info in self.walk():
            newest = max(newest, info.st_ctime)
            digest += _checksum(path) if stat.S_ISDIR(info.st_mode) else _checksum(path, info.st_size, info.st_mtime_ns)
        return Look(digest, None, {}, newest)

    def date_of_change(self, before: Look, after: Look) -> float | None:
        """Of the latest between two looks. A commit, a revert, a deletion or work in a nested repository has none."""
        if not self.top:
            return after.newest
        if before.head != after.head or before.stamps.keys() - after.stamps.keys():
            return None
        try:
            changed = [(self.top / path).lstat() for path, _ in after.stamps.items() - before.stamps.items()]
        except OSError:
            return None
        if any(stat.S_ISDIR(info.st_mode) for info in changed):
            return None
        return max((info.st_ctime for info in changed), default=None)

    def _stamp(self, path: Path) -> str:
        if os.path.lexists(path / ".git") and not path.is_symlink() and path != self.top:
            try:
                excluded = [each.rstrip("/") for each in self._excluded]
                return str(Checkout(path, self.git.env, excluded, self.git.timeout).look().digest)
            except GitError as error:
                log.debug("%s is watched as a plain entry: %s", path, error)
        return stamp(path)

    @staticmethod
    def _content(path: Path, limit: int) -> tuple[str, int]:
        """An empty checksum matches nothing, so a file that cannot be read is judged by its stamp alone."""
        try:
            info = path.lstat()
            if stat.S_ISREG(info.st_mode) and info.st_size <= limit:
                return f"{info.st_mode}:{info.st_size}:{zlib.crc32(read_bytes(path))}", info.st_size
        except OSError as error:
            log.debug("cannot read %s: %s", path, error)
        return "", 0

    def walk(self) -> Iterator[tuple[str, os.stat_result]]:
        """Everything below, on this file system."""
        give_up = time.monotonic() + self.git.timeout
        device = self.directory.stat().st_dev
        pending = [str(self.directory)]
        while pending:
            if time.monotonic() > give_up:
                raise TimeoutError(f"{self.directory} is too large to read within {self.git.timeout:g} s")
            try:
                entries = list(os.scandir(pending.pop()))
            except OSError as error:
                log.debug("cannot list a directory: %s", error)
                continue
            for entry in entries:
                try:
                    info = entry.stat(follow_symlinks=False)
                except OSError as error:
                    log.debug("cannot look at an entry: %s", error)
                    continue
                if entry.name != ".git" and info.st_dev == device and not self._ours(entry.path):
                    yield entry.path, info
                    if stat.S_ISDIR(info.st_mode):
                        pending.append(entry.path)

    def changed_since(self, before: Baseline, scratch_index: Path) -> Difference:
        """All that differs from the baseline, whether committed, stashed or neither. In git only."""
        if not self.top:
            raise GitError(f"{self.directory} is no longer a git checkout")
        now = self._status(self.top)
        changed = set(now.paths)
        if now.head != before.head:
            trees = self.git.tree_of(before.head), self.git.tree_of(now.head)
            listing = self.git.run("diff-tree", "-r", "-z", "--name-only", "--no-renames", *trees, "--", ".")
            changed |= {path for path in split_paths(listing) if not self._ours(self.top / path)}
        if before.taken_at:
            changed.update(self._hidden_edits(self.top, changed, before.taken_at, scratch_index))
        for path, (old_stamp, old_content) in before.dirty.items():
            file = self.top / path
            same = self._stamp(file) == old_stamp or (old_content and self._content(file, 4 * MIB)[0] == old_content)
            (changed.discard if same else changed.add)(path)
        aside = self._set_aside(before, now)
        changed |= {path for path in aside.paths if not self._ours(self.top / path)}
        return Difference(sorted(changed), aside.places, now.branch or f"the detached commit {(now.head or '')[:12]}")

    def _set_aside(self, before: Baseline, now: Status) -> history.SetAside:
        try:
            if before.position:
                return history.set_aside(self.git, before.position, before.head, now.head, now.branch)
        except OSError as error:
            log.warning("commits on other branches of %s, and stashes, are not counted: %s", self.top, error)
        return history.SetAside([], [])

    def _hidden_edits(self, top: Path, seen: set[str], since: float, scratch_index: Path) -> list[str]:
        try:
            entries = [entry for entry in self.git.index() if entry.path not in seen]
            found = hidden.edits(Git(top, self.git.env, self.git.timeout), entries, since, scratch_index)
        except OSError as error:
            log.warning("edits that `git status` does not show in %s are not counted: %s", top, error)
            return []
        return [path for path in found if not self._ours(top / path)]
