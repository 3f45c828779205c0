"""Decides which of git's lock files a run has left, and removes those."""

import glob
import os
from contextlib import suppress
from pathlib import Path

from hermes_units.core.job import Spec
from hermes_units.system import git_locks, procs
from hermes_units.work.worktree import Worktree


def remove_private(spec: Spec) -> None:
    """Removes those in the private repository. Call it whenever a step's processes have been ended.

    Even a step that succeeds can leave some, since git starts its gc in the background.
    """
    if spec.settings.worktree:
        git_locks.remove_all(Worktree.of(spec).private)


def remove_from_earlier_boot(worktree: Worktree, common_dir: Path) -> None:
    """Removes those that our git takes in a repository of the user's, if they are too old to have a living owner."""
    branch, booted_at = glob.escape(worktree.branch), procs.booted_at()
    shared = "packed-refs.lock", "packed-refs.new", "config.lock", "reftable/*.lock"
    refs = f"refs/heads/{branch}.lock", f"refs/remotes/**/{branch}.lock", f"{glob.escape(worktree.refs)}/**/*.lock"
    for pattern in (*shared, *refs, f"worktrees/{glob.escape(worktree.id)}/**/*.lock"):
        for path in list(common_dir.glob(pattern)):
            with suppress(OSError):
                if os.lstat(path).st_mtime < booted_at:
                    path.unlink()
