"""From a checkout to a first run: ./install, and pip."""

import pytest

from tests.machine.containers import WORK_ROOTS, Container, provision

THROUGH_SUDO = """
echo 'alice ALL=(ALL) NOPASSWD: ALL
Defaults env_keep += "http_proxy https_proxy"' >/etc/sudoers.d/alice
rm -rf /var/lib/apt/lists/*
cp -r /src '/home/alice/my checkout'; chown -R alice: /home/alice
cd /; runuser -u alice -- '/home/alice/my checkout/install'
"""
# A repository of its own, so that this tests the files as they are now, committed or not.
WITH_PIP = """
mkdir /tmp/source; cp -r pyproject.toml README.md hermes_units tests packaging /tmp/source; cd /tmp/source
git init -q; git add .; git -c user.name=Test -c user.email=test@example.invalid commit -qm Source; cd /
python3 -m venv /opt/git; /opt/git/bin/pip install -q git+file:///tmp/source
python3 -m venv /opt/wheel; /opt/wheel/bin/pip wheel -q --no-deps -w /tmp/dist /tmp/source
/opt/wheel/bin/pip install -q /tmp/dist/hermes_units-*-py3-none-any.whl
PIPX_HOME=/opt/pipx PIPX_BIN_DIR=/opt/pipx/bin pipx install /tmp/source
rm -rf /tmp/source /tmp/dist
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


@pytest.fixture(scope="module")
def with_pip(scratch):
    with Container("pip", provision("bookworm-pip", scratch / "pip", WITH_PIP)) as machine:
        yield machine


@pytest.mark.parametrize("user", WORK_ROOTS)
@pytest.mark.parametrize("way", ["wheel", "git", "pipx"])
def test_an_installation_by_pip_runs_a_job_under_systemd(with_pip, way, user):
    assert not with_pip.succeeds("python3", "-c", "import pystemd")
    script = "git init -q $1; cd $1; /opt/$1/bin/hermes-units run --name $1 --idle 2 -- sh -c 'touch new; sleep 300'"
    assert with_pip.call("sh", "-ec", script, "sh", way, user=user, check=False).returncode == 124
    summary = with_pip.await_summary(way, user)
    assert (summary["outcome"], summary["backend"], summary["changed_paths"]) == ("stalled", "systemd", 1)
    with_pip.sh("TMPDIR=$HOME /opt/$1/bin/hermes-worker-run.sh --name old -- true", way, user=user)
    assert "no `hermes` on PATH" in with_pip.call(f"/opt/{way}/bin/hermes-units-shim", user=user, check=False).stderr
