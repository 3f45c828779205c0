"""The emergency stop. Anything at a sentinel's path pauses, and so does a check that cannot be made."""

import errno
import json
import os
import shlex
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hermes_units.core.errors import Paused
from hermes_units.core.text import printable, shorten
from hermes_units.store import places
from hermes_units.system.files import decode_text, names_in, read_bytes

HOST = places.HOST_STATE / "ESTOP"
UNCHECKED = "cannot be checked"


class Engaged(NamedTuple):
    path: Path
    kind: str
    reason: str | None = None
    engaged_at: str | None = None
    expires_at: str | None = None  # A later Hermes then removes it. Until it does, it holds.

    def __str__(self) -> str:
        return f"{self.path} ({self.kind}; {f'reason: {self.reason}' if self.reason else 'no reason given'})"


def ours() -> list[Path]:
    """The host's and the account's pause files, whatever the work root."""
    paths = [HOST, places.account_state() / "ESTOP"]
    if os.geteuid():
        paths.append(places.default_work_root() / "ESTOP")
    return list(dict.fromkeys(paths))


def own() -> Path:
    """The pause file that `pause` writes."""
    return places.own_state() / "ESTOP"


def inspect(path: Path) -> Engaged | None:
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        # A dangling or looping link leads to nothing, and Hermes too reads it as no pause.
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        return Engaged(path, f"{UNCHECKED}: {error.strerror}")
    kind = "directory" if stat.S_ISDIR(mode) else "file" if stat.S_ISREG(mode) else "special file"
    body: dict[str, object] = {}
    if kind == "file":
        kind, body = _read(path)
    if os.path.islink(path):
        kind = f"symlink to the {kind} {os.path.realpath(path)}"
    keys = ("reason", "engaged_at", "expires_at")
    return Engaged(path, kind, *(shorten(printable(str(body[key])), 300) if body.get(key) else None for key in keys))


def _read(path: Path) -> tuple[str, dict[str, object]]:
    try:
        text = decode_text(read_bytes(path, 65536))
        body = json.loads(text) if text.strip() else None
    except OSError:
        return "unreadable file", {}
    except (ValueError, RecursionError):
        return "corrupt file", {}
    return ("file", body) if isinstance(body, dict) else ("corrupt file" if text.strip() else "empty file", {})


def engaged(paths: Iterable[Path]) -> list[Engaged]:
    return [found for path in paths if (found := inspect(path))]


def how_to_lift(path: Path) -> str:
    if path in ours():
        return f"`{'sudo ' if path == HOST and os.geteuid() else ''}hermes-units resume`"
    home = path.parent
    if home.parent.name == "profiles":
        return f"`hermes-units resume --hermes --profile {shlex.quote(home.name)}`"
    return f"`hermes-units resume --hermes{' --all' if names_in(home / 'profiles') else ''}`"


def remedy(found: Iterable[Engaged]) -> str:
    steps = (
        f"make {each.path.parent} searchable" if each.kind.startswith(UNCHECKED) else f"run {how_to_lift(each.path)}"
        for each in found
    )
    return f"to go on, {' and '.join(dict.fromkeys(steps))}"


def check(paths: Iterable[Path]) -> None:
    if found := engaged(paths):
        raise Paused(f"paused by {' and '.join(map(str, found))}", remedy(found))
