"""Login sessions that a run has opened. With `su -` or `sudo -i`, logind takes a process out of a system unit."""

import fcntl
import os
import signal
from contextlib import suppress
from pathlib import Path

from hermes_units.core.records import Spec
from hermes_units.store.launch import Runtime
from hermes_units.system import cgroups, files, procs

# logind writes here once a session's scope is made, and before it lets the session's leader go on.
_RECORDS = "/run/systemd/sessions"


class Logins:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._saved = spec, Runtime.of(spec).path / "logins"
        self._following = self._stirred = False
        self._judged: set[int] = set()
        # Each scope with its inode, since a restarted logind gives a name out again.
        self._ours: dict[str, int] = files.read_json(self._saved) or {}

    def follow(self) -> None:
        """From now on, each login on the host wakes the watchdog with a signal."""
        if self._spec.manager == "system" and not self._following:
            self._following = True
            signal.signal(signal.SIGIO, self._stir)
            with suppress(OSError):
                fcntl.fcntl(os.open(_RECORDS, os.O_RDONLY), fcntl.F_NOTIFY, fcntl.DN_CREATE | fcntl.DN_MULTISHOT)

    def _stir(self, *_: object) -> None:
        self._stirred = True

    def look(self) -> None:
        while self._stirred:
            self._stirred = False
            from glob import iglob  # Not Path.glob(), which gives up at a slice that a logout removes under it.

            top = cgroups.of_manager("system", 0)
            for scope in iglob("user.slice/*/session-*.scope", root_dir=top):
                with suppress(OSError):
                    self._judge(top / scope)

    def _judge(self, scope: Path) -> None:
        """Once, and by its first process alone: anybody's shell could set our variable."""
        if (inode := scope.stat().st_ino) in self._judged:
            return
        members = filter(None, map(procs.stat_of, cgroups.members(scope)))
        if leader := min(members, key=lambda stat: (stat.started, stat.pid), default=None):
            self._judged.add(inode)
            if procs.environment_of(leader.pid).get("HERMES_UNITS_RUN") == self._spec.id:
                self._ours = {str(each): self._ours[str(each)] for each in self.scopes()} | {str(scope): inode}
                files.write_json(self._saved, self._ours)

    def scopes(self) -> list[Path]:
        found = []
        for path, inode in self._ours.items():
            with suppress(OSError):
                if os.stat(path).st_ino == inode:
                    found.append(Path(path))
        return found

    def members(self) -> list[int]:
        return [pid for scope in self.scopes() for pid in cgroups.members(scope)]
