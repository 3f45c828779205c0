"""A worktree is ready for work in any kind of repo, and is the user's own between attempts."""

import errno
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from hermes_units.core.errors import Refusal
from hermes_units.work import changes
from hermes_units.work.worktree import Worktree
from tests.support.repos import SUBMODULE, Repo, contents

COMMIT = "echo work >n; git add n; git commit -qm work"
UPSTREAM = "git config uploadpack.allowFilter true; git commit -q --allow-empty -m more; cd ..; mv repo up"
CLONES = {
    "shallow": f"{UPSTREAM}; git clone -q --depth 1 file://$HOME/up repo",
    "partial": f"{UPSTREAM}; git clone -q --filter=blob:none --sparse file://$HOME/up repo",
    "linked worktree": f"{UPSTREAM}; git -C up worktree add -q ../repo",
    "of a bare repo": f"{UPSTREAM}; git clone -q --bare up bare; git -C bare worktree add -q ../repo main",
    "borrowing": f"{UPSTREAM}; git clone -q --shared up repo",
    "split index": "git config core.splitIndex true; git update-index --split-index",
    "sha256": "rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm start",
}
if b"ref-format" in subprocess.run(["git", "init", "-h"], capture_output=True).stdout:  # From git 2.45.
    CLONES["reftable"] = "rm -rf .git; git init -q --ref-format=reftable; git add .; git commit -qm start"


@pytest.mark.parametrize("kind", CLONES)
def test_every_kind_of_repo(tmp_path, kind):
    repo = Repo(tmp_path)
    repo.sh(CLONES[kind])
    summary = repo.run(
        f"git log >/dev/null; {COMMIT}; git gc -q; echo more >a; git stash -q; git stash pop -q", worktree=True
    )
    assert (summary.changed_files, summary.warnings) == (["a", "n"], [])
    assert repo.sh("git status --short", summary.worktree["path"]) == "M a"
    summary = repo.deliver(repo.resume(commit=True))
    repo.sh(f"git merge -q {summary.worktree['branch']}; git gc -q; git fsck --connectivity-only")
    assert ((repo.path / "a").read_text(), repo.unsaved(summary)) == ("more\n", None)


def test_lfs_files_are_there_and_new_ones_reach_the_repo_and_the_remote(tmp_path):
    repo = Repo(tmp_path, "git lfs install; git lfs track '*.bin'; echo old >old.bin")
    repo.sh("git init -q --bare ../remote.git; git remote add origin file://$HOME/remote.git")
    summary = repo.succeed("grep -qx old old.bin; echo new >new.bin", commit=True, push="origin")
    assert (summary.reason, repo.sh(f"git show {summary.commit}:new.bin")[:7]) == ("", "version")
    repo.sh(f"git clone -qb {summary.worktree['branch']} file://$HOME/remote.git ../clone; git remote remove origin")
    assert repo.sh(f"git merge -q {summary.commit}; cat new.bin ../clone/new.bin") == "new\nnew"


test_lfs_files_are_there_and_new_ones_reach_the_repo_and_the_remote.__test__ = bool(shutil.which("git-lfs"))


def test_the_users_gc_takes_nothing_that_a_run_borrows(tmp_path):
    repo = Repo(tmp_path, f"git switch -qc side; {COMMIT}; git tag -m v1 v1; git switch -q main")
    launch = repo.start(worktree=True)
    repo.sh("git branch -qD side; git tag -d v1; git reflog expire --expire=now --all; git gc -q --prune=now")
    assert repo.sh("git gc -q; git fsck --no-dangling; git show v1:n", launch.spec.place.tree) == "work"


def test_the_users_gc_may_remove_a_folder_as_an_object_is_put_there(tmp_path, monkeypatch):
    launch = (repo := Repo(tmp_path)).work("echo work >n; git add n; git commit -qm work", worktree=True)
    repo.sh("git gc -q")

    def link_after_a_gc(source, target):
        monkeypatch.undo()
        target.parent.rmdir()
        os.link(source, target)

    monkeypatch.setattr(os, "link", link_after_a_gc)
    summary = repo.end(launch)
    assert (summary.warnings, repo.sh(f"git show {summary.worktree['branch']}:n")) == ([], "work")


def test_a_disk_that_fills_as_the_worktree_is_given_back_does_not_break_the_users_gc(tmp_path, monkeypatch):
    def write_half(source, target):
        Path(target).write_bytes(Path(source).read_bytes()[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    launch = (repo := Repo(tmp_path)).work("echo work >n; git add n", worktree=True)
    found = changes.measure(launch, None)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copy2", write_half)
        assert "No space left" in str(repo.end(launch, None, found).warnings)
    repo.sh("git gc -q")
    assert repo.sh("git status --short", repo.resume().spec.place.tree) == "A  n"


def test_after_a_continuation_that_failed_to_begin_what_is_the_users_is_not_the_runs(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    repo = Repo(tmp_path)
    repo.run("echo work >n; git branch mine; git config my.key kept", worktree=True)
    repo.sh("git branch passing; git config their.key old")
    with monkeypatch.context() as patch, pytest.raises(Refusal, match="No space left"):
        patch.setattr(Worktree, "save_lending", refuse)
        repo.resume()
    repo.sh("git branch -qD passing; git config their.key new")
    worktree = Worktree.of((launch := repo.resume()).spec)
    assert repo.sh("git config my.key; git config their.key", worktree.tree).split() == ["kept", "new"]
    repo.end(launch)
    assert repo.sh(f"git for-each-ref --format='%(refname:lstrip=-1)' {worktree.kept_refs}") == "mine"


@pytest.mark.parametrize("has_noted_it", [True, False])
def test_an_end_that_is_recorded_again_after_the_worktree_was_given_back_is_the_same(tmp_path, has_noted_it):
    repo = Repo(tmp_path)
    repo.run("echo draft >draft; git add draft; git commit -qm draft", worktree=True)
    worktree = Worktree.of((launch := repo.resume()).spec)
    repo.sh("git rm -q draft; echo work >n; git add n; git commit -q --amend -m work; echo more >m", worktree.tree)
    repo.sh("git switch -qc users; echo mine >mine; git add mine; git commit -qm mine")
    first = repo.end(launch)
    worktree.save_lending(replace(worktree.lending(), is_private=not has_noted_it))
    second = repo.end(launch)
    assert (second.changed_files, second.warnings) == (first.changed_files, first.warnings)
    assert repo.sh("git status --short; git branch --list users", worktree.tree) == "?? m\n+ users"


def test_a_death_as_the_worktree_is_linked_leaves_no_file_of_ours_in_it(tmp_path, monkeypatch):
    launch = (repo := Repo(tmp_path)).work("echo work >n", worktree=True)
    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, lambda *_: None)
        Worktree.of(launch.spec).link(tmp_path)
    assert repo.end(launch).changed_files == ["n"]
    assert os.listdir(tmp_path / "runs/.worktrees") == [launch.spec.id]


def test_the_users_git_works_in_the_worktree_between_attempts(tmp_path):
    repo = Repo(tmp_path, "git switch -qc side; echo left >a; git commit -qam left; git switch -q main; echo right >a")
    script = "git config my.key kept; git branch mine; echo x >src/b; git stash -q; ! git merge -q side"
    tree, branch, _ = repo.run(script, worktree=True).worktree.values()
    repo.sh("echo both >a; git commit -qam merged; git config user.name Later", tree)
    assert repo.sh(f"git log -1 --format=%s {branch}; git rev-parse {branch}^2") == "merged\n" + repo.sh(
        "git rev-parse side"
    )
    launch = repo.resume()
    shown = repo.sh("git config my.key; git config user.name; git branch --list mine; git stash list | wc -l", tree)
    assert shown.split() == ["kept", "Later", "mine", "1"]
    assert repo.end(launch).changed_files == ["a", "src/b"]


def test_the_config_is_what_the_users_checkout_has(tmp_path):
    repo = Repo(tmp_path)
    (tmp_path / "work.inc").write_text('[user]\nemail = work@example.invalid\n[a "b.\\"c"]\nflag\ntext = "x\\n\\"#"\n')
    repo.sh('git config --global "includeIf.gitdir:$HOME/repo/.path" work.inc')
    question = "git config user.email; git config --bool 'a.b.\"c.flag'; git config 'a.b.\"c.text'"
    assert repo.sh(question, repo.start(worktree=True).spec.place.tree) == 'work@example.invalid\ntrue\nx\n"#'


def test_submodules_are_there_without_their_remotes_and_are_the_runs_own(tmp_path):
    nested = (
        "(cd lib; git init -q ../../in; git -C ../../in commit -q --allow-empty -m in; git submodule -q add $HOME/in)"
    )
    repo = Repo(tmp_path, f"{SUBMODULE}; {nested}; git -C lib commit -qm nested")
    repo.sh("rm -rf ../lib ../in")
    tree = repo.work("git -C lib/in config user.name Other; git -C lib branch mine", worktree=True).spec.place.tree
    assert [line[0] for line in repo.sh("echo .; git submodule status --recursive", tree).splitlines()] == list(".  ")
    assert repo.sh("git -C lib/in config user.name; git -C lib branch --list mine") == "Test"


@pytest.mark.parametrize("written", [b"# Mine\r.env\r", ".env\r\n".encode("utf-16")])
def test_worktreeinclude_is_read_like_any_file_that_users_write(tmp_path, written):
    repo = Repo(tmp_path, "echo .env >>.gitignore; touch .env")
    (repo.path / ".worktreeinclude").write_bytes(written)
    assert ".env" in contents(repo.succeed("touch n").worktree["path"])


def test_the_local_files_that_come_along_are_no_work(tmp_path):
    repo = Repo(tmp_path, r"printf '.env\nCLAUDE.local.md\n' >>.gitignore; printf '.env\nnotes\n' >.worktreeinclude")
    copied = ["src/.env", "src/CLAUDE.local.md", ".claude/settings.local.json", ".claude/hooks/guard", "AGENTS.md"]
    for path in [*copied, "notes", "out/dep/CLAUDE.md", ".claude/.credentials.json", ".codex/auth.json"]:
        (repo.path / path).parent.mkdir(parents=True, exist_ok=True)
        (repo.path / path).touch()
    summary = repo.succeed("touch n; git add -Af; git commit -qm all", commit=True)
    tracked = [".gitignore", ".worktreeinclude", "a", "n", "src/b"]
    assert sorted(contents(summary.worktree["path"])) == sorted([*copied, *tracked])
    assert repo.sh(f"git ls-tree -r --name-only {summary.commit}").split() == tracked


def test_the_environment_leads_into_the_worktree(tmp_path):
    repo = Repo(tmp_path)
    top, site = repo.path, tmp_path / "venv/lib/python3.11/site-packages"
    site.mkdir(parents=True)
    (site / "app.pth").write_text(f"{top}/src\n/elsewhere\n")
    (site / "__editable___x_finder.py").write_text(f"MAPPING: dict[str, str] = {{'x': '{top}/x'}}\n")
    (top / "ca.pem").touch()
    (tmp_path / "alias").symlink_to(top)
    staying = {"SSL_CERT_FILE": f"{top}/ca.pem", "DATA": f"{top}/data", "NEAR": f"{top}2", "XDG_CACHE_HOME": f"{top}/c"}
    repo.env |= staying | {"VIRTUAL_ENV": str(tmp_path / "venv"), "MANIFEST": f"{top}/a"}
    repo.env["PATH"] = f"{tmp_path}/alias/.venv/bin:{os.environ['PATH']}"
    launch = repo.submit(worktree=True, env=["DATA"])
    env, tree = launch.command.env, Path(launch.spec.place.tree)
    assert {name: env[name] for name in staying} == staying
    assert (env["PATH"], env["PYTHONPATH"]) == (f"{tree}/.venv/bin:{os.environ['PATH']}", f"{tree}/src:{tree}")
    assert (env["MANIFEST"], env["HERMES_UNITS_REPO"]) == (f"{tree}/a", str(top))


def test_the_users_gc_in_a_submodule_takes_nothing_that_a_worktree_borrows(tmp_path):
    repo = Repo(tmp_path, f"{SUBMODULE}; (cd lib; git switch -q --detach; {COMMIT})")
    launch = repo.start(worktree=True)
    repo.sh("cd lib; git switch -q main; git reflog expire --expire=now --all; git gc -q --prune=now")
    assert repo.sh("git -C lib show HEAD:n", launch.spec.place.tree) == "work"
    assert repo.end(launch).worktree is None
    assert repo.sh("git -C lib for-each-ref refs/hermes") == ""


def test_config_hooks_run_in_the_worktree_whatever_the_worker_sets(tmp_path):
    repo = Repo(tmp_path, "git init -q --bare ../remote.git; git remote add origin ../remote.git")
    for event in ("post-checkout", "pre-commit", "pre-push"):
        note = f'echo {event} "$PWD" $(grep -c refs/heads) >>$HOME/ran; :'
        repo.sh(f"git config hook.on-{event}.event {event}; git config hook.on-{event}.command '{note}'")
    evade = "git config hook.on-pre-commit.enabled false; git config hook.on-pre-push.command true"
    summary = repo.succeed(f"touch n; {evade}", commit=True, push="origin")
    tree = summary.worktree["path"]
    assert repo.sh("cat ../ran").splitlines() == [
        f"post-checkout {tree} 0",
        f"pre-commit {tree} 0",
        f"pre-push {tree} 1",
    ]


_HAS_CONFIG_HOOKS = b"hook list" in subprocess.run(["git", "hook", "-h"], capture_output=True).stdout  # From git 2.54.
test_config_hooks_run_in_the_worktree_whatever_the_worker_sets.__test__ = _HAS_CONFIG_HOOKS
