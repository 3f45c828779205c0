"""Brings a successful run's work onto its branch. Whatever fails, the work stays in the worktree."""

import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from hermes_units.core.outcomes import Verdict, Why
from hermes_units.core.text import printable, shorten, some
from hermes_units.store.launch import Launch
from hermes_units.system import files
from hermes_units.system.git import ABSENT, RAW_DIFF, GitError, join_paths, parse_diff
from hermes_units.work import (
    changes,
    commit_message,
    delivery_checks,
    harm,
    lending,
    preparing,
    private_repo,
    rewriting,
    snapshots,
    submodules,
    worker_code,
)
from hermes_units.work.changes import Changes
from hermes_units.work.left_out import LeftOut
from hermes_units.work.snapshots import WorkSnapshot
from hermes_units.work.worker_code import RunCommand
from hermes_units.work.worktree import Lending, Worktree

log = logging.getLogger(__name__)

_REBASE_FOLDERS = "rebase-merge", "rebase-apply"
_MERGE_FILES = "MERGE_HEAD", "MERGE_MODE", "MERGE_MSG"


class _Ended(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


def failure(launch: Launch, kind: Why, detail: object) -> Verdict:
    said = shorten(printable(launch.masker().text(str(detail))), 400)
    return Verdict.of(kind, detail=said, where=launch.spec.place.tree)


class Committer:
    """Checks and cleans the worker's own commits and, under --commit, adds one with the rest of its work."""

    def __init__(
        self, launch: Launch, found: Changes, run_command: RunCommand, verify: Callable[[], Verdict | None]
    ) -> None:
        """`verify` runs --verify again, if there is one."""
        self.changes = found  # Kept up to date with what hooks and --verify do to the work.
        self.commit: str | None = None  # The branch's tip, if it has commits of the run's own.
        self._launch, self._run_command, self._verify = launch, run_command, verify
        self._settings, self._worktree = launch.spec.settings, Worktree.of(launch.spec)
        self._user, self._git = worker_code.both_gits(launch, self._settings.git_timeout)

    @property
    def _snapshot(self) -> WorkSnapshot:
        if not self.changes.snapshot:
            raise GitError(self.changes.problem or "the changed files could not be counted")
        return self.changes.snapshot

    @property
    def _foreign(self) -> list[str]:
        assert self.changes.ancestry
        return self.changes.ancestry.foreign

    def run(self) -> Verdict | None:
        """Returns a verdict if the work cannot be put on the branch."""
        settings = self._settings
        try:
            if settings.commit or settings.push or self._has_own_commits():
                self._deliver()
        except _Ended as ended:
            return ended.verdict
        except OSError as error:
            kind = Why.PUSH_FAILED if settings.push and not settings.commit else Why.COMMIT_FAILED
            return failure(self._launch, kind, error)
        return None

    def _has_own_commits(self) -> bool:
        snapshot = self.changes.snapshot
        if not snapshot or not snapshot.head or snapshot.head in self._foreign:
            return False
        return self._can_return_to_branch() and not self._is_rebasing()

    def _deliver(self) -> None:
        self._return_to_branch()
        if self._settings.commit:
            self._take_in_edits_of_verify()
        self._check_and_clean()
        if self._settings.commit:
            self._commit()
        head = self._head()
        lending.publish(self._worktree, self._lending(), self._user, {self._worktree.ref: head})
        if self._git.commits([head], self._foreign, "--max-count=1"):
            self.commit = head
        if self._settings.commit or self._settings.push:
            self._warn_of_leftovers()

    def _lending(self) -> Lending:
        record = self._worktree.lending()
        if not record:
            raise GitError(f"the record in {self._worktree.home} is gone")
        return record

    def _head(self) -> str:
        return self._git.text("rev-parse", "--verify", "HEAD")

    def _look_again(self) -> bool:
        """Takes a new snapshot, and returns whether its tree is another."""
        before, baseline = self._snapshot.tree, self._worktree.baseline()
        if not baseline:
            raise GitError(f"the record in {self._worktree.home} is gone")
        found = changes.take(self._launch, baseline, self._snapshot.scratch, final=True)
        self.changes = found._replace(by_this_attempt=self.changes.by_this_attempt)
        return self._snapshot.tree != before

    def _refuse(self, findings: Iterable[object]) -> None:
        if named := some(map(str, findings)):
            raise _Ended(failure(self._launch, Why.HARMFUL, named))

    def _is_rebasing(self) -> bool:
        return any((self._worktree.private_git_dir / name).exists() for name in _REBASE_FOLDERS)

    def _can_return_to_branch(self) -> bool:
        return self._git.contains("HEAD", self._worktree.ref)

    def _return_to_branch(self) -> None:
        """Moves the run's branch up to HEAD and checks it out, since agents like to make one of their own."""
        git, worktree, snapshot = self._git, self._worktree, self._snapshot
        if self._settings.commit or self._settings.push:
            unmerged = git.run("diff-files", "-z", "--name-only", "--diff-filter=U").split(b"\0")[:-1]
            self._refuse(f"{os.fsdecode(path)} has an unresolved conflict" for path in dict.fromkeys(unmerged))
        if self._is_rebasing():
            self._refuse(["a rebase is unfinished"])
        if snapshot.branch == worktree.branch:
            return
        if not self._can_return_to_branch():
            raise GitError(f"the worker has moved to {head_name(snapshot)}, which lacks commits of {worktree.branch}")
        git.update_refs({worktree.ref: self._head()})
        git.run("symbolic-ref", "HEAD", worktree.ref)
        snapshot.branch = worktree.branch

    def _verify_again(self) -> None:
        if not self._settings.verify:
            return
        verdict = self._verify()
        changes.note_by_products(self._launch, self._snapshot)
        if verdict:
            raise _Ended(verdict)

    def _take_in_edits_of_verify(self) -> None:
        """If --verify has rewritten some of the work, as a formatter does, that is verified and committed instead."""
        if self._settings.verify and self._look_again():
            self._verify_again()

    def _inspector(self) -> harm.Inspector:
        private_repo.hand_over_objects(self._worktree.private, Path(self._lending().common_dir))
        return harm.Inspector(self._launch, self._user, self._foreign)

    def _check(self, inspector: harm.Inspector, tree: str) -> None:
        brought = inspector.brought_by(tree, self._foreign)
        self._refuse(inspector.check(sorted(set(brought).difference(inspector.no_work(brought)))))

    def _check_and_clean(self) -> None:
        """Ends the run if its result is harmful. Otherwise takes out of its commits whatever must not be in them."""
        snapshot, inspector, head = self._snapshot, self._inspector(), self._head()
        if self._settings.commit:
            left_out = sorted(snapshot.left_out.items())
            self._refuse(f"{path} {harm.TOO_LARGE}" for path, why in left_out if why is LeftOut.OVER_100_MIB)
            if failed := some(path for path, why in left_out if why in (LeftOut.UNFILTERED, LeftOut.UNREADABLE)):
                raise GitError(f"git cannot add {failed}")
        self._check(inspector, snapshot.write_tree() if self._settings.commit else head)
        cleaned, paths = rewriting.clean(self._user, inspector, head, self._foreign, self._worktree.home / "index")
        if cleaned == head:
            return
        # What was verified stays the result, even if --verify has written to the files since.
        no_work = set(inspector.no_work(entry.new for entry in snapshot.entries))
        no_work.intersection_update(inspector.brought_by(snapshot.write_tree(), self._foreign))
        self._move_head(cleaned, "commit (amend): without what must not be pushed")
        snapshots.restore(self._git, [entry.new for entry in self._git.differences(head, cleaned)])
        snapshots.restore(snapshot.git, [entry.old for entry in snapshot.entries if entry.new in no_work])
        snapshot.entries = [entry for entry in snapshot.entries if entry.new not in no_work]
        snapshot.tree = None
        snapshot.write_tree()
        log.warning("the worker's commits were made anew without %s", some(paths) or "a secret in a message")

    def _move_head(self, commit: str, why: str) -> None:
        self._git.run("update-ref", "-m", why, "HEAD", commit)
        self._snapshot.head = commit

    def _commit(self) -> None:
        """Commits the snapshot. Whatever the hooks make of it is checked and verified before it may stay."""
        parent, verified, git_dir = self._head(), self._snapshot.write_tree(), self._worktree.private_git_dir
        merge = {name: files.read_bytes(git_dir / name) for name in _MERGE_FILES if (git_dir / name).exists()}
        if "MERGE_HEAD" not in merge and not self._git.differences(parent, verified):
            self._stage()
            return
        try:
            self._commit_with_hooks()
            if self._git.differences(verified, "HEAD"):
                self._take_in_edits_of_hooks()
            if rewriting.wants_signatures(self._user):
                self._inspector()
                self._move_head(rewriting.signed(self._user, self._head()), "commit (amend): signed")
        except (OSError, _Ended):
            if self._head() != parent:
                self._move_head(parent, "hermes-units: the commit is taken back")
                for name, content in merge.items():
                    (git_dir / name).write_bytes(content)
            raise
        changes.note_by_products(self._launch, self._snapshot, committed=True)
        self._look_again()

    def _commit_with_hooks(self) -> None:
        try:
            self._try_commit()
        except GitError:
            changes.note_by_products(self._launch, self._snapshot, but_tracked=True)
            if not self._look_again():
                raise
            self._try_commit()  # A hook has mended some files, and failed so that somebody would look at them.

    def _take_in_edits_of_hooks(self) -> None:
        edited = self._git.differences(self._snapshot.tree, "HEAD")
        present = join_paths(entry.path for entry in edited if entry.new.mode != ABSENT)
        self._git.run("checkout-index", "--force", "-z", "--stdin", stdin=present)  # A hook may edit the index alone.
        changes.note_by_products(self._launch, self._snapshot, but_tracked=True)
        self._look_again()
        self._check(self._inspector(), self._head())
        self._verify_again()

    def _stage(self) -> None:
        """Makes the worktree's index that of the snapshot."""
        git, snapshot = self._git, self._snapshot
        staged = {entry.path for entry in parse_diff(git.run("diff-index", "--cached", *RAW_DIFF, "HEAD", "--"))}
        if any(snapshot.left_out.get(path) is LeftOut.UNDONE for path in staged):
            kept = lending.commit_tree(git, git.text("write-tree"), ["HEAD"], "Keep what was only staged")
            git.update_refs({f"refs/staged/{kept[:12]}": kept})
        differences = parse_diff(git.run("diff-index", "--cached", *RAW_DIFF, snapshot.write_tree(), "--"))
        snapshots.restore(git, [entry.old for entry in differences])

    def _try_commit(self) -> None:
        launch, worktree = self._launch, self._worktree
        self._stage()
        message = worktree.private_git_dir / "HERMES_COMMIT_MSG"
        files.write_atomic(message, os.fsencode(commit_message.of(launch)))
        hooks = preparing.restore_hooks(worktree, self._user).options()
        commit = "commit", "--quiet", "--no-gpg-sign", "--cleanup=whitespace", f"--file={message}"
        identity = delivery_checks.identity(self._user, launch.inputs.env)
        worker_code.run_git(launch, self._run_command, "committing", worktree.tree, *hooks, *commit, env=identity)

    def _warn_of_leftovers(self) -> None:
        snapshot = self._snapshot
        uncommitted = [entry.path for entry in self._git.differences("HEAD", snapshot.write_tree())]
        named_apart = [path for path, why in snapshot.left_out.items() if why in (LeftOut.STRAY_LINK, LeftOut.DANGLING)]
        if left := {*uncommitted, *snapshot.left_out, *snapshot.more_paths}.difference(named_apart):
            hint = "; --commit would have added them" if uncommitted else ""
            log.warning("the branch lacks the run's changes to %s%s", some(sorted(left)), hint)
        if unpushed := some(submodules.with_own_commits(self._git, snapshot.base)):
            log.warning("the commits in %s are not pushed, and are only in the worktree", unpushed)


def head_name(snapshot: WorkSnapshot) -> str:
    return snapshot.branch or f"the detached commit {(snapshot.head or '')[:12]}"
