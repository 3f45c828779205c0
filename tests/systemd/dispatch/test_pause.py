"""`pause`, `resume` and `status`."""

import json
import os
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

from hermes_units.core import names
from tests.harness import journal, wait_for

HOST = Path("/var/lib/hermes-units/ESTOP")
UNTIL_GO = "until test -e go; do echo $((n += 1)); sleep 0.05; done"


def own_sentinel(host):
    return host.home / ".local/state/hermes-units/ESTOP"


def outcome(host, name):
    return host.json("show", name)["outcome"]


def with_profiles(host, *profiles):
    for name in profiles:
        host.write(host.home / f".hermes/profiles/{name}/config.yaml", "")
    return host.home / ".hermes"


def test_a_pause_holds_every_work_root_until_resume(user):
    assert user.json("pause", "--reason", "migration")["already_paused"] is False
    again = user.cli("pause", "--reason", "second")
    assert (again.returncode, again.stdout.startswith("Already paused"), "migration" in again.stdout) == (0, True, True)
    elsewhere = {"HERMES_WORK_ROOT": str(user.base / "other"), "XDG_STATE_HOME": str(user.base / "state")}
    for result in (user.run("touch ran", env=elsewhere), user.call("hermes-worker-run", "--", "touch", "ran")):
        assert (result.returncode, "reason: migration" in result.stderr) == (75, True)
    assert not (user.repo / "ran").exists()
    assert [path.name for path in user.root.iterdir()] == ["audit.jsonl"]
    assert user.json("resume")["removed"] == [str(own_sentinel(user))]
    assert user.run("true").returncode == 0
    wait_for(lambda: len(journal(f"HERMES_SENTINEL={own_sentinel(user)}")) == 2, "the pause and the resume on record")


def test_the_pause_is_checked_again_after_a_long_preflight(user):
    client = user.spawn("run", "--name", "job", "--preflight", f"touch began; {UNTIL_GO}", "--", "touch", "ran")
    wait_for((user.repo / "began").exists)
    user.cli("pause", check=True)
    user.write("go", "")
    client.communicate()
    assert (client.returncode, (user.repo / "ran").exists(), (user.root / "job").exists()) == (75, False, False)


def test_running_work_goes_on_and_the_queue_waits(user):
    user.detach(UNTIL_GO, "--max-concurrent", "1", name="first")
    user.detach("touch ran", "--max-concurrent", "1", name="second")
    assert "Still running: 1 run" in user.cli("pause").stdout
    status = user.json("status")
    assert (status["paused"], status["live"]) == (True, {"running": 1, "queued": 1})
    assert status["pools"][0]["hold"] == f"paused by {own_sentinel(user)}"
    user.write("go", "")
    assert user.cli("wait", "first").returncode == 0
    status = user.json("status")
    assert (status["live"], status["recent"]["outcomes"]) == ({"running": 0, "queued": 1}, {"succeeded": 1})
    assert not (user.repo / "ran").exists()
    assert user.cli("resume").returncode == user.cli("wait", "second").returncode == 0
    assert (user.repo / "ran").exists()


def test_stop_running_ends_runs_in_every_work_root_and_keeps_the_queue(user):
    other = ("--work-root", user.base / "other")
    user.detach("sleep 600", "--max-concurrent", "1", name="first")
    user.detach("sleep 600", "--max-concurrent", "1", name="queued")
    user.detach("sleep 600", *other, name="far")
    stopped = user.json("pause", "--stop-running", "--reason", "bad deploy")["stopped"]
    assert sorted(map(names.slug_of, stopped)) == ["far", "first"]
    assert (user.summary("first")["outcome"], "bad deploy" in user.summary("first")["reason"]) == ("stopped", True)
    assert (outcome(user, "queued"), user.leftovers()) == ("queued", [])


def test_hermess_pause_stops_only_the_workers_of_that_home(user):
    root = with_profiles(user, "a", "b")
    for name in ("a", "b"):
        user.detach("sleep 600", "--worker", "hermes", name=name, env={"HERMES_HOME": str(root / "profiles" / name)})
    user.detach("sleep 600", name="plain")
    assert user.cli("pause", "--profile", "a", "--stop-running").returncode == 0
    assert [outcome(user, name) for name in ("a", "b", "plain")] == ["stopped", "running", "running"]
    body = json.loads((root / "profiles/a/ESTOP").read_text())
    assert (body["reason"], datetime.fromisoformat(body["engaged_at"]).utcoffset().seconds) == (None, 0)
    assert [user.cli("status", *flags).returncode for flags in ((), ("-p", "a"), ("-p", "b"))] == [0, 75, 0]
    assert "profile a" in user.cli("resume").stdout
    refused = user.cli("run", "--", "hermes", "-p", "a", "chat", "-Q", "-q", "x")
    assert (refused.returncode, "resume --hermes --profile a" in refused.stderr) == (75, True)


def test_a_misspelt_profile_pauses_nothing(user):
    root = with_profiles(user, "coder")
    for wrong in ("codr", "../x"):
        result = user.cli("pause", "--profile", wrong)
        assert (result.returncode, "choose from default, coder" in result.stderr) == (2, True)
    assert list(root.rglob("ESTOP")) == []


@pytest.mark.parametrize("home", [".", "profiles/a"])
def test_a_shared_sentinel_is_lifted_only_with_all(user, home):
    root = with_profiles(user, "a")
    user.cli("pause", "--hermes", check=True)
    env = {"HERMES_HOME": str(root / home)}
    assert user.run("true", env=env).returncode == 0  # Not a Hermes worker.
    assert user.cli("resume", env=env).returncode == 75
    report = user.json("resume", "--hermes", env=env)
    assert (report["paused"], "--all" in report["holding"][0]["kept_because"]) == (True, True)
    assert user.cli("resume", "--hermes", "--all", env=env).returncode == 0
    assert not (root / "ESTOP").exists()


def test_pause_gives_the_real_path_and_replaces_a_link_that_leads_nowhere(user):
    real = user.write(user.base / "real/config.yaml", "").parent
    user.call("ln", "-s", real, user.home / ".hermes")
    user.call("ln", "-s", user.base / "absent", real / "ESTOP")
    said = user.cli("pause", "--hermes").stdout
    assert (said.startswith("Paused"), f"real path is {real}/ESTOP" in said) == (True, True)
    assert (user.cli("status").returncode, (user.base / "absent").exists()) == (75, False)


def test_a_pause_replaces_a_sentinel_that_would_expire(user):
    sentinel = user.write(user.home / ".hermes/ESTOP", '{"reason": "window", "expires_at": "2001-01-01T00:00:00Z"}')
    assert user.json("pause", "--hermes", "--reason", "incident")["already_paused"] is False
    assert json.loads(sentinel.read_text()).keys() == {"engaged_at", "reason"}


def test_a_pause_that_cannot_be_written_says_so(user):
    user.write(user.home / ".local", "a file")
    result = user.cli("pause")
    assert (result.returncode, "NOT paused" in result.stderr, result.stdout) == (69, True, "")


def test_a_full_disk_does_not_stop_a_pause(user, undo):
    state = user.write(own_sentinel(user).with_name("x"), "").parent
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size=4k,uid={user.account.pw_uid}", "tmpfs", state], check=True)
    undo(f"umount {state}")
    (state / "filler").write_bytes(bytes(4096))
    assert user.cli("pause", "--reason", "disk").returncode == 0
    assert user.run("true").returncode == 75


def test_a_broken_config_does_not_stop_a_pause(user):
    user.detach("sleep 600")
    user.configure("timeout = = 3")
    results = [user.cli(*command) for command in (("pause", "--stop-running"), ("status",), ("resume",))]
    assert [(each.returncode, "config.toml" in each.stderr) for each in results] == [(0, True), (75, True), (0, True)]
    assert user.summary()["outcome"] == "stopped"


def test_the_configs_hermes_home_is_the_one_that_counts(user):
    home = user.write(user.base / "bot/ESTOP", "").parent
    user.configure(f'env = ["HERMES_HOME={home}"]')
    assert user.cli("status").returncode == user.run("true", "--worker", "hermes").returncode == 75


def test_root_leaves_a_sentinel_that_the_homes_owner_can_lift(root, user):
    home = with_profiles(user, "a") / "profiles/a"
    assert root.cli("pause", "--hermes", env={"HERMES_HOME": str(home)}).returncode == 0
    assert (home / "ESTOP").stat().st_uid == user.account.pw_uid
    assert user.cli("resume", "-p", "a").returncode == 0


def test_status_points_out_strays(user):
    root = with_profiles(user, "a")
    strays = [user.root / "ESTOP", root / "profiles/ESTOP", root / "ESTOP.txt", own_sentinel(user).with_name("estop")]
    for path in strays:
        user.write(path, "")
    status = user.json("status")
    assert (status["paused"], {each["path"] for each in status["strays"]}) == (False, set(map(str, strays)))
    assert user.run("touch ran", "--worker", "hermes").returncode != 75
    assert (user.repo / "ran").exists()


def test_resume_resets_a_tripped_breaker(user):
    breaker = {"failures": 3, "cause": "auth", "delay": 1800, "tripped_at": time.time()}
    user.write(user.root / ".pools/night/ledger.json", json.dumps({"breaker": breaker}))
    user.detach("true", "--pool", "night")
    status = user.cli("status")
    assert (status.returncode, "3 runs in a row failed" in status.stdout, outcome(user, "job")) == (0, True, "queued")
    assert user.json("resume")["breakers"] == ["night"]
    assert user.cli("wait", "job").returncode == 0
    assert user.json("status")["pools"] == []


def test_status_reads_only_the_latest_of_10000_runs(root):
    root.run("true")
    summary = root.summary()
    for number in range(10_000):
        name = f"old-{number % 100}"
        folder = root.root / name / names.new_id(name, time.time() - number, os.urandom(4))
        folder.mkdir(parents=True)
        (folder / "summary.json").write_text(json.dumps(summary))
    trace = root.base / "trace"
    result = root.call("strace", "--seccomp-bpf", "-f", "-e", "openat", "-o", trace, "hermes-units", "status", "--json")
    assert json.loads(result.stdout)["recent"] == {"hours": 24, "complete": False, "outcomes": {"succeeded": 1000}}
    assert trace.read_text().count("summary.json") == 1000


@pytest.mark.exclusive
@pytest.mark.parametrize("before", ["true", "mkdir -m 700 /var/lib/hermes-units"])
def test_the_hosts_pause_holds_every_account_whatever_roots_umask(root, user, undo, before):
    subprocess.run(f"rm -rf {HOST.parent}; {before}", shell=True, check=True)
    undo(f"rm -rf {HOST.parent}")
    assert root.cli("pause", "--reason", "kernel upgrade", umask=0o077).returncode == 0
    for host in (root, user):
        result = host.run("touch ran")
        assert (result.returncode, (host.repo / "ran").exists()) == (75, False)
        assert f"{HOST} (file; reason: kernel upgrade)" in result.stderr
    result = user.cli("resume")
    assert (result.returncode, "sudo hermes-units resume" in result.stdout, HOST.exists()) == (75, True, True)
    assert root.cli("resume").returncode == user.cli("status").returncode == user.run("true").returncode == 0


@pytest.mark.exclusive
def test_root_stops_other_accounts_runs_and_names_their_pauses(root, user, undo):
    state = Path(user.account.pw_dir, ".local/state/hermes-units")
    undo(f"rm -rf {HOST} {state}")
    real_home = {"HOME": user.account.pw_dir}
    user.detach("sleep 600", env=real_home)
    user.cli("pause", env=real_home, check=True)
    assert root.cli("pause", "--stop-running").returncode == 0
    assert user.summary()["outcome"] == "stopped"
    result = root.cli("resume")
    assert (result.returncode, f"Still held: every run of alice, by {state}/ESTOP" in result.stdout) == (0, True)
