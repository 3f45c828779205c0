"""Queues a run's next attempt: a retry of one that did nothing, or a continuation of its work."""

import logging
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hermes_units import agents
from hermes_units.core import continuing, names
from hermes_units.core.errors import Refusal
from hermes_units.core.job import Continuation, Job, Placement, Spec
from hermes_units.core.outcomes import Outcome, Why
from hermes_units.core.records import State
from hermes_units.core.summary import Summary, time_of
from hermes_units.queue import enqueuing, outages, pools
from hermes_units.queue.breaker import back_off
from hermes_units.queue.pools import Pool
from hermes_units.store import attempts, handover, lifecycle
from hermes_units.store.launch import Launch
from hermes_units.store.stored_run import Run
from hermes_units.store.workroot import WorkRoot
from hermes_units.system import files
from hermes_units.work import worktree_end
from hermes_units.work.changes import Changes

log = logging.getLogger(__name__)

_MOST_WAITS_FOR_ROOM = 5


class _Next(NamedTuple):
    job: Job  # With its counts brought up to date.
    is_retry: bool
    delay: float = 0.0
    goes_first: bool = False


def queue(run: Run, launch: Launch, state: State, changes: Changes, summary: Summary) -> str | None:
    """Queues the next attempt, if one is due, and gives its id. It takes over the name with no gap."""
    spec = launch.spec
    if run.runtime.stop_request() or not _can_wait_for_reset(spec, summary):
        return None
    chosen = _after_full_disk(spec, summary) or _free_attempt(spec, state, summary)
    chosen = chosen or _counted_attempt(spec, state, changes, summary)
    if not chosen:
        return None
    job = replace(chosen.job, id=names.new_id(spec.name, time.time(), os.urandom(4)), **inheritance(spec, summary))
    if used_up := continuing.used_up_budget(spec.settings, job.spent):
        summary.warnings.append(f"there is no further attempt, because {used_up}")
        return None
    inputs = launch.inputs
    if not chosen.is_retry:
        job = replace(job, continuation=continuation_of(summary, spec), after=[])
        inputs = replace(inputs, message=message_for(job, run, summary))
    again = Launch(job.placed(_beside(spec.place, job), spec.command, queued=True), inputs)
    run.free_reserve()
    try:
        # The attempt outlasts a power cut, so its reason must too. Nothing may follow an `unknown` by itself.
        files.make_private_dirs(run.dir)  # The worker may have deleted it.
        run.keep_state(state, launch.masker(), durable=True)
        return _take_over_the_name(run, again.warning(*launch.warnings), chosen)
    except (OSError, Refusal) as error:
        log.warning("the next attempt could not be queued: %s", error)
        summary.warnings.append(f"the next attempt could not be queued: {error}")
    return None


def queued_earlier(run: Run) -> str | None:
    """Gives the id of the attempt that was queued by somebody who then died, before the run had its summary."""
    latest = WorkRoot(run.root, run.uid).latest(run.name)
    return latest.id if latest and latest.id != run.id and latest.spec and latest.spec.previous == run.id else None


def _beside(earlier: Placement, job: Job) -> Placement:
    """Places the next attempt. It stays with the run's manager and code."""
    if not job.settings.worktree or job.continuation:
        return earlier
    tree = Path(earlier.tree).with_name(job.id)
    return replace(earlier, tree=str(tree), cwd=str(tree / Path(earlier.cwd).relative_to(earlier.tree)))


def _can_wait_for_reset(spec: Spec, summary: Summary) -> bool:
    """False if the run has met a usage limit, and no attempt could be made once that has ended."""
    resets_at = time_of(summary.resets_at)
    if not resets_at or not _was_refused(summary):
        return True
    if spec.until is not None and resets_at >= spec.until:
        summary.warnings.append("there is no further attempt, because the usage limit outlasts --until")
        return False
    return spec.held_login is not None


def _was_refused(summary: Summary) -> bool:
    return continuing.continuable_ending(summary) == continuing.PROVIDER


def _after_full_disk(spec: Spec, summary: Summary) -> _Next | None:
    """Sends a queued task back to wait for room, at no cost. Its checkout may never fit, so that has an end."""
    if summary.kind is not Why.DISK_FULL or not spec.queued or spec.waits_for_room >= _MOST_WAITS_FOR_ROOM:
        return None
    delay = back_off(spec.settings.retry_delay, spec.waits_for_room)
    job = replace(Job(**spec.job_fields()), waits_for_room=spec.waits_for_room + 1)
    return _Next(job, is_retry=True, delay=delay, goes_first=True)


def _free_attempt(spec: Spec, state: State, summary: Summary) -> _Next | None:
    """Chooses an attempt that uses no retry or continuation, since only the provider has failed."""
    login, job, settings = spec.held_login, Job(**spec.job_fields()), spec.settings
    if not login or not _was_refused(summary) or not (state.did_nothing or can_continue(spec, summary)):
        return None
    if summary.resets_at:
        return _Next(job, state.did_nothing, goes_first=True)
    breaker = Pool.of(spec).state().breaker_for(login.key)
    waited_out = outages.after_failure(spec.outages, summary, breaker)
    if not spec.is_in_batch or not waited_out:
        return None
    # It is due by the time of the first probe, so that all the probes are of one task.
    delay = 0.0 if breaker.tripped else min(settings.retry_delay, settings.breaker_delay)
    return _Next(replace(job, outages=waited_out), state.did_nothing, delay, goes_first=not outages.gives_way(breaker))


def can_continue(spec: Spec, summary: Summary) -> bool:
    """Whether an attempt has left a session that its agent can be given again, and a tree."""
    is_wrapped = not spec.settings.chat and not agents.load(spec.agent).recognises(spec.settings.command)
    return bool(continuing.session_of(summary)) and not is_wrapped and not worktree_end.is_gone(spec, summary)


def _counted_attempt(spec: Spec, state: State, changes: Changes, summary: Summary) -> _Next | None:
    """Chooses an attempt under --retries or --continues."""
    job, settings = Job(**spec.job_fields()), spec.settings
    delay = back_off(settings.retry_delay, spec.retries_used + spec.continues_used)
    if spec.retries_used < settings.retries and _did_nothing(state, summary):
        return _Next(replace(job, retries_used=job.retries_used + 1), is_retry=True, delay=delay)
    if not _should_continue(spec, changes, summary):
        return None
    job = replace(job, continues_used=job.continues_used + 1)
    return _Next(job, is_retry=False, delay=delay if _was_refused(summary) else 0.0)


def inheritance(earlier: Job, ended: Summary) -> dict[str, Any]:
    """Returns the fields of a job that follow from its being the attempt after this one."""
    return {
        "task": earlier.task,
        "round": earlier.round,
        "base": earlier.base,
        "target": earlier.target,
        "attempt": earlier.attempt + 1,
        "previous": earlier.id,
        "pull_request": ended.pull_request,
        "spent": continuing.spent_after(earlier.spent, ended),
    }


def continuation_of(ended: Summary, earlier: Spec) -> Continuation:
    """Says how to go on from an attempt. One that never opened its session leaves the one that it was given."""
    session = continuing.session_of(ended)
    if not session and earlier.continuation:
        session = earlier.continuation.session
    return Continuation(
        of=ended.id,
        session=session,
        ending=continuing.continuable_ending(ended),
        remakes_tree=worktree_end.was_unused(ended),
        tree=earlier.place.tree,
        cwd=earlier.place.cwd,
    )


def message_for(job: Job, previous: Run, summary: Summary) -> str | None:
    """Returns what a continuation is told about the attempt before it, if it can be told anything."""
    if not job.takes_message:
        return None
    left = handover.load(previous)
    return continuing.message(summary, left.running, job.settings.verify, left.verify_output)


def _take_over_the_name(run: Run, again: Launch, chosen: _Next) -> str | None:
    """Queues an attempt in place of the run, and gives its id."""
    following = Run.of(again.spec)
    with pools.queue_lock(run.root), files.mutex(run.dir.parent):
        _erase_half_queued(run)
        latest = WorkRoot(run.root, run.uid).latest(run.name)
        if latest and latest.id != run.id:  # We have been here before and died, or the name is another run's.
            return None
        with lifecycle.accept(following, again):
            try:
                ticket = enqueuing.ticket_for(again)._replace(queued_at=time.time(), delay=chosen.delay)
                enqueuing.enqueue(again.spec, ticket, goes_first=chosen.goes_first)
            except (OSError, Refusal):  # Left there, it would be taken for lost, and hide how this run ended.
                lifecycle.erase(following)
                raise
    following.sync_record()
    return following.id


def _erase_half_queued(run: Run) -> None:
    """Erases the attempt that the run's watchdog was queueing when it died. It has no ticket, and would never start."""
    for run_id in filter(names.is_id, files.names_in(run.marker.parent)):
        other = Run.at_marker(run.marker.with_name(run_id)) if names.slug_of(run_id) == names.slug_of(run.id) else None
        if other and other.spec and other.spec.previous == run.id:
            with lifecycle.take_over(other) as is_lost:
                if is_lost and is_half_queued(other):
                    lifecycle.erase(other)


def is_half_queued(lost: Run) -> bool:
    """Whether a lost run is an attempt that the one before it was still queueing. That one's end queues it anew."""
    if not lost.is_of_this_boot():  # A reboot takes the proof that it has not begun.
        return False
    return bool(attempts.still_ending_before(lost)) and not lost.state().watchdog_pid and not lost.summary()


def _did_nothing(state: State, summary: Summary) -> bool:
    if summary.outcome is Outcome.NOT_STARTED:
        return summary.kind not in (Why.DEPENDENCY_FAILED, Why.TOO_LATE)
    ended_itself = summary.outcome not in (Outcome.UNKNOWN, Outcome.STOPPED, Outcome.SUCCEEDED)
    return ended_itself and bool(summary.cause) and state.did_nothing


def _should_continue(spec: Spec, changes: Changes, summary: Summary) -> bool:
    ending = continuing.continuable_ending(summary)
    if not ending or spec.continues_used >= spec.settings.continues or worktree_end.is_gone(spec, summary):
        return False
    is_repeat = spec.continuation and spec.continuation.ending == ending and changes.by_this_attempt is False
    if is_repeat and not _was_refused(summary):  # An attempt that the provider refused could change nothing.
        summary.warnings.append(f"it is not continued again, because it changed nothing and ended in {ending} again")
        return False
    return True
