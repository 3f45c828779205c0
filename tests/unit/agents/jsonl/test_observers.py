"""What the observers of Claude Code and Codex make of rows and output. tests/agents has the real programs."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from hermes_units import agents
from hermes_units.agents.budget_guard import BudgetGuard
from hermes_units.agents.jsonl import observer
from hermes_units.agents.jsonl.plan import Plan
from hermes_units.agents.observing import WAITING_AS_TOLD
from hermes_units.core.events import Discount, Heartbeat, Notice, PhaseChange, Progress, ToolResult, Usage
from hermes_units.core.outcomes import Why
from hermes_units.core.phases import Phase, Source
from hermes_units.core.settings import Settings
from hermes_units.core.summary import timestamp
from hermes_units.core.transcript_entry import Kind
from hermes_units.progress.rules.interpreter import Interpreter
from hermes_units.progress.rules.judge import Judge
from hermes_units.progress.rules.observations import Printed
from hermes_units.watchdog.worker_output import discount_in

ID, CHILD, OTHER = (f"{digit * 8}-1111-4111-8111-111111111111" for digit in "123")
YESTERDAY = (datetime.now(UTC) - timedelta(days=1)).isoformat()


class Watched:
    def __init__(self, name, home, session=ID, **plan):
        self.name, self.home = name, home
        self.plan = Plan("no-such-run", str(home), "/repo", name, session, **plan)._asdict()
        self.restart()

    def restart(self):
        self.observer = agents.load(self.name).observe(self.plan, self.home / "memo.json")

    def path(self, session=ID):
        if self.name == "codex":
            return self.home / f"sessions/{datetime.now(UTC):%Y/%m/%d}/rollout-now-{session}.jsonl"
        return (
            self.home / "projects/-repo" / (f"{ID}.jsonl" if session == ID else f"{ID}/subagents/agent-{session}.jsonl")
        )

    def add(self, *rows, to=ID):
        """Returns the next sample's events."""
        self.path(to).parent.mkdir(parents=True, exist_ok=True)
        with open(self.path(to), "a") as file:
            for row in rows:
                stamp = {} if row["type"] == "cost-state" else {"timestamp": datetime.now(UTC).isoformat()}
                print(json.dumps(stamp | row), file=file)
        return self.observer.sample()

    def figures(self, *keys):
        return tuple(self.observer.report().get(key) for key in keys)


@pytest.fixture
def claude(tmp_path):
    return Watched("claude", tmp_path)


@pytest.fixture
def codex(tmp_path):
    return Watched("codex", tmp_path)


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


PROMPT = {"type": "user", "uuid": "u", "message": {"content": "Fix it."}}


def reply(reply_id, part, stop="tool_use"):
    usage = {"input_tokens": 1, "cache_read_input_tokens": 99, "output_tokens": 10}
    message = {"id": reply_id, "model": "opus", "content": [part], "usage": usage, "stop_reason": stop}
    return {"type": "assistant", "uuid": f"{reply_id}{part}", "message": message}


def says(reply_id, text, stop="end_turn"):
    return reply(reply_id, {"type": "text", "text": text}, stop)


def bash(call_id, command="ls", **more):
    return reply(call_id, {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command, **more}})


def result(call_id, text="out", **more):
    part = {"type": "tool_result", "tool_use_id": call_id, "content": text}
    return {"type": "user", "message": {"content": [part]}, **more}


def budget(used):
    return {"type": "attachment", "attachment": {"type": "budget_usd", "used": used, "total": 1}}


def cost(total, began=None):
    return {"type": "cost-state", "totalCostUSD": total, "startTime": began or time.time() * 1000}


def test_a_claude_turn_goes_through_its_phases_into_the_transcript(claude):
    steps = [[PROMPT], [says("a", "Looking.", "tool_use"), bash("a")], [result("a")], [says("b", "Done.")]]
    phases = [only(PhaseChange, claude.add(*rows)) for rows in steps]
    assert phases == [
        [PhaseChange(Phase.FIRST_CALL)],
        [PhaseChange(Phase.TOOL, "Bash")],
        [PhaseChange(Phase.MODEL)],
        [PhaseChange(Phase.ANSWERED)],
    ]
    assert claude.figures("api_calls", "input_tokens", "output_tokens", "cost_usd") == (2, 200, 20, None)
    entries = claude.observer.transcript()
    assert [(entry.kind, entry.text, entry.call_id) for entry in entries] == [
        (Kind.USER, "Fix it.", None),
        (Kind.AGENT, "Looking.", None),
        (Kind.CALL, "ls", "a"),
        (Kind.RESULT, "out", "a"),
        (Kind.AGENT, "Done.", None),
    ]
    assert claude.observer.transcript() == []
    claude.restart()
    claude.observer.sample()
    assert claude.observer.transcript() == entries


def unmeasured(row):
    return row | {"message": row["message"] | {"usage": {"input_tokens": 0, "output_tokens": 0}}}


def test_the_first_row_of_a_reply_does_not_show_that_there_is_no_usage(claude):
    events = claude.add(PROMPT, unmeasured(says("a", "Looking.", None))) + claude.add(bash("a"))
    assert (only(Notice, events), claude.figures("input_tokens")) == ([], (100,))


@pytest.mark.parametrize("rows", [[bash("a"), bash("b")], [says("a", "Done.")]], ids=["a second reply", "the end"])
def test_a_provider_that_reports_no_usage_is_warned_of_once(claude, rows):
    [notice] = only(Notice, claude.add(PROMPT, *map(unmeasured, rows)) + claude.observer.sample())
    assert "reports no usage" in notice.text


def test_a_result_may_be_stored_before_its_call(claude):
    assert only(PhaseChange, claude.add(PROMPT, result("a"), bash("a"))) == [PhaseChange(Phase.MODEL)]


def test_a_note_that_follows_the_answer_does_not_undo_it(claude):
    claude.add(PROMPT, says("a", "Done."), PROMPT | {"isMeta": True})
    assert claude.observer.false_success(changed=False) is None


def test_following_resumes_when_the_file_is_back(claude):
    claude.add(PROMPT)
    aside = claude.path().rename(claude.home / "aside")
    assert claude.observer.sample()[0] == PhaseChange(Phase.UNREADABLE)
    aside.rename(claude.path())
    assert claude.add(bash("a"))[0] == PhaseChange(Phase.TOOL, "Bash")


def test_a_description_does_not_make_the_same_command_new(claude):
    events = claude.add(PROMPT, bash("a", description="Look"), result("a"), bash("b", description="Again"), result("b"))
    first, second = only(ToolResult, events)
    assert first == second


def test_a_retry_is_no_progress_and_its_cause_lasts_until_a_reply(claude):
    claude.add(PROMPT)
    events = claude.add({"type": "system", "subtype": "api_error", "error": {"status": 401, "message": "no"}})
    assert events == [Heartbeat(Source.AGENT, Discount.FAILURE)]
    assert (claude.figures("cause"), claude.observer.did_nothing()) == (("auth",), True)
    claude.add(bash("a"))
    assert (claude.figures("cause"), claude.observer.did_nothing()) == ((None,), False)


def test_a_prompt_that_is_too_long_is_not_the_providers_fault(claude):
    claude.add(PROMPT, says("a", "Prompt is too long") | {"isApiErrorMessage": True, "error": "invalid_request"})
    assert claude.figures("cause", "answered", "api_calls") == (None, False, 0)
    assert "Prompt is too long" in claude.observer.failure()


def test_a_denial_counts_only_if_nothing_changed(claude):
    claude.add(PROMPT, bash("a"), result("a", toolDenialKind="user-rejected"), says("b", "Done."))
    assert "denied an approval (Bash)" in claude.observer.false_success(changed=False).reason
    assert claude.observer.false_success(changed=True) is None


def test_a_turn_that_stops_after_a_tool_has_no_answer_but_one_with_no_model_needs_none(claude):
    claude.add(PROMPT)
    assert claude.observer.false_success(changed=False) is None
    claude.add(bash("a"), result("a"))
    assert claude.observer.false_success(changed=True).reason == "Claude Code ended without an answer"


@pytest.mark.parametrize(("began", "expected"), [(1, 0.5), (None, 2.5), (2, None)], ids=["resumed", "afresh", "forked"])
def test_an_earlier_runs_rows_and_cost_are_left_out(claude, began, expected):
    earlier = [row | {"timestamp": YESTERDAY} for row in (PROMPT, bash("a"), result("a", toolDenialKind="x"))]
    assert claude.add(*earlier, cost(2.0, began=1)) == []
    claude.add(PROMPT, says("b", "Done."), cost(2.5, began))
    assert claude.figures("api_calls", "tool_calls", "cost_usd") == (1, 0, expected)
    assert claude.observer.false_success(changed=False) is None


def test_a_session_that_began_a_moment_ago_is_resumed_like_any_other(claude):
    began = time.time() * 1000
    claude.add(PROMPT | {"timestamp": YESTERDAY}, cost(2.0, began))
    claude.add(PROMPT, says("b", "Done."), cost(2.5, began))
    assert claude.figures("cost_usd") == (0.5,)


@pytest.mark.parametrize(("spent", "reason"), [(0.9, None), (1.1, "Claude Code used up its budget")])
def test_an_answer_does_not_hide_that_claudes_own_budget_stopped_it(claude, spent, reason):
    assert only(Usage, claude.add(PROMPT, budget(0.5), says("a", "Delegated."))) == [Usage(1, 110, 0.5)]
    claude.add(cost(spent))
    verdict = claude.observer.false_success(changed=True)
    assert (verdict and verdict.reason) == reason


def test_the_cost_is_the_newest_total_of_claude_and_its_subagents(claude):
    claude.add(PROMPT, budget(0.2), bash("a"))
    claude.add(PROMPT, budget(0.7), to=CHILD)
    assert claude.figures("cost_usd") == (0.7,)
    claude.add(result("a"), cost(0.8))
    assert claude.figures("cost_usd") == (0.8,)


def test_claude_is_in_a_tool_until_its_background_task_reports(claude):
    claude.add(PROMPT, bash("a"), result("a", toolUseResult={"backgroundTaskId": "t"}))
    assert only(PhaseChange, claude.add(says("b", "Started."))) == [PhaseChange(Phase.TOOL, "Bash")]
    note = {"type": "queue-operation", "operation": "enqueue", "content": "<task-id>t</task-id>"}
    assert claude.add(note) == [PhaseChange(Phase.ANSWERED)]


def test_a_subagent_that_was_stopped_no_longer_sets_the_limit(claude):
    claude.add(PROMPT, bash("a"), result("a"))
    assert PhaseChange(Phase.TOOL, "Bash", 1) in claude.add(PROMPT, bash("c"), to=CHILD)
    assert claude.observer.transcript()[-1].subagent == CHILD
    claude.path(CHILD).with_suffix(".meta.json").write_text('{"finished": true}')
    assert claude.observer.sample() == [PhaseChange(Phase.MODEL)]
    assert claude.observer.report()["children"][0]["phase"] == "unfinished"


def test_half_a_row_waits_for_its_end_and_a_torn_one_is_passed_over(claude):
    claude.add(PROMPT)
    row = json.dumps(bash("a"))
    with open(claude.path(), "a", buffering=1) as file:
        print('{"type": "assi\n' + row[:30], end="", file=file, flush=True)
        assert claude.observer.sample() == []
        print(row[30:], file=file)
    assert PhaseChange(Phase.TOOL, "Bash") in claude.observer.sample()


@pytest.mark.parametrize(
    "rows",
    [[{"type": "assistant", "message": {"model": "opus"}}], [result(call) for call in "abc"]],
    ids=["another shape", "calls under another name"],
)
def test_rows_that_we_do_not_know_are_said_once_and_give_no_verdict(claude, rows):
    claude.add(PROMPT, says("a", ""))
    phase, notice = claude.add(*rows)
    assert (phase, type(notice)) == (PhaseChange(Phase.UNREADABLE), Notice)
    assert claude.add(says("b", "")) == []
    assert (claude.observer.false_success(changed=False), claude.observer.did_nothing()) == (None, False)
    assert claude.figures("answered", "session_id") == (None, ID)


def test_a_session_that_never_shows_is_unreadable_until_it_does(claude, monkeypatch):
    assert claude.observer.sample() == []
    monkeypatch.setattr(observer, "OPENS_SESSION_WITHIN_S", 0)
    assert claude.observer.sample()[0] == PhaseChange(Phase.UNREADABLE)
    assert claude.figures("api_calls", "answered") == (None, None)
    assert claude.add(PROMPT)[0] == PhaseChange(Phase.FIRST_CALL)


@pytest.mark.parametrize(
    ("name", "output", "counts"),
    [
        ("claude", '{"type":"tool_progress","heartbeat":true,"uuid":"new"}\n', False),
        ("claude", '{"type":"system","subtype":"api_retry","uuid":"new"}\n', False),
        ("claude", '{"type":"stream_event"}\n{"type":"tool_progress"}\n', True),
        ("codex", '{"type":"error","message":"Reconnecting... 2/5"}\n', False),
        ("codex", "\x1b[31mERROR:\x1b[0m Reconnecting... waiting for network\n", False),
        ("codex", "exec\n", True),
    ],
)
def test_retries_and_heartbeats_in_the_output_are_no_progress(tmp_path, name, output, counts):
    events = Watched(name, tmp_path).observer.feed(output.encode(), False)
    printed = Printed("stdout", 0, output.encode(), discount_in(events))
    [event] = Interpreter(Settings({}), Judge(Settings({}), 0, Phase.TOOL)).events(printed, 50)
    assert isinstance(event, Progress) == counts


def event(kind, **payload):
    return {"type": "event_msg", "payload": {"type": kind, **payload}}


def meta(thread=ID, root=ID, **more):
    return {"type": "session_meta", "payload": {"id": thread, "session_id": root, **more}}


def call(call_id, tool="exec_command", **arguments):
    item = {"type": "function_call", "call_id": call_id, "name": tool, "arguments": json.dumps(arguments)}
    return {"type": "response_item", "payload": item}


def output(call_id, status, text=""):
    framed = f"Chunk ID: {call_id}\nWall time: 0.{ord(call_id)} seconds\nProcess {status}\nOutput:\n{text}"
    return {"type": "response_item", "payload": {"type": "function_call_output", "call_id": call_id, "output": framed}}


def usage(reply_id):
    counts = {"input_tokens": 100, "output_tokens": 10}
    return {"type": "token_usage_record", "payload": {"response_id": reply_id, "usage": counts}}


def message(text, **more):
    return event("item_completed", item={"type": "AgentMessage", "id": text, "content": [{"text": text}], **more})


STARTED, RUNNING = event("task_started"), "running with session ID 7"


def test_polls_that_bring_nothing_are_one_long_call(codex):
    codex.add(STARTED, call("a", cmd="make"), usage("a"), output("a", RUNNING))
    events = codex.add(call("b", "write_stdin", session_id=7), usage("b"), output("b", RUNNING))
    assert only(Progress | PhaseChange, events) == []
    assert only(Progress, codex.add(call("c", "write_stdin", session_id=7), output("c", RUNNING, "cc a.c")))
    events = codex.add(call("d", "write_stdin", session_id=7), output("d", "exited with code 0"))
    assert only(PhaseChange, events) == [PhaseChange(Phase.MODEL)]


def test_waiting_in_vain_for_a_subagent_is_no_progress(codex):
    def waited(call_id):
        item = {"type": "function_call_output", "call_id": call_id, "output": '{"status":{},"timed_out":true}'}
        return call(call_id, "wait_agent"), usage(call_id), {"type": "response_item", "payload": item}

    codex.add(STARTED, *waited("a"))
    assert only(Progress | PhaseChange, codex.add(*waited("b"))) == []


def test_codexs_frame_does_not_make_the_same_result_new(codex):
    rounds = [[call(each, cmd="ls", yield_time_ms=ord(each)), output(each, "exited with code 0", "x")] for each in "ab"]
    first, second = only(ToolResult, codex.add(STARTED, *rounds[0], *rounds[1]))
    assert first == second


@pytest.mark.parametrize(("code", "denied"), [(1, True), (0, False)])
def test_only_a_command_that_failed_was_denied_by_the_sandbox(codex, code, denied):
    ended = event("task_complete", last_agent_message="Done.")
    codex.add(STARTED, call("a", cmd="x"), output("a", f"exited with code {code}", "x: Read-only file system"), ended)
    assert bool(codex.observer.false_success(changed=False)) == denied


@pytest.mark.parametrize(("phase", "expected"), [("final_answer", Phase.ANSWERED), ("commentary", Phase.MODEL)])
def test_the_reply_that_answers_is_not_ended_by_the_budget_that_it_spends(codex, phase, expected):
    events = codex.add(STARTED, message("Done.", phase=phase), usage("a"))
    assert events[:2] == [PhaseChange(expected), Usage(1, 110, None)]


@pytest.mark.parametrize(
    ("info", "cause"),
    [
        ({"http_connection_failed": {"http_status_code": 403}}, "auth"),
        ({"response_stream_disconnected": {"http_status_code": None}}, "provider"),
        ("usage_limit_exceeded", "rate_limit"),
        ("context_window_exceeded", None),
        ("other", None),
    ],
)
def test_the_cause_of_a_codex_failure(codex, info, cause):
    codex.add(STARTED, event("task_complete", error={"message": "It went wrong.", "codex_error_info": info}))
    assert codex.figures("cause") == (cause,)
    assert codex.observer.failure().endswith("It went wrong.")


def test_a_subagents_copy_of_its_parents_rows_and_other_runs_are_not_counted(codex):
    parents = [STARTED, call("a", cmd="ls"), usage("a")]
    codex.add(meta(), *parents)
    codex.add(meta(OTHER, OTHER), STARTED, usage("x"), to=OTHER)
    rows = [meta(CHILD, parent_thread_id=ID, subagent_history_start_ordinal=4), *parents, STARTED, usage("b")]
    codex.add(*(row | {"ordinal": number} for number, row in enumerate(rows)), to=CHILD)
    assert codex.figures("api_calls", "tool_calls") == (2, 1)
    assert [child["session_id"] for child in codex.observer.report()["children"]] == [CHILD]


def test_only_the_first_session_in_the_output_is_ours_and_a_restarted_watchdog_knows_it(tmp_path):
    codex = Watched("codex", tmp_path, session=None)
    for piece in (b"session id", f": {ID}\nexec\nsession id: {OTHER}\n".encode()):
        codex.observer.feed(piece, True)
    codex.add(STARTED, usage("a"))
    codex.add(STARTED, usage("x"), to=OTHER)
    codex.restart()
    codex.observer.sample()
    assert codex.figures("session_id", "api_calls") == (ID, 1)
    assert codex.observer.resume_command() == f"cd /repo && codex resume {ID}"


@pytest.mark.parametrize("count", [None, "9", [9], float("nan")])
def test_a_count_that_is_no_number_makes_the_state_unreadable(codex, count):
    row = usage("a")
    row["payload"]["usage"]["input_tokens"] = count
    assert codex.add(STARTED, row)[0] == PhaseChange(Phase.UNREADABLE)
    assert codex.figures("input_tokens") == (0,)


def refused(text, **more):
    return says("a", text) | {"isApiErrorMessage": True, **more}


def in_compaction(text):
    return refused("Prompt is too long", error="invalid_request", apiErrorParams={"compaction_error": text})


@pytest.mark.parametrize(
    ("row", "cause", "no_credit"),
    [
        (refused("Output blocked by content filtering policy", error="unknown", apiErrorStatus=400), None, None),
        (refused("No such model", error="model_not_found", apiErrorStatus=404), None, None),
        (refused("Timed out", error="unknown", apiErrorStatus=408), "provider", None),
        (refused("You have reached your specified API usage limits.", apiErrorStatus=400), "rate_limit", True),
        (refused("Credit balance is too low", error="billing_error", apiErrorStatus=400), "rate_limit", True),
        (
            refused("No", apiErrorStatus=429, quotaLimits={"status": "rejected", "resetsAt": 1e15}),
            "rate_limit",
            None,
        ),
        (in_compaction("You've hit your limit · resets 8:29am (UTC)"), "rate_limit", None),
        (in_compaction("API Error: 529 Overloaded."), "provider", None),
        (in_compaction("API Error: 400 Too long."), None, None),
    ],
)
def test_whose_fault_a_failed_call_of_claudes_is(claude, row, cause, no_credit):
    claude.add(PROMPT, row)
    assert claude.figures("cause", "no_credit", "resets_at") == (cause, no_credit, None)


@pytest.mark.parametrize(
    ("message", "info", "expected"),
    [
        ("Quota exceeded. Check your plan and billing details.", "usage_limit_exceeded", ("rate_limit", True, None)),
        ("You've hit your usage limit. Purchase more credits.", "usage_limit_exceeded", ("rate_limit", None, None)),
        ('{"error": {"message": "request timed out is no valid value"}}', "other", (None, None, None)),
        ("request timed out", "other", ("provider", None, None)),
        ("Codex ran out of room.", "context_window_exceeded", (None, None, True)),
    ],
)
def test_whose_fault_a_failed_call_of_codexs_is(codex, message, info, expected):
    codex.add(STARTED, event("task_complete", error={"message": message, "codex_error_info": info}))
    assert codex.figures("cause", "no_credit", "context_full") == expected


def test_codex_is_back_when_the_last_of_its_full_windows_resets(codex):
    now = int(time.time())
    limits = {"primary": {"used_percent": 100, "resets_at": now + 60}, "secondary": {"resets_at": now + 600}}
    failed = event("task_complete", error={"message": "Limit.", "codex_error_info": "usage_limit_exceeded"})
    for weekly, reset in ((99, now + 60), (100, now + 600)):
        limits["secondary"]["used_percent"] = weekly
        codex.add(STARTED, event("token_count", rate_limits=limits), failed)
        assert codex.figures("resets_at") == (timestamp(reset),)


@pytest.mark.parametrize(
    ("status", "attempt", "wait", "told"),
    [(429, 9, 60, True), (529, 1, 20, True), (429, 9, 35, False), (429, 1, 0, False)],
)
def test_waiting_as_the_provider_said_is_progress_but_backing_off_is_not(claude, status, attempt, wait, told):
    retry = {"type": "system", "subtype": "api_error", "retryInMs": wait * 1000, "retryAttempt": attempt}
    claude.add(PROMPT, retry | {"error": {"status": status, "message": "Later."}})
    assert claude.observer.sample() == [WAITING_AS_TOLD] * told


def later(seconds, *rows):
    return [row | {"timestamp": (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()} for row in rows]


@pytest.mark.parametrize(
    ("stopped_at", "kind"), [(1, None), (3, Why.SUBAGENT_CUT_OFF)], ids=["by its parent", "at exit"]
)
def test_a_subagent_is_cut_off_only_if_it_outlasts_the_answer(claude, stopped_at, kind):
    claude.add(PROMPT, *later(2, says("a", "Done.")))
    interrupted = PROMPT | {"message": {"content": "[Request interrupted by user]"}}
    ends = later(stopped_at, result("c", toolDenialKind="interrupted"), interrupted)
    claude.add(PROMPT, bash("c"), *ends, to=CHILD)
    verdict = claude.observer.false_success(changed=False)
    assert (verdict and verdict.kind) == kind


def test_a_limit_in_a_subagent_counts_until_the_main_agent_takes_its_work_over(claude):
    reset = int(time.time()) + 600
    claude.add(PROMPT, *later(2, says("a", "The subagent failed.")))
    limit = refused("Limit", apiErrorStatus=429, quotaLimits={"status": "rejected", "resetsAt": reset})
    claude.add(PROMPT, *later(1, limit), to=CHILD)
    assert claude.figures("cause", "resets_at") == ("rate_limit", timestamp(reset))
    assert "in a subagent" in claude.observer.false_success(changed=True).reason
    claude.add(*later(3, bash("b"), result("b"), says("c", "Done.")))
    assert (claude.figures("cause"), claude.observer.false_success(changed=True)) == ((None,), None)


def test_an_answer_that_a_stop_hook_lets_pass_in_the_end_is_a_success(claude):
    objection = PROMPT | {"isMeta": True, "hookFeedback": {"event": "Stop"}}
    claude.add(PROMPT, says("a", "Done."), objection, says("b", "Mended."))
    assert claude.observer.false_success(changed=True) is None


@pytest.mark.parametrize(
    ("sandboxed", "path", "denied"), [(True, "/x", True), (True, ".git/x", False), (False, "/x", False)]
)
def test_claudes_sandbox_denies_a_write(claude, sandboxed, path, denied):
    failed = result("a", f"Exit code 1\n{path}: Read-only file system", sandboxed=sandboxed)
    failed["message"]["content"][0]["is_error"] = True
    claude.add(PROMPT, bash("a"), failed, says("b", "Done."))
    assert bool(claude.observer.false_success(changed=False)) == denied
    assert bool(claude.observer.doubt()) == sandboxed


def test_a_stop_hook_that_codex_obeys_without_end_repeats_like_a_tool(codex):
    objection = event("item_completed", item={"type": "HookPrompt", "fragments": [{"text": "The tests fail."}]})
    first, second = only(ToolResult, codex.add(STARTED, objection, message("Done."), usage("a"), objection))
    assert first == second


@pytest.mark.parametrize(
    ("name", "budget", "flag"),
    [("codex", "max_tokens", "--max-tokens"), ("codex", "max_cost", None), ("claude", "max_cost", None)],
)
def test_a_budget_that_cannot_be_watched_ends_the_run(name, budget, flag):
    guard = BudgetGuard(agents.load(name), Settings({budget: 5, "chat": True}))
    samples = [(0, Phase.UNREADABLE), (9, Phase.MODEL), (100, Phase.UNREADABLE)]
    assert [guard.verdict([PhaseChange(phase)], now) for now, phase in samples] == [None] * 3
    verdict = guard.verdict([], 110)
    assert (verdict and verdict.facts["flag"]) == flag


def test_many_unclosed_task_ids_are_read_in_linear_time(claude):
    note = {"type": "queue-operation", "operation": "enqueue", "content": "<task-id>" * 1_000_000}
    assert claude.add(PROMPT, note)[0] == PhaseChange(Phase.FIRST_CALL)
