"""Runs git so that the user's settings do not change its answers, and a question writes nothing."""

import copy
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from hermes_units.core.git_output import telling_line
from hermes_units.system.commands import Reply, capture

# git's other variables could name another repository or index, as they do inside one of its hooks.
_KEPT = ("GIT_CONFIG", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_LFS")
# These would leave processes behind.
NO_DAEMONS = ("gc.auto=0", "maintenance.auto=false", "core.fsmonitor=false")
# The events that our own commands can cause. Hooks that the config defines heed only these switches, from git 2.55.
_EVENTS = ("reference-transaction", "post-index-change", "post-checkout", "post-merge")
NO_HOOKS = ("core.hooksPath=/dev/null", *(f"hook.{event}.enabled=false" for event in _EVENTS))
ABSENT, LINK, SUBMODULE = "000000", "120000", "160000"
UNTRACKED, DELETED, UNCHANGED = "?", "D", "."
# Even git's plumbing obeys submodule.NAME.ignore.
WITH_SUBMODULES = "--ignore-submodules=none"
RAW_DIFF = "--raw", "-z", "--no-renames", "--no-abbrev", WITH_SUBMODULES


class GitError(OSError):
    """git said no; a TimeoutError means that it said nothing."""


class IndexEntry(NamedTuple):
    mode: str  # ABSENT removes the path.
    blob: str
    path: str


class DiffEntry(NamedTuple):
    old: IndexEntry
    new: IndexEntry

    @property
    def path(self) -> str:
        return self.new.path


class MergedTree(NamedTuple):
    tree: str  # With markers in the files that conflict.
    conflicts: list[str]


class StatusEntry(NamedTuple):
    path: str  # Relative to the top; a nested repository is one path.
    staged: str  # git's letter for how the index differs from HEAD.
    unstaged: str  # And for how the disk differs from the index.
    in_head: IndexEntry | None = None  # None for an untracked path.
    has_new_mode: bool = False
    is_dirty_submodule: bool = False


class Listing:
    """The output of `git status`. It is parsed as it is used, since it may have 100,000 paths."""

    def __init__(self, output: bytes) -> None:
        self._output = output
        self.head: str | None = None
        self.branch: str | None = None
        for header in takewhile(lambda entry: entry[0] == "#", each_path(output)):
            if header.startswith("# branch.oid ") and not header.endswith("(initial)"):
                self.head = header.split()[-1]
            elif header.startswith("# branch.head ") and not header.endswith(" (detached)"):
                self.branch = header.split(" ", 2)[2]

    def entries(self) -> Iterator[StatusEntry]:
        for line in each_path(self._output):
            if line[0] == "?":
                yield StatusEntry(line[2:].rstrip("/"), UNCHANGED, UNTRACKED)
            elif line[0] == "1":
                _, how, submodule, head_mode, index_mode, disk_mode, head_blob, _, path = line.split(" ", 8)
                in_head = IndexEntry(head_mode, head_blob, path)
                yield StatusEntry(path, how[0], how[1], in_head, index_mode != disk_mode, submodule[2:] != "..")
            elif line[0] == "u":
                _, _, _, _, our_mode, _, disk_mode, _, our_blob, _, path = line.split(" ", 10)
                unstaged = DELETED if disk_mode == ABSENT else "U"
                yield StatusEntry(path, "U", unstaged, IndexEntry(our_mode, our_blob, path))

    def paths(self) -> Iterator[str]:
        return (entry.path for entry in self.entries())


def find_top(directory: Path) -> Path | None:
    return next((each for each in (directory, *directory.parents) if os.path.lexists(each / ".git")), None)


def split_paths(output: bytes) -> list[str]:
    return list(each_path(output))


def each_path(output: bytes) -> Iterator[str]:
    return (os.fsdecode(match[0]) for match in re.finditer(rb"[^\0]+", output))


def join_paths(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def join_lines(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))


def parse_diff(output: bytes) -> list[DiffEntry]:
    """Parses what a diff command prints with RAW_DIFF."""
    fields, entries = each_path(output), []
    for details, path in zip(fields, fields, strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = details.removeprefix(":").split()
        entries.append(DiffEntry(IndexEntry(old_mode, old_blob, path), IndexEntry(new_mode, new_blob, path)))
    return entries


def _parse_merge(output: bytes) -> MergedTree:
    """Parses what `git merge-tree -z --name-only` prints: the tree, the unmerged paths, and then its messages."""
    listing, _, messages = output.partition(b"\0\0")
    tree, *unmerged = split_paths(listing)
    if unmerged:
        # A file that has made way for a folder has its commit's id added to its name.
        return MergedTree(tree, [re.sub(r"~[0-9a-f]{40,64}$", "", path) for path in unmerged])
    # Some conflicts of renamed folders leave no file unmerged.
    fields, conflicts = each_path(messages), []
    for count in takewhile(str.isdigit, fields):
        *paths, kind, _ = islice(fields, int(count) + 2)
        if kind.startswith("CONFLICT"):
            conflicts += paths
    return MergedTree(tree, list(dict.fromkeys(conflicts)))


def quoted(path: str) -> str:
    """A path on one line of ASCII, in the quoting that git reads."""
    parts = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in os.fsencode(path))
    return '"' + "".join(parts) + '"'


def config_options(settings: Iterable[str]) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


class Git:
    """Runs git in one directory, without hooks. Its methods raise OSError when git fails or the time runs out."""

    def __init__(
        self,
        directory: Path,
        env: Mapping[str, str],
        timeout: float = 30,
        wrap: Callable[[Sequence[str]], list[str]] = list,
    ) -> None:
        """`wrap` turns git's command line into the one that is run."""
        self.directory, self.timeout, self.wrap = directory, timeout, wrap
        self.env = {name: value for name, value in env.items() if name[:4] != "GIT_" or name.startswith(_KEPT)}
        self._config: Sequence[str] = (*NO_DAEMONS, *NO_HOOKS)

    def at(self, directory: Path) -> "Git":
        """A git for whichever repository another directory is in."""
        return Git(directory, self.env, self.timeout, self.wrap)

    def using(self, *config: str, **env: str | Path) -> "Git":
        """A copy with further settings and variables."""
        git = copy.copy(self)
        git.env = self.env | {name: str(value) for name, value in env.items()}
        git._config = [*self._config, *config]
        return git

    def run(self, *args: str, stdin: bytes = b"", nothing: int = 0, env: Mapping[str, str] | None = None) -> bytes:
        """Runs a git command and gives its output.

        `nothing` is the exit status by which this command says that it found nothing.
        """
        return self.reply(*args, stdin=stdin, nothing=nothing, env=env).stdout

    def reply(self, *args: str, stdin: bytes = b"", nothing: int = 0, env: Mapping[str, str] | None = None) -> Reply:
        """Like `run`, but also gives the exit status and stderr."""
        argv = ["git", "--no-optional-locks", *config_options(self._config), "-C", str(self.directory), *args]
        env = {**self.env, "LC_ALL": "C", **(env or {})}
        try:
            # git enters the directory itself: on a dead mount, Popen's own chdir would block all our threads.
            reply = capture(self.wrap(argv), timeout=self.timeout, env=env, cwd="/", stdin=stdin)
        except TimeoutError:
            raise TimeoutError(f"git did not answer within {self.timeout:g} s") from None
        if reply.status not in (0, nothing):
            said = telling_line(reply.stderr.decode(errors="replace"))
            raise GitError(said or f"git {args[0]} exited with status {reply.status}")
        return reply

    def text(self, *args: str) -> str:
        return os.fsdecode(self.run(*args)).removesuffix("\n")

    def path_of(self, name: str) -> Path:
        """Where the repository keeps one of its files, such as `index`."""
        return Path(self.text("rev-parse", "--path-format=absolute", "--git-path", name))

    def commit_of(self, name: str) -> str | None:
        """The id of the commit that a name stands for, or None."""
        return self.run("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}", nothing=1).decode().strip() or None

    def head_ref(self) -> str | None:
        """The full name of the branch that is checked out, or None."""
        return os.fsdecode(self.run("symbolic-ref", "--quiet", "HEAD", nothing=1)).strip() or None

    def refs(self, *prefixes: str) -> dict[str, str]:
        """Each ref with the id that it names. For a symbolic ref, that is `ref: ` and its target."""
        value = "%(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"
        lines = self.run("for-each-ref", f"--format=%(refname) {value}", *prefixes).splitlines()
        return dict(os.fsdecode(line).split(" ", 1) for line in lines)

    def update_refs(self, refs: Mapping[str, str | None], message: str = "hermes-units") -> None:
        """Sets refs, all or none. None deletes one."""
        commands = [f"update {ref} {value}" if value else f"delete {ref}" for ref, value in refs.items()]
        if commands:
            self.run("update-ref", "-m", message, "--stdin", stdin=join_lines(commands))

    def commits(self, tips: Iterable[str], but: Iterable[str], *options: str) -> list[str]:
        """The lines of `git rev-list` for what `tips` lead to and `but` do not. Unknown names are passed over."""
        listing = join_lines([*tips, *(f"^{each}" for each in but)])
        return self.run("rev-list", "--ignore-missing", "--stdin", *options, "--", stdin=listing).decode().splitlines()

    def contains(self, tip: str, commit: str) -> bool:
        """Whether `commit` is `tip` or one of its ancestors."""
        return not self.commits([commit], [tip], "--max-count=1")

    def merge_tree(self, ours: str, theirs: str, *options: str) -> MergedTree:
        """Merges two commits without a checkout."""
        output = self.run("merge-tree", "--write-tree", "--name-only", "-z", *options, ours, theirs, nothing=1)
        if not output:
            raise GitError(f"git cannot merge {theirs[:12]} into {ours[:12]}")
        return _parse_merge(output)

    def without_merge_drivers(self) -> "Git":
        """A copy whose merge drivers report a conflict, since one may drop a side's changes."""
        listing = self.run("config", "-z", "--name-only", "--get-regexp", r"^merge\..*\.driver$", nothing=1)
        return self.using(*(f"{driver}=false" for driver in split_paths(listing)))

    def index(self) -> Iterator[IndexEntry]:
        """The entries below the directory, with paths from the top."""
        for line in each_path(self.run("ls-files", "-z", "--stage", "--full-name")):
            details, path = line.split("\t", 1)
            mode, blob, _ = details.split()
            yield IndexEntry(mode, blob, path)

    def stage(self, entries: Iterable[IndexEntry]) -> None:
        """Puts entries into the index, without a look at the disk."""
        listing = join_paths(f"{entry.mode} {entry.blob}\t{entry.path}" for entry in entries)
        if listing:
            self.run("update-index", "-z", "--index-info", stdin=listing)

    def passed_over(self) -> list[str]:
        """The files that are marked assume-unchanged or skip-worktree, but for those that a sparse checkout lacks."""
        marked = re.findall(rb"\0([a-zS]) ([^\0]+)", b"\0" + self.run("ls-files", "-z", "-v"))
        paths = ((flag, os.fsdecode(name)) for flag, name in marked)
        return [path for flag, path in paths if flag not in b"sS" or os.path.lexists(self.directory / path)]

    def look_at(self, paths: Sequence[str]) -> None:
        """Takes those marks off."""
        if paths:
            for option in ("--no-assume-unchanged", "--no-skip-worktree"):
                self.run("update-index", option, "-z", "--stdin", stdin=join_paths(paths))

    def untracked(self, *options: str) -> list[str]:
        """The paths that are not in the index, ignored or not. A nested repository ends in a slash."""
        return split_paths(self.run("ls-files", "-z", "--others", *options))

    def listing(self, scope: Path | str = ".") -> Listing:
        options = "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all"
        return Listing(self.run("status", *options, WITH_SUBMODULES, "--", f":(literal){scope}"))

    def differences(self, old: str | None, new: str | None) -> list[DiffEntry]:
        """How two commits or trees differ, below the directory."""
        return parse_diff(self.run("diff-tree", "-r", *RAW_DIFF, self.tree_of(old), self.tree_of(new), "--", "."))

    def sizes(self, blobs: Iterable[str]) -> dict[str, int]:
        """The size of each of these objects that exists."""
        listing = self.run("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=join_lines(set(blobs)))
        pairs = (line.split() for line in listing.decode().splitlines())
        return {blob: int(size) for blob, size in pairs if size.isdigit()}

    def tree_of(self, head: str | None) -> str:
        """What to compare with: the head or, before the first commit, the empty tree."""
        return head or self.run("hash-object", "-t", "tree", "--stdin").decode().strip()

    def ignores_itself(self) -> bool:
        try:
            self.run("check-ignore", "--quiet", ".")
        except GitError:
            return False
        return True
