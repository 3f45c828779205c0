"""Runs git so that the user's settings do not change its answers, and a question writes nothing."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from hermes_units.system.commands import capture

# git's other variables could name another repository or index, as they do inside one of its hooks.
_KEPT = ("GIT_CONFIG", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_LFS")
# Each of these could hide an edit, refuse a file, or touch the repository for the sake of a scratch index.
_EXACT = (
    *("core.ignoreStat=false", "core.safecrlf=false", "core.sparseCheckout=false", "index.sparse=false"),
    *("core.splitIndex=false", "core.hooksPath=/dev/null"),
)
SUBMODULE = "160000"
UNTRACKED, _DELETED, _AS_STAGED = "?", "D", "."
# Even git's plumbing obeys submodule.NAME.ignore.
WITH_SUBMODULES = "--ignore-submodules=none"
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}


class GitError(OSError):
    """git said no; a TimeoutError means that it said nothing."""


class Status(NamedTuple):
    head: str | None
    paths: list[str]  # Relative to the top; a nested repository is one path.
    branch: str | None = None


class Listing:
    """A status that is parsed as it is used, since it may have 100,000 paths."""

    def __init__(self, output: bytes) -> None:
        self._output = output
        self.head: str | None = None
        self.branch: str | None = None
        for header in takewhile(lambda entry: entry[0] == "#", each_path(output)):
            if header.startswith("# branch.oid ") and not header.endswith("(initial)"):
                self.head = header.split()[-1]
            elif header.startswith("# branch.head ") and not header.endswith(" (detached)"):
                self.branch = header.split(" ", 2)[2]

    def entries(self) -> Iterator[tuple[str, str]]:
        """Each path, and git's letter for how the disk differs from the index."""
        for entry in each_path(self._output):
            if fields := _FIELDS_BEFORE_PATH.get(entry[0]):
                yield entry.split(" ", fields)[-1].rstrip("/"), UNTRACKED if entry[0] == "?" else entry[3]

    def paths(self) -> Iterator[str]:
        return (path for path, _ in self.entries())


class IndexEntry(NamedTuple):
    mode: str
    blob: str
    path: str
    sparse: bool = False  # Marked skip-worktree, so it may be absent without having been deleted.


def _index_entry(line: str) -> IndexEntry:
    details, path = line.split("\t", 1)
    flag, mode, blob, _ = details.split()
    return IndexEntry(mode, blob, path, sparse=flag == "S")


def find_top(directory: Path) -> Path | None:
    return next((each for each in (directory, *directory.parents) if os.path.lexists(each / ".git")), None)


def split_paths(output: bytes) -> list[str]:
    return list(each_path(output))


def each_path(output: bytes) -> Iterator[str]:
    return (os.fsdecode(match[0]) for match in re.finditer(rb"[^\0]+", output))


def join_paths(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def join_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def index_info(entries: Iterable[IndexEntry]) -> bytes:
    """The input for `git update-index -z --index-info`."""
    return join_paths(f"{entry.mode} {entry.blob}\t{entry.path}" for entry in entries)


def quoted(path: str) -> str:
    """A path on one line of ASCII, in the quoting that git reads."""
    parts = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in os.fsencode(path))
    return '"' + "".join(parts) + '"'


class Git:
    """Runs git in one directory. Its methods raise OSError when git fails or the time runs out."""

    def __init__(self, directory: Path, env: Mapping[str, str], timeout: float = 30) -> None:
        self.directory = directory
        self.timeout = timeout
        self.env = {name: value for name, value in env.items() if name[:4] != "GIT_" or name.startswith(_KEPT)}
        self._config: Sequence[str] = ()

    def exact(self, index: Path, objects: Path | None = None) -> "Git":
        """The same checkout with a scratch index, and with no setting that hides a difference. Call it at the top."""
        git = Git(self.directory, self.env, self.timeout)
        git.env |= {"GIT_INDEX_FILE": str(index)} | ({"GIT_OBJECT_DIRECTORY": str(objects)} if objects else {})
        # A file system without modes shows every file as executable, git's own too.
        dot_git = self.directory / ".git"
        has_modes = not (dot_git / "HEAD" if dot_git.is_dir() else dot_git).stat().st_mode & 0o100
        git._config = [*_EXACT, *(["core.fileMode=true"] if has_modes else [])]
        return git

    def run(self, *args: str, stdin: bytes = b"", nothing: int = 0, env: Mapping[str, str] | None = None) -> bytes:
        """Runs a git command and gives its output.

        `nothing` is the exit status by which this command says that it found nothing.
        """
        # A file monitor is a daemon, which would outlive us.
        config = [word for setting in ("core.fsmonitor=false", *self._config) for word in ("-c", setting)]
        argv = ["git", "--no-optional-locks", *config, "-C", str(self.directory), *args]
        env = {**self.env, "LC_ALL": "C", **(env or {})}
        # git enters the directory itself: on a dead mount, Popen's own chdir would block all our threads.
        reply = capture(argv, timeout=self.timeout, env=env, cwd="/", stdin=stdin)
        if reply.status not in (0, nothing):
            lines = reply.stderr.decode(errors="replace").strip().split("\n")
            said = next((line for line in lines if not line.startswith(("warning:", "hint:"))), lines[0])
            raise GitError(said or f"git {args[0]} exited with status {reply.status}")
        return reply.stdout

    def text(self, *args: str) -> str:
        return os.fsdecode(self.run(*args)).removesuffix("\n")

    def commit_of(self, name: str) -> str | None:
        """The id of the commit that a name stands for, or None."""
        return self.run("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}", nothing=1).decode().strip() or None

    def index(self) -> Iterator[IndexEntry]:
        """The entries below the directory, with paths from the top."""
        return map(_index_entry, each_path(self.run("ls-files", "-z", "-t", "--stage", "--full-name")))

    def ignored(self) -> list[str]:
        """The paths that git ignores. A folder ends in a slash, and stands for all within it."""
        return split_paths(self.run("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"))

    def listing(self) -> Listing:
        options = "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all"
        return Listing(self.run("status", *options, WITH_SUBMODULES, "--", "."))

    def status(self) -> Status:
        listing = self.listing()
        return Status(listing.head, list(listing.paths()), listing.branch)

    def stage(self, is_wanted: Callable[[str], bool]) -> None:
        """Does what `git add --all` would, for the wanted paths. Call it at the top."""
        found = [(path, how) for path, how in self.listing().entries() if how != _AS_STAGED and is_wanted(path)]
        # Deletions go first, since git refuses a path whose place a directory or a link has taken.
        gone = join_paths(path for path, how in found if how == _DELETED)
        self.run("update-index", "--force-remove", "-z", "--stdin", stdin=gone)
        present = join_paths(path for path, how in found if how != _DELETED)
        self.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=present)

    def changed_between(self, old: str | None, new: str | None) -> list[str]:
        """The paths below the directory in which two heads differ."""
        options = "-r", "-z", "--name-only", "--no-renames", WITH_SUBMODULES
        return split_paths(self.run("diff-tree", *options, self.tree_of(old), self.tree_of(new), "--", "."))

    def tree_of(self, head: str | None) -> str:
        """What to compare with: the head or, before the first commit, the empty tree."""
        return head or self.run("hash-object", "-t", "tree", "--stdin").decode().strip()

    def ignores_itself(self) -> bool:
        try:
            self.run("check-ignore", "--quiet", ".")
        except GitError:
            return False
        return True
