"""The one way to submit runs, for the command line, the shim, the Python API and a cluster's node.

`check` runs every check and records nothing. `accept`, on what it returns, stores all the runs or none.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from hermes_units.backends.caller import choose_for_caller
from hermes_units.binding import bind, placement
from hermes_units.binding.bind import Preflight
from hermes_units.core.errors import Refusal, Unavailable
from hermes_units.core.job import Spec
from hermes_units.dispatch import admission, batches, handles, ordering, refusals, taking_up
from hermes_units.dispatch.request import Request, completed, hidden_agents
from hermes_units.queue import enqueuing
from hermes_units.queue.pools import Pool
from hermes_units.queue.waiting_runs import PoolView
from hermes_units.store import lifecycle, sentinels
from hermes_units.store.launch import Launch
from hermes_units.store.lifecycle import Stage
from hermes_units.store.stored_run import Run
from hermes_units.store.workroot import WorkRoot
from hermes_units.system import detached, files
from hermes_units.system.log import also_mask


class Options(NamedTuple):
    replace: bool = False  # End the live run of the same name first.
    dry_run: bool = False
    preflight: Preflight = Preflight()
    skip: Callable[[Refusal], object] | None = None  # Is told of a run that is refused, and the others go on.


class Submission(Protocol):
    """Runs that have passed their checks."""

    def add(self, request: Request) -> None:
        """Checks one more. Raises Refusal."""

    @property
    def specs(self) -> list[Spec]: ...

    @property
    def warnings(self) -> list[str]: ...

    @property
    def details(self) -> list[dict[str, Any]]:
        """What --dry-run shows of each run beyond its record."""

    def accept(self, names_are_free: Callable[[], object] = lambda: None) -> list[Run]:
        """Stores the runs, which from then on do not need this process. Raises Refusal.

        `names_are_free` is called once the runs that they replace have ended, and before any of them starts.
        """


def check(requests: Sequence[Request], options: Options = Options()) -> Submission:  # noqa: B008
    """Checks every request, so that one bad brief does not leave half a batch. Raises Refusal."""
    requests, done = batches.pass_over_done(_each(requests, _completed, options))
    if len(requests) > 1:
        requests = [replace(each, job=replace(each.job, with_others=True)) for each in requests]
    together = done | {each.job.name: each.run for each in requests}
    requests = _each(requests, partial(ordering.with_dependencies, together=together), options)
    submission: Submission = LocalSubmission(options)
    if not requests:
        return submission
    with refusals.about(requests[0], logged=not options.dry_run, names_task=False):
        requests = batches.with_rounds(ordering.stacked(ordering.in_order(requests)))
        if any(each.settings.cluster for each in requests):
            from hermes_units.cluster.submit.sending import ClusterSubmission

            submission = ClusterSubmission(requests, replace=options.replace)
    prepared: set[WorkRoot] = set()

    def add(request: Request) -> Request:
        if not options.dry_run:  # Before a preflight, which would disturb the repo of the run that has the name.
            _check_root(request, prepared)
            request = replace(request, job=admission.check_name(request.job, replace=options.replace))
        submission.add(request)
        return request

    _each(requests, add, options)
    return submission


def _each(requests: Iterable[Request], step: Callable[[Request], Request], options: Options) -> list[Request]:
    """Takes each request through one step, and returns those that pass."""
    passed = []
    for request in requests:
        try:
            with refusals.about(request, logged=not options.dry_run):
                passed.append(step(request))
        except Refusal as refusal:
            if not options.skip:
                raise
            options.skip(type(refusal)(f"{request.job.name}: {refusal.fact}", refusal.remedy))
    return passed


def _completed(request: Request) -> Request:
    pauses = request.job.sentinels
    if not request.settings.cluster:  # A node has an agent of its own.
        pauses = pauses + request.inputs.agent_sentinels
    sentinels.check(map(Path, pauses))
    request = completed(request)
    also_mask(request.masker())
    return request


def _check_root(request: Request, prepared: set[WorkRoot]) -> None:
    root = WorkRoot.of(request.settings)
    if root not in prepared:
        root.prepare()
        prepared.add(root)
    root.check_space(request.settings.min_free)


class LocalSubmission:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._requests: dict[str, Request] = {}
        self.launches: list[Launch] = []

    def add(self, request: Request) -> None:
        job, options = request.job, self._options
        choose = partial(choose_for_caller, detached=job.detached, dry_run=options.dry_run)
        place, warnings = placement.place(job, request.host, choose)
        launch = Launch(job.placed(place, []), request.inputs).warning(*warnings, *hidden_agents(request))
        launch = bind.check(launch, request.host, None if options.dry_run else options.preflight)
        sentinels.check(launch.sentinels)  # A preflight may have taken long.
        self.launches.append(launch)
        self._requests[job.id] = request

    @property
    def specs(self) -> list[Spec]:
        return [launch.spec for launch in self.launches]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(launch.masker().text(each) for launch in self.launches for each in launch.warnings))

    @property
    def details(self) -> list[dict[str, Any]]:
        return [{} for _ in self.launches]

    def accept(self, names_are_free: Callable[[], object] = lambda: None) -> list[Run]:
        runs = [request.run for request in self._requests.values()]
        if not runs:
            return []
        # Those from before a reboot come first.
        for root in {run.root for run in runs if len(runs) > 1 or self.specs[0].settings.uses_queue()}:
            if left := enqueuing.first_unserved(root):
                with suppress(Unavailable):  # The new runs may not need what those lack.
                    taking_up.take_up_if_left(left)
        if len(runs) == 1:
            self._admit(names_are_free)
        else:
            detached.call(partial(self._admit, names_are_free))
        return runs

    def _admit(self, names_are_free: Callable[[], object]) -> None:
        admission.admit(
            self.launches,
            lambda job: refusals.about(self._requests[job.id]),
            replace=self._options.replace,
            names_are_free=names_are_free,
        )


def joins_a_queue_at_work(run: Run) -> bool:
    """Whether it is a later task of a shell loop. That may be queued, so the loop cannot count on its start anyway."""
    spec = run.spec
    if not spec or not spec.settings.batch or not spec.settings.max_concurrent:
        return False
    return any(other != run.id for other in Pool.of(spec).running())


def await_start(runs: Sequence[Run]) -> None:
    """Returns once each run's worker or --setup has begun, it waits for something in the queue, or it has ended."""
    waiting: set[str] = set()
    for root, name in {(run.root, run.spec.settings.pool) for run in runs if run.spec and run.spec.queued}:
        pool = Pool(root, name)
        decisions = PoolView(pool, time.time()).decisions(pool.tickets())
        waiting.update(each.run_id for each in decisions if each.result is not None)
    for run in runs:
        if run.id not in waiting and run.spec and run.spec.place.runtime:
            files.wait_until(lambda run=run: not _is_starting(run), float("inf"), slowest=0.02)  # type: ignore[misc]
            handles.of(run).update()


def _is_starting(run: Run) -> bool:
    stage, state = lifecycle.stage_of(run), run.state()
    if stage is Stage.QUEUED:
        return _is_about_to_start(run)
    return not state.pid and not state.step and stage in (Stage.STARTING, Stage.ENDING)


def _is_about_to_start(run: Run) -> bool:
    assert run.spec
    pool = Pool.of(run.spec)
    enqueuing.revive_for(run)
    if run.id in pool.running():
        return True
    ticket = pool.ticket(run.id)
    return not ticket or all(each.result is None for each in PoolView(pool, time.time()).decisions({run.id: ticket}))
