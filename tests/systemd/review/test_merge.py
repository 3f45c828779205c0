"""The morning: `report` and `merge` on real repositories."""

import signal

import pytest

from tests.harness import wait_for
from tests.support.mornings import make_repo, night, shell


def flags(host):
    runs = host.json("report")["runs"]
    return {run["name"]: [flag["kind"] for flag in run["flags"]] for run in runs if run["flags"]}


def states(host):
    return {run["name"]: run["review"] for run in host.json("report")["runs"]}


def merged(host, *args):
    return {run["name"]: run["result"] for run in host.json("merge", *args, timeout=600)["runs"]}


@pytest.fixture
def host(root):
    make_repo(root)
    return root


def test_a_night_of_thirty_tasks_over_three_repos_is_merged_in_a_morning(root, toy_build):
    root.env["PATH"] = f"{toy_build}:{root.env['PATH']}"
    for name in ("repo", "web", "docs"):
        make_repo(root, name)

    def toy(repo, *turns, answer="Done."):
        script = " ;; ".join(f"{turn}; echo '{answer}'" for turn in turns)
        return {"repo": str(root.base / repo), "command": ["toy", script]}

    def plain(repo, script, **keys):
        return {"repo": str(root.base / repo), "sh": script, **keys}

    tasks = {
        "base": plain("repo", "echo 1 >stack"),
        "middle": plain("repo", "echo 2 >>stack", after=["base"]),
        "top": plain("repo", "echo 3 >>stack", after=["middle"]),
        "first": plain("repo", "echo first >a"),
        "second": toy("repo", "echo second >a", "echo first second >a"),
        "late": toy("docs", "echo late >b", "echo mine late >b"),
        "needs-b": plain("web", "echo 'test -f b || test -f b2' >checks/b.sh"),
        "drops-b": toy("web", "rm b", "echo two >b2"),
        "weakens": plain("docs", "sed -i '$d' tests/test_a.py"),
        "asks": toy("web", "true", answer="Commas or tabs?"),
    }
    tasks |= {f"t{n}": plain(("repo", "web", "docs")[n % 3], f"echo {n} >t{n}") for n in range(20)}
    night(root, **tasks)
    shell(root, "echo mine >b; git commit -qam Mine", "docs")
    shell(root, "echo uncommitted >>b; echo new >untracked")
    objects = shell(root, "git count-objects")
    expected = {"second": ["conflict"], "late": ["conflict"], "weakens": ["tests"], "asks": ["question", "no-change"]}
    assert flags(root) == expected
    report = root.cli("report").stdout
    assert "conflicts with first in a" in report
    assert "4 need attention" in report
    assert merged(root, "--batch", "night", "--dry-run")["drops-b"] == "landed"
    assert shell(root, "git count-objects") == objects

    results = merged(root, "--batch", "night", "--send-back")
    left_out = {"second": "conflict", "late": "conflict", "drops-b": "check-failed"}
    assert results == dict.fromkeys(tasks, "landed") | left_out | {"weakens": "flagged", "asks": "flagged"}
    assert root.cli("wait", "--batch", "night").returncode == 0
    prompts = [each["text"] for each in root.json("transcript", "second")["entries"] if each["kind"] == "user"]
    assert "These files conflict:\n- a" in prompts[-1]
    results = merged(root, "--batch", "night")
    assert [name for name in tasks if results[name] == "landed"] == list(left_out)
    assert root.cli("merge", "weakens").returncode == 0
    assert states(root) == dict.fromkeys(tasks, "merged") | {"asks": "open"}
    for name in ("repo", "web", "docs"):
        shell(root, f"git clone -q . ../{name}-clone; cd ../{name}-clone; sh check.sh", name)
    assert shell(root, "cat a stack b untracked").split() == "first second 1 2 3 one uncommitted new".split()  # noqa: SIM905
    assert root.cli("discard", "--batch", "night").returncode == 0
    assert shell(root, "git branch --format='%(refname:short)'; git worktree list | wc -l") == "main\n1"


def test_good_tasks_cost_one_check_and_work_that_was_not_committed_lands_too(user):
    make_repo(user)
    night(user, "", x="echo x >x", y="echo y >y", nothing="true")
    result = user.cli("merge", "--batch", "night")
    assert (result.returncode, (user.home / "checked").read_text()) == (0, "\n")
    assert shell(user, "cat x y; git status --porcelain") == "x\ny"
    assert merged(user, "--batch", "night") == {
        "x": "merged-before",
        "y": "merged-before",
        "nothing": "nothing-to-merge",
    }


def test_a_task_cannot_break_the_check_of_one_that_has_landed_before(host):
    night(
        host, keeps={"sh": "echo >k", "verify": "test -f b"}, drops="rm b", child={"sh": "echo >c", "after": ["drops"]}
    )
    for keeps in ("landed", "merged-before"):
        assert merged(host, "--batch", "night") == {"keeps": keeps, "drops": "check-failed", "child": "parent-left-out"}


def test_the_users_own_files_hold_back_only_the_tasks_that_would_overwrite_them(host):
    night(host, edits="echo 2 >a", adds="echo 2 >new", ignored="echo 2 >x.local; git add -f x.local", other="echo >o")
    shell(host, "echo mine | tee a new x.local")
    assert merged(host, "--batch", "night") == dict.fromkeys(["edits", "adds", "ignored"], "blocked") | {
        "other": "landed"
    }
    assert shell(host, "cat a new x.local") == "mine\nmine\nmine"


@pytest.mark.parametrize("mark", ["skip-worktree", "assume-unchanged"])
def test_so_does_an_edit_that_git_is_told_to_pass_over(host, mark):
    night(host, edits="echo 2 >a", other="echo 2 >b")
    shell(host, f"git update-index --refresh --{mark} a b; echo mine >a")
    assert merged(host, "--batch", "night") == {"edits": "blocked", "other": "landed"}
    assert shell(host, "cat a b").split() == ["mine", "2"]


def test_the_report_knows_what_the_user_has_merged_or_discarded_by_hand(host):
    tasks = {name: f"echo 1 >{name}" for name in ("plain", "squashed", "picked", "into", "dropped", "left")}
    night(host, **tasks, child={"sh": "echo 2 >squashed", "after": ["squashed"]})
    branch = {run["name"]: run["branch"] for run in host.json("report")["runs"]}
    shell(host, f"git merge -q {branch['plain']}; git merge -q --squash {branch['squashed']}; git commit -qm Squash")
    shell(host, f"git cherry-pick {branch['picked']}; echo later >picked; git commit -qam Later; git branch release")
    assert "no branch 'relaese'" in host.cli("merge", "into", "--into", "relaese").stderr
    assert merged(host, "into", "--into", "release") == {"into": "landed"}
    host.cli("discard", "--force", "dropped", check=True)
    others = {"dropped": "discarded", "left": "open", "child": "open"}
    assert (states(host), flags(host)) == (dict.fromkeys(tasks, "merged") | others, {})
    assert merged(host, "child") == {"child": "landed"}
    assert shell(host, "cat squashed; git show release:into; test ! -e into") == "2\n1"
    night(host, next="echo >n")
    assert host.json("report")["earlier_rounds"] == [{"round": 1, "open": ["left"]}]
    assert host.cli("discard", "picked", "squashed", "into").returncode == 0
    assert "+++ b/n" in host.cli("diff", "--batch", "night").stdout


def test_a_merge_brings_back_nothing_that_the_user_has_dropped(host):
    shell(host, "echo key >secret; git add secret; git commit -qm Oops")
    stacks = {"adds": "echo 1 | tee x x2", "undoes": {"sh": "rm x2", "after": ["adds"]}}
    stacks |= {"bad": "echo >bad", "good": {"sh": "echo >good", "after": ["bad"]}}
    night(host, **stacks)
    shell(host, "git reset -q --hard HEAD~")
    host.cli("discard", "--force", "bad", check=True)
    assert "builds on bad, which has been discarded" in host.cli("report").stdout
    assert merged(host, "adds") == {"adds": "landed"}
    expected = {"adds": "merged-before", "undoes": "landed", "bad": "nothing-to-merge", "good": "parent-left-out"}
    assert merged(host, "--batch", "night") == expected
    assert merged(host, "good") == {"good": "landed"}
    assert shell(host, "git log --format= --name-only -- secret bad; ls -d good x*").split() == ["good", "x"]
    assert host.cli("discard", "--batch", "night").returncode == 0


def test_work_that_git_holds_apart_from_the_branch_keeps_a_task_from_landing(host):
    shell(
        host,
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add $PWD/../lib; git commit -qm Lib",
    )
    commit = "git -c user.name=a -c user.email=a@example.org commit -qam"
    night(
        host,
        stashed="echo 2 >a; git stash; echo >one",
        elsewhere=f"git checkout -qb side; echo 2 >b; {commit} Side; git checkout -q -; echo >two",
        inside=f"cd lib; echo 2 >a; {commit} Inside",
        cloned=f"git clone -q . copy; git add copy; {commit} Copy",
        applied="echo 3 >a; git stash; git stash apply",
    )
    assert flags(host) == {name: ["left-out"] for name in ("stashed", "elsewhere", "inside", "cloned")}
    assert merged(host, "--batch", "night") == dict.fromkeys(flags(host), "flagged") | {"applied": "landed"}


def test_a_conflict_of_folders_names_the_other_task(host):
    night(host, moves="git mv tests spec", adds="echo >tests/new", folder="mkdir n; echo >n/f", file="echo >n")
    details = [flag["detail"] for run in host.json("report")["runs"] for flag in run["flags"]]
    assert details == ["conflicts with moves in spec/new", "conflicts with folder in n"]


def test_a_plain_command_that_is_sent_back_reads_why(host):
    shell(host, "echo key >secret; git add secret; git commit -qm Oops")
    night(host, edits='grep ^- "$HERMES_UNITS_MESSAGE_FILE" >a || echo 2 >a')
    shell(host, "git reset -q --hard HEAD~; echo mine >a; git commit -qam Mine")
    assert merged(host, "edits", "--send-back") == {"edits": "conflict"}
    assert host.cli("wait", "--batch", "night").returncode == 0
    assert merged(host, "--batch", "night") == {"edits": "landed"}
    assert shell(host, "cat a; git log --oneline -- secret") == "- a"


def test_what_the_user_has_done_on_a_branch_is_merged_and_is_no_flag(host):
    night(host, "", rebased={"sh": "echo 1 >r", "commit": True}, mended="echo 1 >m")
    tree = {run["name"]: run["worktree"]["path"] for run in host.json("report")["runs"]}
    shell(host, "echo >AGENTS.md; git add .; git commit -qm Instructions")
    shell(host, f"cd {tree['rebased']}; git rebase -q main; echo 2 >r; git commit -qa --amend -m Amended")
    shell(host, f"cd {tree['mended']}; echo 2 >m; git add m; git commit -qm Mended")
    assert merged(host, "--batch", "night") == {"rebased": "landed", "mended": "landed"}
    assert shell(host, "cat r m") == "2\n2"


def test_a_remote_base_lands_on_the_branch_that_tracks_it_and_pushes_nothing(host):
    shell(host, "git clone -q --bare . ../o; git remote add origin ../o; git fetch -q; git checkout -qb topic")
    night(host, 'commit = true\nbase = "origin/main"', x="echo x >x")
    assert merged(host, "x") == {"x": "no-target"}
    shell(host, "git branch -qu origin/main main")
    assert merged(host, "x") == {"x": "landed"}
    assert shell(host, "git show main:x; test ! -e x; git -C ../o rev-list --count main") == "x\n1"


def test_a_merge_removes_the_check_that_a_killed_one_has_left(host):
    check = 'echo >made; touch "$HOME/began"; while test -e "$HOME/hold"; do sleep 0.1; done'
    night(host, x={"sh": "echo x >x", "verify": check})
    (host.home / "began").unlink()
    host.write(host.home / "hold", "")
    killed = host.spawn("merge", "x")
    wait_for((host.home / "began").exists)
    killed.kill()
    (tree,) = host.root.glob(".worktrees/merge-check-*")
    shell(host, f"git -C {tree} commit -q --allow-empty -m 'Keeps the worktree'")
    (host.home / "hold").unlink()
    assert merged(host, "x") == {"x": "landed"}
    assert (tree.exists(), shell(host, "git for-each-ref 'refs/heads/hermes/merge-check-*'")) == (False, "")


def test_a_moved_target_an_interruption_and_a_second_merge_lose_nothing(host):
    wait = 'touch "$HOME/began"; while test -e "$HOME/hold"; do sleep 0.1; done'
    night(host, x={"sh": "echo x >x", "verify": wait}, y={"sh": "echo y >y", "verify": wait})

    def merge_until_checking(name):
        (host.home / "began").unlink()
        host.write(host.home / "hold", "")
        client = host.spawn("merge", name)
        wait_for((host.home / "began").exists)
        return client

    client = merge_until_checking("x")
    client.send_signal(signal.SIGTERM)
    assert (client.wait(60), shell(host, "git rev-list --count main; git worktree list | wc -l")) == (130, "1\n3")
    first, second = merge_until_checking("x"), host.spawn("merge", "y")
    assert "waiting for another merge" in second.stderr.readline()
    shell(host, "echo mine >mine; git add mine; git commit -qm Mine")
    (host.home / "hold").unlink()
    assert (first.wait(120), second.wait(120)) == (0, 0)
    assert shell(host, "cat mine x y; git status --porcelain") == "mine\nx\ny"
