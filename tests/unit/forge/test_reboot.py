"""A queued run's token is not on the disk, so after a reboot the run waits until somebody brings it."""

import os
import shutil
import time

from hermes_units.binding import job_inputs
from hermes_units.binding.host import Host
from hermes_units.core import names
from hermes_units.core.job import Job, Placement
from hermes_units.dispatch import taking_up
from hermes_units.queue import enqueuing, pools
from hermes_units.store import lifecycle
from hermes_units.store.launch import Launch
from hermes_units.store.stored_run import Run
from tests.harness import files_with


def test_a_queued_run_waits_for_its_token(tmp_path, monkeypatch):
    root, tmpfs, token = tmp_path / "runs", tmp_path / "tmpfs", {"GH_TOKEN": "made-up-token"}
    paths = {"work_root": str(root), "cwd": str(tmp_path), "tree": str(tmp_path), "runtime": str(tmpfs)}
    place = Placement(host=os.uname().nodename, uid=os.geteuid(), backend="process", **paths)
    monkeypatch.setattr("hermes_units.backends.starter.ensure_queue_service", lambda _: None)
    monkeypatch.setattr("hermes_units.binding.placement.place", lambda *_: (place, []))
    given = {"repo": str(tmp_path), "worktree": True, "push": "origin", "pull_request": True, "max_concurrent": 1}
    job = Job(id=names.new_id("job", time.time(), os.urandom(4)), name="job", given=given)
    inputs = job_inputs.inputs_for(job, Host({"MODE": "x"} | token), job_inputs.Texts())
    launch = Launch(job.placed(place, [], queued=True), inputs)
    with pools.queue_lock(root), lifecycle.accept(Run.of(launch.spec), launch):
        enqueuing.enqueue(launch.spec, enqueuing.ticket_for(launch))
    shutil.rmtree(tmpfs)
    assert files_with(root, "made-up-token") == set()

    def lacks_after_take_up(env):
        monkeypatch.setattr("hermes_units.system.procs.original_environment", lambda: dict(env))
        taking_up.take_up(root)
        return pools.Pool(root, "default").tickets()[job.id].lacks

    assert lacks_after_take_up({}) == ["GH_TOKEN"]
    assert lacks_after_take_up(token) == []
    inputs = Run.of(launch.spec).runtime.load().inputs
    assert (inputs.env, inputs.forge_tokens) == ({"MODE": "x"}, token)
