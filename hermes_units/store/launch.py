"""A run's private tmpfs directory: its environment, its pipes and the requests to its watchdog."""

import json
import logging
import marshal
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hermes_units.core import codec
from hermes_units.core.masking import Masker
from hermes_units.core.outcomes import Outcome, Verdict
from hermes_units.core.records import Spec
from hermes_units.core.secrets import find_secrets, url_passwords
from hermes_units.store import places
from hermes_units.system import inherited
from hermes_units.system.commands import bash
from hermes_units.system.files import make_private_dirs, read_bytes, read_json, write_atomic, write_json
from hermes_units.system.log import is_debugging

log = logging.getLogger(__name__)

MARK = "HERMES_UNITS_MARK"


class Launch(NamedTuple):
    """All that a start needs, secrets included."""

    spec: Spec
    env: dict[str, str]  # The caller's, with --env and --env-file.
    umask: int
    brief: str | None
    argv: list[str]  # These are filled in by the gates.
    worker_env: dict[str, str]
    secrets: dict[str, str]
    query: str | None
    plan: dict[str, Any] | None
    warnings: list[str]
    limits: inherited.Limits | None = None  # The caller's.
    mark: str = ""  # A random value that only the run's processes know.
    debug: bool = False
    extendable: bool = False  # The watchdog of 0.1.0 cannot move a deadline.

    @staticmethod
    def of(spec: Spec, env: dict[str, str], umask: int, brief: str | None) -> "Launch":
        secrets = find_secrets(env, (hook["secret_env"] for hook in spec.settings.hooks))
        limits = None if spec.settings.uid else inherited.limits()  # Root's are not for another account.
        mark, debug = os.urandom(12).hex(), is_debugging()
        return Launch(spec, env, umask, brief, [], {}, secrets, None, None, [], limits, mark, debug, extendable=True)

    def masker(self) -> Masker:
        """For all that may leave the run directory."""
        briefs = {self.query: f"[brief of {len(self.query)} characters]"} if self.query else {}
        if self.brief:
            briefs[self.brief] = f"[brief {self.spec.settings.brief} sha256:{(self.spec.brief_sha256 or '')[:12]}]"
        settings = self.spec.settings
        written_out = url_passwords([*settings.command, settings.preflight, settings.verify])
        return Masker(written_out | self.secrets, briefs)


def _encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # It came from a file, and the caller's locale cannot spell it.
        return text.encode(errors="surrogateescape")


class Runtime:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.control = path / "control"
        self.gate = path / "gate"
        self.state = path / "state.json"
        self.baseline = path / "baseline.json"
        self.brief = path / "brief"
        self.children = path / "children"
        self.launch = path / "launch"
        self.taken = path / "taken"
        self.defaults = path / "defaults"
        self.deaths = path / "deaths"
        self.streams = {name: path / name for name in ("stdout", "stderr")}

    @staticmethod
    def of(spec: Spec) -> "Runtime":
        return Runtime(Path(spec.runtime, "runs", spec.id))

    def save(self, launch: Launch) -> None:
        settings = launch.spec.settings
        env = launch.worker_env | ({MARK: launch.mark} if launch.mark else {})
        step = {
            "worker": [_encoded(word) for word in launch.argv],
            "verify": [_encoded(word) for word in bash(settings.verify)],
            "env": {_encoded(name): _encoded(value) for name, value in env.items()},
            "cwd": _encoded(launch.spec.cwd),
            "umask": launch.umask,
            "nice": settings.nice,
            "limits": codec.dump(launch.limits),
        }
        make_private_dirs(self.path)
        # marshal loads with no import; compressed, a queued run usually takes one page of tmpfs.
        write_atomic(self.launch, zlib.compress(marshal.dumps(codec.dump(launch) | {"exec": step}, 4), 1))

    def load(self) -> Launch | None:
        try:
            return codec.load(Launch, marshal.loads(zlib.decompress(read_bytes(self.launch))))
        except (OSError, ValueError, EOFError, zlib.error):
            return None

    def open_control(self) -> int | None:
        """A writing end while the watchdog lives. Polling it gives POLLERR when the watchdog has gone."""
        try:
            return os.open(self.control, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
        except OSError:
            return None

    def tell(self, message: str) -> None:
        if (fd := self.open_control()) is not None:
            with suppress(BrokenPipeError, BlockingIOError):  # It has just ended, or is frozen; the caller insists.
                os.write(fd, message.encode() + b"\n")
            os.close(fd)

    def request_stop(self, verdict: Verdict, now: bool) -> None:
        """A file, so that a watchdog that is still starting, or whoever finishes for it, finds it too."""
        try:
            if now:
                (self.path / "kill").touch()
            if not self.stop_request():
                write_json(self.path / "stop", codec.dump(verdict))
        except FileNotFoundError:
            log.debug("%s is over already", self.path.name)
        except OSError as error:
            log.info("cannot store the request to stop %s: %s", self.path.name, error.strerror)
        self.tell(f"stop {json.dumps(codec.dump(verdict))}")

    def stop_request(self) -> Verdict | None:
        data = read_json(self.path / "stop")
        try:
            return codec.load(Verdict, data)._replace(outcome=Outcome.STOPPED)
        except ValueError:
            return None

    def kill_requested(self) -> bool:
        return (self.path / "kill").exists()

    def request_extension(self, seconds: float, by: str) -> None:
        """Raises OSError."""
        with open(self.path / "extensions", "a") as requests:
            requests.write(f"{seconds!r} {by}\n")
        self.tell("extend")

    def extensions(self) -> list[tuple[float, str]]:
        """Each request so far: the seconds, and who asked."""
        try:
            lines = read_bytes(self.path / "extensions").decode().splitlines()
            return [(float(seconds), by) for seconds, _, by in (line.partition(" ") for line in lines)]
        except (FileNotFoundError, ValueError):
            return []

    def extension(self) -> float:
        return sum(seconds for seconds, _ in self.extensions())

    def pipes_are_open(self) -> bool:
        """systemd holds them between a watchdog's death and the start of the next."""
        try:
            os.close(os.open(self.streams["stdout"], os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY))
        except OSError:
            return False
        return True


def ancestors_of(spec: Spec) -> dict[str, Runtime]:
    """The live runs that this one is part of and ends with, its parent first."""
    found: dict[str, Runtime] = {}
    while spec.parent and not spec.detached and spec.parent not in found:
        runtimes = (Runtime(base / "runs" / spec.parent) for base in places.own_runtimes())
        if not (launch := next(filter(None, map(Runtime.load, runtimes)), None)):
            break
        found[spec.parent], spec = Runtime.of(launch.spec), launch.spec
    return found
