"""Weigh the evidence on how a Hermes turn ended."""

import re
from typing import NamedTuple

from hermes_units.agents.hermes.agent_log import Logged
from hermes_units.agents.hermes.output import Output
from hermes_units.agents.hermes.plan import Plan
from hermes_units.agents.hermes.sessions import Sessions
from hermes_units.agents.hermes.turn import Turn
from hermes_units.agents.observing import CAUSE_OF_STATUS, provider_failed, quoted
from hermes_units.core.outcomes import Cause

_NO_REPLY = "Hermes got no reply from the model"
_OUT_OF_TURNS = "Hermes used up its turns"
_HTTP_ERROR = r"(HTTP|code:) [45]\d\d"
_PROVIDERS_ERROR = rf"{_HTTP_ERROR}|API call failed|Connection error"
# Reasons for the end of a turn, in agent.log, that leave a real answer behind.
_GOOD_ENDS = ("text_response", "partial_stream_recovery", "fallback_prior_turn_content")


class Ending(NamedTuple):
    """How things stand, were the worker to exit now."""

    answered: bool | None = None
    unfinished: str | None = None  # Why exit 0 would be false.
    setback: str | None = None  # Why it would be false if nothing has changed.
    failure: str | None = None
    cause: Cause | None = None
    did_nothing: bool = False
    turns_used_up: bool = False


def weigh(sessions: Sessions, logged: Logged, output: Output, *, readable: bool) -> Ending:
    main = sessions.main
    if main is None or not readable or sessions.behind:
        # A later version may keep its sessions where we do not look, and a cron job may be a script.
        expected = not sessions.later_format and not sessions.plan.cron
        ending = _from_output(output, sessions.plan, never_opened=readable and main is None and expected)
    else:
        ending = _from_rows(sessions, main, logged, output)
    return _as_cron_job(ending, output) if sessions.plan.cron else ending


def _as_cron_job(ending: Ending, output: Output) -> Ending:
    """`hermes cron run` exits 0 whatever became of the job."""
    if output.cron is None or output.cron.startswith("Ran now: succeeded"):
        return ending
    fault = "the cron job failed" if output.cron.startswith("Ran now") else f"no job ran: {_quote(output.cron)}"
    return ending._replace(unfinished=ending.unfinished or fault)


def _from_rows(sessions: Sessions, main: Turn, logged: Logged, output: Output) -> Ending:
    # Hermes writes a closing message of its own, with no finish reason, when it gives up.
    gave_up = logged.reason and not logged.reason.startswith(_GOOD_ENDS)
    gave_up = gave_up and not (main.closing and main.closing.finish_reason)
    # Hermes's own word counts too, in case the answer is among rows that it failed to save.
    says_so = str(logged.reason).startswith(_GOOD_ENDS) or output.result.get("exit_code") == 0
    stored = main.answered and not gave_up and not output.result.get("exit_code")
    answered = stored or (says_so and main.closing is None and not main.out_of_turns)
    error = logged.error or output.provider_error
    closing = main.closing
    # What Hermes says in place of an answer. A provider's error is among those.
    apology = (closing.failure or closing.answer) if closing and not closing.finish_reason else None
    if closing and closing.failure and re.search(_PROVIDERS_ERROR, closing.failure):
        error = error or closing.failure
    cause = None
    out_of_turns = main.out_of_turns or (logged.reason or "").startswith(("max_iterations", "budget_exhausted"))
    if answered:
        fault = None
    elif out_of_turns:
        limit = main.row.max_iterations
        fault = f"{_OUT_OF_TURNS} ({limit} of {limit})" if limit else _OUT_OF_TURNS
    elif main.no_reply:
        fault, cause = _NO_REPLY, Cause.PROVIDER
    elif error and not main.pending:
        fault, cause = provider_failed(error), cause_of(error)
    elif gave_up:
        fault = f"Hermes gave up its turn: {_quote(logged.reason)}"
    else:
        fault = _quote(output.result.get("error") or output.complaint or apology)
        cause = cause_of(fault) if fault and output.result and re.search(_HTTP_ERROR, fault) else None
    calls = output.tool_calls + sum(agent.tool_calls for agent in sessions.agents)
    # A reply that is counted but not stored may have called a tool.
    accounted_for = not logged.unsaved and (main.closing is not None or (main.counters.api_calls == 0 and not answered))
    return Ending(
        answered=answered,
        unfinished=_dropped(sessions, main) if answered else fault or "Hermes ended without an answer",
        setback=_setback(sessions),
        failure=fault,
        cause=cause,
        did_nothing=not calls and accounted_for and len(sessions.agents) == 1,
        turns_used_up=out_of_turns and not answered,
    )


def _from_output(output: Output, plan: Plan, *, never_opened: bool) -> Ending:
    error = output.result.get("error") or output.provider_error
    if "out_of_turns" in output.notices:
        return Ending(False, _OUT_OF_TURNS, failure=_OUT_OF_TURNS, turns_used_up=True)
    if "no_reply" in output.notices:
        return Ending(False, _NO_REPLY, failure=_NO_REPLY, cause=Cause.PROVIDER)
    answered = output.result["exit_code"] == 0 if "exit_code" in output.result else None
    failure, cause = _quote(error or output.complaint), None
    if error and not answered and re.search(_PROVIDERS_ERROR, str(error)):
        failure, cause = provider_failed(str(error)), cause_of(str(error))
    if never_opened:
        # Behind a wrapper, it may have opened one where we do not look.
        reason = "Hermes never opened a session" + (f" in {_quote(plan.home)}" if plan.wrapper else "")
        return Ending(False, reason, None, failure, cause, did_nothing=not plan.wrapper)
    return Ending(answered, failure=failure, cause=cause)


def _dropped(sessions: Sessions, main: Turn) -> str | None:
    delegations = sessions.delegations
    unlisted = delegations.dispatched - {entry.id for entry in delegations.background}
    children = [agent for agent in sessions.agents if agent.parent and agent is not main]
    finished = children and all(child.answered for child in children)
    if delegations.cut_short(main.last.at if main.last else 0) or (unlisted and not finished):
        return "Hermes exited while a subagent was still running, and dropped it"
    return None


def _setback(sessions: Sessions) -> str | None:
    if lost_to := sessions.delegations.lost_to:
        return f"Hermes lost a subagent to its {lost_to} and changed nothing"
    if tool := next((agent.denied for agent in sessions.agents if agent.denied), None):
        return f"Hermes was denied an approval ({_quote(tool)}) and changed nothing"
    return None


def cause_of(error: str) -> Cause:
    status = re.search(r"(?:HTTP|code:) (\d{3})\b", error)
    return CAUSE_OF_STATUS.get(int(status[1]) if status else 0, Cause.PROVIDER)


def _quote(text: object) -> str | None:
    return quoted(str(text)) if text else None
