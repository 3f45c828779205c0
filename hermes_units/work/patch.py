"""Writes a snapshot's changes as a patch. It is of a bounded size, and names what it leaves out.

Like worker.log it is private, so nothing in it is masked.
"""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path, PurePath
from typing import NamedTuple

from hermes_units.core.text import printable
from hermes_units.system.files import MIB, remove
from hermes_units.system.git import (
    ABSENT,
    LINK,
    SUBMODULE,
    WITH_SUBMODULES,
    DiffEntry,
    Git,
    GitError,
    IndexEntry,
    join_lines,
    join_paths,
    quoted,
    split_paths,
)
from hermes_units.work.left_out import LeftOut
from hermes_units.work.snapshots import WorkSnapshot

log = logging.getLogger(__name__)

FILE_LIMIT = 16 * MIB
TOTAL_LIMIT = 63 * MIB
_HEADING_LIMIT = MIB - 100  # The rest of 64 MiB.


class Patch(NamedTuple):
    text: bytes
    left_out: dict[str, LeftOut]

    def count_lines(self) -> dict[str, int]:
        """Counts the lines that it adds and removes."""
        # In each file, the lines before the first hunk start with + and - too.
        hunks = [section.partition(b"\n@@ ")[2] for section in self.text.split(b"\ndiff --git ")]
        return {
            "added": sum(each.count(b"\n+") for each in hunks),
            "removed": sum(each.count(b"\n-") for each in hunks),
        }


def make(snapshot: WorkSnapshot, *, to_rescue: bool = False) -> Patch:
    """Raises OSError. A patch `to_rescue` work gives every byte back, also those that a commit would drop."""
    git, left_out = snapshot.git, _left_out_but_caches(snapshot)
    entries = {entry.path: entry for entry in snapshot.entries}
    if to_rescue:
        try:
            entries |= {entry.path: entry for entry in _unconverted(snapshot)}
        except GitError as error:
            log.warning("the diff has its files as git would commit them: %s", error)
    blobs = [side.blob for entry in entries.values() for side in entry if side.mode not in (ABSENT, SUBMODULE)]
    known, sizes = git.sizes(blobs) if blobs else {}, {}
    for path, entry in entries.items():
        size = max(known.get(side.blob, 0) for side in entry)
        if size > FILE_LIMIT:
            left_out[path] = LeftOut.OVER_16_MIB
        else:
            sizes[path] = size
    fitting = _within_limit(sizes, entries, left_out)
    text = b""
    if fitting:
        scratch = git.using(GIT_INDEX_FILE=snapshot.scratch / "patch-index")
        remove(snapshot.scratch / "patch-index")
        text = _bounded(scratch, {path: entries[path] for path in fitting}, left_out)
    return Patch(text and _heading(left_out, snapshot.elsewhere) + text, left_out)


def _left_out_but_caches(snapshot: WorkSnapshot) -> dict[str, LeftOut]:
    """Nearly every test run makes a cache, and nobody misses it."""
    found: dict[str, LeftOut] = {}
    for each in snapshot.unseen:
        if each.why is not LeftOut.CACHE:
            found.setdefault(each.shown_as, each.why)
    return found | snapshot.left_out


def _unconverted(snapshot: WorkSnapshot) -> list[DiffEntry]:
    """Entries with the bytes on the disk, for the files that a filter or a rule for line ends would not give back."""
    git, copies = snapshot.git, snapshot.scratch / "files"

    def hashed(paths: Sequence[str], *options: str) -> list[str]:
        listing = join_lines(map(quoted, paths))
        return git.run("hash-object", *options, "--stdin-paths", stdin=listing).decode().split() if paths else []

    def is_small_file(path: Path) -> bool:
        return (
            os.access(path, os.R_OK) and path.is_file() and not path.is_symlink() and path.stat().st_size <= FILE_LIMIT
        )

    regular = {entry.path: entry for entry in snapshot.entries if entry.new.mode not in (ABSENT, LINK, SUBMODULE)}
    paths = [path for path in regular if is_small_file(git.directory / path)]
    raw = dict(zip(paths, hashed(paths, "--no-filters"), strict=True))
    paths = [path for path in paths if raw[path] != regular[path].new.blob]
    # --verify may have written some since the snapshot.
    paths = [path for path, blob in zip(paths, hashed(paths), strict=True) if blob == regular[path].new.blob]
    if not paths:
        return []
    git.run("checkout-index", "--force", f"--prefix={copies}/", "-z", "--stdin", stdin=join_paths(paths))
    returned = hashed([str(copies / path) for path in paths], "--no-filters")
    lossy = [path for path, blob in zip(paths, returned, strict=True) if blob != raw[path]]
    hashed(lossy, "-w", "--no-filters")
    return [regular[path]._replace(new=regular[path].new._replace(blob=raw[path])) for path in lossy]


def _within_limit(sizes: dict[str, int], entries: Mapping[str, DiffEntry], left_out: dict[str, LeftOut]) -> list[str]:
    """The paths that fit in the patch. It adds the others to `left_out`.

    The smallest come first, so that one data file does not crowd the source out.
    """
    room, fitting = TOTAL_LIMIT, set()
    for path in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[path]
        if room < 0:
            left_out[path] = LeftOut.NO_ROOM
        else:
            fitting.add(path)
    # A file cannot take the place of a directory whose deletion is left out, nor the other way round.
    staying = {path for path, entry in entries.items() if path not in fitting and entry.old.mode != ABSENT}
    if staying:
        folders = {str(parent) for path in staying for parent in PurePath(path).parents}
        for path in sorted(fitting):
            if path in folders or not staying.isdisjoint(map(str, PurePath(path).parents)):
                left_out[path] = LeftOut.BLOCKED
                fitting.remove(path)
    return sorted(fitting)


def _present(sides: Iterable[IndexEntry]) -> list[IndexEntry]:
    return [side for side in sides if side.mode != ABSENT]


def _bounded(git: Git, entries: Mapping[str, DiffEntry], left_out: dict[str, LeftOut]) -> bytes:
    """Writes the patch, with an empty index at hand. It can be larger than its files, so the limit applies again."""
    git.stage(_present(entry.old for entry in entries.values()))
    old = git.text("write-tree", "--missing-ok")
    new = [entry.new for entry in entries.values()]
    git.stage([*(side for side in new if side.mode == ABSENT), *_present(new)])
    compare = "diff-index", "--cached", "--no-renames", WITH_SUBMODULES
    text = git.run(*compare, "--patch", "--binary", "--full-index", old, "--")
    if len(text) <= TOTAL_LIMIT:
        return text
    paths = split_paths(git.run(*compare, "-z", "--name-only", old, "--"))
    # A file that became a link has two sections with the same first line.
    sections = re.split(rb"(?m)^(?=diff --git )", text)[1:]
    groups = (b"".join(group) for _, group in groupby(sections, lambda each: each[: each.index(b"\n")]))
    parts = dict(zip(paths, groups, strict=True))
    fitting = _within_limit({path: len(part) for path, part in parts.items()}, entries, left_out)
    return b"".join(parts[path] for path in fitting)


def _heading(left_out: Mapping[str, LeftOut], elsewhere: Sequence[str]) -> bytes:
    """Names what the patch leaves out, in lines that `git apply` skips."""
    lines = [f"# Left out: {printable(place)}\n" for place in elsewhere]
    lines += [f"# Left out: {quoted(path)} ({why.text})\n" for path, why in sorted(left_out.items())]
    heading = "".join(lines).encode(errors="replace")
    if len(heading) > _HEADING_LIMIT:
        heading = heading[: heading.rindex(b"\n", 0, _HEADING_LIMIT) + 1]
        heading += b"# Left out: %d more\n" % (len(lines) - heading.count(b"\n"))
    return heading
