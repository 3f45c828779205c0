"""A run outlives its watchdog."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.harness import alter_python, is_alive, journal, wait_for

HOLD = "echo up; until [ -e go ]; do sleep 0.05; done"
FINISH = "MESSAGE_ID=2c8e5f41a9b3476f9d60e2b8f1a47c53"


def watching(host, restarts):
    """The pid of the watchdog that has taken the run up after so many restarts."""
    shown = wait_for(lambda: (now := host.json("show", "job"))["pid"] and now["watchdog_restarts"] == restarts and now)
    return host.watchdog_pid(shown["id"])


def test_output_is_whole_and_single_through_two_restarts(systemd):
    script = "import itertools, os\nfor n in itertools.count():\n os.write(1 + (n % 7 == 0), b'%d\\n' % n)\n"
    systemd.write("count.py", script + " if n % 50 == 0 and os.path.exists('go'): exit(3)\n os.sched_yield()")
    out, err = (open(systemd.base / name, "w+") for name in ("out", "err"))  # noqa: SIM115
    client = systemd.spawn("run", "--name", "job", "--", "python3", "count.py", stdout=out, stderr=err)
    systemd.await_output("100\n")
    for restarts in (0, 1):
        os.kill(watching(systemd, restarts), signal.SIGKILL)
    watching(systemd, 2)
    systemd.write("go", "")
    assert client.wait(120) == 3
    logged = sorted(map(int, systemd.log().split()))
    assert logged == list(range(len(logged)))
    passed_on = [[line for line in open(file.name).read().splitlines() if line.isdigit()] for file in (out, err)]  # noqa: SIM115
    assert passed_on == [[str(n) for n in logged if n % 7], [str(n) for n in logged if not n % 7]]
    summary = systemd.summary()
    assert (summary["outcome"], summary["watchdog_restarts"]) == ("failed", 2)
    assert "the watchdog was killed, and systemd started it again" in summary["warnings"][0]
    assert [moment["what"] for moment in summary["timeline"]].count("watchdog restarted") == 2
    assert len(wait_for(lambda: journal(FINISH, f"HERMES_RUN={summary['id']}"))) == 1


def test_a_worker_that_ends_while_it_has_no_watchdog_keeps_its_status_output_and_changes(systemd):
    systemd.init_git()
    run_id = systemd.detach(f"{HOLD}; echo last words; touch made", "--verify", "echo verified")
    watchdog, worker = watching(systemd, 0), systemd.json("show", run_id)["pid"]
    os.kill(watchdog, signal.SIGSTOP)
    systemd.write("go", "")
    wait_for(lambda: not is_alive(worker))
    os.kill(watchdog, signal.SIGKILL)
    assert systemd.cli("wait", run_id).returncode == 0
    assert systemd.log() == "up\nlast words\nverified\n"
    assert systemd.summary()["changed_files"] == ["go", "made"]


def test_verify_is_not_run_twice(systemd):
    run_id = systemd.detach("true", "--verify", f"{HOLD}; exit 4")
    systemd.await_output("up")
    wait_for(lambda: systemd.json("show", run_id)["phase"] == "verifying")
    os.kill(watching(systemd, 0), signal.SIGKILL)
    watching(systemd, 1)
    systemd.write("go", "")
    systemd.cli("wait", run_id)
    assert (systemd.log(), systemd.summary()["reason"]) == ("up\n", "--verify failed: exited with status 4")


def test_a_verify_that_is_starting_waits_for_the_next_watchdog(systemd):
    run_id = systemd.detach(HOLD, "--verify", "echo verified")
    with systemd.verify_held_up(run_id, "defaults"):
        os.kill(first := systemd.watchdog_pid(run_id), signal.SIGKILL)
        wait_for(lambda: not is_alive(first))
    assert (systemd.cli("wait", run_id).returncode, systemd.log()) == (0, "up\nverified\n")


def test_the_new_watchdog_still_judges_and_a_stall_is_still_a_watchdog_failure(systemd):
    script = "n=0; until [ -e go ]; do echo item $((n += 1)); sleep 0.1; done; exec sleep 1000"
    run_id = systemd.detach(script, "--idle", "4")
    os.kill(watching(systemd, 0), signal.SIGKILL)
    watching(systemd, 1)
    systemd.write("go", "")
    assert systemd.cli("wait", run_id).returncode == 124
    assert (systemd.summary()["outcome"], systemd.summary()["watchdog_restarts"]) == ("stalled", 1)
    unit = f"{'USER_' * (systemd.mode == 'user')}UNIT=hermes-watchdog-{run_id}.service"
    wait_for(lambda: journal(unit, "UNIT_RESULT=watchdog"), "the watchdog's failure")


def test_a_frozen_watchdog_is_replaced(systemd):
    systemd.configure("watchdog_sec = 5")
    run_id = systemd.detach(HOLD)
    os.kill(watching(systemd, 0), signal.SIGSTOP)
    wait_for(lambda: systemd.json("show", run_id)["watchdog_restarts"])
    systemd.write("go", "")
    assert systemd.cli("wait", run_id).returncode == 0
    assert "the watchdog stopped answering" in systemd.summary()["warnings"][0]


def test_a_watchdog_that_keeps_dying_ends_the_run_as_unknown(systemd):
    run_id = systemd.detach("trap 'echo bye; exit' TERM; echo up; sleep 1000 & wait")
    for restarts in range(5):
        os.kill(watching(systemd, restarts), signal.SIGKILL)
    assert systemd.cli("wait", run_id).returncode == 125
    assert "had been restarted 4 times" in systemd.summary()["reason"]
    assert systemd.log() == "up\nbye\n"


def test_a_new_watchdog_that_dies_before_it_is_ready_is_started_again_too(systemd):
    once = f"""
import os
if "WATCHDOG_USEC" in os.environ and "SERVICE_RESULT" not in os.environ and os.path.exists("{systemd.repo}/die"):
    os.unlink("{systemd.repo}/die")
    os._exit(1)"""
    alter_python(systemd, once)
    run_id = systemd.detach(HOLD)
    first = watching(systemd, 0)
    mark = systemd.write("die", "")
    os.kill(first, signal.SIGKILL)
    wait_for(lambda: (now := systemd.json("show", run_id))["watchdog_restarts"] or now["outcome"] != "running")
    systemd.write("go", "")
    assert (systemd.cli("wait", run_id).returncode, mark.exists()) == (0, False)


def die_once_at_writing(host, file):
    """Kills the first process that writes such a file once the repo has a file `die`."""
    dying = f"""
import os, sys
def die(event, args):
    if event == "os.rename" and "{file}" in str(args[1]) and os.path.exists("{host.repo}/die"):
        os.unlink("{host.repo}/die")
        os.kill(os.getpid(), 9)
sys.addaudithook(die)"""
    alter_python(host, dying)


def test_a_run_that_a_dying_queue_service_was_ending_needs_no_command(systemd):
    die_once_at_writing(systemd, "/child/child-")
    parent = systemd.detach(f"{HOLD}; touch die; exit 1")
    systemd.detach("true", "--after", parent, name="child")
    systemd.write("go", "")
    wait_for(lambda: not os.listdir(systemd.root / ".live"), "the end of both")
    assert (systemd.summary("child")["outcome"], (systemd.repo / "die").exists()) == ("not-started", False)


@pytest.mark.parametrize("file", ["/run.json", "/waiting/"])
def test_a_watchdog_that_dies_as_it_queues_the_next_attempt_leaves_just_one(systemd, file):
    die_once_at_writing(systemd, file)
    script = "[ -e first ] && touch second || touch first die"
    systemd.cli("wait", systemd.detach(script, "--verify", "test -e second", "--continues", 1))
    wait_for(lambda: not os.listdir(systemd.root / ".live"), "the end of all attempts")
    ends = [json.loads(path.read_text())["outcome"] for path in sorted(systemd.root.glob("job/job-*/summary.json"))]
    assert (ends, (systemd.repo / "die").exists()) == (["incomplete", "succeeded"], False)


def test_a_stop_reaches_the_new_watchdog(systemd):
    run_id = systemd.detach(HOLD)
    os.kill(watching(systemd, 0), signal.SIGKILL)
    assert systemd.json("stop", run_id)["runs"][0]["outcome"] == "stopped"


def test_a_worker_is_ended_when_its_runtime_directory_has_gone_with_its_watchdog(root):
    run_id = root.detach(HOLD)
    watchdog, worker = watching(root, 0), root.json("show", run_id)["pid"]
    os.kill(watchdog, signal.SIGSTOP)
    subprocess.run(["rm", "-r", f"/run/hermes-units/runs/{run_id}"], check=True)
    with suppress(ProcessLookupError):
        os.kill(watchdog, signal.SIGKILL)
    wait_for(lambda: not is_alive(worker))
    assert root.cli("wait", run_id).returncode == 125


@pytest.mark.exclusive
def test_the_pipes_and_the_restart_outlast_a_reexec(systemd):
    run_id = systemd.detach(f"{HOLD}; echo after")
    watchdog = watching(systemd, 0)
    systemd.reexec()
    os.kill(watchdog, signal.SIGSTOP)
    systemd.write("go", "")
    worker = systemd.json("show", run_id)["pid"]
    wait_for(lambda: not is_alive(worker))
    os.kill(watchdog, signal.SIGKILL)
    assert (systemd.cli("wait", run_id).returncode, systemd.log()) == (0, "up\nafter\n")


def test_a_stop_that_comes_between_two_watchdogs_ends_verify_too(root):
    run_id = root.detach("true", "--verify", "echo checking $$; exec sleep 100")
    root.await_output("checking")
    first = root.watchdog_pid(run_id)
    os.kill(first, signal.SIGSTOP)
    stop = root.spawn("stop", run_id)
    wait_for(Path(f"/run/hermes-units/runs/{run_id}/stop").exists)
    os.kill(first, signal.SIGKILL)
    assert stop.wait() == 0
    assert (root.summary()["kind"], is_alive(int(root.log().split()[1]))) == ("stop-command", False)
