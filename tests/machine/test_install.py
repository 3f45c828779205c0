"""From a checkout to a first run: ./install."""

from tests.machine.containers import provision

THROUGH_SUDO = """
echo 'alice ALL=(ALL) NOPASSWD: ALL
Defaults env_keep += "http_proxy https_proxy"' >/etc/sudoers.d/alice
rm -rf /var/lib/apt/lists/*
cp -r /src '/home/alice/my checkout'; chown -R alice: /home/alice
cd /; runuser -u alice -- '/home/alice/my checkout/install'
"""


def test_one_command_installs_on_fresh_debian_and_supervises_the_demo(boot, scratch):
    machine = boot(provision("trixie-clean", scratch / "install", THROUGH_SUDO))
    assert machine.out("dpkg", "--search", "/usr/bin/hermes-units") == "hermes-units: /usr/bin/hermes-units"
    assert "debhelper" in machine.out("apt-mark", "showauto").split()
    assert "step 3 of 4" in machine.out("/src/install", "--demo")
    summary = machine.await_summary("demo")
    assert (summary["outcome"], summary["backend"], summary["signal"]) == ("stalled", "systemd", "SIGKILL")
    assert not machine.succeeds("pgrep", "--exact", "sleep")
    wrong = machine.call("/src/install", "--dmeo", check=False)
    assert (wrong.returncode, "./install --demo" in wrong.stderr) == (2, True)
