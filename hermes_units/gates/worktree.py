"""A git worktree and branch of a run's own."""

from contextlib import suppress
from pathlib import Path

from hermes_units.core.errors import Refusal
from hermes_units.store.launch import Launch
from hermes_units.system import files
from hermes_units.system.git import Git, find_top


def place(work_root: Path, run_id: str, repo: Path) -> tuple[Path, Path]:
    """The worktree's top, and the place in it that corresponds to the repo."""
    if not (top := find_top(repo)):
        raise Refusal(f"--worktree needs a git checkout, and {repo} is none", "leave it out, or give another --repo")
    tree = work_root / ".worktrees" / run_id
    return tree, tree / repo.relative_to(top)


def branch_of(run_id: str) -> str:
    return f"hermes/{run_id}"


def _git(launch: Launch) -> Git:
    return Git(Path(launch.spec.settings.repo), launch.env, timeout=150)


def create(launch: Launch) -> None:
    spec = launch.spec
    try:
        # git reads every worktree's files as it adds one, and fails on one that is half made.
        with files.mutex(Path(spec.tree).parent, timeout=150):
            _git(launch).run("worktree", "add", "--quiet", "-b", branch_of(spec.id), spec.tree, "HEAD")
        Path(spec.cwd).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        remedy = "it needs a commit, and `git status` must work there"
        raise Refusal(f"cannot make a worktree of {spec.settings.repo}: {error}", remedy) from None


def remove_if_unused(launch: Launch, head: str | None) -> None:
    """Without --force, git itself refuses to remove anything that has changed."""
    spec = launch.spec
    with suppress(OSError, Refusal), files.mutex(Path(spec.tree).parent):
        inside = Git(Path(spec.tree), launch.env)
        if set(inside.run("rev-parse", "HEAD", branch_of(spec.id)).decode().split()) == {head}:
            _git(launch).run("worktree", "remove", spec.tree)
            _git(launch).run("branch", "-D", branch_of(spec.id))
