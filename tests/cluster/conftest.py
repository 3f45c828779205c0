from contextlib import ExitStack
from functools import partial

import pytest

from tests.cluster import hosts
from tests.harness import wait_for
from tests.machine.conftest import build_package, package, scratch

__all__ = ["build_package", "package", "scratch"]


@pytest.fixture(scope="session")
def cluster(package, tmp_path_factory):
    with ExitStack() as stack:
        yield hosts.Cluster(stack, tmp_path_factory.mktemp("cluster"), package)


@pytest.fixture
def alice(cluster):
    submitter = hosts.Submitter(cluster)
    yield submitter
    submitter.open_gate()
    cluster.ctl.call("scancel", "--user=alice", check=False)


@pytest.fixture
def hermes(cluster):
    """The real Hermes on each node."""
    for node in cluster.nodes.values():
        node.sh("rm -f /home/alice/.local/bin/hermes")
        node.sh("systemd-run -q --collect -u model --uid=alice --working-directory=/src python3 -m tests.cluster.model")
    for node in cluster.nodes.values():
        wait_for(partial(node.exists, "/home/alice/.local/bin/hermes"), "the scripted model")
    yield
    for node in cluster.nodes.values():
        node.systemctl("stop", "model")
