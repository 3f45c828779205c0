"""The real queue on a fake clock, with drawn submissions, stops, changes, endings and reboots.

Only the watchdogs are played by the test: it takes a started run from the queue, and later writes its summary.
"""

import os
import random
import shutil
from contextlib import ExitStack

import pytest

from hermes_units.core import names
from hermes_units.core.job import Job, Placement
from hermes_units.core.outcomes import Outcome, Verdict, Why
from hermes_units.core.records import State
from hermes_units.core.summarise import summarise
from hermes_units.dispatch import queue_changes, taking_up
from hermes_units.queue import enqueuing, pools
from hermes_units.queue.pools import Pool
from hermes_units.queue.scheduler import Scheduler
from hermes_units.store import lifecycle
from hermes_units.store.launch import Inputs, Launch
from hermes_units.store.stored_run import Run
from hermes_units.store.workroot import WorkRoot

CAP = 3
STOP = Verdict.of(Why.SYSTEMCTL_STOP)


class Night:
    def __init__(self, folder, monkeypatch):
        self.folder, self.root = folder, folder / "runs"
        self.now, self.boot = 2e9, 0
        self.pool = Pool(self.root, "default")
        self.jobs, self.priorities, self.started, self.ended = {}, {}, [], {}
        self.asked = []  # The watchdogs that have been asked for, and have not come up.
        self.running = {}  # The lock of each.
        self.cap = CAP
        monkeypatch.setattr("hermes_units.system.procs.boot_id", lambda: str(self.boot))
        monkeypatch.setattr("hermes_units.backends.starter.ensure_queue_service", lambda _: None)
        monkeypatch.setattr("hermes_units.binding.placement.place", lambda *_: (self.place(), []))
        monkeypatch.setattr("time.time", lambda: self.now)
        monkeypatch.setattr("os.fsync", lambda _: None)
        self.restart_service()

    def place(self):
        paths = {"work_root": self.root, "cwd": self.folder, "tree": self.folder, "runtime": self.folder / "tmpfs"}
        paths = {key: str(path) for key, path in paths.items()}
        return Placement(host=os.uname().nodename, uid=os.geteuid(), backend="process", boot_id=str(self.boot), **paths)

    def restart_service(self):
        self.scheduler = Scheduler(self.pool, "", str(self.boot), self)

    # What the scheduler asks for.

    def start(self, run):
        self.asked.append(run.id)

    def load_ahead(self, run):
        assert run.id in self.waiting()

    def end(self, run, verdict):
        if lifecycle.leave_queue(run):
            self.finish(run, verdict)

    def finish_if_lost(self, run, detail=""):
        assert lifecycle.stage_of(run) is not lifecycle.Stage.LOST, f"{run.id} is lost: {detail}"

    def end_deleted(self):
        pytest.fail("a ticket has lost its run")

    def announce_hold(self, run, why):
        pytest.fail(f"nothing should hold the queue: {why}")

    # What users and watchdogs do.

    def submit(self, priority=0, after=(), name=None, **fields):
        name = name or f"task{len(self.jobs)}"
        given = {"priority": priority, "max_concurrent": CAP, "repo": str(self.folder), "min_free": 0}
        run_id, awaited = names.new_id(name, self.now, os.urandom(4)), [str(self.run(each).dir) for each in after]
        job = Job(id=run_id, name=name, task=run_id, given=given, after=awaited, submitted_at=self.now, **fields)
        launch = Launch(job.placed(self.place(), [], queued=True), Inputs(env={"MODE": "x"}, secrets={}))
        with pools.queue_lock(self.root), lifecycle.accept(Run.of(launch.spec), launch):
            enqueuing.enqueue(launch.spec, enqueuing.ticket_for(launch))
        self.jobs[run_id], self.priorities[run_id] = job, priority
        return run_id

    def run(self, run_id):
        return Run(self.root, self.jobs[run_id].name, run_id)

    def waiting(self):
        return [each for each in self.jobs if each not in (*self.started, *self.ended, *self.pool.running())]

    def may_start(self, run_id):
        job = self.jobs[run_id]
        are_done = all(self.ended.get(os.path.basename(each)) is Outcome.SUCCEEDED for each in job.after)
        return are_done and (job.until is None or self.now < job.until)

    def advance(self, seconds=1):
        self.now += seconds
        ready = sorted(filter(self.may_start, self.waiting()), key=lambda each: -self.priorities[each])
        before = set(self.pool.running())
        while self.scheduler.advance(self.now):
            continue
        # The best that were ready, and as many as there were free slots.
        assert set(self.pool.running()) - before == set(ready[: max(self.cap - len(before), 0)])

    def come_up(self):
        for run_id in self.asked:
            run = self.run(run_id)
            if lifecycle.leave_queue(run):
                assert run_id not in self.started
                self.started.append(run_id)
                self.running[run_id] = lifecycle.hold(run)
                run.save_state(State(launched=True), run.runtime.load().masker(), keep=True)
        self.asked.clear()

    def finish(self, run, verdict):
        assert run.id not in self.ended
        self.ended[run.id] = verdict.outcome
        run.save_summary(summarise(run.spec, State(verdict=verdict), None))
        self.pool.free_slot(run.id)
        lifecycle.release(run)
        if run.id in self.running:
            os.close(self.running.pop(run.id))

    def reboot(self):
        with ExitStack() as dying:
            for run_id, lock in self.running.items():
                dying.callback(os.close, lock)
                self.ended[run_id] = Outcome.UNKNOWN
        self.running, self.asked, self.boot = {}, [], self.boot + 1
        shutil.rmtree(self.folder / "tmpfs", ignore_errors=True)
        taking_up.take_up(self.root)
        self.restart_service()


@pytest.fixture
def night(tmp_path, monkeypatch):
    return Night(tmp_path, monkeypatch)


def draw_one(night, chance):
    waiting, known = night.waiting(), list(night.jobs)
    match chance.choices(["submit", "up", "finish", "stop", "move", "crash", "reboot"], [8, 6, 6, 1, 2, 1, 0.7])[0]:
        case "submit":
            after = chance.sample(known, min(chance.choice([0, 0, 0, 1, 2]), len(known)))
            until = night.now + chance.randint(1, 20) if chance.random() < 0.15 else None
            night.submit(chance.choice([0, 0, 1, -1]), after, until=until)
        case "up":
            night.come_up()
        case "finish" if night.running:
            verdict = Verdict.of(Why.EXITED, code=1) if chance.random() < 0.2 else Verdict.of(Why.SUCCEEDED)
            night.finish(night.run(chance.choice(list(night.running))), verdict)
        case "stop" if waiting or night.asked:
            night.end(night.run(chance.choice(waiting + night.asked)), STOP)
        case "move" if waiting:
            moved = chance.choice(waiting)
            night.priorities[moved] = chance.randint(-2, 2)
            queue_changes.set_priority([night.run(moved)], night.priorities[moved])
            night.scheduler.forget_tickets()
        case "crash":
            night.restart_service()
        case "reboot":
            night.reboot()


@pytest.mark.parametrize("seed", range(12))
def test_no_task_is_lost_or_started_twice_and_no_cap_is_exceeded(night, seed):
    chance = random.Random(seed)
    night.submit()
    for _ in range(100):
        draw_one(night, chance)
        if chance.random() < 0.6:
            night.advance(chance.choice([0.1, 0.1, 1]))
        if len(night.asked) > 2 * CAP:  # Or the scheduler would rightly give those watchdogs up.
            night.come_up()
        assert len(night.running) <= len(night.pool.running()) <= CAP
    for _ in night.jobs:
        night.advance(3)
        night.come_up()
        for run_id in list(night.running):
            night.finish(night.run(run_id), Verdict.of(Why.SUCCEEDED))
    assert {run_id: night.run(run_id).summary().outcome for run_id in night.jobs} == night.ended
    assert (night.pool.queued(), night.pool.running(), WorkRoot(night.root, os.geteuid()).unreleased()) == ([], [], [])
    for run_id, job in night.jobs.items():
        if night.ended[run_id] is Outcome.NOT_STARTED:
            assert job.until or not night.may_start(run_id)


def test_a_failed_chain_ends_in_one_pass_and_each_task_names_the_first_failure(night):
    chain = [night.submit()]
    for _ in range(60):
        chain.append(night.submit(after=chain[-1:]))
    night.advance()
    night.come_up()
    night.finish(night.run(chain[0]), Verdict.of(Why.EXITED, code=7))
    night.advance()
    reasons = [night.run(each).summary().reason for each in chain[1:]]
    assert [reason for reason in reasons if chain[0] not in reason or "status 7" not in reason] == []
    assert max(map(len, reasons)) < 200


def test_a_changed_cap_holds_for_the_runs_that_were_there_and_not_for_later_ones(night):
    for _ in range(5):
        night.submit()
    queue_changes.set_cap([WorkRoot(night.root, os.geteuid())], "default", 5)
    night.cap = 5
    night.advance()
    night.come_up()
    later = night.submit()
    night.finish(night.run(night.started[0]), Verdict.of(Why.SUCCEEDED))
    night.cap = CAP
    night.advance()
    assert night.waiting() == [later]


def test_a_watchdog_that_never_comes_up_is_tried_five_times(night):
    run_id = night.submit()
    for _ in range(7):
        night.advance(3)
    assert (night.asked, night.ended) == ([run_id] * 5, {run_id: Outcome.NOT_STARTED})


def test_the_order_holds_when_the_clock_is_set_back(night, monkeypatch):
    first = night.submit()
    monkeypatch.setattr("time.time_ns", lambda: 1)
    second = night.submit()
    assert list(night.pool.tickets()) == [first, second]


def test_a_ticket_that_outlasted_its_start_does_not_start_the_run_again(night):
    run_id = night.submit()
    ticket = night.pool.ticket(run_id)
    night.advance()
    night.come_up()
    night.pool.save_ticket(run_id, ticket)  # As if a power cut had undone its removal.
    night.reboot()
    night.advance()
    assert (night.asked, night.run(run_id).summary().outcome) == ([], Outcome.UNKNOWN)


def test_an_attempt_starts_only_when_the_one_before_it_has_its_summary(night):
    first = night.submit()
    night.advance()
    night.come_up()
    second = night.submit(name=night.jobs[first].name, previous=first)
    night.scheduler.advance(night.now)
    assert night.asked == []
    night.finish(night.run(first), Verdict.of(Why.EXITED, code=1))
    night.scheduler.advance(night.now)
    assert night.asked == [second]
