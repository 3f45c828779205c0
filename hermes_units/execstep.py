"""Becomes the worker: `python -I -S execstep.py RUNTIME_DIR STEP`.

Argv and environment come from a private file, so they never pass through unit properties. This runs before every
worker, and imports only the interpreter's C modules.
"""

import _signal  # type: ignore[import-not-found,unused-ignore]
import _socket
import errno
import marshal
import posix as os
import resource
import sys
import time
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def announce(*, wait: bool) -> None:
    """READY=1, to the manager that started us, if one did. With `wait`, until it has acted on that."""
    if not (address := os.environ.get(b"NOTIFY_SOCKET")):
        return
    manager = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        manager.connect(b"\0" + address[1:] if address.startswith(b"@") else address)
        manager.send(b"READY=1")
        if wait:  # As sd_notify_barrier() does: the manager closes our pipe when it gets that far.
            ours, theirs = os.pipe()
            passed = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, theirs.to_bytes(4, sys.byteorder)
            manager.sendmsg([b"BARRIER=1"], [passed])
            os.close(theirs)
            os.read(ours, 1)
            os.close(ours)
    finally:
        manager.close()


def connect(path: str) -> int:
    """Fails, instead of waiting, when no watchdog reads the other end."""
    fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    os.set_blocking(fd, True)
    return fd


def execute(argv: list[bytes], env: dict[bytes, bytes]) -> None:
    """Becomes the command as a shell would, which also runs a script that has no #! line."""
    folders = [b""] if b"/" in argv[0] else env.get(b"PATH", b"/bin:/usr/bin").split(b":")
    failures = []
    for path in (folder + b"/" + argv[0] if folder else argv[0] for folder in folders):
        try:
            os.execve(path, argv, env)
        except OSError as error:
            if error.errno == errno.ENOEXEC:
                with open(path, "rb") as file:
                    if b"\0" not in file.read(80):
                        os.execve("/bin/sh", [b"sh", path, *argv[1:]], env)
            failures.append(error)
    raise next((each for each in failures if each.errno not in (errno.ENOENT, errno.ENOTDIR)), failures[-1])


def load(path: str) -> "dict[str, Any]":
    with open(path, "rb") as file:
        loaded: dict[str, Any] = marshal.loads(zlib.decompress(file.read()))
    return loaded


def unconfined(namespaces: dict[str, str]) -> list[str]:
    """Which of the watchdog's namespaces we share, and `seccomp` if we have no filter."""
    try:
        with open("/proc/self/status", "rb") as status:
            filters = [] if b"\nSeccomp:\t2" in status.read() else ["seccomp"]
        return [kind for kind, theirs in namespaces.items() if os.readlink(f"/proc/self/ns/{kind}") == theirs] + filters
    except OSError:  # The sandbox hides /proc, so nothing shows it to be lacking.
        return []


def inherit(caller: "dict[str, Any]", defaults: dict[str, list[int]]) -> list[str]:
    """Takes the caller's limits, unless the unit sets its own. Returns those that cannot be had."""
    short = []
    for name, (soft, hard) in caller["resources"].items():
        kind = getattr(resource, name)
        own = resource.getrlimit(kind)
        if list(own) == defaults.get(name):
            try:
                resource.setrlimit(kind, (soft, hard))
            except ValueError:  # Only root can raise a hard limit.
                fits = 0 <= soft <= own[1]
                resource.setrlimit(kind, (soft if fits else own[1], own[1]))
                short += [] if fits else [f"{name} is {own[1]}, not {soft if soft >= 0 else 'unlimited'}"]
    allowed = os.sched_getaffinity(0)
    # Only to change something: SystemCallFilter=~@resources kills for this call.
    if (cpus := allowed & set(caller["cpus"])) and cpus != allowed:
        os.sched_setaffinity(0, cpus)
    return short


def main(directory: str, step: str) -> None:
    try:
        os.close(os.open(f"{directory}/gate", os.O_RDONLY))  # Blocks until the watchdog has opened it.
    except FileNotFoundError:  # The run is over already.
        os._exit(125)
    launch, defaults = load(f"{directory}/launch")["exec"], load(f"{directory}/defaults")
    control = connect(f"{directory}/control")
    lacking = unconfined(defaults["namespaces"])
    if skipped := [name for means, name in defaults["needed"].items() if means in lacking]:
        advice = "see the unit's journal, and allow namespaces on this host or leave the --property out"
        os.write(control, f"exec-error systemd did not enforce {', '.join(skipped)}; {advice}\n".encode())
        os._exit(125)
    os.write(control, f"unconfined {' '.join(lacking)}\n".encode())
    try:
        announce(wait=True)  # This starts systemd's deadline.
    except OSError as error:
        remedy = b"the worker's sandbox must allow AF_UNIX and leave systemd's notify socket accessible"
        cause = os.strerror(error.errno or 0).encode()
        os.write(control, b"exec-error could not notify systemd: %s; %s\n" % (cause, remedy))
        os._exit(125)
    os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
    os.dup2(connect(f"{directory}/{'stdout' if step == 'worker' else 'stderr'}"), 1)
    os.dup2(connect(f"{directory}/stderr"), 2)
    if os.getsid(0) != os.getpid():
        os.setsid()
    os.umask(launch["umask"])
    try:
        # Under memory pressure the kernel is to take the worker, not its watchdog.
        with open("/proc/self/oom_score_adj", "r+b", buffering=0) as score:
            raised = min(max(int(score.read()), 0) + 500, 1000)
            os.pwrite(score.fileno(), b"%d" % raised, 0)
    except OSError:  # Some sandboxes forbid it, and it is only a preference.
        pass
    argv = launch[step]
    os.write(control, b"hello %d %f\n" % (os.getpid(), time.monotonic()))
    doing = b"enter " + launch["cwd"]
    try:
        os.chdir(launch["cwd"])
        doing = b"execute " + argv[0]
        caller = launch.get("limits")
        if launch["nice"] is not None:
            os.setpriority(os.PRIO_PROCESS, 0, launch["nice"])
        elif caller and caller["nice"] > os.getpriority(os.PRIO_PROCESS, 0):  # nice(0) would also set it.
            os.setpriority(os.PRIO_PROCESS, 0, caller["nice"])
        if caller and (short := inherit(caller, defaults["limits"])):
            os.write(control, f"warning the manager allows less than the caller has: {'; '.join(short)}\n".encode())
        for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
            _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, [])
        execute(argv, launch["env"])
    except (OSError, ValueError) as error:
        code = getattr(error, "errno", errno.ENOENT)
        message = b"could not %s: %s" % (doing[:1000].replace(b"\n", b" "), os.strerror(code).encode())
        os.write(control, b"exec-error %s\n" % message)
        os._exit(127 if code == errno.ENOENT else 126)


if __name__ == "__main__":
    main(*sys.argv[1:])
