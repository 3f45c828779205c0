"""`doctor`. Each finding is really caused, and where it is an error, a plain `run` is shown to fail."""

import json
import os
import pwd
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harness import altered_build, is_alive, wait_for

CANARIES = ("canary-deadline", "canary-stall", "canary-tree", "canary-journal")


def sh(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout.strip()


class Report:
    def __init__(self, host, *flags, prefix=(), **options):
        result = host.call(*prefix, "hermes-units", "doctor", "--json", *flags, **options)
        assert result.stdout, result.stderr
        self.findings = json.loads(result.stdout)["findings"]
        self.errors = [each["check"] for each in self.findings if each["severity"] == "error"]
        assert (result.returncode, result.stderr) == (1 if self.errors else 0, "")
        assert all(each["remedy"] for each in self.findings if each["severity"] in ("warning", "error"))

    def said(self, severity, check):
        found = (each for each in self.findings if (each["severity"], each["check"]) == (severity, check))
        return " ".join(f"{each['evidence']}; {each['remedy']}" for each in found)


def hiding(*paths):
    """A prefix that runs a command where these directories are empty."""
    mounts = "".join(f"mount -t tmpfs tmpfs {path}; " for path in paths)
    return ("unshare", "--mount", "sh", "-ec", mounts + 'exec "$@"', "sh")


def drop_in(undo, folder, name, text):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    undo(f"rm {path}")


def test_a_missing_library_is_an_error(root):
    prefix = hiding("/usr/lib/python3/dist-packages/pystemd")
    assert "pystemd" in Report(root, prefix=prefix).said("error", "libraries")
    assert root.call(*prefix, "hermes-units", "run", "--", "true").returncode == 69


def test_a_tripped_breaker_is_a_warning(root):
    breaker = {"failures": 3, "cause": "auth", "probe": "some-run"}
    root.write(root.root / ".pools/night/ledger.json", json.dumps({"breaker": breaker}))
    said = Report(root).said("warning", "pool")
    assert "night holds its queue: 3 runs in a row" in said
    assert "hermes-units resume" in said


def test_a_sound_host_has_no_error_and_its_canaries_leave_nothing(host):
    host.configure('[[hooks]]\ncommand = ["touch", "fired"]\nevents = ["start", "finish"]')
    report = Report(host, "--deep")
    assert report.errors == []
    for check in ("config", "systemd", "bus", "cgroup", "journal", "journal-access", "work-root", "pause", *CANARIES):
        assert report.said("ok", check), report.findings
    assert "no `hermes`" in report.said("warning", "hermes")
    assert (host.root.exists(), list(host.repo.iterdir())) == (False, [])
    assert "doctor-" not in str([os.readlink(link) for link in host.home.glob(".local/state/hermes-units/.roots/*")])


def test_the_trees_canary_fails_where_a_child_survives(make_host):
    host = make_host("process")
    blind = """
def descendants(root, _all=descendants):
    '''Overlooks those that ignore SIGTERM.'''
    ignored = {pid: read_proc(f"/proc/{pid}/status").partition("SigIgn:")[2][:17] or "0" for pid in _all(root)}
    return [pid for pid, mask in ignored.items() if not int(mask, 16) & 1 << signal.SIGTERM - 1]"""
    build = altered_build(host.base / "build", "system/procs.py", blind)
    report = Report(host, "--deep", env={"PATH": f"{build}:{host.env['PATH']}"})
    survivor = re.match(r"pid (\d+) outlived", report.said("error", "canary-tree"))
    assert survivor, report.findings
    wait_for(lambda: not is_alive(int(survivor[1])), "the doctor's kill")


def test_the_text_form_gives_severity_evidence_and_remedy(root):
    result = root.cli("doctor")
    assert (result.returncode, "\x1b" in result.stdout) == (0, False)
    assert "warning  hermes " in result.stdout
    assert "-> install Hermes Agent" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("0 errors, ")


def test_the_controllers_finding_agrees_with_run(systemd):
    warned = "--memory-max" in Report(systemd).said("warning", "controllers")
    assert systemd.run("true", "--memory-max", "1G").returncode == (2 if warned else 0)
    systemd.configure('memory_max = "1G"')
    assert Report(systemd).errors == (["limits"] if warned else [])


@pytest.mark.parametrize(
    ("config", "said"),
    [("timeout = = 3", "line 2"), ("timeuot = 3", "did you mean timeout?"), ('env_file = ["/absent"]', "/absent")],
)
def test_a_broken_config_is_a_finding(root, config, said):
    root.configure(config)
    report = Report(root)
    assert (report.errors, root.run("true").returncode) == (["config"], 2)
    assert said in report.said("error", "config")
    assert str(root.root) in report.said("ok", "work-root")


def test_a_broken_job_is_a_warning(root):
    root.write(root.home / ".config/hermes-units/jobs/nightly.toml", "idle = 'soon'")
    report = Report(root)
    assert (report.errors, "nightly.toml" in report.said("warning", "job")) == ([], True)


@pytest.mark.parametrize("spoil", ["touch runs", "mkdir -m 777 runs", "mkdir runs", "chmod 555 ."])
def test_an_unusable_work_root(user, spoil):
    sh(f"cd {user.base}; {spoil}")
    assert (Report(user).errors, user.run("true").returncode) == (["work-root"], 2)


@pytest.mark.parametrize(("size", "severity", "status"), [("1M", "error", 69), ("100M", "warning", 0)])
def test_a_small_disk(root, size, severity, status):
    disk = ("unshare", "--mount", "sh", "-ec", f'mount -t tmpfs -o size={size},mode=700 x {root.root}; exec "$@"', "sh")
    root.root.mkdir()
    assert str(root.root) in Report(root, prefix=disk).said(severity, "disk")
    assert root.call(*disk, "hermes-units", "run", "--backend", "process", "--", "true").returncode == status


def test_sentinels(user):
    user.write(user.root / "ESTOP", "")
    user.cli("pause", "--hermes", "--reason", "upgrade")
    report = Report(user)
    assert report.errors == []
    assert all(part in report.said("warning", "pause") for part in ("upgrade", f"{user.root}/ESTOP pauses nothing"))
    user.cli("pause")
    report = Report(user, "--deep")
    assert (report.errors, "nothing is proved" in report.said("warning", "canary")) == (["pause"], True)


def test_the_real_hermes_is_examined_in_the_chosen_profile(user):
    hooks = "hooks:\n  pre_tool_call:\n    - command: /bin/true\n"
    user.write(user.home / ".hermes/profiles/coder/config.yaml", hooks)
    env = {"PATH": f"{user.env['PATH']}:/opt/hermes/bin"}
    plain, coder = Report(user, env=env), Report(user, "--profile", "coder", env=env)
    assert "Hermes 0.19.0" in plain.said("ok", "hermes")
    assert ("/bin/true" in str(plain.findings), "/bin/true" in str(coder.findings)) == (False, True)


def test_an_old_script_matters_only_where_it_comes_first(root):
    old = root.write("bin/hermes-worker-run.sh", '#!/bin/bash\n# Replace with hermes-units.\nsetsid "$@"\n')
    old.chmod(0o755)
    first, last = f"{old.parent}:{root.env['PATH']}", f"{root.env['PATH']}:{old.parent}"
    assert str(old) in Report(root, env={"PATH": first}).said("warning", "path")
    assert Report(root, env={"PATH": last}).said("warning", "path") == ""


def test_a_leftover_unit_is_told_from_a_live_run(systemd):
    run_id, unit = systemd.detach("sleep 600"), f"hermes-run-left{os.getpid()}.service"
    manager = ["--user"] if systemd.mode == "user" else []
    env = {"XDG_RUNTIME_DIR": f"/run/user/{systemd.account.pw_uid}"}
    systemd.call("systemd-run", *manager, "--collect", "--unit", unit, "sleep", "600", env=env, check=True)
    try:
        said = Report(systemd, "--work-root", systemd.base / "other").said("warning", "units")
    finally:
        systemd.systemctl("stop", unit)
    assert (unit in said, run_id in said) == (True, False)


def test_an_account_with_no_manager_and_no_linger(make_host):
    bob = make_host("process")
    bob.account = pwd.getpwnam("bob")
    config = bob.configure("")
    report = Report(bob)
    assert "loginctl enable-linger bob" in report.said("warning", "linger")
    for backend, errors, status in (("auto", [], 0), ("systemd", ["bus"], 69)):
        config.write_text(f'backend = "{backend}"')
        assert (Report(bob).errors, bob.run("true").returncode) == (errors, status)


@pytest.mark.parametrize(("hidden", "check"), [("/run/systemd", "systemd"), ("/sys/fs/cgroup", "cgroup")])
def test_a_host_without_systemd_or_cgroup_v2(root, hidden, check):
    assert Report(root, prefix=hiding(hidden)).errors == [check]
    root.configure("").unlink()
    report = Report(root, "--deep", prefix=hiding(hidden))
    assert (report.errors, "process backend" in report.said("warning", check)) == ([], True)
    assert report.said("ok", "canary-tree")


@pytest.mark.exclusive
def test_a_wedged_user_manager_is_an_error_and_no_hang(user):
    pid = int(sh(f"systemctl show -P MainPID user@{user.account.pw_uid}.service"))
    assert pid > 1
    os.kill(pid, signal.SIGSTOP)
    try:
        report = Report(user, "--deep")
    finally:
        os.kill(pid, signal.SIGCONT)
    assert (report.errors, "wedged" in report.said("error", "bus")) == (["bus"], True)
    assert "nothing is proved" in report.said("warning", "canary")


@pytest.mark.exclusive
def test_a_state_directory_that_others_cannot_enter(root, user, undo):
    sh("mkdir -p /var/lib/hermes-units; chmod 700 /var/lib/hermes-units")
    undo("chmod 755 /var/lib/hermes-units")
    assert "chmod 755" in Report(root).said("warning", "pause")
    assert Report(user).errors == ["pause"]


def configure_journald(undo, setting):
    restart = "systemctl reset-failed systemd-journald; systemctl restart systemd-journald; journalctl --flush"
    undo("rm -rf /run/log/journal/*")  # While that is there, the doctor takes the journal for volatile.
    undo(restart)
    drop_in(undo, "/run/systemd/journald.conf.d", "test.conf", f"[Journal]\n{setting}\n")
    sh(restart)


@pytest.mark.exclusive
def test_a_volatile_journal_that_the_account_cannot_read(user, undo):
    configure_journald(undo, "Storage=volatile")
    report = Report(user)
    assert (report.errors, "Storage=persistent" in report.said("warning", "journal")) == ([], True)
    assert "systemd-journal alice" in report.said("warning", "journal-access")


@pytest.mark.exclusive
def test_the_journals_canary_can_fail(root, undo):
    configure_journald(undo, "MaxLevelStore=err")
    assert Report(root, "--deep").errors == ["canary-journal"]


@pytest.mark.exclusive
@pytest.mark.parametrize(
    ("setting", "failing"),
    [
        ("RuntimeMaxSec=infinity", {"canary-deadline"}),
        # pam_systemd moves the worker out of its unit's cgroup, and the watchdog follows it.
        ("User=root\nPAMName=runuser-l", set()),
        ("ExecStartPre=/bin/false", {"canary-deadline", "canary-stall", "canary-tree"}),
    ],
)
def test_a_drop_in_that_breaks_the_promise_fails_its_canary(root, undo, setting, failing):
    undo("systemctl daemon-reload")
    drop_in(undo, "/run/systemd/system/hermes-run-.service.d", "test.conf", f"[Service]\n{setting}\n")
    sh("systemctl daemon-reload")
    # Whether the deadline still reaches a worker that has been moved depends on systemd's version.
    either_way = {"canary-deadline"} if "PAMName" in setting else set()
    assert set(Report(root, "--deep").errors) - either_way == failing
    wait_for(lambda: "doctor-canary" not in root.systemctl("list-units", "--all"), "the canaries' units to go")


@pytest.mark.exclusive
def test_a_drop_in_that_would_break_an_agents_sandbox(systemd, undo):
    systemd.write("bin/codex", "#!/bin/sh\necho codex-cli 0.177.3\n").chmod(0o755)
    env = {"PATH": f"{systemd.repo}/bin:{systemd.env['PATH']}"}
    folder = f"/run/systemd/{'system' if systemd.mode == 'root' else 'user'}/hermes-run-.service.d"
    drop_in(undo, folder, "a.conf", "[Service]\nRestrictNamespaces=yes\nSystemCallFilter=@system-service \\\n @mount\n")
    assert f"RestrictNamespaces= in {folder}/a.conf" in Report(systemd, env=env).said("warning", "codex-sandbox")
    drop_in(undo, folder, "b.conf", "[Service]\nRestrictNamespaces=no\n")
    assert [each for each in Report(systemd, env=env).findings if each["check"].endswith("-sandbox")] == []


@pytest.mark.exclusive
def test_a_drop_in_for_workers_hides_one_of_its_name_for_all_services(root, undo):
    root.write("bin/codex", "#!/bin/sh\necho codex-cli 0.177.3\n").chmod(0o755)
    env = {"PATH": f"{root.repo}/bin:{root.env['PATH']}"}
    drop_in(undo, "/etc/systemd/system/service.d", "a.conf", "[Service]\n")
    drop_in(undo, "/run/systemd/system/hermes-run-.service.d", "a.conf", "[Service]\nRestrictNamespaces=yes\n")
    assert "RestrictNamespaces= in /run/" in Report(root, env=env).said("warning", "codex-sandbox")
