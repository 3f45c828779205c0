"""Where a run's worktree, branch and private repository are, and what is recorded of them.

Between attempts, the folder is an ordinary linked worktree of the user's repository. For the length of an attempt its
`.git` file names the private repository instead.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hermes_units.core import codec
from hermes_units.core.errors import Refusal
from hermes_units.core.job import Spec
from hermes_units.system import files
from hermes_units.system.git import Git, GitError, find_top
from hermes_units.work.checkout import Baseline
from hermes_units.work.private_repo import Given, Left

TREES, REPOS = ".worktrees", ".repos"
_LARGEST_RECORD = 512 * files.MIB
# The author of the commits that only hold things, and are on no branch.
OUR_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "hermes-units"), ("EMAIL", "hermes-units@localhost"))
}


def place(work_root: Path, run_id: str, repo: Path) -> tuple[Path, Path]:
    """The worktree's top, and the place in it that corresponds to the repo."""
    top = find_top(repo)
    if not top:
        raise Refusal(f"--worktree needs a git checkout, and {repo} is none", "leave it out, or give another --repo")
    tree = work_root / TREES / run_id
    return tree, tree / repo.relative_to(top)


def branch_of(spec: Spec) -> str:
    """The run's branch. It and the worktree are named after the attempt that made them."""
    return Worktree.of(spec).branch


def _link_to(git_dir: Path) -> bytes:
    return os.fsencode(f"gitdir: {git_dir}\n")


@dataclass(frozen=True, kw_only=True)
class Lending:
    """How a worktree and its private repository relate to the user's."""

    top: str  # Of the user's checkout.
    git_dir: str  # That checkout's.
    common_dir: str  # Where the user's objects and refs are.
    registration: str  # The directory in which the user's git keeps the worktree's HEAD and index.
    start: str  # The commit at which the branch began.
    given: Given = field(default_factory=Given)
    left: Left = field(default_factory=Left)  # Between attempts.
    setup_hooks_path: str | None = None  # The core.hooksPath that --setup has set.
    is_private: bool = False  # The private repository has what the user's lacks so far.


class Worktree:
    def __init__(self, tree: Path, repo: Path | None = None) -> None:
        """`repo` is where the user's checkout is looked for, if there is no record of it."""
        self.tree, self._repo = tree, repo
        self.id = tree.name
        self.branch = f"hermes/{self.id}"
        self.ref = f"refs/heads/{self.branch}"
        # Our own refs in the user's repository.
        self.refs = f"refs/hermes/runs/{self.id}"
        self.pin_ref = f"{self.refs}/borrowed"
        self.kept_refs = f"{self.refs}/kept"
        self.snapshot_refs = f"{self.refs}/snapshots"
        # Of these, the worker needs only `private`, which has the layout of a repository with one linked worktree.
        self.home = tree.parent.parent / REPOS / self.id
        self.private = self.home / "repo/.git"
        self.private_git_dir = self.private / "worktrees" / self.id
        self.begun = self.home / "begun"  # It is there before anything else of a worktree that we make.
        self.setup_hooks = self.home / "setup-hooks"
        self.replacements = self.home / "replacements"  # What workers have put in the place of its `.git`.
        self.link_draft = tree.with_name(f".{self.id}.link")  # Not in the tree, where a crash would make it work.

    @staticmethod
    def of(spec: Spec) -> "Worktree":
        return Worktree(Path(spec.place.tree), Path(spec.settings.repo))

    def lending(self) -> Lending | None:
        """None if the worktree is yet to be made, is on another host, or has never had a private repository."""
        data = files.read_json(self.home / "lending.json", _LARGEST_RECORD)
        return codec.load(Lending, data) if data else None

    def save_lending(self, lending: Lending) -> None:
        files.make_private_dirs(self.home)
        files.write_json(self.home / "lending.json", codec.dump(lending), durable=True)

    def is_ready(self) -> bool:
        """Whether it has ever been ready for a worker."""
        return os.path.lexists(self.home / "baseline.json")

    def is_half_made(self) -> bool:
        return os.path.lexists(self.begun) and not self.is_ready()

    def baseline(self) -> Baseline | None:
        """What the worktree holds that is not the run's work. None until it is ready for the worker."""
        data = files.read_json(self.home / "baseline.json", _LARGEST_RECORD)
        return codec.load(Baseline, data) if data else None

    def save_baseline(self, baseline: Baseline) -> None:
        files.make_private_dirs(self.home)
        files.write_json(self.home / "baseline.json", codec.dump(baseline), durable=True)

    def user_git(self, env: Mapping[str, str], timeout: float) -> Git:
        """A git in the user's own checkout. It never reads the worker's config, and runs none of its code."""
        lending = self.lending()
        if not lending:
            if not self._repo:
                raise GitError(f"there is no record of the repo of {self.tree}")
            # The repo may be a subdirectory that the branch now checked out does not have.
            return Git(find_top(self._repo) or self._repo, env, timeout)
        # The user's checkout may itself be a worktree, which can change its repository or be removed.
        if os.path.isdir(lending.top) and os.path.isdir(lending.git_dir):
            return Git(Path(lending.top), env, timeout).using(GIT_DIR=lending.git_dir, GIT_WORK_TREE=lending.top)
        return Git(Path(lending.common_dir), env, timeout).using(GIT_DIR=lending.common_dir)

    def private_git(self, git: Git) -> Git:
        """A git like this one in the private repository, whatever the worker has done to the worktree."""
        return git.at(self.private).using(GIT_DIR=self.private_git_dir, GIT_WORK_TREE=self.tree)

    def link(self, git_dir: Path, submodule: Path | None = None) -> None:
        """Makes git in the worktree, or in one of its submodules, use `git_dir`."""
        self.link_draft.write_bytes(_link_to(git_dir))
        self.link_draft.chmod(0o644)
        self.link_draft.rename((submodule or self.tree) / ".git")

    def is_linked_to(self, git_dir: Path) -> bool:
        return (self.tree / ".git").is_file() and files.read_bytes(self.tree / ".git") == _link_to(git_dir)

    def exists(self) -> bool:
        return self.tree.is_dir() and not self.tree.is_symlink()
