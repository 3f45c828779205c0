import os
from contextlib import nullcontext

import pytest

from hermes_units.dispatch import admission
from hermes_units.queue.pools import Pool
from hermes_units.store import submissions
from hermes_units.store.runtime import marks_of
from hermes_units.store.stored_run import Run
from tests.support.repos import Repo


def admit_until(cut, launch, monkeypatch):
    """`cut` comes when the run has its slot, just before the submission would be accepted."""
    monkeypatch.setattr(submissions, "_sync", lambda _: cut())
    admission.admit([launch], lambda _: nullcontext(), replace=True, names_are_free=lambda: None)


def held_by(spec):
    return Run.of(spec).marker.exists(), Pool.of(spec).has_slot(spec.id), os.path.lexists(marks_of(spec) / spec.id)


def test_an_interrupted_submission_keeps_no_slot_and_no_turn_in_its_tree(tmp_path, monkeypatch):
    def interrupt():
        assert held_by(launch.spec) == (True, True, True)
        raise KeyboardInterrupt

    launch = Repo(tmp_path).submit()
    with pytest.raises(KeyboardInterrupt):
        admit_until(interrupt, launch, monkeypatch)
    assert held_by(launch.spec) == (False, False, False)


def test_a_submission_whose_client_has_died_keeps_neither(tmp_path, monkeypatch):
    launch = Repo(tmp_path).submit()
    if not (client := os.fork()):
        try:
            admit_until(lambda: os._exit(0), launch, monkeypatch)
        finally:
            os._exit(1)
    assert (os.waitpid(client, 0)[1], held_by(launch.spec)) == (0, (True, True, True))
    submissions.erase_abandoned(Run.of(launch.spec).root)
    assert held_by(launch.spec) == (False, False, False)
