"""The rows of a Claude Code session file."""

import json
import math
import re
from pathlib import Path

from hermes_units.agents.failures import Failure, failed_call, reset_time, status_in
from hermes_units.agents.figures import figure
from hermes_units.agents.jsonl import session
from hermes_units.agents.jsonl.rows import Row, text_of
from hermes_units.agents.jsonl.session import Call, Denial, Tokens
from hermes_units.agents.logins import table_in
from hermes_units.agents.observing import quoted
from hermes_units.core.events import Notice
from hermes_units.core.lru import LruDict
from hermes_units.core.outcomes import Cause, Why
from hermes_units.core.transcript_entry import Kind

_MOST_EARLY_RESULTS = 32
_FINAL = ("end_turn", "stop_sequence", "refusal")
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_WAITS = ("TaskOutput", "BashOutput", "Monitor", "Sleep")
_STOPS = ("TaskStop", "KillShell")
# By `error`, for a failure with no HTTP status that tells. The provider is not to blame for a request that is wrong.
_CAUSES = {
    "authentication_failed": Cause.AUTH,
    "billing_error": Cause.RATE_LIMIT,
    "rate_limit": Cause.RATE_LIMIT,
    "invalid_request": None,
    "max_output_tokens": None,
}
_CAUSES_IN_WORDS = {
    r"hit your [\w ]*limit|usage limit": Cause.RATE_LIMIT,
    r"/login|Invalid API key": Cause.AUTH,
    r"API Error|timed out": Cause.PROVIDER,
}
# Its own waits between tries, which double.
_FIRST_WAIT_S, _LONGEST_WAIT_S, _MOST_JITTER = 0.5, 32, 1.25


class Session(session.Session):
    def __init__(self, session_id: str, path: Path, since: float, parent: str | None = None) -> None:
        super().__init__(session_id, path, since, parent)
        self._earlier_cost: tuple[object, float] = (None, 0.0)  # When its count began, and what it had come to.
        self._reply_id = ""
        self._parts: list[Row] = []  # Of that reply. Each has a row of its own.
        self._early_results = LruDict[str, tuple[Row, Row]](_MOST_EARLY_RESULTS)  # Rows are not in strict order.
        self._budget = math.inf
        self._background: dict[str, str] = {}  # The tool that started each task.

    def recall(self, row: Row) -> None:
        if row.get("type") == "cost-state":
            self._earlier_cost = row.get("startTime"), row["totalCostUSD"]

    def take(self, row: Row) -> None:
        match row:
            case {"type": "user", "message": {"content": content}}:
                self._user(row, content)
            case {"type": "assistant", "isApiErrorMessage": True}:
                self._end(failure=self._failure_in(row))
            case {"type": "assistant"} if row["message"]["model"] != "<synthetic>":
                self._assistant(row, row["message"])
            case {"type": "call-started"}:  # A tool may start while the rest of the reply is still on its way.
                self._call(_call_of(row["toolUseId"], row["name"], row["input"]))
            case {"type": "system", "subtype": "api_error", "error": error}:
                self._retry(row, error)
            case {"promptSubmitEnding": {"ending": {"kind": "blocked_by_hook"} as ending}} if not self.replies:
                self._began()
                self._end()
                self.prompt_blocked = quoted(str(ending.get("reason") or ""))
            case {"type": "attachment", "attachment": {"type": "max_turns_reached"}}:
                self._end(failure=Failure("it used up its turns"))
                self.turns_used_up = True
            case {"attachment": {"type": "budget_usd", "used": used, "total": total}}:
                self.cost_usd, self._budget = figure(float(used)), float(total)
            case {"type": "queue-operation", "operation": "enqueue", "content": str(text)}:
                for task in re.findall(r"<task-id>([^<]+)</task-id>", text):
                    self._background.pop(task, None)
            case {"type": "cost-state"} if not self.parent:
                self._cost(row)
        # With its turn over, it waits for these, and then takes another.
        self.waiting_for = next(iter(self._background.values()), None) if self.answer is not None else None

    def _failure_in(self, row: Row) -> Failure:
        text, status = text_of(row["message"]["content"]), row.get("apiErrorStatus")
        cause = _CAUSES.get(row.get("error", ""), Cause.PROVIDER)
        # Of a call that fails in a compaction, it keeps only the message.
        if said := str(table_in(row, "apiErrorParams").get("compaction_error") or ""):
            status = status_in(said)
            cause = next((cause for words, cause in _CAUSES_IN_WORDS.items() if re.search(words, said)), None)
        limit = table_in(row, "quotaLimits")
        resets_at = reset_time(limit.get("resetsAt"), self.at) if limit.get("status") == "rejected" else None
        return failed_call(text, status, cause, resets_at)

    def _retry(self, row: Row, error: Row) -> None:
        resets_at, status = reset_time(error.get("usageLimitResetsAt"), self.at), error.get("status")
        self._retrying(failed_call(error.get("formatted") or error.get("message", ""), status, resets_at=resets_at))
        wait = figure(row.get("retryInMs") or 0) / 1000
        # The row does not say whether there was a Retry-After, but a wait that exceeds its own must come from one.
        own_wait = min(_FIRST_WAIT_S * 2 ** min(row.get("retryAttempt", 1) - 1, 20), _LONGEST_WAIT_S) * _MOST_JITTER
        if resets_at or wait > own_wait:
            self.waits_until = self.at + wait

    def _user(self, row: Row, content: str | list[Row]) -> None:
        results = [] if isinstance(content, str) else [part for part in content if part["type"] == "tool_result"]
        for part in results:
            self._tool_result(row, part)
        if results:
            return
        if (text := text_of(content)).startswith("[Request interrupted"):
            self._end(self.answer, self.failure)
            return
        self._began()
        if table_in(row, "hookFeedback").get("event") == "Stop":
            self.objection = quoted(text.removeprefix("Stop hook feedback:"))
        if not row.get("isMeta") and not row.get("isCompactSummary") and row.get("promptSource") != "system":
            self._said(row["uuid"], Kind.USER, text)

    def _assistant(self, row: Row, message: Row) -> None:
        usage, text = message["usage"], text_of(message["content"])
        self.model, self.waiting_for = str(message["model"]), None
        tokens = Tokens(sum(usage.get(key) or 0 for key in _INPUT_TOKENS), int(usage["output_tokens"]))
        self._replied(message["id"], tokens if any(tokens) else None)
        self._said(row["uuid"], Kind.AGENT, text)
        if message["id"] != self._reply_id:
            self._reply_id, self._parts = message["id"], []
        self._parts += message["content"]
        for part in message["content"]:
            if part["type"] == "tool_use":
                self._call(_call_of(part["id"], part["name"], part["input"]))
                if early := self._early_results.pop(part["id"], None):
                    self._tool_result(*early)
        if message.get("stop_reason") in _FINAL and not any(part["type"] == "tool_use" for part in self._parts):
            self._end(text_of(self._parts))

    def _tool_result(self, row: Row, part: Row) -> None:
        text = text_of(part.get("content"))
        if not (call := self._result(part["tool_use_id"], text, text)):
            self._early_results.note(part["tool_use_id"], (row, part))
            return
        if row.get("toolDenialKind") not in (None, "interrupted"):
            by_hook = table_in(row, "permissionDecision").get("source") == "hook"
            self.denial = Denial(Why.HOOK_DENIED if by_hook else Why.APPROVAL_DENIED, quoted(call.tool))
        elif part.get("is_error"):
            if row.get("sandboxed"):
                self._check_sandbox(quoted(call.tool), text)
        elif row.get("toolEndsTurn"):  # Under --json-schema, the answer is such a call.
            self._end(call.text)
        match row.get("toolUseResult"):
            case {"task_id": str(task)} | {"shell_id": str(task)} if call.tool in _STOPS:
                self._background.pop(task, None)
            case {"backgroundTaskId": str(task)} | {"isAsync": True, "agentId": str(task)}:
                self._background[task] = call.tool

    def _cost(self, row: Row) -> None:
        """Takes this run's share of the cost. A resumed session's total includes that of its last orderly exit."""
        began, earlier = self._earlier_cost
        if row["startTime"] != began:
            if row["startTime"] / 1000 < self._since - 1:  # A fork counts on too, from a figure not in its file.
                return
            earlier = 0
        self.cost_usd = figure(max(row["totalCostUSD"] - earlier, 0))
        # If that happens while it waits for a task, it stops the task and exits 0.
        self.budget_used_up = self.cost_usd >= self._budget
        if row.get("hasUnknownModelCost"):
            self._events.append(Notice("Claude Code knows no price for this model, so the cost is its own guess"))


def _call_of(call_id: str, tool: str, arguments: Row) -> Call:
    command = arguments.get("command") if tool == "Bash" else None
    text = command if isinstance(command, str) else json.dumps(arguments, ensure_ascii=False)
    arguments_that_matter = {"command": command} if command else arguments
    return Call(call_id, tool, text, arguments_that_matter, waits=tool in _WAITS)
