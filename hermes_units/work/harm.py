"""Finds what must not be committed or pushed, in all that a run's branch would bring."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hermes_units.core.key_forms import find_keys
from hermes_units.store import repo_secrets
from hermes_units.store.launch import Launch
from hermes_units.system import files
from hermes_units.system.git import ABSENT, LINK, SUBMODULE, Git, GitError, IndexEntry, join_lines, split_paths
from hermes_units.work import changes
from hermes_units.work.caches import Caches
from hermes_units.work.worktree import Worktree

TOO_LARGE = "is over 100 MiB, and not in LFS"
_MARKER = r"^(<{7}|>{7}) [^[:space:]]"
_MARKER_LINE = r"(?m)^(?:<{7}|>{7}) \S.*"
_LFS_POINTER = r"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\n"
# Such a value, as `postgres` or `123456`, turns up in ordinary source.
_COMMON_WORD = r"[A-Za-z]{1,11}|[0-9]{1,11}"
_READ_AT_ONCE = 16 * files.MIB


class Harm(NamedTuple):
    entry: IndexEntry
    what: str  # Follows the path in a sentence.

    def __str__(self) -> str:
        return f"{self.entry.path} {self.what}"


class Inspector:
    """Checks files against the commits that a run has built on. Its methods raise OSError."""

    def __init__(self, launch: Launch, git: Git, foreign: Sequence[str]) -> None:
        """`git` is in the user's repository, which has the run's objects."""
        self._settings, self._git, self._foreign = launch.spec.settings, git, foreign
        known = (repo_secrets.secrets_in(launch.spec.settings.repo) | launch.inputs.secrets).items()
        self._secrets = {value: label for value, label in known if not re.fullmatch(_COMMON_WORD, value)}
        self._is_in_base: dict[str, bool] = {}
        self._worktree = Worktree.of(launch.spec)
        self._checkout = changes.checkout_of(launch, git.timeout)
        self._baseline = self._worktree.baseline()
        self._caches = Caches(str(self._worktree.tree), git, foreign, partial(changes.is_allowed, self._settings))

    def brought_by(self, tree: str, parents: Sequence[str]) -> list[IndexEntry]:
        """The entries of a tree or commit that none of these commits has."""
        parents = parents or [self._git.tree_of(None)]
        first, *others = ({entry.new for entry in self._git.differences(each, tree)} for each in parents)
        brought = first.intersection(*others)
        return sorted(entry for entry in brought if not changes.is_allowed(self._settings, entry.path))

    def no_work(self, entries: Iterable[IndexEntry]) -> list[IndexEntry]:
        """Those that are plainly no work: caches, what was there before the worker, and links to this host."""
        return [
            entry
            for entry in entries
            if self._caches.keeping_out(entry.path) or self._is_prepared(entry) or self._is_stray_link(entry)
        ]

    def _is_prepared(self, entry: IndexEntry) -> bool:
        baseline, path = self._baseline, entry.path
        if not baseline or (path not in baseline.dirty and path not in (baseline.ignored or ())):
            return False
        if self._checkout.is_prepared(path, baseline):
            return True
        is_deleted = not os.path.lexists(self._worktree.tree / path)
        return is_deleted and not any(self._has(commit, path) for commit in self._foreign)

    def _has(self, commit: str, path: str) -> bool:
        return bool(self._git.run("rev-parse", "--quiet", "--verify", f"{commit}:{path}", nothing=1))

    def _is_stray_link(self, entry: IndexEntry) -> bool:
        if entry.mode != LINK:
            return False
        target = os.fsdecode(self._git.run("cat-file", "blob", entry.blob))
        return changes.is_stray_link(self._worktree.tree, Path(self._git.directory), entry.path, target)

    def check(self, entries: Iterable[IndexEntry]) -> list[Harm]:
        entries = [entry for entry in entries if entry.mode not in (ABSENT, SUBMODULE)]
        sizes = self._git.sizes(entry.blob for entry in entries)
        found = [Harm(entry, TOO_LARGE) for entry in entries if sizes.get(entry.blob, 0) > changes.FORGE_LIMIT]
        readable = [entry for entry in entries if sizes.get(entry.blob, 0) <= changes.FORGE_LIMIT]
        for entry, text in self._contents(readable, sizes):
            if what := self._fault(entry, text):
                found.append(Harm(entry, what))
        return found

    def _contents(self, entries: list[IndexEntry], sizes: dict[str, int]) -> Iterator[tuple[IndexEntry, str]]:
        batches: list[list[IndexEntry]] = []
        room = 0
        for entry in entries:
            if entry.blob not in sizes:
                raise GitError(f"git has lost the content of {entry.path}")
            if room <= 0:
                batches.append([])
                room = _READ_AT_ONCE
            batches[-1].append(entry)
            room -= sizes[entry.blob]
        for batch in batches:
            # With an empty format, only line ends come before and after each content.
            output, start = self._git.run("cat-file", "--batch=", stdin=join_lines(each.blob for each in batch)), 1
            for entry in batch:
                yield entry, os.fsdecode(output[start : start + sizes[entry.blob]])
                start += sizes[entry.blob] + 2

    def _fault(self, entry: IndexEntry, text: str) -> str | None:
        if entry.mode == LINK and changes.leads_out(entry.path, text):
            return "is a link that leads out of the repo"
        in_utf16 = text.replace("\0", "") if "\0" in text else ""
        for _, label in self.secrets_in("\n".join([entry.path, text, in_utf16, self._in_lfs(text)])):
            return f"holds a secret ({label})"
        markers = re.findall(_MARKER_LINE, text) if "<<<<<<< " in text or ">>>>>>> " in text else []
        if markers and "\0" not in text and not self._base_has_markers(entry.path, markers):
            return "has conflict markers"
        return None

    def _in_lfs(self, text: str) -> str:
        """The content that a pointer of LFS stands for, which a push uploads too. A large one is not read."""
        pointer = re.match(_LFS_POINTER, text)
        if not pointer:
            return ""
        name = pointer[1]
        with suppress(OSError):
            return os.fsdecode(files.read_bytes(self._worktree.private / "lfs/objects" / name[:2] / name[2:4] / name))
        return ""

    def secrets_in(self, text: str) -> Iterator[tuple[str, str]]:
        """Each secret in a text that the base does not have, with its name."""
        candidates = [(value, label.partition("/")[0]) for value, label in self._secrets.items() if value in text]
        candidates += [(key.value, key.form) for key in find_keys(text) if not key.is_example()]
        for value, label in candidates:
            if value not in self._is_in_base:
                self._is_in_base[value] = self._base_has(value)
            if not self._is_in_base[value]:
                yield value, label

    def _base_has(self, value: str) -> bool:
        """Whether one file of the base has a text. The pattern goes through a pipe, so that `ps` does not show it."""
        longest = max(value.replace("\0", "\n").splitlines(), key=len)
        for name in self._search("--fixed-strings", "-f", "-", stdin=join_lines([longest])):
            if os.fsencode(value) in self._git.run("cat-file", "blob", name):
                return True
        return False

    def _search(self, *options: str, stdin: bytes = b"") -> list[str]:
        """The files of the base that match, each as COMMIT:PATH."""
        plain = "--no-color", "--no-recurse-submodules", "--files-with-matches", "-z"
        return split_paths(self._git.run("grep", *plain, *options, *self._foreign, "--", stdin=stdin, nothing=1))

    def _base_has_markers(self, path: str, markers: list[str]) -> bool:
        """Whether these lines were there already, as in a manual of git or a test's input. The file may have moved."""
        names = [f"{commit}:{path}" for commit in self._foreign if self._has(commit, path)]
        for name in names or self._search("--extended-regexp", "-e", _MARKER):
            with suppress(GitError):  # It was a folder.
                old = re.findall(_MARKER_LINE, os.fsdecode(self._git.run("cat-file", "blob", name)))
                if all(markers.count(line) <= old.count(line) for line in markers):
                    return True
        return False
