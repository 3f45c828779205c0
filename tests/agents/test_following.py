"""What else we follow of the real agents: retries, dead tools, shared homes, wrappers and their own limits."""

import json
import shlex
import socket

import pytest

from tests.agents.programs import KEY, Program
from tests.agents.scripted_model import ANSWER, Delegate, Fail, Hang, Say, Shell, Tool
from tests.harness import files_with, wait_for

IDLE = 7


def assert_retries_did_not_count(summary):
    [last_retry] = [each["discounted_at_s"] for each in summary["evidence"] if each["source"] == "agent"]
    assert [each for each in summary["evidence"] if (each["progress_at_s"] or 0) > last_retry - 1] == []


def test_claudes_retries_are_no_progress(equipped, model):
    claude = Program(equipped, model, "claude", "json")
    summary = claude.run([Shell("ls"), Fail(429)], "--idle", IDLE, env={"CLAUDE_CODE_MAX_RETRIES": "10"})
    assert (summary["outcome"], summary["cause"]) == ("stalled", "rate_limit")
    assert claude.result.stdout.count("api_retry") >= 3
    assert_retries_did_not_count(summary)


def test_codex_does_not_wait_for_a_network_for_ever(equipped, model):
    config = equipped.home / ".codex/config.toml"
    codex = Program(equipped, model, "codex", "json")
    with socket.socket() as refusing:  # It never listens, and keeps the port from another test's model.
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        equipped.write(config, config.read_text().replace(model.url, url))
        summary = codex.run([], "--idle", IDLE)
    assert (summary["outcome"], summary["cause"]) == ("stalled", "provider")
    assert "Reconnecting" in codex.result.stdout


@pytest.mark.parametrize(("name", "mode"), [("claude", "json"), ("codex", "plain")])
def test_a_dead_tool_is_ended_for_all_its_heartbeats(equipped, model, name, mode):
    """Every 30 s Claude Code prints one, and Codex exchanges one with the process that runs its script."""
    agent = Program(equipped, model, name, mode)
    summary = agent.run([Shell("sleep 1000")], "--idle", 20, "--tool-idle", 36, "--timeout", 100)
    assert (summary["outcome"], summary["stall_phase"], summary["stall_threshold_seconds"]) == (
        "stalled",
        "in_tool",
        36,
    )
    called_at = next(mark["at_s"] for mark in summary["timeline"] if mark["what"].startswith("in_tool"))
    assert [each for each in summary["evidence"] if (each["progress_at_s"] or 0) > called_at + 25] == []
    postmortem = agent.host.cli("postmortem", "job").stdout
    assert f"{agent.title}'s {summary['agent']['last_tool']} tool hung" in postmortem
    assert "Hermes" not in postmortem


def test_polling_a_dead_command_is_no_progress_and_no_loop(codex):
    start = Tool("exec", '// @exec: {"yield_time_ms": 100}\nawait new Promise(() => setTimeout(() => {}, 1e6));')
    polls = [Tool("wait", {"cell_id": "1", "yield_time_ms": 500})] * 500
    summary = codex.run([start, *polls], "--idle", IDLE, "--tool-idle", IDLE + 1, "--loop-after", 1)
    assert (summary["outcome"], summary["stall_phase"]) == ("stalled", "in_tool")
    assert summary["agent"]["tool_calls"] > 6


def test_claude_waiting_for_a_background_command_is_in_that_tool(claude):
    summary = claude.run([Shell("sleep 1000", background=True)], "--idle", IDLE, "--tool-idle", IDLE + 1)
    assert summary["reason"] == f"idle {IDLE + 1}s (inside the tool Bash)"
    assert summary["agent"]["answer"] == ANSWER


def test_a_slow_answer_is_healthy(agent):
    summary = agent.run([Say("word " * 4 * IDLE, drip=0.5)], "--idle", IDLE)
    assert (summary["outcome"], summary["reason"]) == ("succeeded", "")


def test_runs_that_share_a_home_and_a_repo_each_follow_their_own_session(agent):
    host, calls = agent.host, {"one": 1, "two": 2}
    for name, count in calls.items():
        prompt = agent.model.prompt(*[Shell(f"echo {name} {step}") for step in range(count)], Hang())
        host.cli("run", "--detach", "--no-lock-repo", "--name", name, "--", *agent.command(prompt), check=True)
    wait_for(lambda: len(agent.model.requests) == 5, "both to hang")
    host.cli("stop", *calls)
    assert {name: host.summary(name)["agent"]["tool_calls"] for name in calls} == calls


def test_a_wrapper_may_choose_the_home_hide_the_output_and_start_two_sessions(agent):
    host, variable = agent.host, {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}[agent.name]
    host.call("cp", "-r", host.home / ".codex", host.home / "other")
    gates = {calls: host.base / f"gate-{calls}" for calls in (1, 3)}
    prompts = [agent.model.prompt(Shell(f"until test -e {gate}; do sleep 0.1; done")) for gate in gates.values()]
    turns = [f"{shlex.join(agent.command(prompt))} >/dev/null 2>&1" for prompt in prompts]
    host.detach("\n".join([f"export {variable}=~/other", *turns]), "--worker", agent.name)
    for calls, gate in gates.items():
        wait_for(lambda calls=calls: (host.json("show", "job")["agent"] or {}).get("api_calls") == calls, "its session")
        gate.touch()
    host.cli("wait", "job")
    summary = host.summary()
    assert (summary["outcome"], summary["agent"]["api_calls"], summary["agent"]["answered"]) == ("succeeded", 4, True)
    assert f"{variable}={host.home}/other " in summary["agent"]["resume_command"]


def test_it_is_recognised_behind_env_and_timeout(agent):
    command = agent.command(agent.model.prompt(Say("")))
    agent.host.cli("run", "--name", "job", "--", "env", "A=b", "timeout", "100", "nice", *command)
    assert agent.host.summary()["outcome"] == "incomplete"


def test_chat_gives_a_long_brief_whole_and_keeps_it_out_of_the_command(agent):
    brief = f"--{agent.model.prompt(Shell('touch made.txt'))} " + "It is long. " * 15_000 + "The end."
    host = agent.host
    flags = agent.command("")[3:]
    result = host.cli("chat", "--agent", agent.name, "--brief", host.write("../job.md", brief), "--", *flags)
    assert (result.returncode, result.stdout, host.summary()["changed_paths"]) == (0, f"{ANSWER}\n", 1)
    assert brief in json.dumps(agent.model.requests[0])
    assert "It is long" not in json.dumps(host.summary()["command"])
    assert files_with(host.root, KEY) == set()


def test_a_session_that_is_resumed_counts_only_what_is_new(agent):
    first = agent.run([Shell("ls"), Shell("pwd")])["agent"]
    prompt = agent.model.prompt(Say("Again."))
    resume = ["claude", "-p", "--resume"] if agent.name == "claude" else ["codex", "exec", "resume"]
    agent.host.cli("run", "--name", "job", "--", *resume, first["session_id"], prompt)
    second = agent.host.summary()["agent"]
    assert second["session_id"] == first["session_id"]
    assert (second["api_calls"], second["tool_calls"], second["answer"]) == (1, 0, "Again.")
    assert second["cost_usd"] == (first["cost_usd"] and pytest.approx(first["cost_usd"] / 3))


def test_continue_goes_on_in_the_same_session_with_the_same_flags(agent):
    host = agent.host
    first = agent.run([Shell("echo first"), Shell("sleep 1000")], "--max-api-calls", 2)["agent"]
    message = agent.model.prompt(Shell("touch made.txt"), Say("Made."))
    result = host.cli("continue", "job", "--message", message, "--max-api-calls", 10)
    assert result.returncode == 0, result.stderr
    second = host.summary()["agent"]
    assert (second["session_id"], second["api_calls"], second["tool_calls"]) == (first["session_id"], 2, 1)
    assert (host.repo / "made.txt").exists()
    assert "echo first" in json.dumps(agent.model.requests[-1])
    transcript = host.cli("transcript", "job").stdout
    assert [transcript.count(text) for text in (message, "touch made.txt", "Made.")] == [1, 1, 1]


def test_a_run_that_the_provider_refused_is_retried(agent):
    agent.host.configure("retry_delay = 0.1")
    summary = agent.run([Fail(429)], "--retries", 1)
    assert (summary["attempt"], summary["cause"], len(agent.model.requests)) == (2, "rate_limit", 2)


def test_claudes_turns_run_out(claude):
    summary = claude.run([Shell("ls"), Shell("pwd")], flags=["--max-turns", "1"])
    assert summary["reason"] == "exited with status 1; Claude Code used up its turns"
    assert (summary["outcome"], summary["agent"]["turns_used_up"], summary.get("cause")) == ("failed", True, None)


def test_claudes_cost_budget_holds(claude):
    summary = claude.run([Shell(f"echo {step}") for step in range(50)], "--max-cost", 0.03)
    assert (summary["outcome"], summary["warnings"]) == ("over-budget", [])
    assert 0.03 <= summary["agent"]["cost_usd"] < 0.04


@pytest.mark.parametrize("meanwhile", [Shell("sleep 1000"), Hang(), Say()], ids=["in a tool", "in a call", "waiting"])
def test_the_cost_budget_holds_for_a_subagent_whatever_claude_does_meanwhile(claude, meanwhile):
    """Claude Code does not check its budget during its own calls. Seven calls use it up, and at most nine end."""
    gate = claude.host.base / "gate"
    steps = [Shell(f"until test -e {gate}; do sleep 0.1; done"), *[Shell(f"echo {step}") for step in range(6)], Hang()]
    command = claude.command(claude.model.prompt(Delegate(claude.model.prompt(*steps)), meanwhile))
    claude.host.cli("run", "--detach", "--name", "job", "--max-cost", 0.03, "--timeout", 60, "--", *command, check=True)
    wait_for(lambda: len(claude.model.requests) >= 3, "both to be at work")
    gate.touch()
    claude.host.cli("wait", "job")
    summary = claude.host.summary()
    assert (summary["outcome"], summary["warnings"]) == ("over-budget", [])
    assert 0.03 <= summary["agent"]["cost_usd"] < 0.04


def test_calls_are_limited_although_the_provider_reports_no_usage(agent):
    agent.model.reports_usage = False
    summary = agent.run([Shell("echo 1"), Shell("echo 2"), Hang()], "--max-api-calls", 2)
    assert (summary["outcome"], summary["agent"]["input_tokens"]) == ("over-budget", None)
    assert "tokens and cost cannot be limited" in summary["warnings"][0]


def test_a_success_with_no_session_that_we_saw_is_warned_of(claude):
    claude.host.run("true", "--worker", "claude")
    summary = claude.host.summary()
    assert (summary["outcome"], summary["agent"]["answered"]) == ("succeeded", None)
    assert "we saw no session of Claude Code" in summary["warnings"][0]


def test_claudes_structured_output_is_an_answer(claude):
    summary = claude.run([Tool("StructuredOutput", {"a": 1})], flags=["--json-schema", '{"type": "object"}'])
    assert (summary["outcome"], summary["agent"]["answer"]) == ("succeeded", '{"a": 1}')


def test_a_codex_review_is_followed_in_its_subagent(codex):
    codex.host.cli("run", "--name", "job", "--", "codex", "review", codex.model.prompt(Shell("ls")))
    summary = codex.host.summary()
    assert (summary["outcome"], summary["agent"]["api_calls"], summary["agent"]["answer"]) == ("succeeded", 2, ANSWER)


@pytest.mark.parametrize(
    ("step", "tool"),
    [
        (Shell("touch made.txt", escalate=True), "exec_command"),
        (
            Tool("exec", 'await tools.apply_patch("*** Begin Patch\\n*** Add File: a\\n+x\\n*** End Patch")'),
            "apply_patch",
        ),
    ],
    ids=["command", "patch"],
)
def test_an_approval_that_codex_asked_for_in_vain_is_a_denial(codex, step, tool):
    summary = codex.run([step], allowed=False)
    assert summary["reason"] == f"Codex was denied an approval ({tool}) and changed nothing"
    assert "-s workspace-write" in codex.host.cli("postmortem", "job").stdout


def test_a_budget_that_codex_cannot_report_is_refused(codex):
    result = codex.host.cli("run", "--max-cost", 1, "--", *codex.command("Anything."))
    assert (result.returncode, codex.model.requests) == (2, [])
    assert "--max-cost cannot be enforced: Codex reports no cost" in result.stderr


def test_with_no_stored_session_we_say_so_and_give_no_verdict(agent):
    summary = agent.run([Say("")], flags=["--ephemeral" if agent.name == "codex" else "--no-session-persistence"])
    assert (summary["outcome"], summary["agent"]["answered"], summary["agent"]["api_calls"]) == (
        "succeeded",
        None,
        None,
    )
    assert f"cannot read {agent.title}'s state" in summary["warnings"][0]


def test_hardening_that_breaks_the_sandbox_is_foretold_and_found(agent):
    host = agent.host
    host.write(host.home / ".claude/settings.json", '{"sandbox": {"enabled": true}}')
    host.configure('property = ["RestrictSUIDSGID=yes"]')
    findings = {each["check"]: each for each in host.json("doctor")["findings"]}
    assert (findings[agent.name]["severity"], findings[f"{agent.name}-sandbox"]["severity"]) == ("ok", "warning")
    summary = agent.run([Shell("touch made.txt")])
    assert "RestrictSUIDSGID keeps" in summary["warnings"][0]
    assert summary["outcome"] == "incomplete"
    assert summary["reason"].startswith(f"{agent.title} could not start its sandbox (bwrap: ")
