"""Short helper commands, such as git, whose answer we read."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Reply(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes


def bash(script: str) -> list[str]:
    return ["bash", "-o", "pipefail", "-c", script]


def capture(
    argv: Sequence[str],
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    cwd: Path | str | None = None,
    stdin: bytes = b"",
) -> Reply:
    """Run a command in its own process group. Raises OSError; TimeoutError once the group has been killed."""
    pipe = subprocess.PIPE
    process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, start_new_session=True)
    try:
        stdout, stderr = process.communicate(stdin, timeout)
    except BaseException as error:
        with suppress(ProcessLookupError, PermissionError):  # It has ended, or has changed its account.
            os.killpg(process.pid, signal.SIGKILL)
        # A process in uninterruptible sleep must not take us with it.
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
        if isinstance(error, subprocess.TimeoutExpired):
            raise TimeoutError(f"{os.path.basename(argv[0])} did not answer within {timeout:g} s") from None
        raise
    return Reply(process.returncode, stdout, stderr)
