"""--base, --setup, --commit, --push, `diff` and `discard`."""

import os
from pathlib import Path

import pytest

from tests.harness import wait_for

DELIVER = "--worktree", "--commit", "--push", "origin"


def with_remote(host):
    host.init_git(**{"hello.txt": "helo\n", "old": "old\n", ".gitignore": "deps/\n*.out\n__pycache__/\n"})
    host.git("config", "user.name", "Test")
    host.git("config", "user.email", "test@example.invalid")
    host.git("init", "-q", "--bare", "../remote.git")
    host.git("remote", "add", "origin", "../remote.git")
    return host


def hook(host, path, script):
    host.write(path, f"#!/bin/sh\n{script}\n").chmod(0o755)


def pushed(host):
    return host.git("-C", "../remote.git", "for-each-ref", "--format=%(refname:short) %(objectname)").split()


def test_the_work_and_nothing_else_arrives_as_a_branch(host):
    with_remote(host).git("tag", "-a", "v1", "-m", "v1")
    host.git("config", "push.followTags", "true")
    host.git("commit", "-q", "--allow-empty", "-m", "Later")
    setup = "mkdir deps; touch deps/lib venv; echo locked >>old; echo prepared"
    script = "test -e deps/lib && sed -i s/helo/hello/ hello.txt && touch ':(x) *'"
    result = host.run(script, *DELIVER, "--base", "v1", "--setup", setup, "--verify", "touch junk")
    summary = host.summary()
    assert (result.returncode, summary["warnings"], host.log()[:9]) == (0, [], "prepared\n")
    assert pushed(host) == [summary["worktree"]["branch"], summary["commit"]]
    assert host.git("rev-parse", f"{summary['commit']}~", "v1^{}").split() == [summary["base"]] * 2
    shown = host.git("show", "--format=%s", "--name-only", summary["commit"])
    assert shown == f"job: the work of {summary['id']}\n\n:(x) *\nhello.txt\n"
    assert (host.git("status", "--short"), summary["changed_lines"]) == ("", {"added": 1, "removed": 1})
    assert host.cli("discard", "job").returncode == 0
    assert (host.git("branch", "--list", "hermes/*"), host.git("worktree", "list").count("\n")) == ("", 1)
    assert "+hello" in host.cli("diff", "job").stdout


def test_the_locks_that_one_step_leaves_hold_up_no_other(host):
    step = "git commit -qm step --allow-empty && touch $(git rev-parse --git-path $(git symbolic-ref HEAD)).lock"
    result = with_remote(host).run(f"touch new; {step}", *DELIVER, "--setup", step, "--verify", step)
    assert (result.returncode, pushed(host)[1:]) == (0, [host.summary()["commit"]])


@pytest.mark.parametrize(("setup", "said"), [("touch x; echo oh no; false", "status 1 (oh no)"), ("sleep 99", "2s")])
def test_a_failed_setup_starts_nothing_and_leaves_nothing(root, setup, said):
    result = with_remote(root).run(
        f"touch {root.base}/ran", "--worktree", "--timeout", 2, "--setup", f"sleep 98 & {setup}"
    )
    assert (result.returncode, root.summary()["worktree"], (root.base / "ran").exists()) == (69, None, False)
    assert said in root.summary()["reason"]


@pytest.mark.parametrize(
    ("path", "script", "said", "committed"),
    [
        (".git/hooks/pre-commit", "echo lint failed; exit 1", "--commit failed: git exited with status 1 (lint", False),
        (".git/hooks/pre-commit", "sleep 99", "--commit failed: git did not finish within 3s", False),
        (".git/hooks/pre-push", "read answer </dev/tty", "--push failed", True),
        ("../remote.git/hooks/pre-receive", "echo not today; exit 1", "remote: not today", True),
    ],
)
def test_a_failed_commit_or_push_is_no_success_and_loses_nothing(root, path, script, said, committed):
    hook(with_remote(root), path, script)
    root.configure("git_timeout = 3")
    assert root.run("echo work >new", *DELIVER).returncode == 1
    summary = root.summary()
    assert (summary["outcome"], bool(summary["commit"]), pushed(root)) == ("incomplete", committed, [])
    assert said in summary["reason"]
    assert Path(summary["worktree"]["path"], "new").read_text() == "work\n"
    assert "neither merged nor pushed" in root.cli("discard", "job").stderr
    (root.repo / path).unlink()
    assert root.json("continue", "job")["commit"] == pushed(root)[1]


def test_a_push_is_never_forced(root):
    clash = "git commit -q --allow-empty -m theirs; git push -q %s HEAD; git reset -q --hard HEAD~; touch new"
    with_remote(root).run(clash % (root.base / "remote.git"), *DELIVER)
    assert "rejected" in root.summary()["reason"]
    assert root.git("log", "-1", "--format=%s", pushed(root)[1]) == "theirs\n"


@pytest.mark.parametrize(
    ("script", "outcome", "files"),
    [
        ("true", "succeeded", None),
        ("touch a; false", "failed", None),
        ("git switch -qc mine; touch a; git add a; git commit -qm a; git rm -q old", "succeeded", ["a", "old"]),
        ("rm old; mkdir old; touch old/a", "succeeded", ["old", "old/a"]),
        ("echo 1 >old; git stash -q; echo 2 >old; git commit -qam 2; git stash pop; true", "incomplete", None),
    ],
)
def test_what_is_committed_after_a_worker_has_used_git_itself(root, script, outcome, files):
    with_remote(root).run(script, *DELIVER)
    tip = pushed(root)[1:]
    assert (root.summary()["outcome"], root.git("diff", "--name-only", "main", *tip).split() or None) == (
        outcome,
        files,
    )


def test_a_repository_that_cannot_be_committed_is_named_and_kept(root):
    with_remote(root).run("touch a; git clone -q . vendored", *DELIVER)
    assert root.summary()["warnings"] == ["the branch lacks the run's changes to vendored"]
    assert "vendored" in root.cli("discard", "job").stderr


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--commit"], "--commit needs a worktree"),
        (["--worktree", "--base", "nowhere"], "has no commit 'nowhere'"),
        (["--worktree", "--push", "orign"], "choose from origin"),
        (["--worktree", "--push=--force"], "does not start with a dash"),
        (["--worktree", "--commit", "--env", "GIT_AUTHOR_NAME="], "needs a git identity"),
    ],
)
def test_what_cannot_work_is_refused_first_and_as_json(root, flags, said):
    refusal = with_remote(root).json("run", *flags, "--", "true")
    assert (said in refusal["error"], refusal["kind"], refusal["exit_status"]) == (True, "invalid", 2)


def test_diff_shows_a_live_run_and_stays_true_when_the_checkout_moves_on(user):
    with_remote(user).write("old", "the user's own edit\n")
    user.detach(
        "echo hello >hello.txt; git commit -qm fix hello.txt; echo new >new; until rm ../go; do sleep 0.1; done"
    )
    wait_for(lambda: "+new" in user.cli("diff", "job").stdout)
    live = user.cli("diff", "job").stdout
    user.write("../go", "")
    assert user.cli("wait", "job").returncode == 0
    user.git("reset", "-q", "--hard", "HEAD~")
    (user.repo / "new").unlink()
    assert (user.cli("diff", "job").stdout, user.summary()["diff"]) == (live, None)
    assert "2 files changed, 2 insertions(+), 1 deletion(-)" in user.cli("diff", "job", "--stat").stdout
    user.call("git", "apply", input=live, stdin=None, check=True)
    assert (user.repo / "hello.txt").read_text() == "hello\n"


@pytest.mark.parametrize(
    ("script", "afterwards", "named"),
    [
        ("touch a", "true", "a in"),
        ("echo 42 >result.out", "true", "result.out"),
        ("git update-index --assume-unchanged old; echo new >old", "true", "old in"),
        ("git commit -q --allow-empty -m a; touch a; git add a; git commit -qm b", "true", "the commit"),
        ("git switch -qd; touch a; git add a; git commit -qm a; git switch -q -", "true", "the commit"),
        ("touch a; git add a; git commit -qm a", "git merge -q {branch}", None),
        ("touch a; git add a; git commit -qm a", "git merge -q --squash {branch}; git commit -qm squashed", None),
        ("mkdir __pycache__; touch __pycache__/a.pyc", "true", None),
    ],
)
def test_discard_needs_force_for_work_that_would_be_lost(root, script, afterwards, named):
    with_remote(root).run(script, "--worktree")
    tree = root.summary()["worktree"]
    root.call("sh", "-c", afterwards.format(**tree), check=True)
    result = root.cli("discard", "job")
    assert (result.returncode, os.path.exists(tree["path"])) == ((2, True) if named else (0, False)), result.stderr
    assert (named or "") in result.stderr
    assert root.cli("discard", "job", "--force").returncode == 0
    assert (os.path.exists(tree["path"]), root.git("branch", "--list", "hermes/*")) == (False, "")


@pytest.mark.parametrize(("ending", "said"), [("false", ", committed"), ("touch b", ", partly committed")])
def test_the_report_says_what_the_worker_has_committed(root, ending, said):
    with_remote(root).run(f"touch a; git add a; git commit -qm a; {ending}", "--worktree", "--batch", "night")
    assert said in root.cli("report", "--batch", "night").stdout


def test_gc_clears_up_after_a_worktree_that_was_deleted_by_hand_unless_work_would_be_lost(root):
    with_remote(root).run("touch a", "--worktree", "--commit", name="committed")
    root.run("touch b", "--worktree")
    for tree in (root.root / ".worktrees").iterdir():
        root.git("worktree", "remove", "--force", tree)
    kept = root.summary()["id"]
    assert [each["id"] for each in root.json("gc")["kept"]] == os.listdir(root.root / ".repos") == [kept]
    assert root.git("for-each-ref", "--format=%(refname:lstrip=-1)", "refs/hermes") == f"{kept}\n"


def test_discard_leaves_a_live_run_alone(root):
    with_remote(root).detach("sleep 99", "--worktree")
    assert "is still running" in root.cli("discard", "job", "--force").stderr
