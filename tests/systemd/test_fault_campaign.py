"""A short, fixed part of the campaign, and proof that its checker can fail."""

import pytest

from tests.faults import plans
from tests.faults.plans import Plan
from tests.faults.trial import attempt
from tests.harness import altered_build

SEED = 4
FIXED = [plans.plan(SEED, number, with_vm=False) for number in range(len(plans.FAULTS))]
# A build that is broken by a line added to one module, a run that shows it, and what the checker must say.
BROKEN = {
    "spares-leftovers": (
        "system/procs.py",
        "descendants = lambda root: []",
        Plan(mode="process", worker="double-forks"),
        "process: ",
    ),
    "keeps-the-slot": ("store/pools.py", "Pool.free_slot = lambda *_: None", Plan(), "lock: "),
    "keeps-the-unit": (
        "backends/units.py",
        "_all = _common; _common = lambda *args: [each for each in _all(*args) if each.name != 'CollectMode']",
        Plan(ending="fail"),
        "unit: ",
    ),
    "writes-no-summary": ("store/run.py", "Run.save_summary = lambda *_: True", Plan(), "summary: there is none"),
    "finishes-twice": (
        "store/run_log.py",
        "_once = RunLog.finish; RunLog.finish = lambda *args: [_once(*args), _once(*args)]",
        Plan(),
        "summary: the journal has",
    ),
    "calls-failure-success": (
        "core/outcomes.py",
        "natural_verdict = lambda *_: Verdict(Outcome.SUCCEEDED, '')",
        Plan(ending="fail"),
        "truth: succeeded",
    ),
    "loses-output": (
        "watchdog/recorder.py",
        "Recorder.take = lambda self, fd, room: (self.write((got := room[: os.readv(fd, [room])])[:4096]), got)[1]",
        Plan(worker="binary"),
        "output: ",
    ),
    "kills-the-healthy": (
        "core/judge.py",
        "Judge.stall_at = property(lambda self: self.started + 0.1)",
        Plan(),
        "truth: stalled",
    ),
    "never-returns": (
        "dispatch/control.py",
        "wait_for_last = lambda *_: time.sleep(300)",
        Plan(),
        "client: it never returned",
    ),
}


@pytest.mark.exclusive
@pytest.mark.parametrize("plan", FIXED, ids=lambda plan: f"{plan.fault}-{plan.mode}-{plan.worker}-{plan.ending}")
def test_the_promise_holds(plan, bin_dir):
    result = attempt(plan, bin_dir)
    assert result["violations"] == [], result


@pytest.mark.exclusive
@pytest.mark.parametrize("name", BROKEN)
def test_the_checker_catches_a_build_that(name, make_host):
    module, line, plan, expected = BROKEN[name]
    build = altered_build(make_host("root").base / "build", module, line)
    violations = attempt(plan, build, patience=5)["violations"]
    assert [each for each in violations if each.startswith(expected)], violations
