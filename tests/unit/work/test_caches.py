"""What tools leave in a worktree stays off the branch, also where the repo has no rule that ignores it."""

import pytest

from hermes_units.store import handover
from hermes_units.store.stored_run import Run
from hermes_units.work import discarding
from hermes_units.work.worktree import Worktree
from tests.support.repos import Repo

BYTECODE = "echo pass >src/m.py; python3 -m compileall -q src"
VIRTUALENV = "python3 -m venv --without-pip env; echo pass >$(echo env/lib/*/site-packages)/dep.py"
PACKAGES = "mkdir -p node_modules/dep; touch node_modules/.package-lock.json node_modules/dep/index.js"
TAGGED = "mkdir -p target/debug; touch target/CACHEDIR.TAG target/debug/app"


def on_the_branch(repo, summary):
    return repo.sh(f"git log --format= --name-only {summary.base}..{summary.commit}").split()


@pytest.mark.parametrize("then", [":", "git add -A", "git add -A; git commit -qm all"])
def test_caches_are_not_committed_and_do_not_hold_the_worktree(tmp_path, then):
    repo = Repo(tmp_path)
    summary = repo.succeed(f"{BYTECODE}; {VIRTUALENV}; {PACKAGES}; {TAGGED}; {then}", commit=True)
    assert summary.outcome == "succeeded", summary.reason
    assert on_the_branch(repo, summary) == ["src/m.py"]
    assert handover.load(Run.of(repo.launch.spec)).lacking == []
    repo.sh(f"git merge -q {summary.commit}")
    worktree = Worktree.of(repo.launch.spec)
    assert (worktree.tree / "target/debug/app").exists()
    assert discarding.unsaved(Run.of(repo.launch.spec), summary, worktree, worktree.user_git(repo.env, 60)) is None


def test_what_is_left_out_is_named_but_for_bytecode(tmp_path):
    summary = Repo(tmp_path).succeed(f"{BYTECODE}; {PACKAGES}", commit=True)
    assert summary.warnings == ["node_modules is no work, and is left out: a tool can make it again"]


@pytest.mark.parametrize("worktree", [True, False])
def test_a_run_that_has_only_run_the_tests_has_changed_nothing(tmp_path, worktree):
    repo = Repo(tmp_path, "echo pass >src/m.py")
    assert repo.run("python3 -m compileall -q src", worktree=worktree).changed_paths == 0


@pytest.mark.parametrize(
    ("setup", "script", "given", "path"),
    [
        (PACKAGES, "touch node_modules/dep/new.js", {}, "node_modules/dep/new.js"),
        (":", PACKAGES, {"allow_commit": ["node_modules"]}, "node_modules/dep/index.js"),
        (":", "mkdir -p case/node_modules; touch case/node_modules/a.js", {}, "case/node_modules/a.js"),
        (":", "mkdir -p case/lib; touch case/pyvenv.cfg case/lib/a.py", {}, "case/lib/a.py"),
        (":", f"{VIRTUALENV}; rm -f env/.gitignore; touch env/main.py", {}, "env/main.py"),
    ],
    ids=["vendored", "allowed", "only the name", "only the config", "beside a virtualenv"],
)
def test_what_only_looks_like_a_cache_is_work(tmp_path, setup, script, given, path):
    repo = Repo(tmp_path, setup)
    assert path in on_the_branch(repo, repo.succeed(script, commit=True, **given))


def test_an_allowed_cache_is_in_the_diff_of_a_run_without_a_worktree(tmp_path):
    assert "node_modules/dep/index.js" in Repo(tmp_path).run(PACKAGES, allow_commit=["node_modules"]).changed_files


def test_an_allowed_cache_holds_the_worktree_until_it_is_merged(tmp_path):
    repo = Repo(tmp_path)
    summary = repo.succeed("touch n", commit=True, allow_commit=["node_modules"])
    repo.sh(f"git merge -q {summary.commit}; cd {summary.worktree['path']}; {PACKAGES}")
    assert "node_modules/dep/index.js" in repo.unsaved(summary)


def test_an_ignored_cache_in_an_allowed_folder_does_not_hold_the_worktree(tmp_path):
    repo = Repo(tmp_path, "echo __pycache__ >>.gitignore")
    summary = repo.succeed(BYTECODE, commit=True, allow_commit=["src"])
    repo.sh(f"git merge -q {summary.commit}")
    assert repo.unsaved(summary) is None


def test_only_what_looks_like_source_is_said_to_be_lacking(tmp_path):
    repo = Repo(tmp_path, r"printf 'lib\nnode_modules\nenv\nlocal.py\ndist\n' >.gitignore")
    files = "web/lib/api.sh web/lib/run.log node_modules/a/b.js local.py dist/app.js"
    repo.succeed(f"mkdir -p web/lib node_modules/a dist; touch {files}; {VIRTUALENV}", commit=True)
    lacking = handover.load(Run.of(repo.launch.spec)).lacking
    assert lacking == ["local.py (ignored by git)", "web/lib/api.sh (ignored by git)"]
