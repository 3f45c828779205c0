"""What the tests that make hosts of their own share: the package, built once, and clean hosts to put it on."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.machine.containers import Container, provision


@pytest.fixture(scope="session")
def scratch():
    """Not under pytest's own folder, which keeps the last three sessions: these are whole system trees."""
    path = Path(tempfile.mkdtemp(prefix="hermes-units-machine-", dir="/var/tmp"))
    yield path
    subprocess.run(["rm", "-rf", "--one-file-system", path], check=True)


@pytest.fixture(scope="session")
def build_package(scratch):
    """Runs a script that leaves one package in /out."""

    def build(script):
        out = tempfile.mkdtemp(dir=scratch)
        with Container("build", "bookworm-packager", f"--bind={out}:/out") as builder:
            builder.sh(script)
        (package,) = Path(out).iterdir()
        return package

    return build


@pytest.fixture(scope="session")
def package(build_package, tmp_path_factory):
    """Built on Debian 12, as one package for every release would be. $HERMES_UNITS_DEB names a ready one."""
    if ready := os.environ.get("HERMES_UNITS_DEB"):
        return Path(ready).absolute()
    # Each xdist worker has a session of its own. The first to get here builds for all.
    shared = tmp_path_factory.getbasetemp()
    if os.environ.get("PYTEST_XDIST_WORKER"):
        shared = shared.parent
    with open(shared / "package.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(shared.glob("*.deb")):
            shutil.copy(build_package("/src/packaging/build-deb /out"), shared)
        return next(shared.glob("*.deb"))


@pytest.fixture(scope="session")
def clean_image(scratch, package):
    """Plain Debian of a release, after `apt-get install FLAG` of the package."""

    def make(suite, flag):
        script = f"cat >/tmp/p.deb; apt-get update -qq; apt-get install -y -qq {flag} /tmp/p.deb; rm /tmp/p.deb"
        with package.open("rb") as content:
            return provision(f"{suite}-clean", scratch / f"{suite}{flag}", script, stdin=content)

    return make


@pytest.fixture
def boot():
    with ExitStack() as stack:
        yield lambda image: stack.enter_context(Container("machine", image))
