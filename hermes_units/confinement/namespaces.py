"""Has bubblewrap build a set of namespaces, and runs things in them.

bubblewrap then exits, and our descriptors keep the namespaces alive. A command joins them in its own process, so that
no parent stands between it and its signals or exit status.
"""

import os
import select
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from hermes_units import execstep
from hermes_units.system import files

_TIME = 60.0
# In the order in which they are joined, each with its option for nsenter.
_KINDS = {"user": "--user", "mnt": "--mount", "net": "--net"}


def program(name: str, env: Mapping[str, str]) -> str:
    """Finds a program on the caller's PATH, or else in the usual places. Raises FileNotFoundError."""
    found = shutil.which(name, path=f"{env.get('PATH', '')}:/usr/bin:/bin:/usr/sbin:/usr/lib/systemd:/lib/systemd")
    if not found:
        raise FileNotFoundError(f"{name} is not installed")
    return os.path.abspath(found)


def _entry(paths: Mapping[str, str], env: Mapping[str, str]) -> list[str]:
    joins = [f"{_KINDS[kind]}={path}" for kind, path in paths.items()]
    argv = [program("nsenter", env), "--preserve-credentials", *joins, program("setpriv", env), "--no-new-privs"]
    if os.geteuid() == 0:
        argv.append("--bounding-set=-all,+setfcap")
    return argv


class Namespaces:
    def __init__(self, pid: int) -> None:
        """Takes hold of those that a process is in. Raises OSError."""
        self.root = os.open(f"/proc/{pid}/root", os.O_PATH)
        self._fds = {}
        for kind in _KINDS:
            if files.link_of(f"/proc/{pid}/ns/{kind}") != files.link_of(f"/proc/self/ns/{kind}"):
                self._fds[kind] = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
        self.name = files.link_of(f"/proc/{pid}/ns/mnt")
        # By these, any process of the account can join them for as long as we live.
        self.paths = {kind: f"/proc/{os.getpid()}/fd/{fd}" for kind, fd in self._fds.items()}

    @staticmethod
    def build(options: Sequence[str], env: Mapping[str, str]) -> "Namespaces":
        """Raises OSError, with bubblewrap's own words."""
        argv = [program("bwrap", env), "--unshare-user", *options, "/bin/sh", "-c", "echo $$; read -r _"]
        pipe = subprocess.PIPE
        child = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env={}, cwd="/", start_new_session=True)
        assert child.stdout
        if not select.select([child.stdout], [], [], _TIME)[0]:  # It may be stuck on a dead mount, so we do not wait.
            os.killpg(child.pid, signal.SIGKILL)
            raise TimeoutError(f"bubblewrap did not answer within {_TIME:g} s")
        pid = child.stdout.readline()
        try:
            if pid:
                return Namespaces(int(pid))
        finally:
            _, said = child.communicate()
        raise OSError(said.decode(errors="replace").strip() or f"bwrap exited with status {child.returncode}")

    def close(self) -> None:
        for fd in (self.root, *self._fds.values()):
            os.close(fd)

    def try_out(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """Runs a command inside, and raises OSError with its words if it fails.

        It inherits the descriptors, since nobody may open those of a process that has changed its account for --uid.
        """
        argv = [*_entry({kind: f"/proc/self/fd/{fd}" for kind, fd in self._fds.items()}, env), *argv]
        try:
            done = subprocess.run(argv, capture_output=True, env={}, pass_fds=[*self._fds.values()], timeout=_TIME)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"a command in it did not end within {_TIME:g} s") from None
        if done.returncode:
            raise OSError(" ".join(done.stderr.decode(errors="replace").split()))

    def entry(self, env: Mapping[str, str]) -> list[str]:
        """The start of a command line that runs the rest inside, in `/`. It does what `execstep.join` does."""
        return _entry(self.paths, env)

    def call(self, action: Callable[[], Sequence[socket.socket]]) -> list[socket.socket]:
        """Calls a function in a child that is inside and may mount, and returns its sockets. Raises OSError."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                child = os.fork()
                if not child:
                    self._serve(action, theirs)
            ours.settimeout(_TIME)
            try:
                said, fds, _, _ = socket.recv_fds(ours, 1000, 253)
            finally:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
        if said != b"\0":
            raise OSError(said.decode(errors="replace") or "a helper has died in the sandbox")
        for fd in fds:
            os.set_inheritable(fd, False)
        return [socket.socket(fileno=fd) for fd in fds]

    def _serve(self, action: Callable[[], Sequence[socket.socket]], parent: socket.socket) -> None:
        try:
            execstep.join(list(self._fds.values()))
            sockets = action()
            socket.send_fds(parent, [b"\0"], [each.fileno() for each in sockets])
        except OSError as error:
            with suppress(OSError):
                parent.send(os.fsencode(str(error)))
        finally:
            os._exit(0)
