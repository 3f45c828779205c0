"""The user's branch that a merge moves forward, with the checkout that it may have."""

import os
import shutil
import tempfile
from functools import cached_property
from pathlib import Path, PurePath

from hermes_units.core.errors import Refusal
from hermes_units.review.reviewing import short_name
from hermes_units.review.task_work import TaskWork
from hermes_units.system import detached
from hermes_units.system.git import ABSENT, Git, split_paths

_HIDDEN = "hidden from git until you take its skip-worktree or assume-unchanged off"


class Target:
    """The branch as it is at one moment. Its methods raise OSError."""

    def __init__(self, git: Git, ref: str) -> None:
        self.git, self.ref, self.name = git, ref, short_name(ref)
        self.tip = git.text("rev-parse", "--verify", ref)

    def has_moved(self) -> bool:
        return self.git.commit_of(self.ref) != self.tip

    def _checkout(self) -> Git | None:
        folder = ""
        for line in split_paths(self.git.run("worktree", "list", "--porcelain", "-z")):
            if line.startswith("worktree "):
                folder = line.removeprefix("worktree ")
            elif line == f"branch {self.ref}" and os.path.isdir(folder):
                return self.git.at(Path(folder))
        return None

    @cached_property
    def _folder(self) -> Path | None:
        checkout = self._checkout()
        return checkout.directory if checkout else None

    @cached_property
    def _uncommitted(self) -> set[str]:
        return set(self.git.at(self._folder).listing().paths()) if self._folder else set()

    @cached_property
    def _hidden_edits(self) -> set[str]:
        """The written files that git has been told to pass over. They stop a merge all the same."""
        git = self.git.at(self._folder) if self._folder else None
        if not git or not (marked := git.passed_over()):
            return set()
        with tempfile.TemporaryDirectory() as scratch:
            git = git.using("core.splitIndex=false", GIT_INDEX_FILE=shutil.copy2(git.path_of("index"), scratch))
            git.look_at(marked)
            return set(marked).intersection(split_paths(git.run("diff-files", "-z", "--name-only", "--diff-filter=d")))

    def in_the_way_of(self, work: TaskWork) -> list[str]:
        """Names the user's uncommitted files, ignored or not, that a task's work would overwrite."""
        if not self._folder or not work.commit:
            return []
        found = self._uncommitted.intersection(work.paths)
        found.update(f"{path} ({_HIDDEN})" for path in self._hidden_edits.intersection(work.paths))
        for entry in work.repo.differences(work.base, work.commit):
            if entry.old.mode == ABSENT:
                found.update(self._untracked_at(self._folder, entry.path))
        return sorted(found)

    def _untracked_at(self, folder: Path, path: str) -> list[str]:
        """Names what git does not track in the place of a new file, or of one of its folders."""
        for each in (*reversed(PurePath(path).parents), PurePath(path)):
            if not os.path.lexists(folder / each):
                return []
            if (folder / each).is_symlink() or not (folder / each).is_dir():
                break
        if str(each) in self._uncommitted:
            return [str(each)]
        return self.git.at(folder).untracked("--", f":(literal){each}")

    def move_to(self, commit: str) -> None:
        """Moves it forward, with its checkout, unless it has moved. No signal interrupts that. Raises Refusal."""
        detached.call(lambda: self._move_to(commit))

    def _move_to(self, commit: str) -> None:
        try:
            # git would find a locked branch only after it has changed the files.
            self.git.run("update-ref", self.ref, self.tip, self.tip)
            action = {"GIT_REFLOG_ACTION": "hermes-units merge"}
            if checkout := self._checkout():
                options = "--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures", "--quiet"
                checkout.using(f"branch.{self.name}.mergeOptions=").run("merge", *options, commit, env=action)
            else:  # Unlike update-ref, this refuses a branch that is being rebased.
                options = "--no-write-fetch-head", "--no-tags", "--no-recurse-submodules", "--no-prune", "--quiet"
                self.git.run("fetch", *options, ".", f"{commit}:{self.ref}", env=action)
        except OSError as error:
            raise Refusal(f"{self.name} cannot be moved: {error}", "mend that, and merge again") from None
