"""Runs the tasks' --setup and --verify on a merged commit, each as a supervised run in a worktree of its own."""

import json
import signal
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from hermes_units.core.errors import Refusal
from hermes_units.core.outcomes import Outcome, Why, interrupted_verdict
from hermes_units.core.registry import GENERIC
from hermes_units.core.summary import Summary
from hermes_units.dispatch import again, control, submit
from hermes_units.review.task_work import TaskWork
from hermes_units.store.stored_run import Run
from hermes_units.store.workroot import WorkRoot
from hermes_units.work import discarding

# The settings that say what a check is, and those that say where and within what limits it runs.
_WHAT = "repo", "setup", "verify", "env", "env_file"
_WHERE = "cluster", "cluster_store", "partition", "slurm_option", "writable", "readable", "allow_host", "backend"
_LIMITS = "timeout", "idle", "kill_after", "memory_max", "cpu_quota", "tasks_max", "nice", "property", "log_max"
_OTHERS = "allow_missing_group", "git_timeout", "watchdog_sec", "min_free"
_NO_VERDICT_ON_THE_WORK = Outcome.STOPPED, Outcome.UNKNOWN


class FailedRun(NamedTuple):
    run: Run
    summary: Summary


def identity_of(work: TaskWork) -> str:
    """Returns what is equal for tasks that have the same check, and is empty for a task without one."""
    settings = work.spec.settings
    if not settings.setup and not settings.verify:
        return ""
    return json.dumps([work.summary.confined, *(settings.given.get(key) for key in (*_WHAT, *_WHERE))])


def distinct(works: Iterable[TaskWork]) -> dict[str, TaskWork]:
    """Returns one task for each check: the one with the longest deadline."""
    by_deadline = sorted(works, key=lambda work: work.spec.settings.timeout or float("inf"))
    return {identity: work for work in by_deadline if (identity := identity_of(work))}


class Checker:
    def __init__(self, say: Callable[[str], object]) -> None:
        self._say = say
        self._failures: dict[tuple[str, str], FailedRun] = {}
        self._passed: set[tuple[str, str]] = set()
        self._last = ""  # The check that we have discarded last.
        self.count = 0

    def failure(self, work: TaskWork, commit: str, what: str) -> FailedRun | None:
        """Runs a task's check on a commit, which `what` describes. Raises Refusal if it cannot be judged."""
        identity, tree = identity_of(work), work.repo.git.text("rev-parse", f"{commit}^{{tree}}")
        if (identity, commit) in self._passed or (identity, tree) in self._failures:
            return self._failures.get((identity, tree))
        run, summary = self._run(work, commit, what)
        if summary.outcome is Outcome.SUCCEEDED:
            self._passed.add((identity, commit))
            return None
        could_not_start = summary.outcome is Outcome.NOT_STARTED and summary.kind is not Why.SETUP_FAILED
        if could_not_start or summary.outcome in _NO_VERDICT_ON_THE_WORK:
            raise Refusal(f"the check {run.id} ended as {summary.outcome}: {summary.reason}", "merge again")
        return self._failures.setdefault((identity, tree), FailedRun(run, summary))

    def _run(self, work: TaskWork, commit: str, what: str) -> tuple[Run, Summary]:
        request = again.derived(work.run, (*_WHAT, *_WHERE, *_LIMITS, *_OTHERS), _flags(work, commit))
        request = replace(request, job=replace(request.job, builds_on_work=True))
        # A merge that was killed may have left its check, live or with a worktree.
        earlier = WorkRoot.of(request.settings).latest(request.job.name)
        (run,) = submit.check([request], submit.Options(replace=True)).accept()
        self.count += 1
        try:
            if earlier and earlier.id != self._last:
                _discard(earlier)
            self._say(f"checking {what} in {run.id}")
            return run, control.wait_for_last(run)
        except KeyboardInterrupt:
            control.stop_and_wait([run], interrupted_verdict(signal.SIGINT))
            raise
        finally:
            _discard(run)
            self._last = run.id


def _discard(check: Run) -> None:
    with suppress(Refusal):  # Then gc names it.
        discarding.discard(check, force=True)


def _flags(work: TaskWork, commit: str) -> dict[str, Any]:
    name = f"merge-check-{zlib.crc32(bytes(work.repo.common_dir)):08x}"
    where = {"worktree": True, "base": commit, "confine": bool(work.summary.confined)}
    return {"name": name, "command": ["true"], "worker": GENERIC, **where}
