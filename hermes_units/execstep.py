"""Becomes the worker: `python -I -S execstep.py RUNTIME_DIR STEP`.

Argv and environment come from a private file, so they never pass through unit properties. This runs before every
worker, and imports only what is built into the interpreter.
"""

import _signal  # type: ignore[import-not-found,unused-ignore]
import errno
import marshal
import os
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
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        folders = [""] if b"/" in argv[0] else os.get_exec_path(env)  # type: ignore[arg-type]
        paths = (os.path.join(os.fsencode(folder), argv[0]) for folder in folders)
        script = next(path for path in paths if os.access(path, os.X_OK))
        with open(script, "rb") as file:
            if b"\0" in file.read(80):
                raise
        os.execve("/bin/sh", [b"sh", script, *argv[1:]], env)


def main(directory: str, step: str) -> None:
    with open(f"{directory}/launch", "rb") as file:
        launch = marshal.loads(zlib.decompress(file.read()))["exec"]
    control = connect(f"{directory}/control")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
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
