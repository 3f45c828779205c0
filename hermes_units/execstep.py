"""Becomes the worker: `python -I -S execstep.py RUNTIME_DIR STEP`.

Argv and environment come from a private file, so they never pass through unit properties. This runs before every
worker, and imports only what is built into the interpreter.
"""

import _signal  # type: ignore[import-not-found,unused-ignore]
import errno
import marshal
import posix as os
import sys
import time
import zlib


def connect(path: str) -> int:
    """Fails, instead of waiting, when no watchdog reads the other end."""
    fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    os.set_blocking(fd, True)
    return fd


def execute(argv: list[bytes], env: dict[bytes, bytes]) -> None:
    """As a shell does, which also runs a script that has no #! line."""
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


def main(directory: str, step: str) -> None:
    with open(f"{directory}/launch", "rb") as file:
        launch = marshal.loads(zlib.decompress(file.read()))["exec"]
    control = connect(f"{directory}/control")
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
    except OSError:
        pass
    argv = launch[step]
    os.write(control, b"hello %d %f\n" % (os.getpid(), time.monotonic()))
    doing = b"enter " + launch["cwd"]
    try:
        os.chdir(launch["cwd"])
        doing = b"execute " + argv[0]
        if launch["nice"] is not None:
            os.setpriority(os.PRIO_PROCESS, 0, launch["nice"])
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
