"""Runs as the journal alone tells them."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from hermes_units.core import names
from hermes_units.store.run_log import FINISH, START
from tests.harness import journal, wait_for
from tests.support.records import summary_of

LOCAL = ("--journal-dir", "/var/log/journal")


def log(host, run_id, **fields):
    """An entry in the testbed's journal, as the host's account."""
    marker = os.urandom(4).hex()
    fields = {"MESSAGE": marker, "HERMES_RUN": run_id, "HERMES_NAME": names.slug_of(run_id)} | fields
    code = "import json, sys; from hermes_units.system import journal; assert journal.send(json.load(sys.stdin), 60)"
    host.call("python3", "-c", code, cwd=host.bin_dir, input=json.dumps(fields), stdin=None, check=True)
    wait_for(lambda: journal(f"MESSAGE={marker}"), "the entry")


def log_finish(host, run_id, outcome, /, **fields):
    summary = summary_of(outcome, **{"id": run_id} | fields)
    log(host, run_id, MESSAGE_ID=FINISH, HERMES_SUMMARY=json.dumps(summary.to_json()))


def fresh_id(name=None):
    return names.new_id(name or f"j{os.urandom(4).hex()}", time.time(), os.urandom(4))


def listed(host, name, *args):
    return host.json("list", "--name", name, *args)["runs"]


@pytest.fixture
def collected(root):
    """Copies the journal as it is now, as a collector has it from a host that then goes silent."""

    def collect():
        root.call("journalctl", "--sync", check=True)
        return "--journal-dir", shutil.copytree("/var/log/journal", root.base / os.urandom(4).hex())

    return collect


def test_list_shows_every_accounts_runs_and_filters_them(root, user):
    name = root.base.name
    root.run("true", "--batch", "b", name=f"{name}-a")
    user.run("exit 3", name=f"{name}-b")
    live = root.detach("sleep 99", name=f"{name}-c")
    root.run("true", name=f"{name}-d")

    def found(*args):
        return [(run["name"][-1], run["outcome"], run["uid"]) for run in listed(root, f"{name}-*", *LOCAL, *args)]

    every = [("c", "running", 0), ("d", "succeeded", 0), ("b", "failed", 1000), ("a", "succeeded", 0)]
    wait_for(lambda: found() == every, "four runs")
    assert found("--limit", 1) == every[:2]
    assert found("--outcome", "failed") == every[2:3]
    assert found("--batch", "b") == every[3:]
    assert found("--since", "1ms") == found("--host", "elsewhere") == []
    assert found("--host", os.uname().nodename) == found("--host", Path("/etc/machine-id").read_text().strip()) == every
    header, first = root.cli("list", *LOCAL, "--name", f"{name}-*").stdout.splitlines()[:2]
    assert (header.split()[:4], first.split()[:4]) == (
        ["ID", "HOST", "UID", "OUTCOME"],
        [live, os.uname().nodename, "0", "running"],
    )


@pytest.mark.exclusive  # A copy of a journal that others are writing to may be torn.
def test_a_silent_hosts_run_is_unknown_once_its_deadline_has_passed(root, collected):
    patient = root.detach("sleep 99", "--timeout", "1h", name="patient")
    run_id = root.detach("echo last words; sleep 99", "--timeout", 15, name="silent")
    wait_for(lambda: journal(f"HERMES_RUN={run_id}", "MESSAGE=last words"), "its output")
    copy = collected()
    root.cli("stop", "--now", run_id, patient)

    wait_for(lambda: listed(root, "silent", *copy)[0]["outcome"] == "unknown", "the deadline")
    assert listed(root, "patient", *copy)[0]["outcome"] == "running"
    report = root.json("postmortem", "silent", *copy)
    assert (report["diagnoses"][0]["kind"], report["summary"]["last_output"]) == ("lost", ["last words"])
    assert report["summary"]["duration_s"] is None
    assert "last words" in root.call("sh", "-c", report["next"][1]["command"]).stdout


def test_a_forged_entry_does_not_replace_a_run(root, user):
    name = root.base.name
    root.run("exit 3", name=name)
    run_id = root.summary(name)["id"]
    wait_for(lambda: [run for run in listed(root, name, *LOCAL) if run["outcome"] == "failed"], "the finish")
    log_finish(user, run_id, "succeeded", uid=0)
    log(user, run_id, HERMES_STREAM="stdout")
    shutil.rmtree(root.root)

    for args in ((run_id,), (name,), (run_id, *LOCAL)):
        summary = root.json("postmortem", *args)["summary"]
        assert (summary["outcome"], summary["uid"], summary["last_output"]) == ("failed", 0, [])
        assert "ignored entries in which" in summary["warnings"][-1]
    assert [run["outcome"] for run in listed(root, name, *LOCAL)] == ["failed"]


def test_root_keeps_an_id_that_another_account_logged_first(root, user):
    log_finish(user, run_id := fresh_id(), "succeeded")
    log_finish(root, run_id, "stalled")
    assert root.json("postmortem", run_id)["summary"]["outcome"] == "stalled"


def test_a_summary_cannot_choose_its_id_host_or_account(root, user):
    log_finish(user, run_id := fresh_id(), "failed", id=fresh_id(), host="elsewhere", uid=0)
    summary = root.json("postmortem", run_id)["summary"]
    assert (summary["id"], summary["host"], summary["uid"]) == (run_id, os.uname().nodename, 1000)
    assert "Next, as alice on " in root.cli("postmortem", run_id).stdout


def test_a_name_that_two_accounts_use_lists_the_candidates(root, user):
    name = names.slug_of(first := fresh_id())
    log_finish(root, first, "failed")
    log_finish(user, second := fresh_id(name), "succeeded")
    refused = root.cli("postmortem", name)
    assert refused.returncode == 2
    assert f"{first} (root on " in refused.stderr and f"{second} (alice on " in refused.stderr
    assert user.json("postmortem", name)["id"] == second


@pytest.mark.parametrize("text", ["{", "[]", '{"id": 1}', "[" * 5000])
def test_a_damaged_entry_does_not_break_the_list(root, user, text):
    log(user, run_id := fresh_id(), MESSAGE_ID=FINISH, HERMES_SUMMARY=text)
    log(user, "not an id", MESSAGE_ID=START)
    (run,) = listed(root, names.slug_of(run_id), *LOCAL)
    assert (run["outcome"], run["reason"]) == ("unknown", "its entries are damaged")


@pytest.mark.parametrize("args", [["list"], ["show", "job"]])
def test_plain_browsing_does_not_read_the_journal(root, args):
    root.run("true")
    root.write("bin/journalctl", "#!/bin/sh\ntouch asked\n").chmod(0o755)
    assert "succeeded" in root.cli(*args, env={"PATH": f"{root.repo}/bin:{root.env['PATH']}"}).stdout
    assert not (root.repo / "asked").exists()


def test_journal_files_in_a_folder_that_journalctl_would_pass_over_are_pointed_out(root):
    root.write("logs/remote/host.journal", "")
    result = root.cli("list", "--journal-dir", "logs/")
    assert result.returncode == 2
    assert "give --journal-dir logs/remote" in result.stderr
