"""Fires the `batch` hooks when the last run of a batch has ended."""

import logging
from pathlib import Path

from hermes_units.core import batch, codec
from hermes_units.core.errors import Refusal
from hermes_units.core.hooks import HookResult
from hermes_units.core.summary import Summary
from hermes_units.finish.hooks import fire_for
from hermes_units.store import batches
from hermes_units.store.launch import Launch
from hermes_units.store.run import Run

log = logging.getLogger(__name__)

_OF_EACH_RUN = ("id", "name", "outcome", "reason", "exit_status", "attempt", "commit")


def announce_if_over(launch: Launch) -> list[HookResult]:
    spec, tag = launch.spec, launch.spec.settings.batch
    try:
        runs = batches.close_if_over(Path(spec.place.work_root), tag) if tag else []
    except (OSError, Refusal) as error:
        log.warning("cannot tell whether the batch %s is over: %s", tag, error)
        return []
    tasks: dict[str, list[Summary]] = {}
    for summary in filter(None, map(Run.summary, runs)):
        tasks.setdefault(summary.name, []).append(summary)
    if not tasks:
        return []
    last = [{key: codec.dump(getattr(task[-1], key)) for key in _OF_EACH_RUN} for task in tasks.values()]
    totals = codec.dump(batch.totals(list(tasks.values())))
    return fire_for(launch, "batch", {"batch": tag, "host": spec.place.host, "totals": totals, "runs": last})
