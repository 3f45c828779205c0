import errno
import os
import time
from dataclasses import replace

import pytest

from hermes_units.core import names
from hermes_units.core.outcomes import Verdict, Why
from hermes_units.core.records import State
from hermes_units.core.summarise import summarise
from hermes_units.finish import next_attempt, recover
from hermes_units.store import lifecycle
from hermes_units.store.stored_run import Run
from hermes_units.system import procs
from hermes_units.work.changes import Changes
from tests.support.repos import Repo


def test_an_attempt_that_cannot_be_queued_leaves_no_record(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(next_attempt.enqueuing, "enqueue", full)
    launch, state = Repo(tmp_path).submit(retries=1), State(verdict=Verdict.of(Why.START_FAILED, detail="no"))
    run, summary = Run.of(launch.spec), summarise(launch.spec, state, None)
    with lifecycle.accept(run, launch):
        assert next_attempt.queue(run, launch, state, Changes(), summary) is None
    assert os.readlink(run.dir.with_name("latest")) == run.id
    assert (list(run.dir.parent.glob("*-*")), list(run.marker.parent.iterdir())) == ([run.dir], [run.marker])
    assert "No space left" in summary.warnings[0]


@pytest.mark.parametrize(("waits", "waits_again"), [(0, True), (4, True), (5, False)])
def test_a_task_waits_for_room_five_times_however_often_it_was_continued(tmp_path, monkeypatch, waits, waits_again):
    queued = []
    monkeypatch.setattr(next_attempt.enqueuing, "enqueue", lambda spec, *_, **__: queued.append(spec.waits_for_room))
    launch, state = Repo(tmp_path).submit(), State(verdict=Verdict.of(Why.DISK_FULL, detail="no"))
    launch = replace(launch, spec=replace(launch.spec, queued=True, attempt=9, waits_for_room=waits))
    run = Run.of(launch.spec)
    with lifecycle.accept(run, launch):
        next_attempt.queue(run, launch, state, Changes(), summarise(launch.spec, state, None))
    assert queued == [waits + 1] * waits_again


@pytest.mark.parametrize("has_rebooted", [False, True])
def test_a_half_queued_attempt_is_erased_unless_a_reboot_hides_whether_it_began(tmp_path, monkeypatch, has_rebooted):
    first = Repo(tmp_path).submit()
    next_id = names.new_id("job", time.time(), os.urandom(4))
    second = replace(first, spec=replace(first.spec, id=next_id, previous=first.spec.id, attempt=2))
    run = Run.of(second.spec)
    with lifecycle.accept(Run.of(first.spec), first), lifecycle.accept(run, second):
        monkeypatch.setattr(procs, "boot_id", lambda: "another" if has_rebooted else first.spec.place.boot_id)
    recover.finish_lost(run)
    assert (run.dir.exists(), bool(run.summary()), run.marker.exists()) == (has_rebooted, has_rebooted, False)
