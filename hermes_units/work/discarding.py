"""Removes a finished run's worktree and branch, on request."""

import os
from functools import partial
from pathlib import Path

from hermes_units.cluster.home.branches import unfinished_ref
from hermes_units.core import names
from hermes_units.core.errors import Refusal
from hermes_units.core.summary import Summary
from hermes_units.core.text import some
from hermes_units.dispatch.again import own_spec
from hermes_units.store import attempts, remote
from hermes_units.store.retention import Kept, Sweep
from hermes_units.store.stored_run import Run
from hermes_units.store.view import view
from hermes_units.store.workroot import WorkRoot
from hermes_units.system import files, procs
from hermes_units.system.git import Git, find_top
from hermes_units.work import adopting, changes, history, lending, removing, snapshots, submodules, worker_code
from hermes_units.work.checkout import Checkout
from hermes_units.work.left_out import LeftOut
from hermes_units.work.user_repo import UserRepo
from hermes_units.work.worktree import REPOS, TREES, Worktree

_TIME = 300.0


def discard(run: Run, *, force: bool) -> list[str]:
    """Removes a run's worktree and branch, and names those that were there. Raises Refusal."""
    if not own_spec(run, "discard").settings.worktree:
        raise Refusal(f"{run.id} had no worktree", "its changes are in your checkout; see `hermes-units diff`")
    run = _last_in_its_tree(run)
    spec, summary = own_spec(run, "discard"), view(run)
    worktree = Worktree.of(spec)
    busy = f"{run.id} is still {summary.outcome}" if summary.live else removing.other_user(spec)
    if busy:
        raise Refusal(f"cannot discard {worktree.tree}: {busy}", "wait for it, or stop it")
    user = worktree.user_git(procs.original_environment(), _TIME)
    try:
        if force:
            for each in attempts.up_to(run, summary):
                files.remove(remote.path_of(run.sibling(each.id)))  # Nothing more is expected from its node.
        elif why := unsaved(run, summary, worktree, user):
            raise Refusal(f"{run.id} has work that is neither merged nor pushed: {why}", "give --force to lose it")
        removed = removing.remove(worktree, user) + _remove_unfinished(user, run, summary)
        for each in attempts.up_to(run, summary):
            files.remove_tree(run.sibling(each.id).layer)
        return removed
    except OSError as error:
        remedy = "see `git worktree list`" if force else "check it yourself, then give --force"
        raise Refusal(f"cannot discard {run.id}: {error}", remedy) from None


def _last_in_its_tree(run: Run) -> Run:
    """Finds the last attempt in the run's worktree.

    A continuation shares the worktree, and a retry has one of its own.
    """
    last = attempts.last(run)
    return last if last.spec and run.spec and last.spec.place.tree == run.spec.place.tree else run


class _Proof:
    """Tells whether a commit can still be had, or has been merged, once a run's refs have gone."""

    def __init__(self, worktree: Worktree, user: Git, base: str | None, safe: str | None) -> None:
        """`safe` is a commit that is known to stay."""
        self._user, record = user, worktree.lending()
        self._repo = UserRepo(user, names.created_at(worktree.id))
        self._base = base or (record.start if record else None)
        self._safe = [safe] if safe else []
        # What the run started from is another's work, so any other branch may hold it. The merges are ours.
        others = ["--not", f"--exclude={worktree.branch}", "--branches", "--tags", "--remotes"]
        others += [f"--exclude={worktree.refs}/*", "--glob=refs/hermes/runs/*/snapshots/*"]
        for commit in {base, record.start if record else None}:
            if commit and not user.commits([commit], [], "--max-count=1", "--no-merges", *others):
                self._safe.append(commit)

    def is_reachable(self, commit: str) -> bool:
        # Another run's branch is no proof, since that may be discarded too.
        lasting = "--not", "--exclude=hermes/*", "--branches", "--tags", "--remotes"
        return not self._user.commits([commit], self._safe, "--max-count=1", *lasting)

    def is_safe(self, commit: str) -> bool:
        if self.is_reachable(commit):
            return True
        return self._base is not None and self._repo.has_merged(self._repo.start_of(commit, self._base), commit)


def unsaved(run: Run, summary: Summary, worktree: Worktree, user: Git) -> str | None:
    """Names work that removing the worktree and the run's refs would lose. Raises OSError."""
    inside = user.at(worktree.tree)
    lending.give_back(worktree, user, inside)  # If the run could not.
    proof = _Proof(worktree, user, summary.base, summary.commit if summary.pushed_to else None)
    tips = [worktree.ref]
    if summary.cluster:
        tips.append(unfinished_ref(summary.cluster["task"]))
    if worktree.exists():
        if why := _in_files(run, worktree, user, proof):
            return f"{why} in {worktree.tree}"
        if paths := some(submodules.with_own_commits(inside, summary.base)):
            return f"the commits in {paths} in {worktree.tree}"
        if worktree.replacements.exists():
            return f"the worker's own repository in {worktree.replacements}"
        tips += [*filter(None, [inside.commit_of("HEAD")]), *history.left_behind(inside)]
    elif os.path.lexists(worktree.tree):
        return f"{worktree.tree} is no longer a git checkout"
    for name in dict.fromkeys(tips):
        commit = user.commit_of(name)
        if commit and not proof.is_safe(commit):
            return f"the commit {commit[:12]} of {worktree.branch}"
    return _in_our_refs(worktree, user, proof)


def _in_files(run: Run, worktree: Worktree, user: Git, proof: _Proof) -> str | None:
    """Names the files that hold uncommitted work now, whoever wrote them."""
    if not (worktree.tree / ".git").is_file():
        return "all, since git has lost track of the files"
    spec, env = own_spec(run, "discard"), user.at(worktree.tree).env
    with worker_code.after_the_end(spec, env) as (wrap, scratch):
        checkout = Checkout(worktree.tree, env, [], _TIME, wrap)
        baseline = worktree.baseline() or adopting.baseline_of(run, checkout)
        head = checkout.git.commit_of("HEAD")
        sieve, allowed = changes.too_large_for_patch, partial(changes.is_allowed, spec.settings)
        snapshot = snapshots.take(checkout, baseline, head, scratch / "now", sieve, is_allowed=allowed)
        snapshot.add_unseen(checkout, baseline)
        if snapshot.entries and (last := _last_snapshot(worktree, user)):
            is_merged = snapshot.write_tree() == user.text("rev-parse", f"{last}^{{tree}}") and proof.is_safe(last)
            if is_merged:  # As the start of a later task, or by hand.
                snapshot.entries = []
    paths = {path for path in snapshot.paths if not _is_stray_link(worktree, user, path)}
    for each in snapshot.unseen:
        if each.why is not LeftOut.CACHE and not _is_empty(worktree.tree / each.path):
            paths.add(each.shown_as)
    return some(sorted(paths))


def _is_empty(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink() and os.access(path, os.R_OK) and not os.listdir(path)


def _is_stray_link(worktree: Worktree, user: Git, path: str) -> bool:
    target = files.link_of(worktree.tree / path)
    return bool(target) and changes.is_stray_link(worktree.tree, user.directory, path, target)


def _last_snapshot(worktree: Worktree, user: Git) -> str | None:
    found = user.refs(worktree.snapshot_refs)
    return found[max(found)] if found else None  # The ids of one name sort by their time.


def _in_our_refs(worktree: Worktree, user: Git, proof: _Proof) -> str | None:
    for ref, commit in user.refs(worktree.kept_refs).items():
        # A merge would pass over a stash's untracked files.
        is_stash = ref.startswith(f"{worktree.kept_refs}/stashes/")
        if not (proof.is_reachable(commit) if is_stash else proof.is_safe(commit)):
            return f"the commit {commit[:12]} at {ref}"
    last = None if worktree.exists() else _last_snapshot(worktree, user)
    if last and not proof.is_safe(last):
        return f"the commit {last[:12]}, which has the files of the deleted worktree"
    return None


def _remove_unfinished(git: Git, run: Run, summary: Summary) -> list[str]:
    """Removes the work that nodes have sent for attempts that did not succeed."""
    sent = [unfinished_ref(each.id) for each in attempts.up_to(run, summary) if each.cluster]
    refs = [ref for ref in sent if find_top(git.directory) and git.commit_of(ref)]
    git.update_refs(dict.fromkeys(refs))
    return refs


def clean(root: WorkRoot, sweep: Sweep) -> None:
    """Removes the private repositories and our refs of worktrees that the user has deleted, where nothing is lost."""
    for name in filter(names.is_id, files.names_in(root.path / REPOS)):
        worktree = Worktree(root.path / TREES / name)
        record = worktree.lending()
        if os.path.lexists(worktree.tree) or not record or record.is_private:
            continue
        with sweep.trying(worktree.home):
            if why := _reason_to_keep(worktree, record.common_dir):
                sweep.kept.append(Kept(name, f"{why} may be the only copy of its work; use `discard --force`"))
                continue
            if not sweep.dry_run and os.path.isdir(record.common_dir):
                user = worktree.user_git(procs.original_environment(), _TIME)
                user.update_refs(dict.fromkeys(user.refs(worktree.refs)))
            sweep.remove("leftover", worktree.home)


def _reason_to_keep(worktree: Worktree, common_dir: str) -> str | None:
    if not os.path.isdir(common_dir):  # The user has deleted or moved the repo.
        return f"{worktree.home}, whose repo is gone,"
    user = worktree.user_git(procs.original_environment(), _TIME)
    proof = _Proof(worktree, user, None, user.commit_of(worktree.ref))  # The branch stays.
    if any(worktree.private_git_dir.glob("modules/**/objects/??")):
        return f"a submodule in {worktree.home}"
    return _in_our_refs(worktree, user, proof)
