"""The real ansible-playbook and systemd-journal-remote, on three hosts. The last test takes one of them away."""

import json
import tomllib
from contextlib import ExitStack

import pytest

from tests.fleet.hosts import NAMES, Fleet, changes, problems
from tests.harness import wait_for
from tests.machine.containers import WORK_ROOTS

REMOTE = ("--journal-dir", "/var/log/journal/remote")
CONFIG = {
    "idle": "7m",
    "lock_repo": False,
    "label": {"team": 'the "night" shift \\ 🌙 $HOME'},
    "pools": {"night": {"max_concurrent": 2, "daily_max_cost": 2.5}},
    "hooks": [{"events": ["stall"], "command": ["logger", "stalled"]}],
}
SETTINGS = {
    "hermes_units_config": CONFIG,
    "hermes_units_jobs": {"hello": {"command": ["echo", "hello"]}},
    "hermes_units_accounts": ["bob"],
    "hermes_units_metrics": True,
}


@pytest.fixture(scope="module")
def fleet(package, tmp_path_factory):
    with ExitStack() as stack:
        fleet = Fleet(stack, tmp_path_factory.mktemp("fleet"), package)
        changed = changes(fleet.play("site", **SETTINGS))
        assert all(changed[name] for name in NAMES)
        yield fleet


def try_a_run(host, user):
    return host.call("hermes-units", "run", "--job", "hello", user=user, check=False)


def test_the_role_sets_every_host_up(fleet):
    for host in fleet.hosts.values():
        assert tomllib.loads(host.out("cat", "/etc/hermes-units/config.toml")) == CONFIG
        assert host.out("loginctl", "show-user", "bob", "--value", "-p", "Linger") == "yes"
        assert host.systemctl("is-active", "hermes-units-metrics.timer") == "active"
        summary = host.json("run", "--job", "hello", user="bob")
        assert (summary["outcome"], summary["backend"]) == ("succeeded", "systemd")


def test_a_pause_holds_on_every_host_and_a_second_pass_changes_nothing(fleet):
    reason = '--don\'t start; $HOME `id` is "full"'
    assert changes(fleet.play("pause", reason=reason)) == dict.fromkeys(NAMES, 1)
    assert changes(fleet.play("pause")) == dict.fromkeys(NAMES, 0)
    assert changes(fleet.play("site", **SETTINGS)) == dict.fromkeys(NAMES, 0)
    for host in fleet.hosts.values():
        for user in WORK_ROOTS:
            refused = try_a_run(host, user)
            assert (refused.returncode, refused.stdout, reason in refused.stderr) == (75, "", True)
    assert changes(fleet.play("resume")) == dict.fromkeys(NAMES, 1)
    assert [try_a_run(host, "alice").stdout for host in fleet.hosts.values()] == ["hello\n"] * 3


def test_a_pause_can_stop_what_runs_and_resume_names_what_is_still_paused(fleet):
    north, south = fleet.hosts["north"], fleet.hosts["south"]
    north.detach("busy", "sleep 300", user="alice")
    fleet.play("pause", stop_running=True)
    assert north.await_summary("busy", "alice")["outcome"] == "stopped"
    north.call("hermes-units", "pause", user="alice")
    south.sh("cd /var/lib/hermes-units; rm ESTOP; mkdir -p ESTOP/full")

    resumed = fleet.play("resume", check=False)

    north.call("hermes-units", "resume", user="alice")
    south.call("rm", "-r", "/var/lib/hermes-units/ESTOP")
    assert resumed.returncode != 0
    assert problems(resumed) == {
        "north": f"STILL PAUSED by {WORK_ROOTS['alice']}/ESTOP",
        "south": "STILL PAUSED by /var/lib/hermes-units/ESTOP",
    }


def test_a_host_that_cannot_be_paused_is_named(fleet):
    fleet.hosts["south"].call("mv", "/usr/bin/hermes-units", "/root/away")
    paused = fleet.play("pause", "--limit", "south", check=False)
    fleet.hosts["south"].call("mv", "/root/away", "/usr/bin/hermes-units")
    assert paused.returncode != 0
    assert "not found" in problems(paused)["south"]


def test_a_bad_config_never_reaches_a_host_and_an_error_of_doctors_fails_the_play(fleet):
    def play(task, **settings):
        return fleet.play("site", "--limit", "south", "--start-at-task", task, check=False, **settings)

    refused = play("Write the host's config", hermes_units_config={"idel": "5m"})
    assert (refused.returncode, "did you mean idle?" in refused.stdout) == (2, True)
    assert tomllib.loads(fleet.hosts["south"].out("cat", "/etc/hermes-units/config.toml")) == CONFIG

    fleet.hosts["south"].write(".config/hermes-units/config.toml", "timeout = soon", user="bob")
    examined = play("Run doctor as root and as each account", **SETTINGS)
    fleet.hosts["south"].call("rm", ".config/hermes-units/config.toml", user="bob")
    assert (examined.returncode, "is not valid TOML" in examined.stdout) == (2, True)


def test_a_lost_host_is_explained_on_the_collector_and_reported_by_the_playbooks(fleet):
    collector, north = fleet.collector, fleet.hosts["north"]

    def outcomes(*flags):
        return {run["id"]: run["outcome"] for run in collector.json("list", *REMOTE, *flags)["runs"]}

    elsewhere = fleet.hosts["south"].detach("fine", "true")
    stalls = [north.detach("stuck", "echo last words; sleep 300", "--idle", 2, user=user) for user in WORK_ROOTS]
    wait_for(lambda: [outcomes().get(each) for each in (elsewhere, *stalls)] == ["succeeded", "stalled", "stalled"])
    silent = north.detach("silent", "sleep 300", "--timeout", 60, "--kill-after", 1)
    wait_for(lambda: outcomes().get(silent) == "running", "the start to reach the collector")

    north.down()

    assert {silent, *stalls} <= outcomes("--host", "north").keys()
    assert elsewhere not in outcomes("--host", "north")
    for run_id in stalls:
        story = collector.out("hermes-units", "postmortem", *REMOTE, run_id)
        assert [words for words in ("stalled", "idle 2s", "north", "last words") if words not in story] == []
    for playbook, status in (("pause", 75), ("resume", 0)):
        result = fleet.play(playbook, check=False)
        assert result.returncode != 0
        assert problems(result) == {"north": "UNREACHABLE, so its state is unknown"}
        assert [try_a_run(fleet.hosts[name], "root").returncode for name in ("collector", "south")] == [status] * 2
    wait_for(lambda: outcomes()[silent] == "unknown", "the silent run to read unknown", timeout=400)
    assert '"unknown"' in json.dumps(collector.json("postmortem", *REMOTE, silent))
