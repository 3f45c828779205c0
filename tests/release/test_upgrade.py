"""What the release left behind, over or live, in the hands of the checkout's build."""

import json
import shutil
import time
from pathlib import Path

import pytest

from tests.harness import PATIENCE, is_alive, wait_for
from tests.release.builds import use
from tests.release.contract import CONTRACT, changes, check
from tests.release.runs import HANG, chat, end_in_every_way, entry, install_hermes, lose, outcomes, report, until

ONE = ("--max-concurrent", 1)


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


def series(host):
    """Every sample but the time of day."""
    samples = (sample for metric in report(host, "metrics")["metrics"] for sample in metric["samples"])
    found = {f"{each['name']} {sorted(each['labels'].items())}": each["value"] for each in samples}
    return {key: value for key, value in found.items() if "metrics_timestamp" not in key}


def sample(host, name, pool):
    return series(host)[f"hermes_units_{name} {[('account', host.account.pw_name), ('pool', pool)]}"]


def swept(host):
    """What gc would do inside the work root. The runtime directory is shared with other tests."""
    found = report(host, "gc", "--dry-run")
    assert found["problems"] == []
    removed = {(each["kind"], each["path"]) for each in found["removed"] if each["kind"] in ("log", "run")}
    return removed, {each["id"] for each in found["kept"]}


def add_oom_kill(host):
    """The testbed has no memory controller, so another SIGKILL is relabelled."""
    report(host, "run", "--name", "oom-killed", "--", "sh", "-c", "echo up; kill -KILL $$", status=137)
    summary = host.summary("oom-killed") | {"outcome": "oom-killed", "oom_kills": 1, "memory_peak_bytes": 2**25}
    (host.root / "oom-killed/summary.json").write_text(json.dumps(summary))
    return summary


@pytest.mark.parametrize("mode", ["user", "process"])
def test_old_runs_of_every_outcome_open_whole(make_host, mode, old, new):
    host = use(make_host(mode), old)
    summaries = end_in_every_way(host) | {"oom-killed": add_oom_kill(host)}
    assert [name for name, summary in summaries.items() if summary["outcome"] != name] == []
    host.configure("keep_logs = 0.001\nkeep_summaries = 0.001\n")
    folders = [host.root / name / summary["id"] for name, summary in summaries.items()]
    stored, audit, listed = contents(*folders), host.audit(), report(host, "list")
    counted, to_sweep = series(host), swept(host)
    assert to_sweep[0] and to_sweep[1] == {summaries[name]["id"] for name in ("unknown", "failed")}

    use(host, new)
    assert changes(listed, report(host, "list")) == []
    for name, summary in summaries.items():
        assert changes(summary, report(host, "show", name)) == []
        check("postmortem", explained := report(host, "postmortem", name))
        assert (explained["source"], explained["summary"]["outcome"]) == ("directory", name)
        assert explained["diagnoses"]
        if summary["started_at"]:
            assert host.cli("logs", name).stdout == host.log(name)
    for args in (["list"], ["show", "stalled"], ["postmortem", "stalled"], ["postmortem", "--markdown", "stalled"]):
        result = host.cli(*args)
        assert (result.returncode, "stalled" in result.stdout) == (0, True), result.stderr
    assert changes(counted, series(host)) == []
    assert swept(host) == to_sweep
    assert contents(*folders) == stored

    assert host.cli("rerun", "unknown").returncode == 2
    for name, status in (("failed", 7), ("succeeded", 0)):
        again = report(host, "rerun", name, status=status)
        same = {key: summaries[name][key] for key in ("outcome", "brief", "labels", "batch")}
        # Not idle_s, which follows the phase in which Hermes was last seen.
        same["limits"] = {key: summaries[name]["limits"][key] for key in ("timeout_s", "kill_after_s")}
        assert (changes(same, again), again["id"] != summaries[name]["id"]) == ([], True)
    assert host.audit()[: len(audit)] == audit


def test_gc_spares_an_old_worktree_and_keeps_the_old_totals(user, old, new):
    use(user, old).init_git()
    user.configure("keep_logs = 0.001\nkeep_summaries = 0.001\n")
    commit = "echo one > committed; git add .; git -c user.name=T -c user.email=t@example.invalid commit -qm Work"
    kept = report(user, "run", "--worktree", "--", "sh", "-c", f"{commit}; echo two > loose; exit 7", status=7)
    assert user.run("true", name="retired").returncode == 0
    report(user, "gc")
    assert not (user.root / "retired").exists()
    assert user.run("true", name="expired").returncode == 0
    tree, counted = Path(kept["worktree"]["path"]), series(user)
    work = contents(tree)

    assert [each["id"] for each in report(use(user, new), "gc")["kept"]] == [kept["id"]]
    assert not (user.root / "expired").exists()
    assert changes(counted, series(user)) == []
    assert (contents(tree), work[tree / "loose"]) == (work, b"two\n")
    assert user.git("show", f"{kept['worktree']['branch']}:committed") == "one\n"
    user.git("apply", report(user, "show", kept["id"])["diff"])
    assert [(user.repo / name).read_text() for name in ("committed", "loose")] == ["one\n", "two\n"]


def test_an_old_run_opens_from_the_journal_alone(root, old, new):
    summary = report(use(root, old), "run", "--name", "job", "--", "sh", "-c", "echo why; exit 7", status=7)
    entry(f"HERMES_RUN={summary['id']}", f"MESSAGE_ID={CONTRACT['journal']['finish']}")
    shutil.rmtree(root.root / "job")
    explained = report(use(root, new), "postmortem", summary["id"])
    assert (explained["source"], changes(summary, explained["summary"])) == ("journal", [])


def test_an_old_job_file_means_the_same_and_runs(root, old, new):
    flags = ("--timeout", "1h30m", "--idle", 0, "--label", "team=web", "--env", "GREETING", "--verify", "test -s out")
    flags += ("--pool", "night", *ONE, "--retries", 2, "--progress", "output,files", "--log-max", "2G", "--lock-repo")
    env = {"GREETING": "hello", "API_TOKEN": "tok-8f3a1c9e77d2"}
    job = root.home / ".config/hermes-units/jobs/nightly.toml"
    job.parent.mkdir()
    command = ("sh", "-c", 'echo "$GREETING $0" > out', env["API_TOKEN"])
    assert use(root, old).cli("run", *flags, "--save-job", job, "--", *command, env=env).returncode == 0
    assert "[masked:API_TOKEN]" in job.read_text()

    def settings():
        found = report(root, "config", "--job", "nightly", env=env)["settings"]
        return {key: each["value"] for key, each in found.items() if each["source"] != "default"}

    before = settings()
    use(root, new)
    assert (before["timeout"], changes(before, settings())) == (5400, [])
    assert report(root, "run", "--job", "nightly", env=env)["job"] == "nightly"
    assert (root.repo / "out").read_text() == f"hello {env['API_TOKEN']}\n"


def test_live_and_queued_runs_survive_the_upgrade(host, old, new):
    use(host, installed := shutil.copytree(old, host.base / "installed")).init_git()
    host.detach(f"{until(host.repo / 'go')}; echo result > result; echo done", *ONE, "--worktree", name="live")
    host.detach("echo result > result; echo done; exit 7", *ONE, "--worktree", name="queued")
    host.detach("touch ran", *ONE, name="cancelled")
    host.detach("setsid sleep 600 & echo $! > ../child; echo up; wait", name="stopped")
    client = host.spawn("run", "--name", "front", "--", "sh", "-c", f"{until('go')}; echo done; exit 3")
    for name in ("live", "stopped", "front"):
        host.await_output("up", name)

    shutil.rmtree(installed)
    use(host, new)
    waiting = dict.fromkeys(("queued", "cancelled"), "queued")
    assert outcomes(host) == dict.fromkeys(("live", "stopped", "front"), "running") | waiting
    assert report(host, "status")["live"] == {"running": 3, "queued": 2}
    assert host.run("true", name="live").returncode == 2
    follower, waiter = host.spawn("logs", "--follow", "live"), host.spawn("wait", "--json", "live", "queued")
    stopped = report(host, "stop", "stopped", "cancelled")["runs"]
    assert [(each["outcome"], each["killed"]) for each in stopped] == [("stopped", True), ("stopped", False)]
    assert not is_alive((host.base / "child").read_text().strip())

    host.write("go", "")
    ended = json.loads(waiter.communicate(timeout=PATIENCE)[0])["runs"]
    assert (waiter.returncode, [each["outcome"] for each in ended]) == (7, ["succeeded", "failed"])
    check("summary", *stopped, *ended)
    assert [Path(each["worktree"]["path"], "result").read_text() for each in ended] == ["result\n"] * 2
    assert follower.communicate(timeout=PATIENCE)[0] == "up\ndone\n"
    assert (client.communicate(timeout=PATIENCE)[0], client.returncode) == ("up\ndone\n", 3)
    assert not (host.repo / "ran").exists()


@pytest.mark.parametrize("flags", [ONE, ("--lock-repo",)], ids=["cap", "lock-repo"])
def test_both_builds_share_one_queue(host, builds, flags):
    """The first run to wait starts the queue's process, which then starts the runs of both builds."""
    first, second = builds
    host.init_git()
    owners = {"a": second, "b": first, "c": second, "d": first}
    for name, build in owners.items():
        script = f"mkdir ../busy || exit 9; echo {name} >> ../order; {until(f'../go-{name}')}; rmdir ../busy"
        use(host, build).detach(script, *flags, name=name)
    for turn, (name, build) in enumerate(owners.items()):
        host.await_output("up", name)
        seen = outcomes(use(host, second if build == first else first))
        assert [seen[each] for each in list(owners)[turn:]] == ["running", *["queued"] * (len(owners) - turn - 1)]
        (host.base / f"go-{name}").touch()
    assert [run["outcome"] for run in report(host, "wait", *owners)["runs"]] == ["succeeded"] * len(owners)
    assert (host.base / "order").read_text().split() == list(owners)


def test_one_build_replaces_the_live_run_of_the_other(host, builds):
    replaced = use(host, builds[0]).detach(HANG)
    host.await_output("up")
    assert use(host, builds[1]).run("echo mine", "--replace").stdout == "mine\n"
    use(host, builds[0])
    assert [report(host, "show", run)["outcome"] for run in (replaced, "job")] == ["stopped", "succeeded"]


def test_one_build_settles_a_run_that_the_other_lost(root, builds):
    lose(use(root, builds[0]), "job", *ONE)
    (lost,) = report(use(root, builds[1]), "wait", "job", status=125)["runs"]
    assert (lost["outcome"], lost["command"][-1], root.log()) == ("unknown", HANG, "up\n")
    assert report(use(root, builds[0]), "show", "job")["outcome"] == "unknown"
    assert root.run("true", *ONE).returncode == 0


def test_a_pause_by_one_build_holds_the_other(user, builds):
    first, second = builds
    use(user, second).detach(until("go"), *ONE, name="ahead")
    user.await_output("up", "ahead")
    user.detach("true", *ONE, name="held")
    report(use(user, first), "pause", "--reason", "migration")
    user.write("go", "")
    report(use(user, second), "wait", "ahead")
    assert user.run("true").returncode == 75
    status = report(user, "status", status=75)
    assert [each["reason"] for each in status["sentinels"] if each["engaged"]] == ["migration"]
    assert status["live"] == {"running": 0, "queued": 1}
    report(user, "resume")
    assert report(use(user, first), "wait", "held")["runs"][0]["outcome"] == "succeeded"


def test_a_breaker_counts_the_failures_of_both_builds_and_holds_both(user, builds):
    first, second = builds
    install_hermes(user)
    user.configure('breaker_delay = "1h"\n')
    for build in (second, second, first):
        report(use(user, build), "wait", chat(user, "rejected", "--pool", "night", name="rejected"), status=1)
    use(user, second).detach("true", "--pool", "night", name="held")
    (pool,) = report(user, "status")["pools"]
    assert (pool["queued"], bool(pool["hold"]), sample(user, "breaker_open", "night")) == (1, True, 1)
    assert report(user, "resume")["breakers"] == ["night"]
    report(use(user, first), "wait", "held")
    assert sample(user, "breaker_open", "night") == 0


def test_a_daily_budget_adds_up_the_spending_of_both_builds(root, builds):
    # Midnight would wipe the spending.
    wait_for(lambda: time.strftime("%H:%M") != "23:59", "midnight to pass")
    install_hermes(root)
    root.configure("[pools.night]\ndaily_max_cost = 0.75\n")
    for build in builds:
        report(use(root, build), "wait", chat(root, "answer", "--pool", "night", name="spender"))
    root.detach("true", "--pool", "night", name="held")
    wait_for(lambda: sample(root, "budget_hold", "night"), "the budget to hold the queue")
    assert (sample(use(root, builds[0]), "budget_hold", "night"), outcomes(root)["held"]) == (1, "queued")
