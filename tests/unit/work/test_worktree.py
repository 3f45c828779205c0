"""A worktree starts from the right commit, and goes only if the run left nothing in it."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hermes_units.binding import bind
from hermes_units.binding.host import Host
from hermes_units.core.errors import Refusal
from hermes_units.core.records import State
from hermes_units.work import lending, preparing, registration
from hermes_units.work.changes import Changes
from hermes_units.work.worktree import Worktree
from tests.support.repos import SUBMODULE, Repo, hook, run_command

COMMIT = "echo work >n; git add n; git commit -qm work"
INIT_SUBMODULES = "git submodule -q update --init"


WORK = {
    "ignored file": (":", "mkdir out; echo work >out/r", "the run changed out"),
    "newly excluded file": (":", "echo n >>$(git rev-parse --git-path info/exclude); echo work >n", "changed n"),
    "empty directory": (":", "mkdir empty", "the run changed empty"),
    "FIFO": (":", "mkfifo pipe", "the run changed pipe"),
    "ignored repository": (":", "git init -q out/r", "the run changed out"),
    "file of a hook": (
        hook("post-checkout", "mkdir -p out; echo aaaa >out/h"),
        "echo work >out/h",
        "the run changed out",
    ),
    "line endings": ("git config core.autocrlf input", r"printf 'one\r\n' >a; git add a", "the run changed a"),
    "commit reset away": (":", f"{COMMIT}; git reset -q --hard HEAD~", "the run made left/"),
    "no reflogs": ("git config core.logAllRefUpdates false", f"{COMMIT}; git reset -q --hard HEAD~", "made left/"),
    "empty commit": (":", "git commit -q --allow-empty -m findings", "moved or deleted the branch"),
    "own ref": (":", "git update-ref refs/worktree/x $(git commit-tree -m work HEAD^{tree})", "made worktree/x"),
    "further worktree": (":", "git worktree add -q --detach $HOME/more", "a further worktree"),
    "annotated tag": (":", "git tag -m findings v1", "made tags/v1"),
    "folder moved in": ("mkdir ../old; touch ../old/r", "mv $HOME/old out", "the run changed out"),
    "branch in a submodule": (
        SUBMODULE,
        f"cd lib; git checkout -qb side; {COMMIT}; git checkout -q -",
        "commits in lib",
    ),
}
CHANGES = {
    "folder of a submodule": (SUBMODULE, "echo work >lib/n", ["lib"]),
    "folder of an empty submodule": (f"{SUBMODULE}; git submodule -q deinit -f lib", "echo work >lib/n", ["lib/n"]),
    "ignored submodule": (
        f"{SUBMODULE}; git config submodule.lib.ignore all",
        f"{INIT_SUBMODULES}; cd lib; {COMMIT}",
        ["lib"],
    ),
    "committed pointer of an ignored submodule": (
        f"{SUBMODULE}; git config submodule.lib.ignore all",
        f"{INIT_SUBMODULES}; (cd lib; {COMMIT}); git update-index lib; git commit -qm pointer",
        ["lib"],
    ),
    "staged only": (":", "echo work >n; git add n; rm n", ["n"]),
    "stash": (":", "echo work >a; echo work >n; git stash -qu", ["a", "n"]),
    "side branch": (":", f"git checkout -qb side; {COMMIT}; git checkout -q -", ["n"]),
    "detached commit": (":", f"git checkout -q --detach; {COMMIT}; git checkout -q -", ["n"]),
    "tag": (":", f"{COMMIT}; git tag v1; git reset -q --hard HEAD~", ["n"]),
}
NO_WORK = {
    "nothing": (":", ":"),
    "reading": (":", "cat a; git status; git log -p; git diff; git stash list; git gc -q"),
    "mount points of a sandbox": (":", "mkdir -p .claude/.cc-writes .codex"),
    "temporary file": (":", "touch src/t; rm src/t"),
    "older commit": ("echo two >a", "git checkout -q HEAD~; git checkout -q -"),
    "fetch": (":", "git fetch -q . main"),
    "submodule": (SUBMODULE, "git status"),
    "files of a hook": (hook("post-checkout", "mkdir -p out; date >out/h; date >untracked"), "git status"),
    "submodule of a hook": (f"{SUBMODULE}; {hook('post-checkout', INIT_SUBMODULES)}", "git status; git -C lib status"),
    "sparse checkout": ("git sparse-checkout set other", "git status"),
    "ignoreStat": ("git config core.ignoreStat true", "git status"),
    "work of the user": (":", f"cd $HOME/repo; git checkout -qb mine; {COMMIT}; echo x >a; git stash -q"),
    "base amended by the user": (":", "git -C $HOME/repo commit -q --amend --allow-empty -m other"),
}


@pytest.mark.parametrize(("setup", "script", "why"), WORK.values(), ids=WORK)
def test_work_that_is_no_change_to_git_keeps_the_worktree_and_is_named(tmp_path, setup, script, why):
    summary = Repo(tmp_path, setup).run(script, worktree=True)
    assert os.path.isdir(summary.worktree["path"])
    assert why in summary.warnings[-1]


@pytest.mark.parametrize(("setup", "script", "changed"), CHANGES.values(), ids=CHANGES)
def test_work_outside_the_checked_out_files_is_a_change(tmp_path, setup, script, changed):
    summary = Repo(tmp_path, setup).run(script, worktree=True)
    assert summary.changed_files == changed
    assert os.path.isdir(summary.worktree["path"])


@pytest.mark.parametrize(("setup", "script"), NO_WORK.values(), ids=NO_WORK)
def test_an_untouched_worktree_goes_with_its_branch(tmp_path, setup, script):
    repo = Repo(tmp_path, setup)
    summary = repo.run(script, worktree=True)
    assert (summary.worktree, summary.warnings, summary.changed_files) == (None, [], [])
    assert (os.listdir(tmp_path / "runs/.worktrees"), repo.sh("git branch --list 'hermes/*'")) == ([], "")


def test_work_above_the_runs_subdirectory_counts(tmp_path):
    summary = Repo(tmp_path).run("echo work >../a", worktree=True, repo=str(tmp_path / "repo/src"))
    assert summary.changed_files == ["a"]


def test_a_worktree_stays_when_the_record_of_its_start_is_lost(tmp_path):
    launch = (repo := Repo(tmp_path)).start(worktree=True)
    (Worktree.of(launch.spec).home / "baseline.json").unlink()
    assert os.path.isdir(repo.end(launch).worktree["path"])


@pytest.mark.parametrize(
    "setup",
    [hook("post-checkout", "exit 1"), "echo 'a filter=f' >.gitattributes; git config filter.f.clean cat"],
    ids=["hook", "filter"],
)
def test_a_failed_checkout_leaves_nothing(tmp_path, setup):
    repo = Repo(tmp_path, setup)
    repo.sh("git config filter.f.smudge false; git config filter.f.required true")
    launch = repo.submit(worktree=True)
    with pytest.raises(Refusal, match="cannot make a worktree"):
        preparing.provide(launch, run_command, None)
    repo.end(launch, State(), Changes())
    assert (os.listdir(tmp_path / "runs/.repos"), repo.sh("git for-each-ref refs/hermes")) == ([], "")
    assert (os.listdir(tmp_path / "runs/.worktrees"), repo.sh("git branch --list 'hermes/*'")) == ([], "")


class PowerCut(BaseException):
    pass


def cut(*_):
    raise PowerCut


@pytest.mark.parametrize(
    "undone", [":", "echo initializing >$R/locked; : >$R/commondir; rm $R/gitdir $T/.git", "rm -r $R $T"]
)
def test_a_worktree_whose_registration_a_power_cut_has_torn_leaves_nothing(tmp_path, monkeypatch, undone):
    launch = (repo := Repo(tmp_path)).submit(worktree=True)
    monkeypatch.setattr(lending, "describe", cut)
    with pytest.raises(PowerCut):
        preparing.provide(launch, run_command, None)
    repo.sh(f"R=.git/worktrees/{launch.spec.id} T={launch.spec.place.tree}; {undone}")
    assert repo.end(launch, State(), Changes()).worktree is None
    assert [*tmp_path.glob("runs/.*/*"), *repo.path.glob(".git/worktrees/*")] == []
    assert repo.sh("git branch --list 'hermes/*'") == ""


def test_a_worktree_that_is_not_yet_in_its_place_leaves_nothing(tmp_path, monkeypatch):
    launch = (repo := Repo(tmp_path)).submit(worktree=True)
    monkeypatch.setattr(Worktree, "link", cut)
    with pytest.raises(PowerCut):
        preparing.provide(launch, run_command, None)
    assert len(repo.sh("git gc -q; git worktree list").splitlines()) == 1
    assert repo.end(launch, State(), Changes()).worktree is None
    assert [*tmp_path.glob("runs/.*/*"), *repo.path.glob(f".git/**/*{launch.spec.id}")] == []
    repo.sh("git fsck")


def test_what_could_not_be_cleared_up_does_not_hinder_the_next_attempt(tmp_path, monkeypatch):
    launch = (repo := Repo(tmp_path)).submit(worktree=True)
    with monkeypatch.context() as patch, pytest.raises(PowerCut):
        patch.setattr(Worktree, "link", cut)
        preparing.provide(launch, run_command, None)
    preparing.provide(launch, run_command, None)
    assert repo.sh("cat a; git status --short", launch.spec.place.tree) == "one"


def test_the_users_git_never_meets_a_half_made_worktree(tmp_path):
    repo = Repo(tmp_path)
    with ThreadPoolExecutor() as pool:
        looking = pool.submit(repo.sh, "until [ -e ../done ]; do git rev-list --quiet --all; done")
        try:
            for _ in range(10):
                repo.start(worktree=True)
        finally:
            (tmp_path / "done").touch()
    looking.result()
    assert len(repo.sh("git worktree list").splitlines()) == 11
    assert not list(repo.path.glob(".git/hermes*"))


def test_locks_that_are_being_taken_do_not_hinder_the_removal(tmp_path):
    """The user's gc takes one in each worktree, to expire its reflog."""
    launch = (repo := Repo(tmp_path)).start(worktree=True)
    locking = f"for n in $(seq 20000); do true >.git/worktrees/{launch.spec.id}/$n.lock || break; done"
    with ThreadPoolExecutor() as pool:
        pool.submit(repo.sh, locking)
        assert repo.end(launch).warnings == []
    assert not list(repo.path.glob(f".git/worktrees/{launch.spec.id}"))


def test_a_worktree_that_the_user_has_moved_stays_theirs(tmp_path):
    summary = (repo := Repo(tmp_path)).run("echo work >n", worktree=True)
    repo.sh(f"git worktree move {summary.worktree['path']} ../mine")
    worktree = Worktree.of(repo.launch.spec)
    registration.remove(worktree, worktree.user_git(repo.env, 60))
    assert repo.sh("git -C ../mine status --short") == "?? n"


def test_the_resume_command_makes_a_removed_worktree_again(tmp_path):
    launch = (repo := Repo(tmp_path)).start(worktree=True)
    agent = {"name": "hermes", "resume_command": f"cd {launch.spec.place.cwd} && pwd"}
    summary = repo.end(launch, State(launched=True, agent=agent))
    assert not os.path.exists(launch.spec.place.tree)
    for _ in range(2):
        assert repo.sh(summary.agent["resume_command"]).splitlines()[-1] == launch.spec.place.cwd


def check_again(launch):
    return bind.check(launch, Host(launch.inputs.env), bind.Preflight())


def test_the_base_is_the_head_at_submission_even_if_that_is_rewritten(tmp_path):
    repo = Repo(tmp_path)
    head, launch = repo.sh("git rev-parse HEAD"), repo.submit(worktree=True)
    repo.sh("echo other >a; git commit -qa --amend -m other; git gc -q")
    preparing.provide(check_again(launch), run_command, None)
    assert repo.sh("git rev-parse HEAD", launch.spec.place.tree) == launch.spec.base == head


def test_a_base_that_was_pruned_is_refused_and_not_replaced(tmp_path):
    launch = (repo := Repo(tmp_path)).submit(worktree=True)
    repo.sh("git commit -q --amend --allow-empty -m other; git reflog expire --expire=now --all; git gc -q --prune=now")
    with pytest.raises(Refusal, match=f"no longer has the commit {launch.spec.base[:12]}"):
        check_again(launch)


def test_the_base_includes_what_the_preflight_at_submission_commits(tmp_path):
    launch = (repo := Repo(tmp_path)).submit(worktree=True, preflight="git commit -q --allow-empty -m pulled")
    assert launch.spec.base == repo.sh("git rev-parse HEAD")
    assert check_again(launch).spec.base == repo.sh("git rev-parse HEAD~")


def test_symbols_are_looked_for_in_the_base(tmp_path):
    repo = Repo(tmp_path, "echo 'def in_commit(): pass' >src/c.py; echo only_prose >README.md; echo at_top >t.py")
    repo.sh("echo 'def in_checkout(): pass' >src/c.py")
    repo.submit(worktree=True, require_symbol=["in_commit", "at_top"])
    repo.submit(worktree=True, require_symbol=["in_commit"], repo=str(repo.path / "src"))
    for given, message in [
        ({"require_symbol": ["in_checkout"]}, "commit it"),
        ({"require_symbol": ["in_comit"]}, "did you mean in_commit"),
        ({"require_symbol": ["only_prose"]}, "unknown symbol"),
        ({"require_symbol": ["at_top"], "repo": str(repo.path / "src")}, "unknown symbol"),
    ]:
        with pytest.raises(Refusal, match=message):
            repo.submit(worktree=True, **given)
    [warning] = repo.submit("Fix `in_commit` and `in_checkout`.", worktree=True).warnings
    assert warning.startswith("the brief names in_checkout, which no source file in the commit")


@pytest.mark.parametrize("worktree", [False, True])
@pytest.mark.parametrize("setting", ["color.ui always", "submodule.recurse true"])
def test_the_users_settings_do_not_change_which_symbols_are_found(tmp_path, setting, worktree):
    repo = Repo(tmp_path, f"git config {setting}; echo in_source >c.py; mkdir out; echo in_build >out/c.py")
    [warning] = repo.submit("Fix `in_source` and `in_build`.", worktree=worktree).warnings
    assert warning.startswith("the brief names in_build, which")


def test_the_callers_git_variables_do_not_lead_the_worker_out_of_its_worktree(tmp_path):
    repo = Repo(tmp_path)
    repo.env |= {"GIT_DIR": str(repo.path / ".git"), "GIT_AUTHOR_NAME": "Ann"}
    assert {"GIT_DIR", "GIT_AUTHOR_NAME"} & repo.submit(worktree=True).command.env.keys() == {"GIT_AUTHOR_NAME"}


def test_hermes_is_described_by_its_worktree(tmp_path):
    repo = Repo(tmp_path)
    repo.env |= {"HERMES_HOME": "home", "PATH": "/usr/bin:/bin"}
    launch = repo.submit(worktree=True, worker="hermes")
    assert launch.command.plan["cwd"] == launch.spec.place.cwd != str(repo.path)
    bound = bind.bind(launch, lambda: False, lambda checked: preparing.provide(checked, run_command, None))
    assert Path(bound.command.plan["home"]) == Path(launch.spec.place.cwd, "home")
