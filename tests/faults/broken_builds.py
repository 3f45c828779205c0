"""Builds that break the promise, to prove that the checker of the campaign can fail."""

from tests.faults.plans import Plan

# A build that is broken by a line added to one module, a run that shows it, and what the checker must say.
BROKEN = {
    "spares-leftovers": (
        "system/procs.py",
        "descendants = lambda root: []",
        Plan(mode="process", worker="double-forks"),
        "process: ",
    ),
    "keeps-the-slot": ("store/lifecycle.py", "vacate = lambda _: None", Plan(), "lock: "),
    "keeps-the-unit": (
        "backends/units.py",
        "_all = _common; _common = lambda *args: [each for each in _all(*args) if each.name != 'CollectMode']",
        Plan(ending="fail"),
        "unit: ",
    ),
    "writes-no-summary": (
        "store/stored_run.py",
        "Run.save_summary = lambda *_: True",
        Plan(),
        "summary: there is none",
    ),
    "finishes-twice": (
        "store/run_log.py",
        "_once = RunLog.finish; RunLog.finish = lambda *args: [_once(*args), _once(*args)]",
        Plan(),
        "summary: the journal has",
    ),
    "calls-failure-success": (
        "core/outcomes.py",
        "natural_verdict = lambda *_: Verdict.of(Why.SUCCEEDED)",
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
        "progress/rules/judge.py",
        "Judge.stall_at = property(lambda self: self.started + 0.1)",
        Plan(),
        "truth: stalled",
    ),
    "removes-a-worktree-with-work": (
        "work/worktree_end.py",
        "import shutil; finish = lambda launch, *rest: shutil.rmtree(launch.spec.place.tree) or rest[-1]",
        Plan(work="worktree"),
        "work: /",
    ),
    "saves-no-diff": (
        "work/ending.py",
        "_save_patch = lambda *_: None",
        Plan(ending="fail"),
        "work: changes.diff",
    ),
    "commits-nothing": (
        "work/committing.py",
        "Committer.run = lambda _: None",
        Plan(work="commit"),
        "work: the branch",
    ),
    "pushes-nothing": ("work/pushing.py", "push = lambda *_: None", Plan(work="push"), "work: the remote"),
    "commits-twice": (
        "watchdog/steps.py",
        "import subprocess; STEPS.append(RunStep(lambda it: subprocess.run('git commit -n --allow-empty -C HEAD', "
        "shell=True, capture_output=True, cwd=it.launch.spec.place.cwd, env=it.launch.command.env) and None))",
        Plan(work="commit"),
        "twice: there are 2 commits",
    ),
    "sets-up-twice": (
        "watchdog/steps.py",
        "_once = set_up; set_up = lambda supervisor: _once(supervisor) or _once(supervisor)",
        Plan(work="worktree"),
        "twice: job-",
    ),
    "retries-what-has-run": (
        "finish/next_attempt.py",
        "_did_nothing = lambda *_: True; _queue = queue; queue = lambda run, launch, *rest: _queue(run, replace("
        "launch, spec=replace(launch.spec, given=launch.spec.given | {'retries': 1, 'retry_delay': 0.1})), *rest)",
        Plan(ending="fail"),
        "twice: the worker ran as",
    ),
    "does-not-continue": (
        "finish/next_attempt.py",
        "_should_continue = lambda *_: False",
        Plan(manner="continued"),
        "work: the run was not continued",
    ),
    "continues-in-a-fresh-tree": (
        "watchdog/steps.py",
        "from pathlib import Path; "
        "STEPS[0] = RunStep(lambda it: Path(it.launch.spec.place.cwd, 'work.txt').unlink(missing_ok=True))",
        Plan(manner="continued-by-hand", ending="fail", aim=1),
        "work: /",
    ),
    "ignores-after": (
        "queue/dependencies.py",
        "Dependencies.of = lambda *_: Awaited()",
        Plan(manner="after", chance=0.1),
        "order: ",
    ),
    "only-says-it-extends": (
        "dispatch/extending.py",
        "extend = lambda run, _: view(run)",
        Plan(fault="extend", ending="overrun"),
        "truth: extended by 0",
    ),
    "restarts-no-watchdog": (
        "backends/restarts.py",
        "can_go_on = lambda *_: False",
        Plan(fault="watchdog-killed", ending="overrun", delay=0.3),
        "truth: unknown",
    ),
    "cannot-read-the-release": (
        "store/formats.py",
        "_read = load_summary; load_summary = lambda data: _read(data and 'resets_at' in data and data)",
        Plan(fault="upgraded"),
        "client: `wait` exited",
    ),
    "never-returns": (
        "dispatch/control.py",
        "wait_for_last = lambda *_: time.sleep(300)",
        Plan(),
        "client: it never returned",
    ),
}
