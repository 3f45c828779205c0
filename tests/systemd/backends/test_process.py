"""The process backend: its reaper, and the loss of its processes or its files."""

import os
import shutil
import signal

import pytest

from tests.harness import AWAIT_GO, install_executables, is_alive, pid_of, processes_with, wait_for


def test_the_reapers_deadline_does_not_count_the_exec_step(process):
    install_executables(build := process.base / "build")
    step = build / "hermes_units/execstep.py"
    # It takes longer to load than the deadline and the 2 s that the reaper adds to it.
    step.write_text(f'if __name__ == "__main__": __import__("time").sleep(6)\n{step.read_text()}')
    assert process.run("true", "--timeout", 3, env={"PATH": f"{build}:{process.env['PATH']}"}).returncode == 0


def test_a_killed_reaper_costs_neither_the_run_nor_its_exit_status(process):
    run_id = process.detach(f"setsid sleep 300 & {AWAIT_GO}; exit 3")
    os.kill(pid_of("hermes-reaper", run_id), signal.SIGKILL)
    process.write("go", "")
    assert process.cli("wait", run_id).returncode == 3
    assert process.summary()["leftovers_killed"] == 1


def test_with_both_its_processes_killed_the_next_command_ends_what_is_left(process):
    run_id = process.detach(f"setsid sleep 300 & {AWAIT_GO}")
    process.await_output("up")
    worker, both = process.json("show", run_id)["pid"], (process.watchdog_pid(run_id), pid_of("hermes-reaper", run_id))
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in both:
            os.kill(pid, number)
    process.write("go", "")
    wait_for(lambda: not is_alive(worker))
    assert process.leftovers()
    assert process.cli("wait", run_id).returncode == 125
    assert process.leftovers() == []


def test_with_both_killed_a_command_that_is_yet_to_start_is_ended_too(process):
    run_id = process.detach(AWAIT_GO, "--verify", "true")
    with process.verify_held_up(run_id, "defaults"):
        both = process.watchdog_pid(run_id), pid_of("hermes-reaper", run_id)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in both:
                os.kill(pid, number)
        wait_for(lambda: not any(map(is_alive, both)))
    assert process.cli("wait", run_id).returncode == 125
    assert processes_with("cmdline", run_id) == []


def test_a_sigterm_to_every_process_of_a_run_is_a_stop(process):
    run_id = process.detach("echo up; exec sleep 300")
    process.await_output("up")
    watchdog, worker = process.watchdog_pid(run_id), process.json("show", run_id)["pid"]
    os.kill(watchdog, signal.SIGSTOP)
    for pid in (watchdog, pid_of("hermes-reaper", run_id), worker):
        os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not is_alive(worker))
    os.kill(watchdog, signal.SIGCONT)
    assert process.json("wait", run_id)["runs"][0]["outcome"] == "stopped"


@pytest.mark.parametrize(("command", "status"), [("wait", 3), ("stop", 143)])
def test_the_process_backend_outlives_its_runtime_directory(process, command, status):
    run_id = process.detach(f"{AWAIT_GO}; exit 3")
    wait_for((process.root / "job" / run_id / "state.json").exists)
    shutil.rmtree(f"/run/hermes-units/runs/{run_id}")
    if command == "wait":
        process.write("go", "")
    assert process.json(command, run_id)["runs"][0]["exit_status"] == status
