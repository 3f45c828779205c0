"""--pull-request and `continue --review`, as a user runs them."""

import json
import socket
import sys

import pytest

from hermes_units.forge import feedback, location
from hermes_units.forge.gitea import Gitea
from tests.harness import files_with, journal, wait_for
from tests.support import toys

OPENS = "--worktree", "--commit", "--push", "origin", "--pull-request"


def test_a_draft_has_the_title_answer_check_and_flags_and_the_token_reaches_nothing(root, project_on):
    project = project_on(root)
    root.env |= {"FORGE_TOKEN": None, "GITEA_TOKEN": project.token, "COPY": project.token}
    seen = root.base / "seen"
    seen.mkdir()
    for hook in ("pre-commit", "pre-push"):
        root.write(f".git/hooks/{hook}", f"#!/bin/sh\nenv >{seen}/{hook}\n").chmod(0o755)
    root.configure(f'[[hooks]]\nevents = ["finish"]\ncommand = ["sh", "-c", "(env; cat) >{seen}/hook"]\n')
    brief = root.write("../brief.md", "# Mend the greeting\n\nIt has a typo.\n")
    flags = ["--brief", brief, "--no-confine"]
    for name in ("preflight", "setup", "verify"):
        flags += [f"--{name}", f"env >{seen}/{name}"]
    work = f"env >{seen}/worker; echo hello >hello.txt; rm tests/test_a.py; echo 'Mended. ``` Closes #1 @reader'"
    summary = toys.run(root, work, flags=[*OPENS, *flags])
    assert summary["outcome"] == "succeeded", summary["reason"]
    request = project.request_of(summary)
    assert (request["title"], request["draft"]) == ("WIP: Mend the greeting", True)
    assert (request["base"]["ref"], request["head"]["sha"]) == ("main", summary["commit"])
    assert "````text\nMended. ``` Closes #1 @reader\n````" in request["body"]
    assert f"env >{seen}/verify" in request["body"]
    assert "tests: " in request["body"]
    assert summary["pull_request"] in root.cli("show", "job").stdout
    assert files_with(seen, "PATH=") == {"pre-commit", "pre-push", "hook", "preflight", "setup", "verify", "worker"}
    assert files_with(root.base, project.token) == set()
    assert project.token not in json.dumps(journal())


def test_a_review_goes_to_the_agent_once_and_updates_the_same_request(root, project_on):
    project = project_on(root)
    turns = "echo 1 >a; echo First", "echo 2 >a; echo Second", "echo 3 >a; echo Third"
    first = toys.run(root, *turns, flags=[*OPENS, "--batch", "day"])
    assert "no new comment" in root.cli("continue", "job", "--review").stderr
    body = project.request_of(first)["body"]
    project.call("owner", "PATCH", "/pulls/1", title="Ready", body=f"A note of mine.\n\n{body}")
    for user in ("owner", "bot", "reader", "stranger"):
        project.call(user, "POST", "/issues/1/comments", body=f"Said by {user}, {project.token}")
    on_a_line = [{"path": "a", "new_position": 1, "body": "Not one."}]
    project.call("writer", "POST", "/pulls/1/reviews", event="REQUEST_CHANGES", body="No.", comments=on_a_line)
    for context, state in (("lint", "failure"), ("flaky", "failure"), ("flaky", "success"), ("unit", "error")):
        project.call("owner", "POST", f"/statuses/{first['commit']}", context=context, state=state, description="Why")

    result = root.cli("continue", "job", "--review", "--message", "Be brief.")
    assert result.returncode == 0, result.stderr
    assert "reader, stranger are left out" in result.stderr
    prompt = toys.prompts(root)[-1]
    said = "by owner", "by bot", "writer wrote about a:1", "Not one.", "No.", "lint has", "unit has", "Be brief."
    assert [each for each in said if each not in prompt] == []
    assert [each for each in ("by reader", "by stranger", "flaky") if each in prompt] == []
    assert files_with(root.base, project.token) == set()
    assert root.summary()["pull_request"] == first["pull_request"]
    wait_for(lambda: project.request_of(first)["head"]["sha"] == root.summary()["commit"] != first["commit"])
    request = project.request_of(first)
    assert request["title"] == "Ready"
    assert [request["body"].count(each) for each in ("A note of mine.", "First", "Second")] == [1, 1, 1]

    project.call("writer", "POST", "/issues/1/comments", body="One more thing.")
    program = "import hermes_units as h; print(h.get('job').continue_(review=True).wait().outcome)"
    env = {"PYTHONPATH": str(root.bin_dir)}
    assert root.call(sys.executable, "-c", program, env=env).stdout == "succeeded\n"
    prompt = toys.prompts(root)[-1]
    assert "One more thing." in prompt
    assert "Said by" not in prompt

    nothing_new = root.cli("continue", "--batch", "day", "--review")
    assert (nothing_new.returncode, "no new comment" in nothing_new.stderr) == (0, True)

    project.call("writer", "POST", "/issues/1/comments", body="I have added a file.")
    project.call("writer", "POST", "/contents/b", content="Yg==", branch=first["worktree"]["branch"])
    wait_for(lambda: project.request_of(first)["head"]["sha"] != root.summary()["commit"])
    assert "pull --no-rebase origin hermes/" in root.cli("continue", "job", "--review").stderr
    project.call("owner", "PATCH", "/pulls/1", state="closed")
    assert "closed or merged" in root.cli("continue", "job", "--review").stderr


@pytest.mark.parametrize("asker", ["owner", "bot"])
def test_in_an_organisation_only_the_teams_that_write_are_heard(process, project_on, gitea, asker):
    project = project_on(process, organisation=True)
    project.call("bot", "POST", "/contents/b", content="Yg==", new_branch="hermes/x")
    forge = Gitea(location.of_url(f"{gitea.url}/{project.name}.git", "", {}), gitea.tokens[asker])
    request = forge.open_draft("hermes/x", "main", "Title", "")
    for user in ("reader", "stranger", "owner", "writer"):  # Two pages.
        project.call(user, "POST", "/pulls/1/reviews", event="COMMENT", body=f"Said by {user}")
    project.call(asker, "POST", "/pulls/1/reviews", event="PENDING", body="Said by nobody yet")
    lines = feedback.gather(forge, request, []).message.splitlines()
    assert [line for line in lines if "Said" in line] == ["Said by owner", "Said by writer"]


def test_a_forge_that_is_down_is_no_success_and_continue_only_opens_the_request(host, project_on, gitea):
    project = project_on(host)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = "--forge-url", f"http://127.0.0.1:{closed.getsockname()[1]}", "--no-confine"
        failed = toys.run(host, "echo >>$HOME/turns; echo 1 >a; echo 'Commas or tabs?'", flags=[*OPENS, *down])
    assert (failed["outcome"], failed["kind"], failed["pull_request"]) == ("incomplete", "pull-request-failed", None)
    assert "cannot reach 127.0.0.1" in failed["reason"]
    assert failed["commit"] in host.git("ls-remote", "origin")
    opened = host.json("continue", "job", "--forge-url", gitea.url)
    assert (opened["outcome"], opened["commit"], opened["changed_files"]) == ("succeeded", failed["commit"], ["a"])
    assert (host.home / "turns").read_text() == "\n"
    assert "question: " in project.request_of(opened)["body"]
    assert "+1" in host.cli("diff", "job").stdout


def test_a_stack_is_a_chain_of_requests_and_no_change_opens_none(root, project_on):
    project = project_on(root)
    root.git("switch", "-qc", "next")
    root.git("push", "-q", "origin", "next")
    text = 'worktree = true\ncommit = true\npush = "origin"\npull_request = true\n'
    tasks = {"low": ("touch low", []), "idle": ("true", ["low"]), "top": ("touch top", ["idle"]), "none": ("true", [])}
    for name, (script, after) in tasks.items():
        text += f'[[task]]\nname = "{name}"\ncommand = ["sh", "-c", "{script}"]\nafter = {json.dumps(after)}\n'
    result = root.cli("run", "--job", root.write("../night.toml", text), "--repo", root.repo)
    assert result.returncode == 0, result.stdout + result.stderr
    low, top = root.summary("low"), root.summary("top")
    assert project.request_of(low)["base"]["ref"] == "next"
    assert project.request_of(top)["base"]["ref"] == low["worktree"]["branch"]
    assert (root.summary("none")["pull_request"], root.summary("idle")["pull_request"]) == (None, None)
    assert top["pull_request"] in root.cli("report").stdout


def test_what_cannot_work_is_refused_before_the_worker_runs(process, project_on):
    project_on(process)
    process.git("remote", "add", "local", "/srv/x.git")
    cases = {
        "needs a token for 127.0.0.1": (OPENS, {"FORGE_TOKEN": None, "GITHUB_TOKEN": "for-another-forge"}),
        "characters that no token has": (OPENS, {"FORGE_TOKEN": "one\ntwo"}),
        "needs a pushed branch": (["--worktree", "--pull-request"], {}),
        "no address of a forge": ([*OPENS, "--push", "local"], {}),
        "cannot work on a cluster": ([*OPENS, "--cluster"], {}),
    }
    for said, (flags, env) in cases.items():
        result = process.run("touch $HOME/ran", *flags, env=env)
        assert said in result.stderr
        assert result.returncode != 0
    assert not (process.home / "ran").exists()
