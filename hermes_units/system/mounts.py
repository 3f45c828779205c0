"""Which mount a path lies on, for us and for another process."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from hermes_units.system.procs import read_proc

_NETWORK = ("nfs", "cifs", "smb", "ceph", "lustre", "gpfs", "fuse.glusterfs")


class _Mount(NamedTuple):
    id: str
    parent: str
    device: str
    root: str  # The directory of the device that is mounted.
    point: str
    kind: str


def _parse(table: str) -> list[_Mount]:
    def plain(field: str) -> str:
        return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field).rstrip("/") + "/"

    rows = (line.split(" ") for line in table.split("\n") if line)
    return [_Mount(row[0], row[1], row[2], plain(row[3]), plain(row[4]), row[row.index("-", 5) + 1]) for row in rows]


def _real(path: str) -> str:
    return os.path.realpath(path).rstrip("/") + "/"


def _holder(mounts: list[_Mount], path: str) -> _Mount | None:
    """The mount that holds a path. Of two mounts on one parent, the one that is met first hides the other."""
    on_the_way = sorted((each for each in mounts if path.startswith(each.point)), key=lambda each: len(each.point))
    ids = {each.id for each in on_the_way}
    found = None
    following = [each for each in on_the_way if each.parent not in ids or each.parent == each.id]
    while following:
        found = following[0]
        following = [each for each in on_the_way if each.parent == found.id != each.id]
    return found


def _place(mounts: list[_Mount], path: str) -> tuple[str, str] | None:
    """The device, and the path within it."""
    mount = _holder(mounts, path)
    return mount and (mount.device, mount.root + path.removeprefix(mount.point))


def is_on_network(path: str) -> bool:
    mount = _holder(_parse(read_proc("/proc/self/mountinfo")), _real(path))
    return mount is not None and mount.kind.startswith(_NETWORK)


def hidden_from(pid: int, paths: Iterable[str]) -> str | None:
    """The first path that leads elsewhere for that process, if we can tell."""
    tables = read_proc("/proc/self/mountinfo"), read_proc(f"/proc/{pid}/mountinfo")
    if tables[0] == tables[1]:
        return None
    ours, theirs = map(_parse, tables)
    for path in paths:
        places = [_place(mounts, _real(path)) for mounts in (ours, theirs)]
        if all(places) and places[0] != places[1]:
            return path
    return None
