"""That no work was lost, and that nothing ran twice or out of turn."""

from collections import Counter
from itertools import groupby, pairwise
from pathlib import Path

from tests.faults.causes import DISK, MANAGER_GOES, REQUESTS, WATCHDOG_GOES
from tests.faults.plans import REBOOTS

FILE = "work.txt"


def violations(trial, summaries):
    yield from _once(trial)
    yield from _in_turn(trial, summaries)
    yield from _continued(trial, summaries)
    if trial.plan.fault != "power-cut":  # The worker does not sync.
        yield from _in_the_tree(trial, summaries)
    for summary in summaries:
        yield from _in_the_diff(trial, summary)
    if trial.plan.work in ("commit", "push") and trial.plan.fault != "repo-deleted" and trial.notes():
        yield from _on_the_branch(trial, summaries)


def _once(trial):
    # git's hooks are not among these: a new watchdog repeats a commit or a push that its predecessor did not finish.
    begun = [*trial.notes("started"), *trial.steps("setup"), *trial.steps("verify"), *trial.steps("hook")]
    for (run, what), times in Counter((note.run, note.text) for note in begun).items():
        if times > 1:
            yield f"twice: {run} noted `{what}` {times} times"
    if len(trial.notes.runs()) > trial.plan.attempts:
        yield f"twice: the worker ran as {trial.notes.runs()}"
    if (worked := trial.notes("wrote")) and [note for note in trial.steps("setup") if note.at > worked[0].at]:
        yield "twice: --setup ran again in a worktree that held work"


def _in_turn(trial, summaries):
    turns = [run for run, _ in groupby(note.run for note in trial.notes())]
    if turns != trial.notes.runs():
        yield "order: two attempts ran at once"
    if trial.plan.manner == "after" and (started := trial.notes("started")):
        released = trial.steps("passed ahead")
        if not released or started[0].at < released[0].at:
            yield "order: the worker started before the run that it was to wait for had succeeded"
    for summary, following in pairwise(summaries):
        if following["previous"] != summary["id"]:
            yield f"order: {following['id']} does not follow {summary['id']}"


def _continued(trial, summaries):
    plan = trial.plan
    if plan.manner != "continued" or not summaries or plan.fault == "run-deleted":
        return
    first = summaries[0]
    is_due = first["outcome"] == "stalled" or (first["outcome"] == "incomplete" and trial.steps("rejected"))
    if len(summaries) > 1 and not is_due and first["outcome"] != "incomplete":
        yield f"twice: a run was continued after it ended as {first['outcome']}"
    excused = plan.fault in (*REQUESTS, *MANAGER_GOES, *DISK, *REBOOTS, "repo-deleted")
    if len(summaries) == 1 and is_due and not excused:
        yield "work: the run was not continued"


def _lines(notes):
    """Each attempt adds its id to the file, and notes that afterwards."""
    return [note.run for note in notes]


def _in_the_tree(trial, summaries):
    if not (wrote := trial.notes("wrote")):
        return
    tree = Path(wrote[0].text.removeprefix("wrote "))
    if trial.plan.fault == "repo-deleted" and tree == trial.host.repo:
        return
    found = (tree / FILE).read_text().split() if (tree / FILE).exists() else []
    if found[: len(wrote)] != _lines(wrote):
        yield f"work: {tree} holds {found} of {_lines(wrote)}"
    for summary in summaries:
        named = (summary["worktree"] or {}).get("path")
        if tree != trial.host.repo and trial.notes("wrote", summary["id"]) and named != str(tree):
            yield f"work: the summary does not name the worktree, but {named}"
    if trial.notes("committed") and trial.plan.fault != "repo-deleted":
        revision = "HEAD" if tree == trial.host.repo else f"hermes/{tree.name}"
        if "The worker's own" not in _git(trial, trial.host.repo, "log", "--format=%s", revision):
            yield "work: the worker's commit is gone"


def _in_the_diff(trial, summary):
    """After any ending but success, the patch holds the work of this attempt and of those before it."""
    plan, wrote = trial.plan, trial.notes("wrote", summary["id"])
    # With the runtime directory goes the record of how the run began.
    impossible = plan.fault in (*DISK, *REBOOTS, "repo-deleted", "logout-without-linger") or plan.worker == "hangs-git"
    if summary["outcome"] == "succeeded" or not wrote or impossible or trial.was_deleted(summary, "changes.diff"):
        return
    patch = Path(summary["diff"]).read_text() if summary["diff"] and Path(summary["diff"]).exists() else ""
    wanted = _lines(note for note in trial.notes("wrote") if note.at <= wrote[0].at)
    if [line for line in wanted if f"\n+{line}\n" not in patch]:
        yield f"work: changes.diff lacks it: {summary['diff']}"


def _git(trial, repo, *args):
    return trial.host.call("git", "-C", repo, *args, cwd="/").stdout


def _on_the_branch(trial, summaries):
    repo = trial.host.repo
    ours = _git(trial, repo, "log", "--all", "--format=%H", "--grep=^Hermes-Run: ").split()
    pushed = _git(trial, trial.remote, "for-each-ref", "--format=%(objectname)").split()
    if len(ours) > 1:
        yield f"twice: there are {len(ours)} commits of the run's work"
    earned = trial.steps("passed verify") if trial.plan.verifies else trial.notes("exit 0")
    if (ours or pushed) and not earned:
        yield "work: it was committed or pushed without a success"
    if not summaries or (last := summaries[-1])["outcome"] != "succeeded" or not trial.notes("wrote"):
        return
    branch = (last["worktree"] or {}).get("branch", "none")
    if _git(trial, repo, "show", f"{branch}:{FILE}").split() != _lines(trial.notes("wrote")):
        yield "work: the branch of a success lacks it"
    tip = _git(trial, repo, "rev-parse", branch).split()
    if [last["commit"]] != tip:
        yield f"work: the summary has the commit {last['commit']}, and the branch {tip}"
    if trial.plan.work == "push" and (pushed != tip or last["pushed_to"] != "origin"):
        yield f"work: the remote has {pushed}, and the branch {tip}"


def may_fail_to_deliver(plan):
    return plan.fault in (*DISK, *WATCHDOG_GOES, *MANAGER_GOES, "repo-deleted")
