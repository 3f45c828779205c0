"""What /proc shows of this account's processes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hermes_units.system.files import names_in


def runs_a_command(session: str) -> bool:
    """Hermes hands its session's id to every command that a tool starts."""
    return any(environment(process).get("HERMES_SESSION_ID") == session for process, _ in commands())


def commands() -> Iterator[tuple[Path, list[str]]]:
    for pid in sorted(int(name) for name in names_in(Path("/proc")) if name.isdigit()):
        process = Path(f"/proc/{pid}")
        with suppress(OSError):
            if os.geteuid() in (0, process.stat().st_uid) and (argv := _fields(process / "cmdline")):
                yield process, argv


def environment(process: Path) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in _fields(process / "environ"))


def _fields(path: Path) -> list[str]:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(256 * 1024)).split("\0")[:-1]
    except OSError:
        return []
