"""Slots, the queue, batches, shared checkouts and retries."""

import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import pytest

from hermes_units.system import files
from tests.harness import files_with, processes_with, wait_for

UNTIL_GO = "echo up; until [ -e go ]; do sleep 0.1; done"
ONE = ("--max-concurrent", 1)


def queue_services(host):
    return processes_with("cmdline", f"/queues/{files.key_of(host.root)}")


def outcomes(host):
    return {run["name"]: run["outcome"] for run in host.json("list", "--limit", 0)["runs"][::-1]}


def test_runs_beyond_the_cap_wait_in_order_at_no_cost(host):
    host.detach(UNTIL_GO, *ONE, name="first")
    ids = [
        host.detach(f"echo {name} >> order", *ONE, "--timeout", 5, name=name, env={"MY_KEY": "queued-secret"})
        for name in "abcd"
    ]
    client = host.spawn("run", "--name", "e", *ONE, "--", "echo", "last")
    assert "is queued, number 5 in the pool default" in client.stderr.readline()
    assert outcomes(host) == {"first": "running"} | dict.fromkeys("abcde", "queued")
    assert ([pid for run_id in ids for pid in processes_with("cmdline", run_id)], len(queue_services(host))) == ([], 1)
    assert files_with(host.root, "queued-secret") == set()
    assert host.run("true", name="a").returncode == 2
    assert host.run("true", "--pool", "other", *ONE, name="elsewhere").returncode == 0
    stopped = host.json("stop", "c")["runs"][0]
    assert (stopped["outcome"], stopped["started_at"], stopped["killed"]) == ("stopped", None, False)
    wait_for(lambda: host.json("show", "first")["duration_s"] > 6)
    host.write("go", "")
    assert (client.communicate()[0], client.returncode) == ("last\n", 0)
    assert (host.repo / "order").read_text() == "a\nb\nd\n"
    assert host.cli("wait", "a", "b", "d").returncode == 0
    wait_for(lambda: not queue_services(host), "the queue service to leave")


def test_a_pools_cap_comes_from_the_config(root):
    root.configure("max_concurrent = 5\n[pools.night]\nmax_concurrent = 1\n")
    for name in "ab":
        root.detach("sleep 300", "--pool", "night", name=name)
    assert outcomes(root) == {"a": "running", "b": "queued"}
    refused = root.run("true", "--pool", "night", "--scope")
    assert (refused.returncode, "cannot queue" in refused.stderr, (root.root / "job").exists()) == (2, True, False)


def test_a_signal_takes_a_foreground_run_out_of_the_queue(host):
    host.detach("sleep 300", *ONE, name="first")
    client = host.spawn("run", "--name", "job", *ONE, "--", "true")
    client.stderr.readline()
    client.send_signal(signal.SIGINT)
    assert (client.wait(60), host.summary()["started_at"]) == (130, None)


def test_the_gates_are_checked_again_when_the_turn_comes(host):
    host.write("ok", "")
    host.detach(f"{UNTIL_GO}; rm ok", *ONE, name="first")
    host.detach("touch ran", *ONE, "--preflight", "test -e ok")
    host.write("go", "")
    assert host.cli("wait", "job").returncode == 69
    assert (host.summary()["outcome"], (host.repo / "ran").exists()) == ("not-started", False)
    assert "preflight failed" in host.summary()["reason"]


def test_a_pause_holds_the_queue_until_the_sentinel_is_gone(user):
    user.detach(UNTIL_GO, *ONE, name="first")
    client = user.spawn("run", "--name", "job", *ONE, "--", "true")
    client.stderr.readline()
    sentinel = user.write(user.home / ".local/state/hermes-units/ESTOP", "")
    user.write("go", "")
    wait_for(lambda: "paused by" in client.stderr.readline())
    user.cli("wait", "first")
    with pytest.raises(Exception, match="timed out"):
        client.wait(2.5)
    assert outcomes(user)["job"] == "queued"
    sentinel.unlink()
    assert client.wait(60) == 0


def test_killing_the_watchdog_and_the_queue_service_strands_nothing(host):
    first = host.detach("sleep 300", *ONE, name="first")
    host.detach("touch ran", *ONE)
    os.kill(queue_services(host)[0], signal.SIGKILL)
    host.lose_watchdog(first)
    wait_for((host.repo / "ran").exists, "the queue to move with no command of ours")
    assert host.cli("wait", "job").returncode == 0


def test_a_queue_service_that_a_recovery_has_started_ends_at_sigterm(process):
    first = process.detach("sleep 300", *ONE, name="first")
    process.detach(UNTIL_GO, *ONE, name="second")
    process.detach("true", *ONE)
    os.kill(queue_services(process)[0], signal.SIGKILL)
    process.lose_watchdog(first)
    process.await_output("up", "second")
    os.kill(queue_services(process)[0], signal.SIGTERM)
    wait_for(lambda: not queue_services(process), "the queue service to end")


def test_a_queue_service_ends_at_sigterm_although_its_client_blocks_that(process):
    process.detach(UNTIL_GO, *ONE, name="first")
    process.detach("true", *ONE, preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]))
    os.kill(queue_services(process)[0], signal.SIGTERM)
    wait_for(lambda: not queue_services(process), "the queue service to end")


def test_after_all_our_processes_died_the_next_command_restarts_the_queue(make_host):
    host = make_host("process")
    first = host.detach("echo up; exec sleep 300", *ONE, name="first")
    host.await_output("up", "first")
    host.detach("touch ran", *ONE)
    ours = [*queue_services(host), *processes_with("cmdline", f"/runs/{first}")]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in ours:
            os.kill(pid, number)
    wait_for(lambda: not queue_services(host) and not processes_with("cmdline", f"/runs/{first}"))
    assert outcomes(host)["first"] == "unknown"
    wait_for((host.repo / "ran").exists)
    assert host.cli("wait", "job").returncode == 0


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("mode", "killing"), [("root", False), ("user", True), ("process", True)])
@pytest.mark.xdist_group("heavy")
def test_a_hundred_runs_from_twenty_clients_each_run_once_within_the_cap(make_host, mode, killing):
    host, chance = make_host(mode), random.Random(6)
    # A mark at the start, and one at the end however it comes. It is made with one write.
    script = "trap '' TERM; echo +$0 >> marks; sleep 0.2; echo -$0 >> marks"

    def submit(number):
        flags = ["--name", f"n{number}", "--batch", "all", "--max-concurrent", 4, "--progress", "log"]
        client = host.spawn("run", *flags, *(["--detach"] if number % 10 else []), "--", "sh", "-c", script, number)
        if number % 10 or not killing:
            assert client.wait() in ((0, 69) if killing else (0,)), client.stderr.read()
        else:
            wait_for((host.root / f"n{number}/latest").is_symlink)
            client.kill()

    def kill_one_of_ours():
        watchdogs = [
            pid for run in host.root.glob(".pools/default/slots/*") for pid in processes_with("cmdline", run.name)
        ]
        watchdogs = set(watchdogs) & set(processes_with("comm", "hermes-watchdog"))
        with suppress(IndexError, ProcessLookupError):
            os.kill(chance.choice([*watchdogs, *queue_services(host)]), signal.SIGKILL)

    with ThreadPoolExecutor(20) as clients:
        submissions = [clients.submit(submit, number) for number in range(100)]
        for count in range(20 if killing else 0):
            wait_for(lambda count=count: len(list(host.root.glob("n*/summary.env"))) >= 4 * count + 1, timeout=300)
            time.sleep(chance.random() / 4)
            kill_one_of_ours()
    for submission in submissions:
        submission.result()
    runs = json.loads(host.spawn("wait", "--batch", "all", "--json").communicate()[0])["runs"]
    marks = (host.repo / "marks").read_text().split()
    assert max(accumulate(1 if mark[0] == "+" else -1 for mark in marks)) in (2, 3, 4)
    assert len(runs) == 100
    allowed = {"succeeded": [1], "unknown": [0, 1], "not-started": [0]} if killing else {"succeeded": [1]}
    for run in runs:
        assert marks.count(f"+{run['name'][1:]}") in allowed[run["outcome"]], run
    assert sum(run["outcome"] == "succeeded" for run in runs) >= 70


def test_a_batch_is_listed_waited_for_rerun_and_stopped(host):
    host.run("true", name="other")
    for name, script in (("good", "echo >> good"), ("bad", "test -e fixed")):
        host.detach(script, "--batch", "night", name=name)
    waited = host.cli("wait", "--batch", "night")
    assert (waited.returncode, sorted(waited.stdout.splitlines()[-1].split(", "))) == (1, ["1 failed", "1 succeeded"])
    assert len(host.json("list", "--batch", "night")["runs"]) == 2
    host.write("fixed", "")
    assert host.cli("rerun", "--batch", "night", "--outcome", "failed").returncode == 0
    assert (host.cli("wait", "--batch", "night").returncode, (host.repo / "good").read_text()) == (0, "\n")
    for name in "abc":
        host.detach("sleep 300", "--batch", "long", *ONE, name=name)
    stopped = host.json("stop", "--batch", "long")["runs"]
    assert [(run["outcome"], run["killed"]) for run in stopped] == [
        ("stopped", True),
        ("stopped", False),
        ("stopped", False),
    ]
    assert "choose from long, night" in host.cli("wait", "--batch", "nope").stderr


def test_two_runs_in_one_working_tree_are_warned_and_lock_repo_queues(host):
    host.init_git(**{"sub/file": ""})
    first = host.detach(UNTIL_GO, name="first")
    second = host.run("true", "--repo", "sub", name="second")
    assert first in second.stderr
    host.detach("true", "--lock-repo", name="third")
    assert outcomes(host)["third"] == "queued"
    host.write("go", "")
    assert host.cli("wait", "first", "third").returncode == 0
    assert host.summary("second")["id"] in host.summary("first")["warnings"][0]
    assert first in host.summary("second")["warnings"][0]
    assert host.summary("third")["warnings"] == []


def test_a_worktree_is_kept_only_if_it_changed(host):
    host.init_git()
    for name, script in (("edit", "echo hello > hello.txt"), ("idle", "true"), ("add", "touch new")):
        host.detach(script, "--worktree", "--batch", "b", "--max-concurrent", 2, name=name)
    edit, idle, add = host.json("wait", "--batch", "b")["runs"]
    assert (Path(edit["worktree"]["path"]) / "hello.txt").read_text() == "hello\n"
    assert (edit["changed_files"], add["changed_files"], idle["worktree"], edit["warnings"]) == (
        ["hello.txt"],
        ["new"],
        None,
        [],
    )
    assert host.git("branch", "--format=%(refname:short)").split() == [
        add["worktree"]["branch"],
        edit["worktree"]["branch"],
        "main",
    ]
    assert host.git("status", "--porcelain") == ""


def test_only_a_run_that_did_nothing_is_retried(host):
    host.configure("retry_delay = 0.2")
    host.detach(UNTIL_GO, *ONE, name="first")
    fails_second_and_third_time = "echo >> tries; [ $(wc -l < tries) != 2 -a $(wc -l < tries) != 3 ]"
    flags = [*ONE, "--retries", 5, "--preflight", fails_second_and_third_time]
    client = host.spawn("run", "--name", "job", *flags, "--", "sh", "-c", "echo ran; exit 3")
    client.stderr.readline()
    host.write("go", "")
    assert (client.communicate()[0], client.returncode) == ("ran\n", 3)
    attempts = host.json("list", "--name", "job")["runs"][::-1]
    assert [(run["attempt"], run["outcome"]) for run in attempts] == [
        (1, "not-started"),
        (2, "not-started"),
        (3, "failed"),
    ]
    assert [run["next_attempt"] for run in attempts] == [attempts[1]["id"], attempts[2]["id"], None]
    assert host.cli("wait", attempts[0]["id"]).returncode == 3
    host.lose_watchdog(host.detach("sleep 300", "--retries", 5))
    assert (host.cli("wait", "job").returncode, host.summary()["next_attempt"]) == (125, None)


def test_a_run_cannot_queue_behind_its_own_parent(root):
    result = root.run("hermes-units run --max-concurrent 1 -- true", *ONE)
    assert (result.returncode, "cannot queue because of its parent" in result.stderr) == (2, True)


def test_a_secret_looking_variable_that_spells_a_tag_or_a_path_breaks_neither(host):
    host.init_git()
    options = {"env": {"PROJECT_KEY": "payments"}}
    flags = [*ONE, "--pool", "payments", "--batch", "payments"]
    host.detach(UNTIL_GO, *flags, name="first", **options)
    host.detach("echo $PROJECT_KEY; touch made; exit 3", *flags, "--worktree", name="payments", **options)
    assert outcomes(host) == {"first": "running", "payments": "queued"}
    host.write("go", "")
    assert host.cli("wait", "--batch", "payments").returncode == 3
    summary = host.summary("payments")
    assert (summary["pool"], summary["last_output"]) == ("payments", ["[masked:PROJECT_KEY]"])
    assert Path(summary["worktree"]["path"], "made").exists() and Path(summary["diff"]).exists()
