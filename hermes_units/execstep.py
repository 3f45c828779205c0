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
    from collections.abc import Callable
    from typing import Any, NoReturn, TypeVar

    T = TypeVar("T")

_NOT_STARTED, _NOT_EXECUTABLE, _NOT_FOUND = 125, 126, 127
_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 24, 38
_CAP_SETFCAP = 31  # Without it, root cannot start an agent's own sandbox.
_TRIES, _PAUSE = 5, 0.2


def announce(*, wait: bool) -> None:
    """Sends READY=1 to the manager that started us, if one did. With `wait`, returns once it has acted on that."""
    address = os.environ.get(b"NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith(b"@"):
        address = b"\0" + address[1:]
    manager = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        manager.connect(address)
        manager.send(b"READY=1")
        if not wait:
            return
        # As sd_notify_barrier() does: the manager closes our pipe when it gets that far.
        ours, theirs = os.pipe()
        passed = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, theirs.to_bytes(4, sys.byteorder)
        manager.sendmsg([b"BARRIER=1"], [passed])
        os.close(theirs)
        os.read(ours, 1)
        os.close(ours)
    finally:
        manager.close()


def pass_gate(directory: str) -> None:
    """Blocks until a watchdog holds the gate open."""
    try:
        os.close(os.open(f"{directory}/gate", os.O_RDONLY))
    except FileNotFoundError:  # The run is over already.
        os._exit(_NOT_STARTED)


def from_watchdog(directory: str, take: "Callable[[], T]") -> "T":
    """Takes what only a living watchdog has. If ours has just died, we wait for the next, or are ended with the run."""
    for _ in range(_TRIES - 1):
        try:
            return take()
        except OSError:
            time.sleep(_PAUSE)  # It may still be closing its files.
            pass_gate(directory)
    return take()


def connect(directory: str, name: str) -> int:
    """Opens one of the watchdog's FIFOs for writing."""
    fd = from_watchdog(directory, lambda: os.open(f"{directory}/{name}", os.O_WRONLY | os.O_NONBLOCK))
    os.set_blocking(fd, True)
    return fd


def tell(control: int, message: bytes) -> None:
    try:
        os.write(control, message + b"\n")
    except BrokenPipeError:  # The watchdog has died, and the next one asks systemd about us.
        return


def give_up(control: int, why: bytes, status: int = _NOT_STARTED) -> "NoReturn":
    """Tells the watchdog why the command cannot start, and exits."""
    tell(control, b"exec-error %s" % why)
    os._exit(status)


def execute(argv: list[bytes], env: dict[bytes, bytes]) -> None:
    """Becomes the command as a shell would, which also runs a script that has no #! line."""
    folders = [b""] if b"/" in argv[0] else env.get(b"PATH", b"/bin:/usr/bin").split(b":")
    failures = []
    for folder in folders:
        path = folder + b"/" + argv[0] if folder else argv[0]
        try:
            os.execve(path, argv, env)
        except OSError as error:
            if error.errno == errno.ENOEXEC:
                with open(path, "rb") as file:
                    if b"\0" not in file.read(80):
                        os.execve("/bin/sh", [b"sh", path, *argv[1:]], env)
            failures.append(error)
    for failure in failures:
        if failure.errno not in (errno.ENOENT, errno.ENOTDIR):  # A file that was found says more.
            raise failure
    raise failures[-1]


def load(path: str) -> "dict[str, Any]":
    with open(path, "rb") as file:
        loaded: dict[str, Any] = marshal.loads(zlib.decompress(file.read()))
    return loaded


def unconfined(namespaces: dict[str, str]) -> list[str]:
    """Lists the namespaces that we share with the watchdog, and `seccomp` if we have no filter."""
    try:
        lacking = [kind for kind, theirs in namespaces.items() if os.readlink(f"/proc/self/ns/{kind}") == theirs]
        with open("/proc/self/status", "rb") as status:
            if b"\nSeccomp:\t2" not in status.read():
                lacking.append("seccomp")
    except OSError:  # The sandbox hides /proc, so nothing shows it to be lacking.
        return []
    return lacking


def check_sandbox(control: int, defaults: "dict[str, Any]") -> None:
    """Gives up if systemd has skipped a --property, and otherwise tells the watchdog what the sandbox lacks."""
    lacking = unconfined(defaults["namespaces"])
    skipped = [name for means, name in defaults["needed"].items() if means in lacking]
    if skipped:
        remedy = "see the unit's journal, and allow namespaces on this host or leave the --property out"
        give_up(control, f"systemd did not enforce {', '.join(skipped)}; {remedy}".encode())
    tell(control, f"unconfined {' '.join(lacking)}".encode())


def join(namespaces: list[int]) -> None:
    """Enters a sandbox's namespaces, and closes them. The next exec takes away the rights that this gives there."""
    import ctypes  # Python has setns only since 3.12.

    libc = ctypes.CDLL(None, use_errno=True)
    for fd in namespaces:
        if libc.setns(fd, 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        os.close(fd)
    if libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    for capability in range(64):  # The kernel refuses only those that it does not have.
        if capability != _CAP_SETFCAP:
            libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0)


def open_sandbox(directory: str) -> "tuple[dict[str, Any], list[int]]":
    way_in = load(f"{directory}/sandbox")  # Each watchdog writes its own.
    return way_in, [os.open(path, os.O_RDONLY) for path in way_in["namespaces"]]


def confine(control: int, directory: str, defaults: "dict[str, Any]", env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Joins the sandbox that the watchdog holds, or gives up. Returns the environment for in there."""
    try:
        if any(os.readlink(f"/proc/self/ns/{kind}") != defaults["namespaces"][kind] for kind in ("user", "mnt")):
            give_up(control, b"the worker has a sandbox already, which confining it would undo; give --no-confine")
        way_in, namespaces = from_watchdog(directory, lambda: open_sandbox(directory))
        join(namespaces)
    except OSError as error:
        remedy = "see `hermes-units doctor --deep`, or give --no-confine"
        give_up(control, f"could not confine the worker: {error.strerror}; {remedy}".encode())
    kept = {name: value for name, value in env.items() if name not in way_in["withheld"]}
    return {**kept, **way_in["changed"]}


def inherit_groups(control: int, callers: list[int], provided: set[int]) -> None:
    """Joins the caller's groups, as only root can, or gives up if one is missing.

    Submission has checked the manager. But a queued run is started by a process that may be older than the group.
    """
    missing = sorted(set(callers) - provided - {os.getegid(), *os.getgroups()})
    if not missing:
        return
    try:
        os.setgroups([*os.getgroups(), *missing])
    except OSError:
        fact = f"the worker would not be in its caller's group {missing[0]}, since what started it is not"
        remedy = f"run it again when no run is queued, or give --allow-missing-group {missing[0]}"
        if os.geteuid() != 0:  # Root gets here only in a sandbox, which is meant to take rights away.
            give_up(control, f"{fact}; {remedy}".encode())


def inherit_limits(callers: dict[str, list[int]], defaults: dict[str, list[int]]) -> list[str]:
    """Takes the caller's resource limits, unless the unit sets its own. Describes those that cannot be had."""
    too_low = []
    for name, (soft, hard) in callers.items():
        kind = getattr(resource, name)
        own_soft, own_hard = resource.getrlimit(kind)
        if [own_soft, own_hard] != defaults.get(name):
            continue
        try:
            resource.setrlimit(kind, (soft, hard))
        except ValueError:  # Only root can raise a hard limit.
            if 0 <= soft <= own_hard:
                resource.setrlimit(kind, (soft, own_hard))
            else:
                resource.setrlimit(kind, (own_hard, own_hard))
                too_low.append(f"{name} is {own_hard}, not {soft if soft >= 0 else 'unlimited'}")
    return too_low


def inherit_cpus(callers: list[int]) -> None:
    allowed = os.sched_getaffinity(0)
    cpus = allowed & set(callers)
    if cpus and cpus != allowed:  # Only to change something: SystemCallFilter=~@resources kills for this call.
        os.sched_setaffinity(0, cpus)


def prefer_to_be_oom_killed() -> None:
    """Has the kernel take the worker, not its watchdog, under memory pressure."""
    try:
        with open("/proc/self/oom_score_adj", "r+b", buffering=0) as score:
            raised = min(max(int(score.read()), 0) + 500, 1000)
            os.pwrite(score.fileno(), b"%d" % raised, 0)
    except OSError:  # Some sandboxes forbid it, and it is only a preference.
        pass


def reset_signals() -> None:
    for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
        _signal.signal(number, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, [])


def main(directory: str, step: str) -> None:
    pass_gate(directory)
    launch, defaults = load(f"{directory}/launch")["exec"], load(f"{directory}/defaults")
    caller = launch["limits"]  # None under --uid.
    control = connect(directory, "control")
    check_sandbox(control, defaults)
    if caller:
        inherit_groups(control, caller["groups"], defaults["groups"])
    try:
        announce(wait=True)  # This starts systemd's deadline.
    except OSError as error:
        remedy = "the worker's sandbox must allow AF_UNIX and leave systemd's notify socket accessible"
        give_up(control, f"could not notify systemd: {os.strerror(error.errno or 0)}; {remedy}".encode())
    stdout = "stdout" if step == "worker" else "stderr"
    os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
    os.dup2(connect(directory, stdout), 1)
    os.dup2(connect(directory, "stderr"), 2)
    if os.getsid(0) != os.getpid():
        os.setsid()
    os.umask(launch["umask"])
    prefer_to_be_oom_killed()
    argv = launch[step]
    tell(control, b"hello %d %f" % (os.getpid(), time.monotonic()))
    doing = b"enter " + launch["cwd"]
    try:
        os.chdir(launch["cwd"])
        doing = b"execute " + argv[0]
        if launch["nice"] is not None:
            os.setpriority(os.PRIO_PROCESS, 0, launch["nice"])
        elif caller and caller["nice"] > os.getpriority(os.PRIO_PROCESS, 0):  # nice(0) would also set it.
            os.setpriority(os.PRIO_PROCESS, 0, caller["nice"])
        if caller:
            too_low = "; ".join(inherit_limits(caller["resources"], defaults["limits"]))
            if too_low:
                tell(control, f"warning the manager allows less than the caller has: {too_low}".encode())
            inherit_cpus(caller["cpus"])
        env = launch["env"]
        if defaults["confined"]:  # Last, since root then has no more rights.
            env = confine(control, directory, defaults, env)
            os.chdir(launch["cwd"])
        reset_signals()
        execute(argv, env)
    except (OSError, ValueError) as error:
        code = getattr(error, "errno", errno.ENOENT)
        message = b"could not %s: %s" % (doing[:1000].replace(b"\n", b" "), os.strerror(code).encode())
        give_up(control, message, _NOT_FOUND if code == errno.ENOENT else _NOT_EXECUTABLE)


if __name__ == "__main__":
    main(*sys.argv[1:])
