"""Runs a command of ours on a terminal."""

import fcntl
import os
import struct
import termios
from contextlib import suppress


def on_terminal(host, *args, columns=80, meanwhile=lambda seen: None):
    """All that it writes there. `meanwhile` gets what it has written so far."""
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    client = host.spawn(*args, stdout=theirs, stderr=theirs, env={"NO_COLOR": "1", "TERM": "xterm"})
    os.close(theirs)
    seen = b""
    with suppress(OSError):  # That is how a terminal says that its other end is closed.
        while data := os.read(ours, 65536):
            seen += data
            meanwhile(seen.decode(errors="replace"))
    os.close(ours)
    client.wait()
    return seen.decode().replace("\r\n", "\n")
