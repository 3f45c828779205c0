"""--commit and --push give the branch the tree that was verified, and nothing harmful."""

import os

import pytest

from hermes_units.core.outcomes import Why
from hermes_units.store.stored_run import Run
from hermes_units.work import changes, commit_message, discarding
from hermes_units.work.worktree import Worktree
from tests.support.keys import made_up
from tests.support.repos import SUBMODULE, Repo, hook

REMOTE = "git init -q --bare ../remote.git; git remote add origin ../remote.git"
ALL = "git add -A; git commit -qm mine"
TOKEN, KNOWN = f"ghp_{made_up(36)}", "made-up-7f3a9c1e"
MARKERS = r"printf '<<<<<<< HEAD\na\n=======\nb\n>>>>>>> side\n'"
SIDE = f"git switch -qc side; echo left >a; touch theirs; {ALL}; git switch -q main; echo right >a"


def files_of(repo, summary):
    return repo.sh(f"git diff-tree -r --name-status {summary.base} {summary.commit}").split()


COMMITTED = {
    "directory to link": ("rm -r src; ln -s a src", "A src D src/b"),
    "staged file to directory": ("rm a; mkdir a; touch a/n; git add -A", "D a A a/n"),
    "no longer tracked": ("git rm -q --cached a; echo a >>.gitignore", "M .gitignore D a"),
    "staged and outside a sparse checkout": ("echo work >src/b; git add src; git sparse-checkout set x", "M src/b"),
    "new and outside a sparse checkout": ("git sparse-checkout set x; mkdir y; touch y/n", "A y/n"),
    "staged and edited again": ("touch n m; git add n; git add -N m; rm n; echo work >m", "A m"),
    "hidden from git": ("git update-index --assume-unchanged a; echo work >a", "M a"),
    "lock of a killed git": ("touch n $(git rev-parse --git-path index.lock)", "A n"),
    "deleted repository": ("rm -rf $(git rev-parse --git-common-dir); touch n", "A n"),
    "deleted .git": ("rm .git; touch n", "A n"),
    "a heading's underline": (r"printf 'Example\n=======\n' >n", "A n"),
    "an example of a key": ("echo AKIAIOSFODNN7EXAMPLE >n", "A n"),
}


@pytest.mark.parametrize(("script", "shown"), COMMITTED.values(), ids=COMMITTED)
def test_what_is_committed(tmp_path, script, shown):
    repo = Repo(tmp_path)
    assert files_of(repo, repo.succeed(script, commit=True)) == shown.split()


HARMFUL = {
    "known secret": ("echo $SHOP_KEY >n", "holds a secret (SHOP_KEY)", KNOWN),
    "secret in a binary": (rf"printf '\0\377 {TOKEN}' >n", "holds a secret (github-token)", TOKEN),
    "secret in UTF-16": (f"echo key={TOKEN} | iconv -t utf-16 >n", "holds a secret (github-token)", "k\0e\0y"),
    "markers": (f"{MARKERS} >n", "has conflict markers", "<<<<<<<"),
    "link": ("ln -s ../../elsewhere n", "is a link that leads out", "elsewhere"),
    "huge file": ("yes huge | head -c 5000 >n", "is over 100 MiB", "huge"),
}


@pytest.mark.parametrize("by_worker", [False, True])
@pytest.mark.parametrize(("script", "said", "sign"), HARMFUL.values(), ids=HARMFUL)
def test_harm_is_refused_and_once_mended_is_not_in_the_history(tmp_path, monkeypatch, script, said, sign, by_worker):
    monkeypatch.setattr(changes, "FORGE_LIMIT", 4000)
    repo = Repo(tmp_path, REMOTE)
    repo.env["SHOP_KEY"] = KNOWN
    summary = repo.succeed(f"{script}; echo work >a; {ALL if by_worker else ':'}", commit=True, push="origin")
    assert (summary.kind, summary.commit, repo.sh("git ls-remote origin")) == (Why.HARMFUL, None, "")
    assert f"n {said}" in summary.reason
    assert os.path.lexists(f"{summary.worktree['path']}/n")
    launch = repo.resume()
    repo.sh("rm n", launch.spec.place.tree)
    summary = repo.deliver(launch)
    pushed = repo.sh("git -C ../remote.git log --all --text -p")
    assert (summary.pushed_to, "+work" in pushed, "mine" in pushed, sign in pushed) == (
        "origin",
        True,
        by_worker,
        False,
    )


def test_what_the_base_had_or_the_user_allows_is_no_harm(tmp_path):
    repo = Repo(tmp_path, f"echo {TOKEN} >key; {MARKERS} >manual")
    script = f"cp key copy; git mv manual moved; mkdir fixtures; {MARKERS} | tr e x >fixtures/n"
    summary = repo.succeed(script, commit=True, allow_commit=["fixtures/"], setup="touch made")
    assert files_of(repo, summary) == ["A", "copy", "A", "fixtures/n", "D", "manual", "A", "moved"]


def test_a_secret_behind_a_pointer_of_lfs_is_found(tmp_path):
    folder, name = "$(git rev-parse --git-common-dir)/lfs/objects/ab/ab", "ab" * 32
    pointer = rf"printf 'version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize 41\n' >n"
    summary = Repo(tmp_path).succeed(f"mkdir -p {folder}; echo {TOKEN} >{folder}/{name}; {pointer}", commit=True)
    assert "n holds a secret" in summary.reason


def test_a_secret_in_a_message_is_taken_out(tmp_path):
    repo = Repo(tmp_path)
    summary = repo.succeed(f"echo work >a; git commit -qam 'Use {TOKEN}'")
    assert repo.sh(f"git log -1 --format=%s {summary.worktree['branch']}") == "Use [github-token]"


@pytest.mark.parametrize("commit", [False, True])
def test_what_is_plainly_no_work_is_taken_off_the_branch(tmp_path, caplog, commit):
    repo = Repo(tmp_path)
    script = f"ln -s {repo.path}/src deps; git add -f out; echo work >a; {ALL}; echo more >>a; {ALL}"
    summary = repo.succeed(script, commit=commit, setup="mkdir out; touch local.ini out/dep; echo x >>src/b")
    assert repo.sh(f"git log --format=%s --name-only main..{summary.commit}").split() == ["mine", "a", "mine", "a"]
    assert summary.changed_files == ["a"]
    assert "without deps, local.ini, out/dep" in caplog.text


def test_a_file_of_setup_is_shown_for_as_long_as_it_is_on_the_branch(tmp_path):
    launch = (repo := Repo(tmp_path)).work(ALL, worktree=True, setup="touch local.ini")
    assert changes.measure(launch, None).changed is False
    assert repo.end(launch).changed_files == ["local.ini"]


TRIM = "grep -q ' $' a || exit 0; sed -i 's/ *$//' a"
REWRITTEN = {
    "hook mends and fails": (f"{TRIM}; touch junk; exit 1", "true", "work"),
    "hook mends and stages": (f"{TRIM}; git add a", "true", "work"),
    "hook edits only the disk": (TRIM, "true", "work "),
    "verify formats": ("true", "sed -i 's/ *$//' a", "work"),
    "hook breaks it and fails": (f"{TRIM}; exit 1", "grep -q ' $' a", None),
    "hook breaks it and stages": (f"{TRIM}; git add a", "grep -q ' $' a", None),
    "hook adds a secret": (f"echo {TOKEN} >>a; git add a", "true", None),
    "hook never passes": ("echo more >>a; exit 1", "true", None),
}


@pytest.mark.parametrize(("pre_commit", "verify", "content"), REWRITTEN.values(), ids=REWRITTEN)
def test_only_a_tree_that_has_passed_is_committed(tmp_path, pre_commit, verify, content):
    repo = Repo(tmp_path)
    repo.sh(hook("pre-commit", pre_commit))
    summary = repo.succeed("echo 'work ' >a", commit=True, verify=verify)
    branch = summary.worktree["branch"]
    assert repo.sh(f"git show {branch}:a | tr ' ' _") == (content or "one").replace(" ", "_")
    assert (summary.outcome == "succeeded", summary.changed_files) == (bool(content), ["a"])


def test_a_report_that_verify_writes_anew_each_time_is_no_obstacle(tmp_path):
    repo = Repo(tmp_path)
    summary = repo.succeed("echo 0 >report", commit=True, verify="echo again >>report")
    repo.sh(f"git merge -q {summary.commit}")
    assert (summary.outcome, repo.unsaved(summary)) == ("succeeded", None)


GUARDS = {
    "the user's": (hook("pre-commit", "exit 1"), None),
    "installed by --setup": (
        ":",
        hook("pre-commit", "exit 1").replace(".git/hooks", "$(git rev-parse --git-path hooks)"),
    ),
    "ignored hooksPath": (f"{hook('pre-commit', 'exit 1')}; mv .git/hooks out; git config core.hooksPath out", None),
    "hooksPath in .git": (f"{hook('pre-commit', 'exit 1')}; git config core.hooksPath .git/hooks", None),
    "link to an untracked file": (
        f"{hook('x', 'exit 1')}; mv .git/hooks/x .; ln -s ../../x .git/hooks/pre-commit",
        None,
    ),
    "by its own path": (hook("pre-commit", '! test -e "$(dirname "$0")/../../src/n"'), None),
}


@pytest.mark.parametrize(("guard", "setup"), GUARDS.values(), ids=GUARDS)
def test_a_hook_guards_the_commit_whatever_the_worker_does_to_it(tmp_path, guard, setup):
    repo = Repo(tmp_path)
    repo.sh(guard)
    script = "touch src/n; rm -r $(git rev-parse --git-path hooks); git config core.hooksPath /dev/null"
    assert repo.succeed(script, commit=True, setup=setup).kind == Why.COMMIT_FAILED


def test_the_commit_is_the_users_and_is_signed_with_their_config(tmp_path):
    repo = Repo(tmp_path)
    (tmp_path / "gpg").write_text(
        '#!/bin/sh\ncat >/dev/null; echo "\n[GNUPG:] SIG_CREATED " >&2; echo -----BEGIN PGP SIGNATURE-----\n'
    )
    repo.sh("chmod +x ../gpg; git config gpg.program $HOME/gpg; git config commit.gpgSign true")
    summary = repo.succeed("git config user.name Other; git config gpg.program false; touch n", commit=True)
    text = repo.sh(f"git cat-file commit {summary.commit}")
    assert ("author Test <" in text, "committer Test <" in text, "gpgsig" in text) == (True, True, True)


@pytest.mark.parametrize(
    "script",
    ["git rebase -q side", "git merge -q side", "git merge -q --no-commit side", "git pull -q --rebase . side"],
)
def test_the_commits_of_others_are_not_the_runs_work(tmp_path, script):
    repo = Repo(tmp_path, f"git switch -qc side; echo {TOKEN} >theirs; {ALL}; git switch -q main")
    repo.sh("git switch -q side; git merge -q main; git switch -q main")
    summary = repo.succeed(f"touch n; {ALL}; {script}; touch m", commit=True)
    assert (summary.changed_files, summary.base) == (["m", "n"], repo.sh("git rev-parse side"))


def test_of_a_merge_only_the_resolution_is_work_and_what_was_pushed_stays_work(tmp_path):
    repo = Repo(tmp_path, f"{REMOTE}; {SIDE}")
    push = f"touch n; {ALL}; git push -q origin HEAD:refs/heads/mine"
    summary = repo.succeed(f"{push}; git merge -q side || echo both >a; git add a", commit=True)
    assert (summary.changed_files, files_of(repo, summary)) == (["a", "n"], ["M", "a", "A", "n"])


@pytest.mark.parametrize("ignore", ["none", "all"])
def test_a_commit_in_a_submodule_is_pointed_to_and_said_to_be_only_here(tmp_path, caplog, ignore):
    repo = Repo(tmp_path, f"{SUBMODULE}; git config submodule.lib.ignore {ignore}")
    summary = repo.succeed("git -C lib commit -q --allow-empty -m work", commit=True)
    assert repo.sh(f"git rev-parse {summary.commit}:lib") != repo.sh("git rev-parse main:lib")
    assert caplog.messages == ["the commits in lib are not pushed, and are only in the worktree"]


@pytest.mark.parametrize("url", ["../remote.git", "~/remote.git"])
def test_the_push_goes_where_the_users_repo_says(tmp_path, url):
    repo = Repo(tmp_path, f"git init -q --bare ../remote.git; git remote add origin '{url}'")
    repo.sh(hook("pre-push", 'test -e n && test -z "$GIT_DIR" && grep -q refs/heads/hermes/'))
    summary = repo.succeed("touch n; git remote set-url origin /nowhere", commit=True, push="origin")
    assert (summary.pushed_to, summary.commit) == ("origin", repo.sh("git -C ../remote.git rev-parse --branches"))


@pytest.mark.parametrize("command", ["ssh -o ControlMaster=auto", "wrapper"])
def test_the_push_does_not_become_an_ssh_master(tmp_path, command):
    repo = Repo(tmp_path, "git init -q --bare ../remote.git; git remote add origin forge.invalid:$HOME/remote.git")
    for name in ("ssh", "wrapper"):
        script = '#!/bin/bash\n[[ " $* " = *" -G "* ]] && exit; echo "$*" >$HOME/args; exec sh -c "${*: -1}"\n'
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    repo.sh(f'git config core.sshCommand "$HOME/{command}"')
    assert repo.succeed("touch n", commit=True, push="origin").pushed_to
    assert (tmp_path / "args").read_text().startswith("-o ControlMaster=no")


@pytest.mark.parametrize(
    ("brief", "title"),
    [
        ("\ufeff---\ntags: a\n---\n\n# Fix the login #\nMore.", "Fix the login"),
        ("--- \ntags: a \n--- \n<!-- Say\nwhy. -->\n\x1b[1m# Fix it\x1b[0m", "Fix it"),
        ("+++\ntags = 1\n+++\nFix it", "Fix it"),
        ("=====\n#12: mend   it\r\n", "#12: mend it"),
        ("word " * 30, "word " * 13 + "word..."),
    ],
)
def test_a_briefs_title(brief, title):
    assert commit_message.title_of(brief) == title


def test_the_message(tmp_path):
    repo = Repo(tmp_path)
    summary = repo.succeed("touch n", commit=True, commit_message="#1 {name} {id} {x}")
    assert (
        repo.sh(f"git log -1 --format=%B {summary.commit}") == f"#1 job {summary.id} {{x}}\n\nHermes-Run: {summary.id}"
    )
    assert repo.sh(f"git log -1 --format=%s {repo.succeed('touch n', commit=True, brief='# Add n').commit}") == "Add n"


def test_the_files_count_when_the_worker_has_begun_a_repository_of_its_own(tmp_path):
    repo = Repo(tmp_path)
    summary = repo.succeed("rm -rf .git; git init -q; echo work >n; git add -A; git commit -qm anew", commit=True)
    assert repo.sh(f"git diff --name-only main {summary.commit}") == "n"
    repo.sh(f"git merge -q {summary.commit}")
    worktree = Worktree.of(repo.launch.spec)
    assert repo.sh(f"git --git-dir {worktree.replacements}/{summary.id} log --format=%s") == "anew"
    why = discarding.unsaved(Run.of(repo.launch.spec), summary, worktree, worktree.user_git(repo.env, 60))
    assert "own repository" in why
