"""Writes a run's summary and lets go of all that it holds. Every ending comes through here."""

import logging
import os
import time
from pathlib import Path

from hermes_units.binding import job_inputs
from hermes_units.confinement import run_sandbox
from hermes_units.core import names
from hermes_units.core.job import Spec
from hermes_units.core.masking import Masker
from hermes_units.core.outcomes import Outcome, Verdict, Why
from hermes_units.core.output_masking import masked_lines
from hermes_units.core.records import State
from hermes_units.core.summarise import summarise
from hermes_units.core.summary import Summary, timestamp
from hermes_units.core.text import printable, shorten
from hermes_units.finish import batch_end, next_attempt
from hermes_units.finish.notifying import fire_for
from hermes_units.queue import accounting, shared_trees
from hermes_units.store import done_briefs, lifecycle, relay
from hermes_units.store.launch import Launch
from hermes_units.store.run_log import RunLog
from hermes_units.store.stored_run import Run
from hermes_units.system import files, journal
from hermes_units.work import ending
from hermes_units.work.changes import Changes

log = logging.getLogger(__name__)

_LAST_LINES = 20


def conclude(run: Run, launch: Launch, state: State, changes: Changes, *, may_retry: bool = True) -> None:
    spec, masker = launch.spec, launch.masker()
    summary = summarise(spec, state, None)
    summary.ended_at = timestamp(time.time())
    summary.warnings += filter(None, [shared_trees.sharing_note(run, spec)])
    succeeded = summary.outcome is Outcome.SUCCEEDED
    if not succeeded and (state.watchdog_pid or summary.kind is Why.START_FAILED):  # Or else it never had a unit.
        summary.journal = _journal_excerpt(spec)
    # After a reboot we no longer know which values are secret.
    if run.runtime.launch.exists():
        summary.last_output = _last_output(run.log, masker)
    ending.record(run, launch, state, changes, summary)
    if spec.place.confined:
        run_sandbox.finish(launch, summary)
    hold = accounting.account(spec, summary)
    if may_retry:
        summary.next_attempt = next_attempt.queue(run, launch, state, changes, summary)
    summary.next_attempt = summary.next_attempt or next_attempt.queued_earlier(run)
    summary = Summary.from_json(masker.deep(summary.to_json()))
    if succeeded:
        done_briefs.note(run, spec)
    saved = run.save_summary(summary)
    RunLog.of(spec, launch.inputs).finish(summary)
    accounting.free_slot(spec)
    results = accounting.announce_hold(launch, hold) if hold else []
    results += fire_for(launch, "finish", summary.to_public_json(), summary.outcome)
    results += batch_end.announce_if_over(launch)
    if results:
        summary.hooks += [result._replace(name=masker.text(result.name)) for result in results]
        saved = run.save_summary(summary)
    release(run, spec, saved)


def release(run: Run, spec: Spec, saved: bool) -> None:
    if spec.relay:
        relay.Sender(spec).wake_client()  # Clears up after a client that has gone.
    if saved:
        lifecycle.release(run)
    else:
        files.remove(run.runtime.launch)


def stop_children(run: Run) -> list[Run]:
    """Runs that were started from inside this one, and not detached, end with it."""
    children = []
    for child_id in files.names_in(run.runtime.children):
        try:
            child = Run.at_marker((run.runtime.children / child_id).readlink())
            if child:
                verdict = Verdict.of(Why.PARENT_ENDED, run=run.id)
                child.runtime.request_stop(verdict, now=False)
                end_if_queued(child, verdict)
                children.append(child)
        except OSError as error:
            log.warning("cannot stop %s, which %s started: %s", child_id, run.id, error)
    return children


def end_unstarted(run: Run, launch: Launch, verdict: Verdict) -> None:
    """Ends a run whose units could not be started."""
    conclude(run, launch, State(verdict=verdict), Changes())


def end_if_queued(run: Run, verdict: Verdict) -> bool:
    """Ends a queued run, as stopped if that was asked for. Returns False if it has left the queue already."""
    if not lifecycle.is_queued(run) or (hold := lifecycle.hold(run)) is None:
        return False
    try:
        run.reload()
        if not run.spec or not lifecycle.leave_queue(run):
            return False
        stored = run.runtime.load()
        launch = stored or job_inputs.for_ending(run.spec)
        verdict = run.runtime.stop_request() or verdict
        state = State(verdict=verdict, warnings=launch.warnings)
        if verdict.rule:
            RunLog.of(launch.spec, launch.inputs).verdict(verdict, state)
        conclude(run, launch, state, Changes(), may_retry=stored is not None and not launch.spec.references)
    finally:
        os.close(hold)
    return True


def _last_output(path: Path, masker: Masker) -> list[str]:
    try:
        with open(files.open_regular(path), "rb") as file:
            start = file.seek(max(os.fstat(file.fileno()).st_size - 65536, 0))
            text = file.read(65536).decode(errors="surrogateescape")
    except OSError as error:
        log.warning("the summary lacks the last output: %s", error)
        return []
    if start:  # The cut may have left part of a secret at the start, where no mask matches it.
        text = masker.without_secrets(text)[4096:]
    if not text.strip():
        return []
    # Earlier lines tell whether the last ones go on with a key or a brief.
    lines = masked_lines(text.rstrip().split("\n")[-10 * _LAST_LINES :], masker)
    return [shorten(printable(line), 300) for line in lines[-_LAST_LINES:]]


def _journal_excerpt(spec: Spec) -> list[str] | None:
    """What the manager has said about the two units."""
    if not spec.place.manager or not spec.unit:
        return None
    matches = [journal.about_unit(spec.place.manager, unit) for unit in (spec.unit, names.watchdog_unit(spec.id))]
    try:
        entries = journal.read([*matches, "SYSLOG_IDENTIFIER=systemd", "--lines=20"], timeout=3)
    except (OSError, ValueError) as error:
        log.info("the summary lacks systemd's lines about %s: %s", spec.id, error)
        return None
    return list(map(journal.brief, entries)) or None
