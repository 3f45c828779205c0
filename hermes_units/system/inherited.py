"""What the caller has left in our process that would break our own work."""

import os
import signal
from functools import cache


@cache
def callers_umask() -> int:
    """The worker gets it. From the first call on, ours lets us use what we create."""
    umask = os.umask(0o077)
    os.umask(umask & 0o077)
    return umask


def put_right() -> None:
    # With a standard stream closed, the next file that we open would take its place.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    # While it is ignored, the kernel discards exit statuses, and Python reads each as 0.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    callers_umask()
