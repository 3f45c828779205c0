"""Gives a worktree the submodules that the user has checked out, and finds the work that was done in them."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hermes_units.system import files
from hermes_units.system.git import SUBMODULE, DiffEntry, Git, GitError, join_lines
from hermes_units.work import git_config, history, lending, private_repo
from hermes_units.work.private_repo import Given, Left, PrivateRepo
from hermes_units.work.worktree import Worktree

log = logging.getLogger(__name__)

_GIVEN = "hermes-given"  # In a submodule's private repository, the commits that it has from the user's.
_PINNED = "pinned-submodules"  # In a worktree's home, links to the git directories that have a ref of ours.


def provide(worktree: Worktree, user: Git, inside: Git, git_dir: Path, check_out: Callable[[Path], None]) -> None:
    """Checks out each in a private repository of its own, at the commit that the worktree pins. Raises OSError.

    `user` and `inside` are at the tops of the user's checkout and of the worktree, whose git directory is `git_dir`.
    """
    names = _declared(user, inside.directory)
    if not names:
        return
    for mode, commit, path in inside.index():
        theirs, tree = user.at(user.directory / path), inside.directory / path
        if mode != SUBMODULE or path not in names or not os.path.lexists(theirs.directory / ".git"):
            continue
        if not tree.is_dir() or ".." in Path(names[path]).parts or os.path.isabs(names[path]):
            continue
        if not theirs.commit_of(commit):
            log.warning("the submodule %s is empty, because yours lacks the commit %s", path, commit[:12])
            continue
        repo = PrivateRepo(git_dir / "modules" / names[path], theirs)
        repo.create(commit)
        given = repo.refresh(Given(), Left(), {})
        git_config.write(repo.path / "config", given.config | {"core.worktree": [str(tree)]})
        (repo.path / _GIVEN).write_bytes(join_lines([commit, *given.tips()]))
        _pin(worktree, theirs, repo.path, [commit, *given.tips()])
        worktree.link(repo.path, tree)
        check_out(tree)
        provide(worktree, theirs, inside.at(tree), repo.path, check_out)


def _pin(worktree: Worktree, theirs: Git, private: Path, tips: list[str]) -> None:
    """Keeps the user's gc in a submodule from pruning what the worktree borrows, for as long as that exists."""
    git_dir = str(private_repo.common_dir(theirs))
    files.make_private_dirs(worktree.home / _PINNED)
    files.point_link(worktree.home / _PINNED / files.key_of(git_dir), git_dir)
    lending.pin(worktree, theirs, private, tips)


def with_our_ref(worktree: Worktree) -> list[Path]:
    """The git directories of the user's submodules in which the worktree has a ref."""
    folder = worktree.home / _PINNED
    return [Path(files.link_of(folder / name)) for name in files.names_in(folder)]


def unpin(worktree: Worktree, user: Git) -> None:
    """Removes the worktree's refs from the user's submodules. Raises OSError."""
    for git_dir in with_our_ref(worktree):
        if (git_dir / "HEAD").exists():
            # With a work tree of our naming, since the submodule may no longer be checked out.
            user.at(git_dir).using(GIT_DIR=git_dir, GIT_WORK_TREE=git_dir).update_refs({worktree.pin_ref: None})


def _declared(git: Git, top: Path) -> dict[str, str]:
    """The names of a checkout's submodules, by their paths."""
    if not (top / ".gitmodules").is_file():
        return {}
    config = git_config.read(git, top / ".gitmodules")
    return {values[-1]: key[len("submodule.") : -len(".path")] for key, values in config.items() if _is_path(key)}


def _is_path(key: str) -> bool:
    return key.startswith("submodule.") and key.endswith(".path")


def dangling(git: Git, base: str | None, entries: Iterable[DiffEntry]) -> list[str]:
    """The changed pointers that nobody else could check out: to a commit of the run's, or with no address."""
    moved = [entry.path for entry in entries if entry.new.mode == SUBMODULE]
    if not moved:
        return []
    try:
        declared, own = _declared(git, git.directory), [Path(each) for each in with_own_commits(git, base)]
    except GitError as error:
        log.info("cannot tell where the submodules' commits are: %s", error)
        return moved
    return [path for path in moved if path not in declared or any(each.is_relative_to(path) for each in own)]


def with_own_commits(git: Git, base: str | None) -> Iterator[str]:
    """The submodules with commits that neither their remotes, the user's copies nor `base` have.

    Those commits go when the worktree does.
    """
    for path in [entry.path for entry in git.index() if entry.mode == SUBMODULE]:
        if not os.path.lexists(git.directory / path / ".git"):
            continue
        inner = git.at(git.directory / path)
        pinned = git.run("rev-parse", "--quiet", "--verify", f"{git.tree_of(base)}:{path}", nothing=1).decode().strip()
        given = inner.path_of(_GIVEN)
        if given.exists():
            known, kinds = files.read_bytes(given).decode().split(), ["--branches", "--tags"]
        else:  # The worker has cloned it, and its tags are its remote's.
            known, kinds = pinned.split(), ["--branches"]
        tips = ["HEAD", *history.stashes(inner), *history.left_behind(inner)]
        if inner.commits(tips, known, "--max-count=1", *kinds, "--not", "--remotes"):
            yield path
        else:
            yield from (f"{path}/{each}" for each in with_own_commits(inner, inner.commit_of(pinned)))
