"""A git that is killed leaves its locks. They must hold up neither the next attempt nor the user."""

import os
import socket

import pytest

from hermes_units.work.worktree import Worktree
from tests.support.repos import SUBMODULE, Repo


def leave(*paths, at=None):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, at and (at, at))


def lock_everything(launch):
    """Beside every file and in every folder that git has made, and as a gc whose pid is now another's."""
    private = Worktree.of(launch.spec).private
    found = [path for path in private.rglob("*") if "hooks" not in path.relative_to(private).parts]
    leave(*(path / "new.lock" if path.is_dir() else path.with_name(f"{path.name}.lock") for path in found))
    leave(private / "packed-refs.new")
    (private / "gc.pid").write_text(f"{os.getpid()} {socket.gethostname()}")


def test_a_run_whose_git_was_killed_can_be_continued(tmp_path):
    script = "git commit -qm a --allow-empty; git gc -q; git commit -qm b --allow-empty; echo work >n"
    launch = (repo := Repo(tmp_path)).work(script, worktree=True, commit=True)
    lock_everything(launch)
    repo.end(launch)
    assert not list(Worktree.of(launch.spec).private.rglob("*.lock"))
    repo.sh("git add n; git commit -qm work; git config a.b c; git gc -q", (launch := repo.resume()).spec.place.cwd)
    assert repo.deliver(launch).outcome == "succeeded"


def test_a_git_that_was_ended_with_the_worker_holds_up_neither_verify_nor_the_commit(tmp_path):
    repo = Repo(tmp_path, SUBMODULE)
    verify = "git submodule foreach -q git reset -q --hard"
    launch = repo.work("git commit -qm a --allow-empty; echo work >n", worktree=True, commit=True, verify=verify)
    lock_everything(launch)
    summary = repo.deliver(launch)
    assert (summary.outcome, repo.sh(f"git show {summary.commit}:n")) == ("succeeded", "work")


@pytest.mark.parametrize("place", ["hooks", "a-tool", "refs/link"])
def test_other_files_of_that_name_stay(tmp_path, place):
    launch = (repo := Repo(tmp_path)).work("echo work >n", worktree=True)
    private = Worktree.of(launch.spec).private
    (private / "refs/link").symlink_to(tmp_path)
    leave(kept := (private / place / "Gemfile.lock").resolve())
    repo.end(launch)
    assert kept.exists()


def test_after_a_power_cut_our_locks_leave_the_users_repo_and_no_other_does(tmp_path):
    launch = (repo := Repo(tmp_path, SUBMODULE)).work("echo work >n; git add n; git commit -qm work", worktree=True)
    worktree, git_dir = Worktree.of(launch.spec), repo.path / ".git"
    ours = ["packed-refs.lock", "packed-refs.new", f"{worktree.ref}.lock", f"{worktree.pin_ref}.lock"]
    ours += [f"worktrees/{worktree.id}/{name}.lock" for name in ("HEAD", "logs/HEAD")]
    ours += ["reftable/tables.list.lock", f"modules/lib/{worktree.pin_ref}.lock"]
    leave(*(git_dir / name for name in [*ours, "index.lock"]), at=1)
    leave(git_dir / "config.lock")
    summary = repo.end(launch)
    assert (summary.warnings, repo.sh(f"git log -1 --format=%s {worktree.branch}")) == ([], "work")
    assert sorted(path.name for path in git_dir.rglob("*.lock")) == ["config.lock", "index.lock"]
