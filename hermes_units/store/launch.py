"""All that a start needs, secrets included. It is kept in tmpfs, and never on a disk."""

import marshal
import os
import zlib
from dataclasses import dataclass, field
from typing import Any

from hermes_units.core import codec
from hermes_units.core.job import Spec
from hermes_units.core.masking import Masker
from hermes_units.core.secrets import find_secrets, url_passwords
from hermes_units.core.settings import Settings
from hermes_units.store import formats
from hermes_units.system.commands import bash
from hermes_units.system.inherited import Limits

MARK = "HERMES_UNITS_MARK"
MESSAGE = "[message]"


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What the caller gives a run beside its job."""

    env: dict[str, str]  # With --env and --env-file.
    secrets: dict[str, str]
    umask: int = 0o077
    limits: Limits | None = None
    brief: str | None = None
    query: str | None = None  # The brief, where it is written in the command.
    message: str | None = None  # For a continued session, in place of the brief.
    message_is_private: bool = False  # The user wrote it. Ours only quotes the run.
    mark: str = ""  # A random value that only the run's processes know.
    debug: bool = False

    def masker(self, settings: Settings, brief_sha256: str | None = None) -> Masker:
        """The masker for all that may leave the run directory."""
        briefs = {self.query: f"[brief of {len(self.query)} characters]"} if self.query else {}
        if self.brief:
            briefs[self.brief] = f"[brief {settings.brief} sha256:{(brief_sha256 or '')[:12]}]"
        if self.message and self.message_is_private:
            briefs[self.message] = MESSAGE
        written = [*settings.command, settings.preflight, settings.verify, settings.setup, settings.push]
        return Masker(url_passwords(written) | self.secrets, briefs)


@dataclass(frozen=True)
class Command:
    """The worker, as the checks and its agent's adapter have prepared it."""

    argv: list[str]
    env: dict[str, str]
    plan: dict[str, Any] | None = None  # For the agent's observer.


@dataclass(frozen=True)
class Launch:
    spec: Spec
    inputs: Inputs
    command: Command
    warnings: list[str] = field(default_factory=list)
    extendable: bool = True  # The watchdog of 0.1.0 cannot move a deadline.

    @staticmethod
    def after_reboot(spec: Spec, env: dict[str, str]) -> "Launch":
        """A launch that is enough to finish a run with. Its own environment has gone, so its hooks get this one."""
        secrets = find_secrets(env, (hook["secret_env"] for hook in spec.settings.hooks))
        return Launch(spec, Inputs(env=env, secrets=secrets), Command([], {}))

    def masker(self) -> Masker:
        return self.inputs.masker(self.spec.settings, self.spec.job.brief_sha256)

    def to_bytes(self) -> bytes:
        """The launch as it is stored.

        The exec step loads marshal with no import. Compressed, a queued run usually takes one page of tmpfs.
        """
        command = {"argv": self.command.argv, "worker_env": self.command.env, "plan": self.command.plan}
        data = {"spec": formats.dump_spec(self.spec), "warnings": self.warnings, "extendable": self.extendable}
        return zlib.compress(marshal.dumps(data | codec.dump(self.inputs) | command | {"exec": self._exec()}, 4), 1)

    @staticmethod
    def from_bytes(stored: bytes) -> "Launch":
        """Raises ValueError."""
        try:
            data = marshal.loads(zlib.decompress(stored))
            spec, inputs = formats.load_spec(data["spec"]), codec.load(Inputs, data)
            command = Command(data["argv"], data["worker_env"], data["plan"])
            return Launch(spec, inputs, command, data["warnings"], data.get("extendable", False))
        except (EOFError, KeyError, TypeError, zlib.error) as error:
            raise ValueError(f"not a launch: {error}") from None

    def _exec(self) -> dict[str, Any]:
        """What execstep.py reads."""
        settings, inputs = self.spec.settings, self.inputs
        env = self.command.env | ({MARK: inputs.mark} if inputs.mark else {})
        return {
            "worker": list(map(os.fsencode, self.command.argv)),
            "verify": list(map(os.fsencode, bash(settings.verify))),
            "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            "cwd": os.fsencode(self.spec.place.cwd),
            "umask": inputs.umask,
            "nice": settings.nice,
            "limits": codec.dump(inputs.limits),
        }
