"""A command that is in no unit of its account, and so outlasts the manager and the runtime directory."""

import json

import pytest

from tests.harness import wait_for

COMMAND = ("env", "PYTHONPATH=/src", "python3", "-m", "hermes_units")
JOB = """
max_concurrent = 1
[[task]]
name = "first"
command = ["sh", "-c", "touch began; sleep infinity"]
[[task]]
name = "second"
command = ["true"]
"""
STOPS_AFTER_DBUS = (
    "ExecStop=/bin/sh -c 'until [ -e /run/stopped ]; do sleep 0.1; done'",
    "DefaultDependencies=no",
    "Conflicts=shutdown.target",
    "Before=shutdown.target dbus.service dbus.socket",
    "RequiresMountsFor=/src",
)


@pytest.fixture
def machine(boot):
    machine = boot("bookworm-installed")
    machine.systemctl("start", "user@1000")
    machine.write("night.toml", JOB, user="alice")
    return machine


def start_night(machine, *flags):
    # Under a shell, since runuser and nsenter would stop themselves with a child that is stopped.
    client = machine.spawn("sh", "-c", '"$@"; exit', "sh", *COMMAND, "run", "--job", "night.toml", *flags, user="alice")
    wait_for(lambda: machine.exists("/home/alice/began"))
    return client


def stop_the_manager(machine):
    machine.systemctl("stop", "user@1000", "user-runtime-dir@1000")


def second_runs_once_taken_up(machine):
    machine.systemctl("start", "user@1000")
    machine.call(*COMMAND, "queue", "--take-up", user="alice")
    return machine.await_summary("second", user="alice")["outcome"] == "succeeded"


def test_a_queue_that_needs_the_manager_stays_queued_without_it(machine):
    client = start_night(machine, "--backend", "systemd")
    stop_the_manager(machine)
    _, said = client.communicate(timeout=60)
    assert (client.returncode, "stay queued: the user manager" in said) == (69, True), said
    assert second_runs_once_taken_up(machine)


def test_a_waiting_command_takes_its_queue_up_under_the_next_manager(machine):
    client = start_night(machine, "--json")
    pid = machine.out("pgrep", "--oldest", "--uid", "alice", "--full", "^python3.*night.toml")
    machine.call("kill", "-STOP", pid)
    stop_the_manager(machine)
    machine.systemctl("start", "user@1000")
    machine.call("kill", "-CONT", pid)
    printed, said = client.communicate(timeout=60)
    assert [run["outcome"] for run in json.loads(printed)["runs"]] == ["stopped", "succeeded"], said


def test_nothing_is_taken_up_late_in_a_shutdown(machine):
    machine.call("systemd-run", *(f"--property={each}" for each in STOPS_AFTER_DBUS), "sleep", "infinity")
    machine.call(*COMMAND, "run", "--job", "night.toml", "--detach", user="alice")
    wait_for(lambda: machine.exists("/home/alice/began"))
    machine.systemctl("poweroff")
    wait_for(lambda: not machine.exists("/run/user/1000/hermes-units") and not machine.succeeds("pgrep", "dbus"))

    waited = machine.call(*COMMAND, "wait", "second", user="alice", check=False)
    assert (waited.returncode, "the host is shutting down" in waited.stderr) == (69, True), waited.stderr

    machine.call("touch", "/run/stopped", check=False)
    machine.await_shutdown()
    machine.cut_power()
    machine.boot()
    assert second_runs_once_taken_up(machine)
