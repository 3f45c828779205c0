"""A host that takes its time to shut down, while the process backend, which is in no unit, still has a queue."""

import json

from tests.harness import wait_for

COMMAND = ("env", "PYTHONPATH=/src", "python3", "-m", "hermes_units")
RUN = (*COMMAND, "run", "--backend", "process", "--max-concurrent", 1, "--detach", "--name")


def until(path):
    return f"until [ -e {path} ]; do sleep 0.1; done"


def test_the_queue_starts_nothing_in_a_shutdown_and_goes_on_after_the_boot(boot):
    machine = boot("bookworm-installed")
    machine.call("systemd-run", "-p", f"ExecStop=/bin/sh -c '{until('/run/stopped')}'", "sleep", "infinity")
    machine.call(*RUN, "first", "--", "sh", "-c", until("/run/go"))
    machine.call(*RUN, "second", "--", "touch", "ran")
    machine.call("systemctl", "poweroff")
    wait_for(lambda: machine.out("systemctl", "is-system-running", check=False) == "stopping")

    machine.call("touch", "/run/go")
    assert machine.await_summary("first")["outcome"] == "succeeded"
    wait_for(lambda: not machine.succeeds("pgrep", "^hermes-"), "our processes to end")
    assert not machine.exists("/root/ran")

    machine.call("touch", "/run/stopped", check=False)
    machine.await_shutdown()
    machine.cut_power()
    machine.boot()
    machine.call(*COMMAND, "queue", "--take-up")
    assert machine.await_summary("second")["outcome"] == "succeeded"
    assert len(json.loads(machine.out(*COMMAND, "list", "--json"))["runs"]) == 2
