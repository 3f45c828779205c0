import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import toys
from tests.support.receiver import Receiver


@pytest.fixture
def receiver():
    server = Receiver()
    yield server
    server.close()


@pytest.fixture
def undo():
    """`undo(COMMAND)` runs a shell command when the test is over, the last one first."""
    with ExitStack() as stack:
        yield lambda command: stack.callback(subprocess.run, command, shell=True, check=True)


@pytest.fixture(scope="session")
def toy_build():
    with tempfile.TemporaryDirectory(prefix="hu-toy-") as name:
        yield toys.build(Path(name))


@pytest.fixture
def with_toy(toy_build):
    """Gives a host the build with the toy agent, and a git repo."""

    def equip(host):
        host.env |= {"PATH": f"{toy_build}:{host.env['PATH']}", "HERMES_WORKER_POLL": "0.2"}
        host.configure("retry_delay = 0.1")
        host.init_git()
        return host

    return equip
