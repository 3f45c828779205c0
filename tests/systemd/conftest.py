import subprocess
from contextlib import ExitStack

import pytest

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
