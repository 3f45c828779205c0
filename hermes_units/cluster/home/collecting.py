"""Brings a work root up to date with its cluster: one question to Slurm, and a few fetches, for any number of tasks."""

import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hermes_units.binding import job_inputs
from hermes_units.cluster import documents, slurm
from hermes_units.cluster.documents import Claim, Limits, Shared
from hermes_units.cluster.git_store import SLOW, Draft, Ref, Store
from hermes_units.cluster.home import branches, job_state, unpacking
from hermes_units.core.errors import Refusal, Unavailable
from hermes_units.core.outcomes import Outcome, Verdict, Why
from hermes_units.core.summary import Summary
from hermes_units.finish import batch_end
from hermes_units.store import remote
from hermes_units.store.remote import RemoteState
from hermes_units.store.stored_run import Run
from hermes_units.system import files
from hermes_units.system.git import find_top

log = logging.getLogger(__name__)

_CALLED_OFF_AT_ONCE = 2000  # Each takes two arguments of one command.
_next_look: dict[Path, float] = {}


class Sent(NamedTuple):
    """A task that is awaited, with each of its attempts that is known here."""

    attempts: list[tuple[Run, RemoteState]]

    @property
    def run(self) -> Run:
        return self.attempts[0][0].sibling(self.marker.task)

    @property
    def marker(self) -> RemoteState:
        return self.attempts[-1][1]

    @property
    def live(self) -> list[tuple[Run, RemoteState]]:
        return [(run, marker) for run, marker in self.attempts if remote.is_remote(run)]

    def has(self, run_id: str) -> bool:
        return any(run.id == run_id for run, _ in self.attempts)


@cache
def warn_once(message: str) -> None:
    """Logs a warning the first time only.

    A command that waits would otherwise repeat it for as long as an outage lasts.
    """
    log.warning("%s", message)


@contextmanager
def locked(root: Path, timeout: float = SLOW) -> Iterator[None]:
    """Locks the markers of the runs that are away.

    A submission holds the lock throughout, since its jobs would otherwise seem lost.
    """
    with files.mutex(root / remote.FOLDER, timeout):
        yield


def store_of(root: Path, url: str) -> Store:
    """The store, through the work root's own cache of it. Use it under the lock."""
    return Store(url, root / remote.FOLDER / f".{files.key_of(url)}.git")


def awaited(root: Path) -> dict[str, Sent]:
    tasks: dict[str, Sent] = {}
    for run, marker in remote.awaited(root):
        tasks.setdefault(marker.task, Sent([])).attempts.append((run, marker))
    return tasks


def collect(root: Path) -> None:
    """Looks, unless this process has just done so. What cannot be reached gives a warning."""
    began = time.monotonic()
    if began < _next_look.get(root, 0):
        return
    try:
        with locked(root, 20):
            ended = look(root)
        _announce_batches(ended)
    except (OSError, Refusal) as error:
        warn_once(f"the runs on the cluster may be out of date: {error}")
    now = time.monotonic()
    _next_look[root] = now + min(max(10 * (now - began), 1), 15)


def look_soon(root: Path) -> None:
    """Has the next `collect` look, however recent the last look was."""
    _next_look.pop(root, None)


def look_again(root: Path) -> None:
    look_soon(root)
    collect(root)


def look(root: Path) -> list[Run]:
    """Asks Slurm and the stores, and gives the runs that it has found over. Call it under the lock."""
    tasks = awaited(root)
    live = [run for sent in tasks.values() for run, _ in sent.live]
    jobs = None
    # Slurm first: a job that has ended by now has pushed its result before our fetch.
    try:
        jobs = slurm.jobs() if live else {}
    except Unavailable as error:
        warn_once(f"the runs on the cluster may be out of date: {error}")
    for url in sorted({sent.marker.store for sent in tasks.values()}):
        try:
            _look_at(root, store_of(root, url), {task: s for task, s in tasks.items() if s.marker.store == url}, jobs)
        except (OSError, Unavailable) as error:
            warn_once(f"the runs on the cluster may be out of date: the store {url}: {error}")
    return [run for run in live if not remote.is_remote(run)]


def _look_at(root: Path, store: Store, tasks: Mapping[str, Sent], jobs: Mapping[str, slurm.JobStatus] | None) -> None:
    refs = store.fetch("claim/", "pool/", documents.LIMITS)
    claims, unclaimed = documents.claims_in(refs, tasks), {}
    going_on = [(tasks[task], claim) for task, claim in claims.items() if _has_new_attempt(tasks[task], claim)]
    if going_on:
        _bring_home(store, going_on)
        tasks = {task: sent for task, sent in awaited(root).items() if task in tasks}
    for task, sent in tasks.items():
        claim, job = claims.get(task), (jobs or {}).get(sent.marker.place)
        if claim and claim.verdict:
            continue
        if claim and claim.is_open:
            claim = None
        if jobs is None and (claim or not sent.marker.stop):  # Calling a task off needs only the store.
            continue
        for run, marker in sent.live:
            news = job_state.assess(marker, job, claim, time.time(), _hold(run, job, refs))
            if isinstance(news, RemoteState):
                if news != marker:
                    remote.save(run, news)
            elif claim:
                _end(run, replace(marker, node=claim.node, job=claim.job, began=claim.began), news)
            else:
                unclaimed[task] = news
    called_off = _call_off(store, unclaimed, refs)
    ended = {task: claim for task, claim in (claims | called_off).items() if claim.verdict}
    if ended:
        _bring_home(store, [(tasks[task], claim) for task, claim in ended.items()])
    left = ((jobs or {}).get(tasks[task].marker.place) for task in called_off)
    slurm.cancel(job for job in left if job and not job.is_over)


def _has_new_attempt(sent: Sent, claim: Claim) -> bool:
    """Whether a task goes on with an attempt that is not known here yet."""
    return claim.upcoming is not None and not claim.verdict and not sent.has(claim.upcoming.id)


def _hold(run: Run, job: slurm.JobStatus | None, refs: Mapping[str, Ref]) -> str:
    """Says what keeps the nodes from starting a run, if anything."""
    if not run.spec:
        return ""
    limits = documents.parse_or(Limits(), refs.get(documents.LIMITS))
    limit = limits.holding(time.time()).get(job.login) if job else None
    if limit:
        return str(limit)
    breaker = documents.parse_or(Shared(), refs.get(documents.pool_ref(run.spec.settings.pool))).breaker
    return f"its pool is held by failures on the provider's side ({breaker.cause})" if breaker.tripped else ""


def _call_off(store: Store, verdicts: Mapping[str, Verdict], refs: Mapping[str, Ref]) -> dict[str, Claim]:
    """Claims tasks so that no node can. Gives the claims that were ours to make."""
    made: dict[str, Claim] = {}
    pending, open_claims = list(verdicts), documents.claims_in(refs, verdicts)
    for start in range(0, len(pending), _CALLED_OFF_AT_ONCE):
        claims, expected = {}, {}
        for task in pending[start : start + _CALLED_OFF_AT_ONCE]:
            claim, ref = open_claims.get(task, Claim(mark="")), f"claim/{task}"
            claims[task] = replace(claim, mark=os.urandom(8).hex(), ended=time.time(), verdict=verdicts[task])
            expected[ref] = refs[ref].commit if ref in refs else ""
        updates = dict(zip(expected, store.commit(list(map(Draft, claims.values()))), strict=True))
        refused = store.push(updates, expected, atomic=False, timeout=300)
        made |= {task: claim for task, claim in claims.items() if f"claim/{task}" not in refused}
    return made


def _end(run: Run, marker: RemoteState, verdict: Verdict, ended: float | None = None) -> None:
    if run.spec:
        unpacking.save(run, unpacking.without_record(run.spec, marker, verdict, ended))


def _bring_home(store: Store, ended: Sequence[tuple[Sent, Claim]]) -> None:
    warnings, retry = _fetch_work(store.url, [(sent, claim) for sent, claim in ended if claim.work])
    # One whose work could not be fetched before has its record already.
    due = [(sent, claim) for sent, claim in ended if sent.marker.task not in retry or sent.live]
    with Store.scratch(store.url, store.local.parent) as scratch:
        wanted = [f"record/{sent.marker.task}" for sent, claim in due if claim.attempts]
        refs = scratch.fetch(*wanted, timeout=SLOW) if wanted else {}
        records = [(sent, claim, refs.get(f"record/{sent.marker.task}")) for sent, claim in due]
        paths = [
            f"{ref.commit}:{run_id}/{name}"
            for _, claim, ref in records
            if ref
            for run_id in claim.attempts
            for name in documents.RECORD
        ]
        contents = scratch.read(paths, documents.LARGEST_FILE)
        for sent, claim, ref in records:
            record = {each: {name: next(contents) for name in documents.RECORD} for each in claim.attempts if ref}
            _unpack(sent, claim, record, warnings.get(sent.marker.task))
            if claim.verdict and sent.marker.task not in retry:
                for run, _ in sent.attempts:
                    files.remove(remote.path_of(run))


def _fetch_work(url: str, ended: Sequence[tuple[Sent, Claim]]) -> tuple[dict[str, str], set[str]]:
    """Gives warnings by task, and the tasks whose work is still only in the store."""
    by_repo: dict[Path, list[branches.Work]] = {}
    for sent, claim in ended:
        spec = sent.run.spec
        if spec and claim.work:
            succeeded = claim.verdict is not None and claim.verdict.outcome is Outcome.SUCCEEDED
            branch = f"hermes/{claim.tree or spec.id}"
            repo = Path(spec.settings.repo)
            works = by_repo.setdefault(find_top(repo) or repo, [])
            works.append(branches.Work(spec.id, claim.work, branch if succeeded else None))
    warnings: dict[str, str] = {}
    retry: set[str] = set()
    for top, works in by_repo.items():
        try:
            warnings |= branches.bring_home(top, url, works)
        except OSError as error:
            why = f"its work is still in the store, since it cannot be fetched into {top}: {error}"
            warnings |= {work.task: why for work in works}
            retry |= {work.task for work in works}
    return warnings, retry


def _unpack(sent: Sent, claim: Claim, record: Mapping[str, Mapping[str, bytes | None]], warning: str | None) -> None:
    """Stores the attempts of a record, and any that the claim names as upcoming. A verdict ends those without one."""
    marker = replace(sent.marker, node=claim.node, job=claim.job or sent.marker.job)
    unbegun = replace(marker, began=None, seen=None, missed_at=None, note="")
    done: list[tuple[Run, Summary]] = []
    upcoming = None
    try:
        for run_id, contents in record.items():
            summary = _ended_summary(contents[documents.SUMMARY], marker)
            run = unpacking.next_attempt(*done[-1], run_id, summary.continued) if done else sent.run
            unpacking.write_files(run, contents)
            if done:
                done[-1][1].next_attempt = run_id
            done.append((run, unpacking.as_seen_here(run, summary, marker.facts() | {"work": claim.work})))
        if done and claim.upcoming:
            run, summary = done[-1]
            is_continued = summary.continued or not claim.upcoming.is_retry
            upcoming = unpacking.next_attempt(run, summary, claim.upcoming.id, is_continued)
            summary.next_attempt = upcoming.id
    except ValueError as error:
        log.warning("the record of %s in the store is damaged: %s", marker.task, error)
    if done and warning:
        done[-1][1].warnings.append(warning)
    # The last attempt first, so that whoever waits for an earlier one finds it.
    if upcoming and claim.verdict:
        _end(upcoming, unbegun, claim.verdict, claim.ended)
    elif upcoming:
        remote.save(upcoming, unbegun)
    for run, summary in reversed(done):
        unpacking.save(run, summary)
    verdict = claim.verdict
    if not verdict:
        return
    if claim.attempts:
        verdict = Verdict.of(Why.RESULT_LOST, detail=f"its record in the store is damaged; it says {verdict.outcome}")
    stored = {run.id for run, _ in done}
    if upcoming:
        stored.add(upcoming.id)
    for run, _ in sent.attempts:
        if run.id not in stored:
            _end(run, unbegun, verdict, claim.ended)


def _ended_summary(text: bytes | None, marker: RemoteState) -> Summary:
    """Reads the summary of an attempt that is over, with our own words for a stop of ours. Raises ValueError."""
    summary = unpacking.parse_summary(text)
    if summary.live:
        raise ValueError("its summary has no end")
    if marker.stop and summary.kind is Why.SUBMITTER_STOP:
        summary.explain(marker.stop)
        summary.exit_status = marker.stop.exit_status
    return summary


def _announce_batches(ended: Sequence[Run]) -> None:
    of_each_round = {(run.spec.settings.batch, run.spec.round): run.spec for run in ended if run.spec}
    for spec in of_each_round.values():
        batch_end.announce_or_warn(job_inputs.for_ending(spec))
