"""Gives lost runs their summaries, and starts a queue that has lost its service.

Reading a run never does this. A command that shows or waits for runs calls it first, for the caller's own account.
"""

import os
from collections.abc import Iterable

from hermes_units.finish import queueing, recover
from hermes_units.store.run import Run
from hermes_units.store.workroot import WorkRoot


def settle(run: Run) -> None:
    """Does nothing to a run that is live, over, or another account's."""
    if run.uid == os.geteuid():
        recover.settle(run)
        if os.path.lexists(run.marker):
            queueing.revive_queue(run.root)


def settle_all(roots: Iterable[WorkRoot]) -> None:
    for root in roots:
        if root.uid == os.geteuid():
            for run in root.unreleased():
                recover.settle(run)
            queueing.revive_queue(root.path)
