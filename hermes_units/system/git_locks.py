"""Removes the lock files that a killed git has left. git itself never does, and fails for ever after."""

import os
from contextlib import suppress
from pathlib import Path

# Hooks and other tools keep files in there too, and a Gemfile.lock is no lock.
_GITS_OWN = {"info", "logs", "modules", "objects", "rebase-merge", "refs", "reftable", "sequencer", "worktrees"}
_OTHER_NAMES = "packed-refs.new", "gc.pid"


def remove_all(git_dir: Path) -> None:
    """For a repository in which no process is at work, with its worktrees and submodules. No link is followed."""
    with suppress(OSError):  # It is gone.
        for _, folders, names, fd in os.fwalk(git_dir):
            if "HEAD" in names and ("objects" in folders or "commondir" in names):  # A git directory.
                folders[:] = _GITS_OWN.intersection(folders)
            for name in names:
                if name.endswith(".lock") or name in _OTHER_NAMES:
                    with suppress(OSError):
                        os.unlink(name, dir_fd=fd)
