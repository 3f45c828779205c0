"""Works out from a run's sessions how its turn has ended, and the figures for its summary."""

from collections.abc import Sequence

from hermes_units.agents.failures import Failure
from hermes_units.agents.jsonl.session import Session, Tokens
from hermes_units.agents.turn_ending import Ending, denial_warning, unfinished
from hermes_units.core.agent_report import AgentReport, Subagent, unmeasured
from hermes_units.core.events import Usage
from hermes_units.core.outcomes import Cause, Verdict, Why


def usage_of(sessions: Sequence[Session]) -> Usage:
    calls = sum(len(session.replies) for session in sessions)
    return Usage(calls, sum(_tokens_of(sessions) or ()), _cost_of(sessions))


def _cost_of(sessions: Sequence[Session]) -> float | None:
    """A main session and its subagents all tell one running total, and whichever is at work has the newest."""
    totals: dict[str, float] = {}
    for session in sessions:
        if session.cost_usd is not None:
            main = session.parent or session.id
            totals[main] = max(totals.get(main, 0), session.cost_usd)
    return round(sum(totals.values()), 6) if totals else None


def _tokens_of(sessions: Sequence[Session]) -> Tokens | None:
    """Returns the sum of all replies' tokens, or None if there were replies and none of them was measured."""
    replies = [tokens for session in sessions for tokens in session.replies.values()]
    if replies and not any(replies):
        return None
    return Tokens(sum(each.input for each in replies if each), sum(each.output for each in replies if each))


def ending_of(title: str, main: Session, sessions: Sequence[Session]) -> Ending:
    subagents = [session for session in sessions if session.parent]
    failure = _failure(title, main, subagents)
    return Ending(
        answered=bool(main.answer),
        unfinished=_unfinished(title, main, subagents, failure),
        obstacle=_obstacle(title, sessions),
        failure=failure,
        warning=_warning(title, sessions),
        did_nothing=not any(session.tool_calls for session in sessions),
        turns_used_up=main.turns_used_up,
    )


def _failure(title: str, main: Session, subagents: Sequence[Session]) -> Failure | None:
    if main.turns_used_up:
        return Failure(f"{title} used up its turns")
    if main.budget_used_up:
        return Failure(f"{title} used up its budget")
    # If the main agent has called a tool since a subagent failed, it has taken that work over.
    failures = [each.failure for each in subagents if each.failure and each.ended_at >= main.last_call_at]
    refusals = [failure for failure in failures if failure.cause]
    if main.failure is None and refusals:
        return refusals[-1]._replace(text=f"in a subagent, {refusals[-1].text}")
    if main.failure and main.failure.cause is Cause.RATE_LIMIT and not main.failure.resets_at:
        return main.failure._replace(resets_at=max((each.resets_at or 0 for each in refusals), default=0) or None)
    if main.answer == "":
        return Failure(f"{title} gave an empty answer")
    return main.failure


def _unfinished(title: str, main: Session, subagents: Sequence[Session], failure: Failure | None) -> Verdict | None:
    if main.prompt_blocked is not None:
        return Verdict.of(Why.PROMPT_BLOCKED, title=title, detail=main.prompt_blocked)
    if failure:
        return unfinished(failure.text)
    if main.objection is not None:
        return Verdict.of(Why.HOOK_OBJECTS, title=title, detail=main.objection)
    # A prompt may be one of the agent's own commands, which needs no model.
    if main.replies and not (main.answer or main.answered_last):
        return unfinished(f"{title} ended without an answer")
    if any(_was_cut_off(subagent, main) for subagent in subagents):
        return Verdict.of(Why.SUBAGENT_CUT_OFF, title=title)
    return None


def _was_cut_off(subagent: Session, main: Session) -> bool:
    """Whether it was at work when the main agent finished. One that was stopped before that was stopped on purpose."""
    if subagent.answer is not None or subagent.failure:
        return False
    return subagent.working or subagent.ended_at >= main.ended_at


def _obstacle(title: str, sessions: Sequence[Session]) -> Verdict | None:
    for session in sessions:
        if session.broken_sandbox:
            return Verdict.of(Why.SANDBOX_FAILED, title=title, detail=session.broken_sandbox)
    for session in sessions:
        if session.denial:
            return Verdict.of(session.denial.kind, title=title, tool=session.denial.tool)
    return None


def _warning(title: str, sessions: Sequence[Session]) -> str | None:
    for session in sessions:
        if session.denial:
            return denial_warning(title, session.denial.tool)
    if any(session.met_read_only_git for session in sessions):
        return f"a git command failed, because {title}'s sandbox keeps .git read-only; --commit commits for it"
    return None


def figures_of(main: Session | None, sessions: Sequence[Session]) -> AgentReport:
    if main is None:
        return unmeasured()
    usage, tokens = usage_of(sessions), _tokens_of(sessions)
    return unmeasured() | {
        "session_id": main.id,
        "model": next((each.model for each in (main, *sessions) if each.model), None),
        "api_calls": usage.api_calls,
        "tool_calls": sum(session.tool_calls for session in sessions),
        "input_tokens": tokens.input if tokens else None,
        "output_tokens": tokens.output if tokens else None,
        "cost_usd": usage.cost_usd,
        "last_tool": main.last_tool,
        "children": [_child(session) for session in sessions if session.parent],
    }


def _child(session: Session) -> Subagent:
    return {
        "session_id": session.id,
        "parent_session_id": session.parent,
        "phase": session.doing[0].value if session.working or session.answer else "unfinished",
        "api_calls": len(session.replies),
        "tool_calls": session.tool_calls,
        "last_tool": session.last_tool,
    }
