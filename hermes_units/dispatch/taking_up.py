"""Takes a queue up after a reboot, or after a restart of the manager, by placing each of its stored jobs again."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from hermes_units.binding import job_inputs, placement
from hermes_units.binding.host import Host
from hermes_units.binding.job_inputs import Texts
from hermes_units.core import references
from hermes_units.core.errors import Refusal, Unavailable
from hermes_units.core.job import Spec
from hermes_units.core.outcomes import Verdict, Why
from hermes_units.dispatch import environment
from hermes_units.finish.from_outside import end_if_queued, finish_if_lost
from hermes_units.queue import enqueuing, pools, service_link
from hermes_units.queue.policy import Ticket
from hermes_units.queue.pools import Pool
from hermes_units.store import lifecycle, saved_inputs, submissions
from hermes_units.store.launch import Launch
from hermes_units.store.stored_run import Run
from hermes_units.store.workroot import WorkRoot
from hermes_units.system import going_down, procs

log = logging.getLogger(__name__)


def take_up_if_left(run: Run) -> None:
    """Takes up the queue of a run of ours that has been left waiting since an earlier boot. Raises Unavailable."""
    run.reload()
    if run.uid == os.geteuid() and not run.has_launch() and lifecycle.is_queued(run):
        try:
            take_up(run.root)
        except Unavailable:
            run.reload()
            if not run.has_launch():
                raise
        run.reload()


def take_up(root: Path) -> None:
    """Readies the queued runs that have lost their launch or lack a secret.

    They get their secrets from their env files and from this process's environment. It lifts no pause and no hold.
    Raises Unavailable if this host cannot take some of them just now. Those stay queued.
    """
    if going_down.is_under_way(["system"]):  # That removes the launches, too.
        raise Unavailable("the host is shutting down", "queued runs stay queued")
    submissions.erase_abandoned(root)
    for unreleased in WorkRoot(root, os.geteuid()).unreleased():  # Those that were running still have slots.
        finish_if_lost(unreleased)
    hosts: dict[frozenset[tuple[str, str]], Host] = {}
    taken, obstacle = [], None
    for pool in pools.pools_in(root):
        for run_id, ticket in pool.tickets().items():
            run = pool.run(run_id)
            try:
                if run and _is_left(run, ticket) and _take_up_one(run, pool, ticket, hosts):
                    taken.append(run)
            except Unavailable as error:
                obstacle = error
    # Only now, so that they start in their order.
    service_link.wake(root, service_link.REREAD)
    for run in taken[:1]:
        enqueuing.revive_for(run)
    if obstacle:
        raise Unavailable(f"queued runs cannot be taken up, and stay queued: {obstacle.fact}", obstacle.remedy)


def _is_left(run: Run, ticket: Ticket) -> bool:
    if run.has_launch():
        return bool(ticket.lacks)
    # A work root on a shared disk may hold the live queue of another host.
    return run.spec is not None and (
        run.spec.place.host == os.uname().nodename or not service_link.is_serving(run.spec)
    )


def _take_up_one(run: Run, pool: Pool, ticket: Ticket, hosts: dict[frozenset[tuple[str, str]], Host]) -> bool:
    # Alone, so that nobody takes it from the queue meanwhile.
    hold = lifecycle.hold(run, alone=True)
    if hold is None:
        return False
    try:
        if not run.spec or not lifecycle.is_queued(run):
            return False
        launch, lacks = _launch_again(run, run.spec, hosts)
        lifecycle.place_again(run, launch, hold)
        pool.free_slot(run.id)
        place = launch.spec.place
        pool.save_ticket(run.id, ticket._replace(lacks=lacks, boot_id=place.boot_id, code=place.code))
        return True
    except Unavailable:
        raise
    except (Refusal, ValueError) as error:
        failure = Verdict.of(Why.START_FAILED, detail=f"it could not be taken up after a restart: {error}")
    finally:
        os.close(hold)
    end_if_queued(run, failure)
    return False


def _launch_again(run: Run, spec: Spec, hosts: dict[frozenset[tuple[str, str]], Host]) -> tuple[Launch, list[str]]:
    """Makes a stored job's launch, and names what it cannot start without. Raises Refusal, ValueError or OSError."""
    saved = saved_inputs.load(run)
    secrets = procs.original_environment()
    if earlier := run.runtime.load():  # Somebody may have given it some of them already.
        secrets |= earlier.inputs.all_variables
    from_files, unreadable = environment.from_files(spec.settings)
    env = saved.environment(secrets | from_files) | from_files
    host = hosts.setdefault(frozenset(env.items()), Host(env))
    stored = replace(spec, references=spec.references | references.within(saved.references, "message"))
    job, texts = job_inputs.with_secrets(stored, Texts(run.brief(), saved.message, saved.message_is_private), host)
    if not job.references:  # --env NAME=VALUE beats an env file.
        env = env | environment.assignments(job.settings)
        host = hosts.setdefault(frozenset(env.items()), Host(env))
    lacks = sorted({*references.variables(job.references), *(name for name in saved.needed if name not in env)})
    inputs = replace(job_inputs.inputs_for(job, host, texts), umask=saved.umask, limits=saved.limits)
    place, warnings = placement.place(job, host)
    launch = Launch(job.placed(place, spec.command, queued=True), inputs).warning(*saved.warnings, *warnings)
    if missing := [name for name in saved.withheld if name not in env and name not in lacks]:
        launch = launch.warning(f"the host restarted while it was queued, so it ran without {', '.join(missing)}")
    return launch, [*lacks, *unreadable]
