"""Mount tables that the testbed cannot have."""

import pytest

from hermes_units.system import mounts

# As after a boot from an initramfs, the root is not listed first.
HOST = """\
22 28 0:21 / /proc rw shared:1 - proc proc rw
28 1 8:1 / / rw shared:2 master:1 - ext4 /dev/sda1 rw
30 28 8:2 / /data/covered rw - ext4 /dev/sda2 rw
31 28 0:40 / /data rw - autofs systemd-1 rw
32 31 0:41 /export /data rw - nfs4 files:/export rw
33 32 8:3 / /data/my\\040disk rw - xfs /dev/sda3 rw
"""
SANDBOX = """\
50 49 8:1 / / ro - ext4 /dev/sda1 rw
51 50 0:41 /export/team /data/team rw - nfs4 files:/export rw
52 50 8:1 /srv/private /srv rw - ext4 /dev/sda1 rw
"""


@pytest.mark.parametrize(
    ("path", "network"), [("/data", True), ("/data/covered/x", True), ("/data/my disk/x", False), ("/database", False)]
)
def test_the_mount_on_top_counts(monkeypatch, path, network):
    monkeypatch.setattr(mounts, "read_proc", lambda _: HOST)
    assert mounts.is_on_network(path) is network


@pytest.mark.parametrize(("path", "hidden"), [("/", False), ("/data/team/x", False), ("/data", True), ("/srv/x", True)])
def test_a_path_is_hidden_only_if_it_leads_elsewhere(monkeypatch, path, hidden):
    monkeypatch.setattr(mounts, "read_proc", lambda file: SANDBOX if "self" in file else HOST)
    assert mounts.hidden_from(1, [path]) == (path if hidden else None)
