"""Gives lost runs their summaries, and starts a queue that has lost its service.

Reading a run never does this. A command that shows or waits for runs calls it first, for the caller's own account.
That is also when the results of a cluster come home. Its modules are loaded only where something has been sent.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from hermes_units.finish import queueing, recover
from hermes_units.store import away
from hermes_units.store.run import Run
from hermes_units.store.workroot import WorkRoot


def settle(run: Run) -> None:
    """Does nothing to a run that is live, over, or another account's."""
    if run.uid != os.geteuid():
        return
    if away.is_awaited(run):
        _collect(run.root)
        return
    recover.settle(run)
    if os.path.lexists(run.marker):
        queueing.revive_queue(run.root)


def refresh(run: Run) -> None:
    """Settles a run or, for one that is live on a cluster, copies its latest from the node."""
    settle(run)
    if run.uid == os.geteuid() and away.is_away(run):
        from hermes_units.cluster import steering

        steering.peek(run)


def _collect(root: Path) -> None:
    from hermes_units.cluster import collecting

    collecting.collect(root)


def settle_all(roots: Iterable[WorkRoot]) -> None:
    for root in roots:
        if root.uid == os.geteuid():
            for run in root.unreleased():
                recover.settle(run)
            queueing.revive_queue(root.path)
            if away.ids_in(root.path):
                _collect(root.path)
