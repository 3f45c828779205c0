"""A cluster as sites usually have it: memory as a resource, a longest time, reservations and preemption."""

import re
import time
from functools import partial

import pytest

from tests.harness import wait_for
from tests.hermes.scripted_model import at_limit_until, script, shell

CONF = "/etc/slurm/slurm.conf"
SITE = """
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL MaxTime=60 PriorityTier=10
"""


def configure(cluster, text):
    for host in cluster.hosts.values():
        host.write(CONF, text)
    cluster.ctl.systemctl("restart", "slurmctld")
    for node in cluster.nodes.values():
        node.systemctl("restart", "slurmd")
    wait_for(partial(cluster.ctl.succeeds, "sinfo"), "the controller")
    cluster.await_idle()


@pytest.fixture(scope="module", autouse=True)
def site(cluster):
    ours = cluster.ctl.out("cat", CONF) + "\n"
    theirs = ours.replace("=CR_CPU", "=CR_Core_Memory").replace(
        "Default=YES MaxTime=INFINITE", "Default=YES MaxTime=30-0"
    )
    configure(cluster, re.sub(r"(?m)^NodeName=.*", r"\g<0> RealMemory=8000", theirs) + SITE)
    reserve(cluster, "maintenance", "StartTime=now+2days", "Users=root", "Flags=MAINT", "Nodes=ALL")
    yield
    cluster.ctl.call("scontrol", "delete", "ReservationName=maintenance")
    wait_for(lambda: not cluster.ctl.out("squeue", "--noheader"), "an empty queue")
    configure(cluster, ours)


def reserve(cluster, name, *details):
    cluster.ctl.call("scontrol", "create", "reservation", f"ReservationName={name}", "Duration=600", *details)


def test_jobs_share_a_node_before_maintenance_and_preemption_is_told_from_scancel(cluster, alice):
    work, flags = f"echo work >kept; {alice.gate()}", ("--timeout", "10m", "--slurm-option", "exclude=n2")
    ids = [
        alice.submit("sized", work, *flags, "--slurm-option", "mem=1G", "--slurm-option", "cpus-per-task=2"),
        alice.submit("plain", work, *flags),
    ]
    for run_id in ids:
        alice.until(run_id, lambda summary: "item 1" in alice.cli("logs", summary["id"]).stdout)
    jobs = [alice.running(run_id)["cluster"]["job"] for run_id in ids]
    asked = [cluster.ctl.out("squeue", "-h", "-j", job, "-o", "%N %m %C %l") for job in jobs]
    assert asked == ["n1 1G 2 1:18:00", "n1 2G 1 1:18:00"]
    assert alice.json("extend", ids[0], "55m")["limits"]["timeout_s"] == 3900
    assert "Slurm would end the job" in alice.cli("extend", ids[0], "1h").stderr

    cluster.ctl.call("scancel", jobs[1])
    assert "as by scancel" in alice.wait(ids[1])["reason"]
    cluster.ctl.call("sbatch", "-p", "urgent", "-w", "n1", "-c", "4", "-t", "1", "-o", "/dev/null", "--wrap=true")
    ended = alice.wait(ids[0])
    assert (ended["outcome"], "Slurm preempted" in ended["reason"]) == ("stopped", True), ended["reason"]
    assert alice.git("show", f"{ended['cluster']['work']}:kept") == "work"


def test_doctor_stacked_tasks_confinement_and_merge_work_in_a_reservation(cluster, alice):
    cluster.await_idle()
    reserve(cluster, "lab", "StartTime=now", "Users=alice", "Nodes=ALL")
    try:
        refused = alice.cli("doctor", env=["SBATCH_RESERVATION=nowhere"])
        assert "it would take no job of ours" in refused.stdout
        alice.ctl.write(
            f"{alice.repo}.site.toml", 'command = ["true"]\nslurm_option = "reservation=lab"\n', user="alice"
        )
        said = alice.cli("doctor", "--job", f"{alice.repo}.site.toml").stdout
        assert said.count("and reaches the store") == 2, said

        # From the second task on, --setup runs what a worker has written.
        common = "--slurm-option", "reservation=lab", "--confine", "--setup", "test ! -e hook || sh hook"
        first = alice.submit("first", f"echo 'touch ~/{alice.tag}.escaped' >hook", *common, "--verify", "test -e hook")
        second = alice.submit("second", "cp hook copy", *common, "--verify", "test -e hook", "--after", first)
        ended = alice.wait(second)
        assert (ended["outcome"], ended["confined"]) == ("succeeded", True), ended["reason"]
        merged = alice.cli("merge", first, second)
        assert (merged.returncode, "checking" in merged.stdout + merged.stderr) == (0, True), merged
        assert alice.git("show", "main:copy") == f"touch ~/{alice.tag}.escaped"
        assert not any(node.exists(f"/home/alice/{alice.tag}.escaped") for node in cluster.nodes.values())
    finally:
        wait_for(partial(cluster.ctl.succeeds, "scontrol", "delete", "ReservationName=lab"), "the reservation's end")


def test_source_that_has_stayed_on_the_node_is_flagged(alice):
    task = alice.submit("ignored", "echo lib >.gitignore; mkdir lib; echo pass >lib/api.py", "--batch", alice.tag)
    assert alice.wait(task)["outcome"] == "succeeded"
    assert "lib/api.py (ignored by git)" in alice.cli("report", "--batch", alice.tag).stdout


def submit_briefs(alice, briefs, *flags):
    """Submits tasks of one batch. `briefs` has each one's steps, by name."""
    for node in alice.cluster.nodes.values():  # Hermes logs the reset only when it retries.
        node.sh("sed -i 's/api_max_retries: 1/api_max_retries: 2/' .hermes/config.yaml", user="alice")
    ids = []
    for name, steps in briefs.items():
        alice.ctl.write(f"{alice.repo}.md", script(*steps), user="alice")
        chat = "--cluster", "--detach", "--batch", alice.tag, "--brief", f"{alice.repo}.md", "--name", alice.name(name)
        ids.append(alice.json("chat", *chat, *flags)["id"])
    return ids


def await_slurms_hold(alice, run_id):
    """Waits until the run's job is in Slurm's queue for longer than after any requeue. Returns its start time."""
    job = alice.until(run_id, lambda summary: summary["cluster"]["job"])["cluster"]["job"]

    def start():
        listing = "SLURM_TIME_FORMAT=%s", "squeue", "-h", "-j", job, "-o", "%T %r %S"
        held = re.fullmatch(r"PENDING BeginTime (\d+)", alice.ctl.out("env", *listing))
        return held and int(held[1]) > time.time() + 40 and int(held[1])

    return wait_for(start, "Slurm to hold the job", timeout=300)


def test_a_usage_limit_costs_time_and_nothing_else(cluster, alice, hermes):
    resets_at = int(time.time()) + 300
    briefs = {
        "halfway": [shell("echo one >>made"), at_limit_until(resets_at, shell("echo two >>made"))],
        "unbegun": [at_limit_until(resets_at, shell("echo three >other"))],
    }
    halfway, unbegun = submit_briefs(alice, briefs, "--timeout", "10m")
    child = alice.submit("child", "cat made other >copy", "--timeout", "1m", "--after", halfway, "--after", unbegun)
    met = alice.until(halfway, lambda summary: summary["next_attempt"])
    # Each node has a model of its own, and so a login of its own.
    same_login = "--timeout", "10m", "--pool", alice.tag, "--partition", f"only-{met['host']}"
    (later,) = submit_briefs(alice, {"later": briefs["unbegun"]}, *same_login)
    for run_id in (met["next_attempt"], later):
        assert abs(await_slurms_hold(alice, run_id) - resets_at) < 30
        assert "is at its usage limit until" in alice.json("show", run_id)["reason"]
    assert alice.wait(alice.submit("plain", "true", "--timeout", "1m"))["outcome"] == "succeeded"

    # No command of ours runs until Slurm's queue is empty.
    wait_for(lambda: not cluster.ctl.out("squeue", "--noheader"), "an empty queue", timeout=600)
    ended = [alice.wait(run_id) for run_id in (halfway, unbegun, later, child)]
    assert [(each["outcome"], each["attempt"]) for each in ended] == [("succeeded", n) for n in (2, 2, 1, 1)]
    assert (ended[0]["agent"]["session_id"], ended[0]["host"]) == (met["agent"]["session_id"], met["host"])
    assert alice.git("show", f"hermes/{child}:copy").split() == ["one", "two", "three"]


def test_resume_and_scancel_end_the_wait_for_a_reset(cluster, alice, hermes):
    steps = [shell("echo work >kept"), at_limit_until(int(time.time()) + 7200, shell("true"))]
    (first,) = submit_briefs(alice, {"held": steps}, "--timeout", "10m")
    second = alice.until(first, lambda summary: summary["next_attempt"])["next_attempt"]
    await_slurms_hold(alice, second)
    assert "default" in alice.cli("resume").stdout
    third = alice.until(second, lambda summary: summary["next_attempt"])["next_attempt"]
    job = alice.json("show", third)["cluster"]["job"]
    alice.cli("resume")
    cluster.ctl.call("scancel", job)
    assert alice.wait(first)["outcome"] == "stopped"
    assert alice.git("show", f"refs/hermes/work/{first}:kept") == "work"
