"""unit-templates/, installed in the testbed's own systemd."""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness import CHECKOUT, wait_for
from tests.support.records import backdate

TEMPLATES = CHECKOUT / "unit-templates"
PROGRAM = Path("/usr/bin/hermes-units")

pytestmark = pytest.mark.exclusive


@pytest.fixture
def install(bin_dir):
    """Copies files to where the host's manager reads them, until the test ends."""
    made, hosts = [], []
    if not PROGRAM.exists():
        PROGRAM.symlink_to(bin_dir / "hermes-units")
        made.append(PROGRAM)

    def install(host, *sources):
        folder = Path("/run/systemd", "user" if host.mode == "user" else "system")
        for source in sources:
            target = folder / (source.relative_to(source.parents[1]) if source.suffix == ".conf" else source.name)
            target.parent.mkdir(parents=True, exist_ok=True)
            made.append(Path(shutil.copy(source, target)))
        host.systemctl("daemon-reload")
        hosts.append(host)

    yield install
    for path in made:
        path.unlink()
    for host in hosts:
        host.systemctl("daemon-reload")
        host.systemctl("reset-failed", "hermes-*")


def units_of(host):
    return sorted((TEMPLATES / ("user" if host.mode == "user" else "system")).iterdir())


def timerless(host):
    return [path for path in units_of(host) if path.suffix != ".timer"]


@pytest.fixture
def save_job():
    """In the account's real configuration, since a unit does not get the test's $HOME."""
    saved = []

    def save_job(host, name, script):
        folder = Path("/home/alice/.config/hermes-units/jobs" if host.mode == "user" else "/etc/hermes-units/jobs")
        saved.append(folder / f"{name}.toml")
        flags = ["--work-root", host.root, "--save-job", saved[-1]]
        host.cli("run", *flags, "--", "sh", "-c", script, check=True)
        return saved[-1]

    yield save_job
    for path in saved:
        path.unlink()
    shutil.rmtree("/home/alice/.local/state/hermes-units", ignore_errors=True)


def result_of(host, unit):
    wait_for(lambda: host.systemctl("show", "-P", "ActiveState", unit) in ("inactive\n", "failed\n"), f"{unit} to end")
    return host.systemctl("show", "-P", "Result", unit).strip()


def test_systemd_analyze_has_nothing_to_say(systemd, install):
    install(systemd, *units_of(systemd))
    drop_in = systemd.write("hermes-run-x.service", "[Service]\nExecStart=/bin/true\n")
    shutil.copytree(TEMPLATES / "examples/hermes-run-.service.d", systemd.repo / "hermes-run-.service.d")
    files = [*units_of(systemd), *TEMPLATES.glob("examples/*.timer"), drop_in]
    scope, env = f"--{'user' if systemd.mode == 'user' else 'system'}", {"XDG_RUNTIME_DIR": "/run/user/1000"}
    checked = systemd.call("systemd-analyze", scope, "verify", *files, env=env)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_a_job_runs_through_the_template_and_stops_with_it(systemd, install, save_job):
    install(systemd, *timerless(systemd))
    save_job(systemd, "long-job", "echo home is $HOME; sleep 99")
    systemd.systemctl("start", "hermes-job@long-job")
    run_id = systemd.await_output(f"home is {systemd.account.pw_dir}\n", "long-job")
    systemd.systemctl("stop", "hermes-job@long-job")
    summary = systemd.summary("long-job")
    assert (summary["outcome"], summary["job"], systemd.units(run_id)) == ("stopped", "long-job", [])
    assert result_of(systemd, "hermes-job@long-job") == "success"


def test_a_job_with_tasks_runs_through_the_template_and_all_stop_with_it(systemd, install, save_job):
    install(systemd, *timerless(systemd))
    with open(save_job(systemd, "night", "echo up; sleep 99"), "a") as job:
        job.write('[[task]]\nname = "first"\n[[task]]\nname = "second"\nafter = "first"\n')
    systemd.systemctl("start", "hermes-job@night")
    systemd.await_output("up", "first")
    wait_for(lambda: len(systemd.json("list", "--batch", "night")["runs"]) == 2)
    systemd.systemctl("stop", "hermes-job@night")
    assert [systemd.summary(name)["outcome"] for name in ("first", "second")] == ["stopped", "stopped"]
    assert result_of(systemd, "hermes-job@night") == "success"


def test_a_failed_job_fails_its_unit_and_a_pause_does_not(root, install, save_job):
    install(root, *timerless(root))
    save_job(root, "killed", "kill -TERM $$")
    root.systemctl("start", "hermes-job@killed")
    assert result_of(root, "hermes-job@killed") == "exit-code"
    root.cli("pause", check=True)
    try:
        root.systemctl("start", "hermes-job@killed")
        assert result_of(root, "hermes-job@killed") == "success"
    finally:
        root.cli("resume")
    assert root.audit()[-1]["kind"] == "paused"


def test_the_example_timer_starts_its_job(systemd, install, save_job):
    now = systemd.write(
        "hermes-job@nightly.timer.d/now.conf", "[Timer]\nOnActiveSec=0\nRandomizedDelaySec=0\nAccuracySec=1ms\n"
    )
    install(systemd, *timerless(systemd), TEMPLATES / "examples/hermes-job@nightly.timer", now)
    save_job(systemd, "nightly", "echo on time")
    systemd.systemctl("start", "hermes-job@nightly.timer")
    try:
        systemd.await_output("on time", "nightly")
    finally:
        systemd.systemctl("stop", "hermes-job@nightly.timer")
    assert result_of(systemd, "hermes-job@nightly") == "success"


def test_the_gc_service_cleans_up(systemd, install, save_job):
    install(systemd, *timerless(systemd))
    systemd.run("true", env={"HOME": systemd.account.pw_dir})
    backdate(systemd.root / "job/latest", 100)
    systemd.systemctl("start", "hermes-units-gc")
    assert result_of(systemd, "hermes-units-gc") == "success"
    assert not (systemd.root / "job").exists()


def test_the_hardening_confines_the_worker_and_the_run_still_works(root, install):
    root.init_git()
    probe = "grep NoNewPrivs /proc/self/status; test -w /etc || echo read-only; echo more >> hello.txt"
    assert root.run(probe).stdout == "NoNewPrivs:\t0\n"
    install(root, TEMPLATES / "examples/hermes-run-.service.d/hardening.conf")
    done = root.run(probe, "--verify", "! test -w /etc", "--require-changes")
    assert (done.returncode, done.stdout) == (0, "NoNewPrivs:\t1\nread-only\n"), done.stderr
    assert root.run("mkfifo q; cat q", "--idle", 4).returncode == 124
    assert f"opening FIFO {root.repo}/q" in json.dumps(root.summary()["snapshot"])


def test_a_drop_in_that_cuts_the_exec_step_off_from_systemd_is_named_as_the_cause(root, install):
    install(root, root.write("hermes-run-job-.service.d/test.conf", "[Service]\nRestrictAddressFamilies=AF_INET\n"))
    done = root.run("touch ran")
    assert done.returncode == 69
    assert "must allow AF_UNIX" in done.stderr
    assert not (root.repo / "ran").exists()


def test_a_drop_in_can_single_out_one_name(root, install):
    install(root, root.write("hermes-run-nightly-.service.d/test.conf", "[Service]\nLimitNOFILE=77\n"))
    assert [root.run("ulimit -n", name=name).stdout == "77\n" for name in ("nightly", "other")] == [True, False]
