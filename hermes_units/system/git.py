"""Questions to git that leave the user's index and tree alone."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from hermes_units.system.commands import capture

# git's other variables could name another repository or index, as they do inside one of its hooks.
_KEPT = ("GIT_CONFIG", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_LFS")


class GitError(OSError):
    """git said no; a TimeoutError means that it said nothing."""


class Status(NamedTuple):
    head: str | None
    paths: list[str]  # Relative to the top; a nested repository is one path.


def find_top(directory: Path) -> Path | None:
    return next((each for each in (directory, *directory.parents) if os.path.lexists(each / ".git")), None)


def split_paths(output: bytes) -> list[str]:
    return [os.fsdecode(path) for path in output.split(b"\0") if path]


class Git:
    def __init__(self, directory: Path, env: Mapping[str, str], timeout: float = 30) -> None:
        self.directory = directory
        self.timeout = timeout
        self.env = {name: value for name, value in env.items() if name[:4] != "GIT_" or name.startswith(_KEPT)}

    def run(self, *args: str, stdin: bytes = b"", nothing: int = 0, env: Mapping[str, str] | None = None) -> bytes:
        """`nothing` is the exit status by which this command says that it found nothing."""
        # A file monitor is a daemon, which would outlive us.
        argv = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", str(self.directory), *args]
        env = {**self.env, "LC_ALL": "C", **(env or {})}
        # git enters the directory itself: on a dead mount, Popen's own chdir would block all our threads.
        reply = capture(argv, timeout=self.timeout, env=env, cwd="/", stdin=stdin)
        if reply.status not in (0, nothing):
            said = reply.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise GitError(said or f"git {args[0]} exited with status {reply.status}")
        return reply.stdout

    def status(self) -> Status:
        options = "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all"
        head, paths = None, []
        fields_before_path = {"1": 8, "u": 10, "?": 1}
        for entry in split_paths(self.run("status", *options, "--", ".")):
            if entry.startswith("# branch.oid ") and not entry.endswith("(initial)"):
                head = entry.split()[-1]
            elif entry[0] in fields_before_path:
                paths.append(entry.split(" ", fields_before_path[entry[0]])[-1].rstrip("/"))
        return Status(head, paths)

    def tree_of(self, head: str | None) -> str:
        """Before the first commit, the empty tree."""
        return head or self.run("hash-object", "-t", "tree", "--stdin").decode().strip()

    def ignores_itself(self) -> bool:
        try:
            self.run("check-ignore", "--quiet", ".")
        except GitError:
            return False
        return True
