"""Accepts a run: gates, name, slot, record and start."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from pathlib import Path

from hermes_units.backends import starter
from hermes_units.core import names
from hermes_units.core.errors import Paused, Refusal, Unavailable
from hermes_units.core.outcomes import Outcome, Verdict
from hermes_units.core.records import Spec, State
from hermes_units.dispatch import control
from hermes_units.finish import queueing
from hermes_units.gates import clearance
from hermes_units.store import logbook, pools, trees
from hermes_units.store.launch import Launch, ancestors_of
from hermes_units.store.pools import Pool
from hermes_units.store.run import Run
from hermes_units.store.workroot import WorkRoot
from hermes_units.system import bus, files, journal

log = logging.getLogger(__name__)


def check(launch: Launch, *, replace: bool, echo: Callable[[bytes], object]) -> Launch:
    """All that can refuse a run, cheapest first. With `replace`, the name's live run ends only once they pass."""
    root = WorkRoot.of(launch.spec.settings)
    root.prepare()
    root.check_space(launch.spec.settings.min_free)
    if not replace:
        _check_name(root, launch.spec.name)  # Before a preflight, which would disturb the twin's repo.
    launch = clearance.clear(launch, echo=echo)
    clearance.check_pause(launch)
    return launch


def _holder(root: WorkRoot, name: str) -> Run | None:
    """A run that has died is given its summary here, so that no crash leaves a name taken."""
    if (run := root.latest(name)) and os.path.lexists(run.marker):
        control.settle(run)
        return run if run.is_alive() else None
    return None


def _check_name(root: WorkRoot, name: str) -> None:
    if (root.path / name).is_symlink() or (root.path / name).is_file():
        raise Refusal(f"{root.path / name} is not a directory of ours", "choose another --name")
    if twin := _holder(root, name):
        raise _name_in_use(twin)


def _name_in_use(twin: Run) -> Refusal:
    fact = f"another worker already holds the name {twin.name!r} ({twin.id})"
    return Refusal(fact, "wait for it, stop it, give --replace, or choose another --name")


def end_twin(launch: Launch) -> None:
    while twin := _holder(WorkRoot.of(launch.spec.settings), launch.spec.name):
        control.stop([twin], Verdict(Outcome.STOPPED, f"replaced by {launch.spec.id}", "interrupt_orphan"))
        control.wait(twin)


def _must_wait(spec: Spec) -> bool:
    """Under the queue's lock."""
    settings, pool = spec.settings, Pool.of(spec)
    running, ledger = pool.running(), pool.ledger()
    # Nobody could start these later; and a run's own child could wait for the run's slot for ever.
    unable = "--scope" if settings.scope else "--uid" if settings.uid else None
    unable = unable or next((f"its parent {each}" for each in ancestors_of(spec) if each in running), None)
    if unable:
        running = [each for each in running if (run := pool.run(each)) and run.is_alive()]
    why = (
        (0 < settings.max_concurrent <= len(running) and f"all {settings.max_concurrent} slots are taken")
        or (ledger.breaker.tripped and pool.hold())
        or ledger.spending.exceeds(settings.daily_max_cost, settings.daily_max_tokens)
        or (settings.lock_repo and trees.is_taken(spec) and f"{spec.tree} is in use")
    )
    if why and unable:
        raise Refusal(f"{why}, and this run cannot queue because of {unable}", "try later, or give another --pool")
    return bool(why) or (not unable and pool.has_queue())


def accept(launch: Launch, *, replace: bool = False) -> Run:
    """Queues the run or starts its watchdog. From here on, the run does not need this process."""
    root = WorkRoot.of(launch.spec.settings)
    with ExitStack() as held:
        while True:
            if replace:
                end_twin(launch)
            clearance.check_pause(launch)
            try:
                run, launch, hold = _record(root, launch, held)
                break
            except _Taken as taken:
                if not replace:
                    raise _name_in_use(taken.twin) from None
            except OSError as error:
                raise Unavailable(f"cannot record the run in {root.path}: {error}", "check the disk") from None
        if not launch.spec.queued:
            _start(run, launch, hold)
    return run


class _Taken(Exception):
    def __init__(self, twin: Run) -> None:
        self.twin = twin


def _record(root: WorkRoot, launch: Launch, held: ExitStack) -> tuple[Run, Launch, int]:
    spec = launch.spec
    with ExitStack() as locks:
        if spec.settings.uses_queue():
            locks.enter_context(pools.queue_lock(root.path))
        locks.enter_context(files.mutex(root.path / spec.name))
        if (twin := root.latest(spec.name)) and twin.is_alive():
            raise _Taken(twin)
        # Only a run that needs its tree to itself keeps other work roots waiting while its record is written.
        alone = spec.settings.lock_repo
        with trees.lock(spec) if alone else nullcontext():
            spec = spec._replace(queued=spec.settings.uses_queue() and _must_wait(spec))
            run, launch = Run.of(spec), launch._replace(spec=spec)
            hold = held.enter_context(run.create(launch))
            if not spec.queued:
                Pool.of(spec).take_slot(run.id)
                with nullcontext() if alone else trees.lock(spec):
                    trees.enter(run, spec)
        _tell_parent(run, spec)
        if spec.queued:
            queueing.enqueue(launch)
    return run, launch, hold


def _tell_parent(run: Run, spec: Spec) -> None:
    if parent := next(iter(ancestors_of(spec).values()), None):
        try:
            parent.children.mkdir(exist_ok=True)
            os.symlink(run.marker, parent.children / run.id)
        except OSError as error:
            log.warning("this run will not end with its parent %s: %s", spec.parent, error.strerror)


def _start(run: Run, launch: Launch, hold: int) -> None:
    spec = launch.spec
    try:
        if spec.settings.scope:
            from hermes_units.dispatch import scope

            scope.start(run, spec, hold)
        else:
            starter.start_run(spec, hold)
        if spec.manager:
            _await_units(run, bus.Manager(spec.manager))
    except (OSError, bus.BusError) as error:
        if run.has_units():  # Only the reply was lost.
            return
        from hermes_units.finish.changes import Changes
        from hermes_units.finish.conclude import conclude

        reason = f"the {spec.backend} backend could not start the run: {error}; see `hermes-units doctor`"
        conclude(run, launch, State(verdict=Verdict(Outcome.NOT_STARTED, reason)), Changes())


def _await_units(run: Run, manager: bus.Manager) -> None:
    """Our lock is all that shows the run to be alive until its cgroups exist."""
    while not files.wait_until(lambda: run.has_units() or not run.marker.exists(), 1):
        unit = manager.read(names.watchdog_unit(run.id), ["Unit.Job"])
        if not unit["Job"][0]:
            return


def log_refusal(launch: Launch, refusal: Refusal) -> None:
    spec, masker = launch.spec, launch.masker()
    kind = "paused" if isinstance(refusal, Paused) else "unavailable" if isinstance(refusal, Unavailable) else "invalid"
    try:
        WorkRoot.of(spec.settings).prepare()
    except Refusal as unusable:  # Often that is the refusal itself.
        log.info("the refusal is not in the audit log: %s", unusable)
    else:
        details = {"name": spec.name, "kind": kind, "exit_status": refusal.status, "detail": str(refusal)}
        logbook.audit(Path(spec.work_root), masker, "refused", spec.id, **details)
    message = f"Refused {spec.name}: {refusal}"
    logbook.Logbook(spec._replace(manager=None), masker).say(
        message, journal.WARNING, MESSAGE_ID=logbook.REFUSAL, HERMES_REFUSAL=kind
    )
    if spec.settings.hooks:
        from hermes_units.finish.hooks import fire_all

        body = {"id": spec.id, "name": spec.name, "host": spec.host, "reason": str(refusal), "kind": kind}
        fire_all(launch._replace(spec=spec._replace(manager=None)), "refusal", body | {"exit_status": refusal.status})
