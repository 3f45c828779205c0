"""changes.diff reproduces a run's files byte for byte, or names what it lacks."""

import os
from pathlib import Path

import pytest

from hermes_units.system.git import GitError
from hermes_units.work import patch, snapshots
from hermes_units.work.checkout import Checkout
from tests.support.repos import SUBMODULE, Repo, contents

ROT13 = "tr a-z n-za-m"


def with_filter(clean, smudge):
    settings = {"clean": clean, "smudge": smudge, "required": "true"}
    lines = [f"git config filter.f.{key} '{value}'" for key, value in settings.items()]
    return "; ".join([*lines, "echo '*.x filter=f' >.gitattributes"])


EXACT = {
    "binary": (":", r"printf '\0\1\377' >n; printf '\0' >a"),
    "odd names": (":", r"""for n in $'a\nb' $'\377' '"q"' -r ':(x)' '*' 'é \' ' '; do echo work >"./$n"; done"""),
    "links and modes": (":", "ln -s /nowhere n; chmod +x a; rm src/b; ln -s ../a src/b; touch empty"),
    "directory to link": ("mkdir e; echo e >e/b", "rm -r src; ln -s e src"),
    "directory to file and back": (":", "rm -r src a; echo work >src; mkdir a; echo work >a/n"),
    "commits": (":", "git mv a z; git commit -qm moved; echo work >>z"),
    "forced past .gitignore": (":", "mkdir out; echo work >out/r; git add -f out"),
    "conflict": (":", "echo x >a; git stash -q; echo y >a; git commit -qam y; ! git stash pop"),
    "safecrlf": ("git config core.autocrlf input; git config core.safecrlf true", r"printf 'a\r\n' >w.bat"),
    "lossy filter": (with_filter("head -1", "cat"), "seq 3 >n.x"),
    "eol": (r"echo '*.bat eol=crlf' >.gitattributes; printf 'a\r\n' >w.bat", r"printf 'b\r\n' >>w.bat"),
    "reversible filter": (f"{with_filter(ROT13, ROT13)}; echo old >n.x", "echo work >>n.x"),
    "assume-unchanged": ("git update-index --assume-unchanged a src/b", "echo work >a; rm -r src"),
    "skip-worktree": ("git update-index --skip-worktree a", "echo work >a"),
    "ignoreStat": ("git config core.ignoreStat true; echo new >a", "echo work >a"),
    "fileMode": ("git config core.fileMode false", "chmod +x a; echo work >n; chmod +x n"),
    "diff settings": ("git config diff.noprefix true; git config color.ui always", "echo work >a"),
    "secret": (":", "echo $API_KEY >n"),
}
LACKING = {
    "ignored": (":", "mkdir -p out/x; echo work >out/x/r", "out (ignored by git)"),
    "ignored beside others": ("echo '*.o' >>.gitignore", "echo work >src/b.o", "src/b.o (ignored by git)"),
    "staged only": (":", "echo work >s; git add s; rm s", "s (changed in git's index"),
    "empty directory": (":", "mkdir empty", "empty (an empty directory)"),
    "FIFO": (":", "mkfifo pipe", "pipe (not a regular file)"),
    "file to FIFO": (":", "rm a; mkfifo a", "a (not a regular file)"),
    "submodule": (SUBMODULE, "echo work >>lib/l", "lib (a repository of its own)"),
    "nested repository": (":", "git init -q in; echo work >in/n", "in (a repository of its own)"),
    "huge file": (":", "truncate -s 17M big", "big (over 16 MiB)"),
    "huge deletion": ("truncate -s 17M big", "rm big", "big (over 16 MiB)"),
    "blocked": ("truncate -s 17M src/big", "rm -r src; echo work >src", "src (takes the place of a path"),
    "failing filter": (with_filter("false", "cat"), "echo work >n.x", "n.x (git cannot add it)"),
    "name that git refuses": (":", "mkdir .GIT; echo work >.GIT/n", ".GIT/n (git does not accept its name"),
}


@pytest.mark.parametrize(("setup", "script"), EXACT.values(), ids=EXACT)
def test_the_diff_reproduces_the_files(tmp_path, setup, script):
    repo = Repo(tmp_path, setup)
    repo.env["API_KEY"] = "postgres"
    summary = repo.run(script)
    assert [warning for warning in summary.warnings if "stash" not in warning] == []
    assert repo.replayed(summary) == contents(repo.path)


@pytest.mark.parametrize(("setup", "script", "named"), LACKING.values(), ids=LACKING)
def test_what_the_diff_cannot_hold_is_named_and_costs_nothing_else(tmp_path, setup, script, named):
    repo = Repo(tmp_path, setup)
    summary = repo.run(f"{script}; echo work >n")
    [warning] = summary.warnings
    assert named in warning
    assert f'# Left out: "{named.split()[0]}"' in Path(summary.diff).read_text()
    assert repo.replayed(summary)["n"] == (False, b"work\n")


def test_earlier_dirt_is_neither_counted_nor_named(tmp_path):
    repo = Repo(tmp_path, "git update-index --assume-unchanged a")
    repo.sh("echo mine >a; mkdir out empty; echo mine >out/r; echo mine >src/b; git stash -q; echo mine >m")
    summary = repo.run("echo work >n")
    assert (summary.changed_files, summary.warnings) == (["n"], [])


def test_the_limit_holds_for_the_patch_and_not_only_for_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(patch, "TOTAL_LIMIT", 3000)
    repo = Repo(tmp_path)
    summary = repo.run("printf '\\n%.0s' {1..2000} >lines; rm a; ln -s src a; echo work >n")
    assert "leaves out lines (no room" in summary.warnings[0]
    assert os.path.getsize(summary.diff) < 3000
    assert repo.replayed(summary) == {path: each for path, each in contents(repo.path).items() if path != "lines"}


def test_files_beyond_the_room_are_counted_without_being_read(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "ROOM", 3 * 4096)
    repo = Repo(tmp_path)
    summary = repo.run("mkdir data; touch data/{1..9}; echo work >src/b")
    assert (len(summary.changed_files), repo.replayed(summary)["src/b"]) == (10, (False, b"work\n"))
    assert Path(summary.diff).read_text().count("(no room") == 7


def test_a_file_outside_a_sparse_checkout_is_not_taken_for_deleted(tmp_path):
    repo = Repo(tmp_path)
    repo.sh("git checkout -qb next; echo work >src/b; git commit -qam b; git checkout -q -; git sparse-checkout set x")
    assert repo.replayed(repo.run("git merge -q next"))["src/b"] == (False, b"work\n")


def test_a_partial_clone_needs_nothing_from_its_remote(tmp_path):
    repo = Repo(tmp_path, "git config uploadpack.allowFilter true")
    repo.sh("mv repo up; git clone -q --filter=blob:none --sparse file://$HOME/up repo; mv up away", tmp_path)
    summary = repo.run("echo work >a")
    assert summary.warnings == []
    assert "-one\n+work\n" in Path(summary.diff).read_text()


def test_a_repository_without_a_commit(tmp_path):
    repo = Repo(tmp_path)
    repo.sh("rm -rf .git .gitignore a src; git init -q")
    summary = repo.run("echo work >n; git add n; git commit -qm first; echo work >m")
    assert (summary.base, summary.warnings) == (None, [])
    assert repo.replayed(summary) == contents(repo.path)


@pytest.mark.parametrize("setup", [":", "git config core.logAllRefUpdates false; rm -r .git/logs"])
def test_a_commit_on_a_side_branch_is_a_change_and_is_pointed_to(tmp_path, setup):
    script = "git checkout -qb fix; echo work >n; git add n; git commit -qm fix; git checkout -q main"
    summary = Repo(tmp_path, setup).run(script)
    assert summary.changed_files == ["n"]
    assert summary.warnings == ["some of the run's work is not checked out; it is in the branch fix"]


def test_visiting_or_fetching_a_branch_is_no_change(tmp_path):
    repo = Repo(tmp_path)
    repo.sh("git clone -q . ../up; cd ../up; echo theirs >a; git commit -qam theirs")
    summary = repo.run("git fetch -q ../up main:theirs; git checkout -q theirs; git checkout -q main")
    assert (summary.changed_files, summary.warnings) == ([], [])


def test_a_diff_that_cannot_be_saved_is_reported(tmp_path):
    summary = Repo(tmp_path).run("echo work >n; cd $HOME/runs/job/*/; mkdir changes.diff")
    assert summary.diff is None
    assert summary.warnings[0].startswith("changes.diff could not be saved: [Errno 21]")


def test_a_lock_that_a_killed_watchdog_has_left_is_no_obstacle(tmp_path):
    repo = Repo(tmp_path)
    summary = repo.run(
        f"echo work >n; cd {repo.home}/runs/job/job-*; mkdir -p .objects/end; touch .objects/end/index.lock"
    )
    assert "+work" in Path(summary.diff).read_text()


def test_ignored_caches_are_not_worth_a_word(tmp_path):
    repo = Repo(tmp_path, "echo '__pycache__\n.cache' >.gitignore")
    summary = repo.run("mkdir __pycache__ .cache; touch __pycache__/a.pyc .cache/CACHEDIR.TAG; echo work >n")
    assert (summary.warnings, "Left out" in Path(summary.diff).read_text()) == ([], False)


def test_no_file_is_blamed_when_git_can_write_nothing(tmp_path):
    repo = Repo(tmp_path)
    checkout = Checkout(repo.path, repo.env, [])
    baseline = checkout.baseline(exact=False)
    repo.sh("echo work >new")

    def block_the_index(*_):  # As a disk does that has just run out of inodes.
        (tmp_path / "scratch/index.lock").touch()

    with pytest.raises(GitError, match=r"index\.lock"):
        snapshots.take(checkout, baseline, baseline.head, tmp_path / "scratch", block_the_index, is_allowed=bool)
