"""What /proc shows of a run's Hermes: the command behind a wrapper, and whether a tool's command has started."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hermes_units.hermes.command import parse_turn
from hermes_units.hermes.home import effective_home
from hermes_units.hermes.plan import Plan, checksum, resume_target
from hermes_units.system.files import names_in


def behind_wrapper(plan: Plan) -> Plan | None:
    """The plan put right, once the wrapper has started a Hermes: it may have chosen a home, a source or a session."""
    for process, argv in _commands():
        invocation = parse_turn(argv)
        if invocation is None:
            continue
        env = dict(entry.partition("=")[::2] for entry in _fields(process / "environ"))
        source = env.get("HERMES_SESSION_SOURCE")
        if plan.run_id != env.get("HERMES_UNITS_RUN") and source != plan.source:
            continue
        with suppress(OSError):
            return plan._replace(
                home=str(effective_home(argv, env, Path(os.readlink(process / "cwd"))).path),
                tagged=source == plan.source and not invocation.value("--source"),
                resume=resume_target(invocation),
                brief_checksum=checksum(invocation.query) if invocation.query else None,
            )
    return None


def runs_a_command(session: str) -> bool:
    """Hermes hands its session's id to every command that a tool starts."""
    return any(f"HERMES_SESSION_ID={session}" in _fields(process / "environ") for process, _ in _commands())


def _commands() -> Iterator[tuple[Path, list[str]]]:
    for pid in sorted(int(name) for name in names_in(Path("/proc")) if name.isdigit()):
        process = Path(f"/proc/{pid}")
        with suppress(OSError):
            if os.geteuid() in (0, process.stat().st_uid) and (argv := _fields(process / "cmdline")):
                yield process, argv


def _fields(path: Path) -> list[str]:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(256 * 1024)).split("\0")[:-1]
    except OSError:
        return []
