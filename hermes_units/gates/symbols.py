"""Looks for identifiers in a repo's source files."""

import fnmatch
import mmap
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hermes_units.core.text import nearest
from hermes_units.system.checkout import Checkout
from hermes_units.system.files import open_regular
from hermes_units.system.git import GitError, split_paths

_PROSE = re.compile(
    r"(?i).*\.(md|markdown|mdx|rst|txt|text|adoc|asciidoc|org|rtf|tex|pod|log|patch|diff|csv|tsv)"
    r"|(readme|changelog|changes|news|todo|notes|license|licence|copying|authors|contributing)"
)
_SOURCE_IN_TXT = ("CMakeLists.txt",)
# Code-like enough that its absence means something: camelCase, snake_case or a call.
_QUOTED = re.compile(r"`([A-Za-z_]\w*(?:\(\))?)`")
_CODE_LIKE = re.compile(r".*(?:[a-z][A-Z]|\w_\w|\(\)).*")


def quoted_identifiers(brief: str) -> list[str]:
    outside_fences = re.sub(r"(?ms)^ *```.*?^ *```", "", brief)
    found = (word.removesuffix("()") for word in _QUOTED.findall(outside_fences) if _CODE_LIKE.fullmatch(word))
    return list(dict.fromkeys(found))[:50]


class Sources:
    def __init__(self, repo: Path, env: Mapping[str, str], globs: Sequence[str], excluded: Sequence[str]) -> None:
        self._checkout = Checkout(repo, env, [], timeout=120)
        self._repo, self._globs = repo, globs
        self._excluded = tuple(f"{path}/" for path in excluded if not repo.is_relative_to(path))
        self._all: list[str] | None = None

    def _is_source(self, path: str) -> bool:
        name = os.path.basename(path)
        if (_PROSE.fullmatch(name) and name not in _SOURCE_IN_TXT) or f"{self._repo}/{path}/".startswith(
            self._excluded
        ):
            return False
        globs = (variant for glob in self._globs for variant in (glob, glob.replace("**/", "")))
        return not self._globs or any(fnmatch.fnmatchcase(each, glob) for glob in globs for each in (path, name))

    def _containing(self, texts: Sequence[str], *options: str) -> list[str]:
        """Source files that may have one of these texts. git narrows them down far faster than we could."""
        if self._checkout.top:
            git, patterns = self._checkout.git, [part for text in texts for part in ("-e", text)]
            with suppress(GitError, FileNotFoundError):
                if not git.ignores_itself() or self._checkout.top == self._repo:
                    found: list[str] = []
                    for reach in ("--untracked", "--recurse-submodules"):
                        if reach == "--untracked" or (self._checkout.top / ".gitmodules").exists():
                            listing = git.run("grep", "--no-full-name", "-lzIF", reach, *options, *patterns, nothing=1)
                            found += split_paths(listing)
                    return list(filter(self._is_source, found))
        if self._all is None:
            paths = (os.path.relpath(path, self._repo) for path, info in self._checkout.walk() if info.st_size)
            self._all = list(filter(self._is_source, paths))
        return self._all

    def _contents(self, paths: Sequence[str]) -> Iterator[mmap.mmap]:
        for path in paths:
            with suppress(OSError, ValueError), open(open_regular(self._repo / path, os.O_NOFOLLOW), "rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                if content.find(b"\0", 0, 8000) < 0:
                    yield content

    def missing(self, symbols: Sequence[str]) -> list[str]:
        words = {symbol: os.fsencode(symbol) for symbol in symbols}
        for content in self._contents(self._containing(symbols, "-w")):
            for symbol, word in list(words.items()):
                if content.find(word) >= 0 and re.search(rb"(?<!\w)" + re.escape(word) + rb"(?!\w)", content):
                    del words[symbol]
            if not words:
                break
        return list(words)

    def nearest(self, symbol: str) -> list[str]:
        """A typing error leaves the start or the end of a name whole."""
        size = max(len(symbol) // 3, 3)
        ends = [symbol[:size], symbol[-size:]]
        seen: set[bytes] = set()
        budget = 8 << 20
        for content in self._contents(self._containing(ends, "-i")):
            seen.update(re.findall(rb"[A-Za-z_]\w{2,79}", content[:budget]))
            if (budget := budget - len(content)) <= 0:
                break
        words = (word.decode() for word in seen)
        return nearest(symbol, (word for word in words if any(end.lower() in word.lower() for end in ends)))
