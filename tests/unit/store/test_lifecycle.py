import json
import shutil
from dataclasses import replace

import pytest

from hermes_units.core.masking import Masker
from hermes_units.core.outcomes import Outcome, Verdict, Why
from hermes_units.core.records import State
from hermes_units.queue.policy import Ticket
from hermes_units.queue.pools import Pool
from hermes_units.store import formats, lifecycle
from hermes_units.store.lifecycle import Stage, stage_of
from hermes_units.store.stored_run import Run
from hermes_units.store.view import view
from tests.support.repos import Repo


def test_a_run_passes_through_every_stage_and_reading_it_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("hermes_units.system.procs.boot_id", lambda: "")
    launch, state, masker = Repo(tmp_path).submit(), State(launched=True), Masker({})
    run = Run.of(launch.spec)

    def on_disk():
        return {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")}

    def read():
        before, seen = on_disk(), (stage_of(run), view(run).outcome)
        assert on_disk() == before
        return seen

    with lifecycle.accept(run, launch):
        assert read()[0] is Stage.STARTING
        Pool.of(launch.spec).save_ticket(run.id, Ticket(run.name))
        assert read()[0] is Stage.QUEUED
        assert [lifecycle.leave_queue(run), lifecycle.leave_queue(run)] == [True, False]
        lifecycle.begin(run, state, 1, masker)
        assert read() == (Stage.RUNNING, Outcome.RUNNING)
        lifecycle.decide(run, state, Verdict.of(Why.STALL, stall_threshold_seconds=9, where=""), masker)
        assert read() == (Stage.ENDING, Outcome.RUNNING)
        with lifecycle.take_over(run) as ours:
            assert not ours
    assert read() == (Stage.LOST, Outcome.STALLED)
    with lifecycle.take_over(run) as ours:
        assert ours
        run.save_summary(view(run))
        lifecycle.release(run)
    assert read()[0] is Stage.OVER


@pytest.mark.parametrize(("is_deleted", "outcome"), [(False, Outcome.NOT_STARTED), (True, Outcome.UNKNOWN)])
def test_after_a_reboot_only_its_directory_proves_that_a_queued_run_never_began(tmp_path, is_deleted, outcome):
    launch = Repo(tmp_path).submit()
    launch = replace(launch, spec=replace(launch.spec, queued=True))
    with lifecycle.accept(run := Run.of(launch.spec), launch):
        assert not run.is_of_this_boot()
    if is_deleted:
        shutil.rmtree(run.dir)
    assert view(run).outcome is outcome


@pytest.mark.parametrize("given", [{"pool": []}, {"kill_after": "1"}, {"timeout": float("nan")}, {"timeout": 10**400}])
def test_a_record_with_an_unusable_setting_is_damaged(tmp_path, given):
    spec = Repo(tmp_path).submit().spec
    run = Run(tmp_path, spec.name, spec.id)
    run.dir.mkdir(parents=True)
    record = formats.dump_spec(spec)
    record["job"]["given"] = given
    (run.dir / "run.json").write_text(json.dumps(record))
    assert "is damaged" in view(run).reason
