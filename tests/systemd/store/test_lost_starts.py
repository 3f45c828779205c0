"""A run whose watchdog was lost before it had noted the start may have worked all the same."""

import json
import os

import pytest

from tests.harness import journal, wait_for


def rewrite_summary(host, **fields):
    summary = host.summary()
    if summary["diff"]:
        os.unlink(summary["diff"])
    lost = {"started_at": None, "changed_paths": None, "diff": None, "last_output": []}
    host.write(host.root / "job" / summary["id"] / "summary.json", json.dumps(summary | lost | fields))


@pytest.mark.parametrize("outcome", ["unknown", "oom-killed"])
def test_its_work_and_its_output_are_shown(root, outcome):
    root.init_git()
    root.run("echo $((6 * 7))nd | tee new; false", "--worktree")
    wait_for(lambda: journal(f"HERMES_RUN={root.summary()['id']}", "HERMES_OUTCOME=failed"), "the journal")
    rewrite_summary(root, outcome=outcome)
    assert "+42nd" in root.cli("diff", "job").stdout
    assert "Last output\n  42nd" in root.cli("postmortem", "job").stdout


def test_its_work_is_shown_for_a_continuation_that_never_began(root):
    root.init_git()
    root.configure("max_concurrent = 1")
    root.run("echo $((6 * 7))nd >new; false", "--worktree")
    rewrite_summary(root, outcome="unknown")
    root.detach("sleep 300", name="in-the-way")
    root.cli("continue", "job", "--force", "--detach", check=True)
    root.cli("stop", "job", check=True)
    assert (root.summary()["attempt"], root.summary()["started_at"]) == (2, None)
    assert "+42nd" in root.cli("diff", "job").stdout
