"""Starts one of our own processes from a run's private copy of the package: `python -I -S boot.py ROLE ARGS`."""

import os
import sys

ROLES = {
    "watch": "hermes_units.watchdog.startup",
    "recover": "hermes_units.finish.recover",
    "queue": "hermes_units.queue.service",
    "pull-request": "hermes_units.forge.opening",
    "outbox": "hermes_units.cluster.node.outbox",
}


def detach() -> None:
    """Leaves our starter behind. If that ignores or blocks SIGTERM, we must not, or a shutdown would wait for us."""
    import signal

    if os.fork():
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def call_worker(directory: str) -> None:
    """Have systemd start the exec step while we load. It waits at the gate, which the worker step opens."""
    from hermes_units.execstep import announce

    try:
        os.mkfifo(f"{directory}/gate", 0o600)
        announce(wait=False)
    except OSError:  # The worker step does both again.
        return


if __name__ == "__main__":
    code = os.path.dirname(os.path.dirname(__file__))
    with open(os.path.join(code, "paths"), "rb") as paths:
        sys.path += [code, *os.fsdecode(paths.read()).split("\0")]
    if sys.argv[1] == "--detach":
        del sys.argv[1]
        detach()
    elif sys.argv[1] == "--early":
        del sys.argv[1]
        call_worker(sys.argv[2])
    from hermes_units.system import importing

    role = importing.load(ROLES[sys.argv[1]])
    role.main(*sys.argv[2:])
    # Nothing is buffered, and a helper thread stuck in the kernel must not keep us alive.
    os._exit(0)
