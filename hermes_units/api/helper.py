"""Carries out an operation in a process of its own.

A submission takes locks, changes its umask and perhaps its account, and needs SIGCHLD. None of that may touch a caller
that has threads, forks and signal handlers of its own.
"""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from hermes_units.core.errors import NoSuchRun, Paused, Refusal, Unavailable
from hermes_units.system import kernel

log = logging.getLogger("hermes_units")

_START = "import sys; sys.path[:] = sys.argv[2:]; from hermes_units.api.operations import main; main(int(sys.argv[1]))"
# The most specific first.
ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind for kind in (NoSuchRun, Paused, Unavailable, Refusal, TimeoutError)
}


def call(operation: str, *args: object) -> Any:
    """The result of the function of that name in `operations`. Its log records are passed on to ours."""
    level = log.getEffectiveLevel()
    message = json.dumps({"operation": operation, "args": args, "level": level}, default=_plain).encode()
    with open(kernel.memfd("reply"), "rb") as replies:
        fd = replies.fileno()
        argv = [sys.executable, "-I", "-Xutf8", "-c", _START, str(fd), *map(os.fspath, sys.path)]
        subprocess.run(argv, input=message, pass_fds=[fd], start_new_session=True, check=False)
        replies.seek(0)
        try:
            reply = json.load(replies)
        except ValueError:
            raise Unavailable("the helper process of hermes_units has died", "see its words on stderr") from None
    for record_level, text in reply["log"]:
        log.log(record_level, "%s", text)
    if "error" in reply:
        raise ERRORS[reply["error"]](*reply["args"])
    return reply["result"]


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if isinstance(value, Sequence | set):
        return list(value)
    raise Refusal(f"a {type(value).__name__} is not the value of any setting", "give text, a number, a path or a list")
