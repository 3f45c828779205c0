"""Counts the runs of a work root, those that gc has deleted included. It writes nothing and waits for no lock."""

import os
from typing import NamedTuple

from hermes_units.core.summary import Summary
from hermes_units.store import pools, totals
from hermes_units.store.pools import PoolState
from hermes_units.store.run import Run
from hermes_units.store.totals import Tally, Totals
from hermes_units.store.view import view
from hermes_units.store.workroot import WorkRoot
from hermes_units.system import accounts


class Counts(NamedTuple):
    account: str
    finished: list[Tally]
    live: list[Summary]
    pool_states: dict[str, PoolState]  # By pool.
    damaged: int


def take(root: WorkRoot) -> Counts:
    account = accounts.name_of(root.uid)
    with accounts.acting_as(root.uid):
        runs = [Run(root.path, name, run_id, root.uid) for name in root.names() for run_id in root.ids_of(name)]
        over: list[tuple[Run, Tally]] = []
        live, damaged = [], []
        for run in runs:
            summary = _summary(run)
            if not summary:
                damaged.append(run)
            elif summary.live:
                live.append(summary)
            elif (summary.name, summary.id) == (run.name, run.id):  # Not a copy that somebody has made.
                over.append((run, Tally.of(summary)))
        try:
            finished, unreadable = _with_totals(root, over), 0
        except ValueError:
            finished, unreadable = [tally for _, tally in over], 1
        pool_states = {pool.name: pool.state() for pool in pools.pools_in(root.path)}
        unreadable += sum(os.path.isdir(run.dir) for run in damaged)
    return Counts(account, totals.combine(finished), live, pool_states, unreadable)


def _summary(run: Run) -> Summary | None:
    try:
        return totals.stored_summary(run) or (view(run) if run.spec else None)
    except (OSError, ValueError, OverflowError):  # One account's bad record must not cost the host its metrics.
        return None


def _with_totals(root: WorkRoot, over: list[tuple[Run, Tally]]) -> list[Tally]:
    """While the totals stand still, each run is either in them or on the disk, whatever gc is doing."""

    def stored(deleted: Totals) -> list[Tally]:
        counted = set(deleted.counted)
        return [tally for run, tally in over if run.id not in counted and os.path.lexists(run.dir)]

    for _ in range(100):
        deleted = totals.load(root.path)
        tallies = [*deleted.tallies, *stored(deleted)]
        if totals.load(root.path).generation == deleted.generation:
            return tallies
    raise ValueError("the totals never stand still")
