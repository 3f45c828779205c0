"""A run's private tmpfs directory: its environment, its pipes and the requests to its watchdog."""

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
from hermes_units.system.commands import bash
from hermes_units.system.files import make_private_dirs, read_bytes, read_json, write_atomic, write_json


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

    @staticmethod
    def of(spec: Spec, env: dict[str, str], umask: int, brief: str | None) -> "Launch":
        secrets = find_secrets(env, (hook["secret_env"] for hook in spec.settings.hooks))
        return Launch(spec, env, umask, brief, [], {}, secrets, None, None, [])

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

    @staticmethod
    def of(spec: Spec) -> "Runtime":
        return Runtime(Path(spec.runtime, "runs", spec.id))

    def save(self, launch: Launch) -> None:
        settings = launch.spec.settings
        step = {
            "worker": [_encoded(word) for word in launch.argv],
            "verify": [_encoded(word) for word in bash(settings.verify)],
            "env": {_encoded(name): _encoded(value) for name, value in launch.worker_env.items()},
            "cwd": _encoded(launch.spec.cwd),
            "umask": launch.umask,
            "nice": settings.nice,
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
            with suppress(OSError):
                os.write(fd, message.encode() + b"\n")
            os.close(fd)

    def request_stop(self, verdict: Verdict, now: bool) -> None:
        """A file, so that a watchdog that is still starting, or whoever finishes for it, finds it too."""
        with suppress(OSError):
            if not self.stop_request():
                write_json(self.path / "stop", codec.dump(verdict))
            if now:
                (self.path / "kill").touch()
        self.tell("stop")

    def stop_request(self) -> Verdict | None:
        data = read_json(self.path / "stop")
        try:
            return codec.load(Verdict, data)._replace(outcome=Outcome.STOPPED)
        except ValueError:
            return None

    def kill_requested(self) -> bool:
        return (self.path / "kill").exists()
