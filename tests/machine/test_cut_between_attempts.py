"""A power cut in the instant between the queueing of a run's next attempt and the run's own summary."""

import json

import pytest

COMMAND = ("env", "PYTHONPATH=/opt", "python3", "-m", "hermes_units")
KEY = "made-up-0123456789abcdef"
# The watchdog stands still just before it writes such a file. The worker asks for that, in tmpfs.
HALT = """
import os, sys, signal
def halt(event, args):
    if event == "os.rename" and "{}" in str(args[1]) and os.path.exists("/run/halt"):
        os.mkdir("/run/halted")
        signal.pause()
sys.addaudithook(halt)
"""


@pytest.mark.parametrize(("file", "second"), [("/waiting/", "not-started"), ("/summary.env", "succeeded")])
def test_the_verdict_stands_and_leads_to_the_next_attempt(boot, file, second):
    machine = boot("bookworm-installed")
    machine.sh("cp -r /src/hermes_units /opt; cat >>/opt/hermes_units/__init__.py", input=HALT.format(file))
    machine.sh("git init -q repo; git -C repo -c user.name=a -c user.email=a@example.org commit --allow-empty -m a")
    flags = "--repo", "repo", "--worktree", "--continues", 1, "--verify", "echo $DEPLOY_TOKEN; test -e second"
    script = "[ -e first ] && touch second || touch first /run/halt"
    run = (*COMMAND, "run", "--detach", "--name", "job", *flags, "--", "sh", "-c", script)
    first_id = machine.out("env", f"DEPLOY_TOKEN={KEY}", *run)
    machine.sh("until [ -e /run/halted ]; do sleep 0.1; done", timeout=120)

    machine.cut_power()
    machine.boot()
    machine.call(*COMMAND, "queue", "--take-up")
    machine.call(*COMMAND, "wait", "job", check=False)
    first, last = (json.loads(machine.out(*COMMAND, "show", "--json", run)) for run in (first_id, "job"))
    assert (first["outcome"], first["next_attempt"], last["outcome"]) == ("incomplete", last["id"], second)
    handover = json.loads(machine.out("cat", f"/var/lib/hermes-units/job/{first_id}/handover.json"))
    assert handover["verify_output"].strip() == "[masked:DEPLOY_TOKEN]"
