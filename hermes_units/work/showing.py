"""All that a run has changed, as a patch."""

import os
from functools import partial
from pathlib import Path

from hermes_units.core.errors import Refusal
from hermes_units.core.quantities import seconds
from hermes_units.core.summary import Summary
from hermes_units.core.text import plural
from hermes_units.dispatch import handles
from hermes_units.store import attempts, handover
from hermes_units.store.run_files import RunFile
from hermes_units.store.stored_run import Run
from hermes_units.store.view import view
from hermes_units.system import accounts, files, procs
from hermes_units.system.git import WITH_SUBMODULES, Git
from hermes_units.work import adopting, changes, checkpoints, patch, snapshots, worker_code
from hermes_units.work.checkout import Checkout
from hermes_units.work.worktree import Worktree


def patch_of(run: Run) -> bytes:
    """The patch of a run, live or over. Raises Refusal or OSError."""
    summary = view(run)
    if summary.live and run.uid != os.geteuid():
        owner = accounts.name_of(run.uid)
        raise Refusal(f"{run.id} is a live run of {owner}", f"use `runuser -u {owner} -- hermes-units diff {run.id}`")
    if summary.live:
        so_far = handles.of(run).live_patch()
        if so_far is not None:
            return so_far
    summary = view(run)
    if not summary.may_have_worked and summary.changed_paths is None:
        worked = [each for each in attempts.up_to(run, summary)[:-1] if each.may_have_worked and summary.continued]
        return patch_of(run.sibling(worked[-1].id)) if worked else b""
    return _of_finished_run(run, summary)


def checkpoint_of(run: Run, at: float) -> bytes:
    """The patch of a run at its last checkpoint up to so many seconds after its start. Raises Refusal or OSError."""
    if view(run).cluster:
        raise Refusal(f"the checkpoints of {run.id} are on its node", "run this command there")
    with run.as_owner():
        folder = checkpoints.folder_of(run)
        times = checkpoints.times_in(folder)
        if earlier := [each for each in times if each <= at]:
            return checkpoints.read(folder, earlier[-1])
    if times:
        raise Refusal(f"{run.id} has no checkpoint up to {seconds(at)}", f"its first is at {times[0]}s")
    why = "one is taken each minute in a git checkout, if something has changed, and kept as long as the log"
    raise Refusal(f"{run.id} has no checkpoint: {why}", "leave out --at")


def _of_finished_run(run: Run, summary: Summary) -> bytes:
    with run.as_owner():
        for path in (run.dir / RunFile.CHANGES, run.dir / RunFile.RESULT):
            if path.exists():
                return files.read_bytes(path, 256 * files.MIB)
    if summary.changed_paths == 0:
        return b""
    if run.uid == os.geteuid() and (text := _from_repo(run, summary)) is not None:
        return text
    if summary.changed_paths is None:
        why = "its end was lost" if summary.base or summary.outcome == "unknown" else "it did not run in a git checkout"
        raise Refusal(f"the changes of {run.id} were not recorded, because {why}", f"look in {summary.repo}")
    where = f"`git show {summary.commit}`" if summary.commit else f"`hermes-units show {run.id}`, which lists them"
    raise Refusal(f"{run.id} changed {plural(summary.changed_paths, 'path')}, but no patch is stored", f"see {where}")


def _from_repo(run: Run, summary: Summary) -> bytes | None:
    """Makes the patch from the run's snapshot or else its worktree, as after gc or for a run whose end was lost."""
    if not run.spec or not (run.spec.settings.worktree or summary.cluster):
        return None
    worktree = Worktree.of(run.spec)
    user = worktree.user_git(procs.original_environment(), 60)
    commit = (summary.cluster or {}).get("work") or handover.load(run).snapshot
    if summary.base and commit and user.commit_of(commit):
        return user.run("diff-tree", "--patch", "--binary", "--full-index", WITH_SUBMODULES, summary.base, commit, "--")
    if not (worktree.tree / ".git").exists():
        return None
    with worker_code.after_the_end(run.spec, user.env) as (wrap, scratch):
        checkout = Checkout(worktree.tree, user.env, [], user.timeout, wrap)
        baseline = worktree.baseline() or adopting.baseline_of(run, checkout)
        base = adopting.start_of(run, worktree, user)
        sieve, allowed = changes.too_large_for_patch, partial(changes.is_allowed, run.spec.settings)
        snapshot = snapshots.take(checkout, baseline, base, scratch / "now", sieve, is_allowed=allowed)
        return patch.make(snapshot).text


def statistics(text: bytes) -> bytes:
    """Counts a patch's lines by file, under the lines that name what it leaves out."""
    if not text:
        return b""
    git = Git(Path("/"), procs.original_environment())
    return text[: text.find(b"diff --git ")] + git.run("apply", "--stat", stdin=text)
