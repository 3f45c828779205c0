"""Gives a job a backend, a manager and its directories on this host, for this boot."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from hermes_units.backends.choice import Choice, choose
from hermes_units.binding.host import Host
from hermes_units.confinement import obstacles
from hermes_units.core.errors import Unavailable
from hermes_units.core.job import Job, Placement
from hermes_units.core.settings import Settings
from hermes_units.store import code, places
from hermes_units.store.workroot import WorkRoot
from hermes_units.system import procs
from hermes_units.work import worktree

log = logging.getLogger(__name__)


def place(
    job: Job, host: Host, choose: Callable[[Settings, Sequence[str]], Choice] = choose
) -> tuple[Placement, list[str]]:
    """Returns the job's placement, and any warnings about it. Raises Refusal."""
    settings = job.settings
    work_root = WorkRoot.of(settings).path
    needed = [str(work_root)]
    if not settings.scope:
        needed.append(settings.repo)
    choice = choose(settings, needed)
    if not _runtime_and_code(choice.manager)[1].exists():  # A waiting command can outlast its runtime directory.
        _runtime_and_code.cache_clear()
    runtime, copy = _runtime_and_code(choice.manager)
    tree, cwd = directories(job, host)
    confined, unconfined = obstacles.decide(job, host.env, tree, choice.manager)
    log.debug("%s runs on the %s backend in %s, and is stored in %s", job.id, choice.backend, cwd, work_root)
    placement = Placement(
        host=os.uname().nodename,
        uid=os.geteuid(),
        backend=choice.backend,
        work_root=str(work_root),
        cwd=cwd,
        tree=tree,
        manager=choice.manager,
        boot_id=procs.boot_id(),
        runtime=str(runtime),
        code=str(copy),
        confined=confined,
    )
    return placement, [*unconfined, *choice.warnings]


def directories(job: Job, host: Host) -> tuple[str, str]:
    """Returns the top of the job's working tree, and the directory in which its worker runs. Raises Refusal."""
    settings, repo = job.settings, Path(job.settings.repo)
    if settings.worktree and job.continuation:
        return job.continuation.tree, job.continuation.cwd
    if settings.worktree and repo.is_dir():
        tree, cwd = worktree.place(WorkRoot.of(settings).path.resolve(), job.id, repo)
        return str(tree), str(cwd)
    return str(host.top_of(repo) or repo), str(repo)


@cache
def _runtime_and_code(manager: str | None) -> tuple[Path, Path]:
    runtime = places.runtime(outlast_logout=not manager)
    try:
        copy = code.snapshot(runtime)
    except OSError as error:
        raise Unavailable(f"cannot write to {runtime}: {error}", "make room there") from None
    code.pin(copy)
    return runtime, copy
