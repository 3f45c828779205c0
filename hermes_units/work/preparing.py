"""Makes a run's worktree ready for an attempt."""

import filecmp
import logging
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hermes_units.core.errors import Refusal
from hermes_units.core.job import Spec
from hermes_units.store.launch import Launch
from hermes_units.store.stored_run import Run
from hermes_units.system import files
from hermes_units.system.git import NO_HOOKS, Git, config_options
from hermes_units.work import (
    adopting,
    changes,
    git_config,
    lending,
    local_files,
    registration,
    removing,
    submodules,
    worker_code,
)
from hermes_units.work.config_hooks import ConfigHooks
from hermes_units.work.private_repo import HOOKS_PATH, PrivateRepo
from hermes_units.work.worker_code import RunCommand
from hermes_units.work.worktree import Lending, Worktree

log = logging.getLogger(__name__)

_PHASE = "making a worktree"


def provide(launch: Launch, run_command: RunCommand, set_up: Callable[[], None]) -> None:
    """Makes the worktree and calls `set_up` in it, or takes up the one that an earlier attempt has left.

    Raises Refusal. A worktree that has not become ready is removed when the run ends.
    """
    spec, worktree = launch.spec, Worktree.of(launch.spec)
    if spec.continuation and worktree.exists():
        try:
            _resume(launch, worktree, Run.of(spec).sibling(spec.continuation.of))
        except OSError as error:
            raise Refusal(f"cannot go on in {worktree.tree}: {error}", "check it with `git status`") from None
        return
    if spec.continuation and not spec.continuation.remakes_tree:
        raise Refusal(f"the worktree {worktree.tree} is gone", "start afresh with `hermes-units rerun`")
    try:
        _create(launch, worktree, run_command, set_up)
    except OSError as error:
        remedy = "it needs a commit, and `git status` and any post-checkout hook must work there"
        raise Refusal(f"cannot make a worktree of {spec.settings.repo}: {error}", remedy) from None


def _create(launch: Launch, worktree: Worktree, run_command: RunCommand, set_up: Callable[[], None]) -> None:
    user, inside = worker_code.both_gits(launch, launch.spec.settings.git_timeout)
    start = _start_of(launch.spec) or user.text("rev-parse", "--verify", "HEAD")

    def check_out(tree: Path) -> None:
        reset = "reset", "--hard", "--quiet", "--no-recurse-submodules"
        worker_code.run_git(launch, run_command, _PHASE, tree, *config_options(NO_HOOKS), *reset)

    repo = lending.go_private(worktree, _register(worktree, user, start), user, inside)
    check_out(worktree.tree)
    submodules.provide(worktree, user, inside, worktree.private_git_dir, check_out)
    local_files.copy(user, worktree.tree, repo.hooks_path())
    Path(launch.spec.place.cwd).mkdir(parents=True, exist_ok=True)
    _install_hooks(worktree, repo)
    if repo.config_hooks.has("post-checkout") or os.path.exists(worktree.tree / repo.hooks_path() / "post-checkout"):
        arguments = "0" * len(start), start, "1"  # As `git worktree add` gives them.
        hook = "hook", "run", "--ignore-missing", "post-checkout", "--", *arguments
        worker_code.run_git(launch, run_command, _PHASE, worktree.tree, *hook)
    if launch.spec.settings.setup:
        _set_up(worktree, user, set_up)
    worktree.save_baseline(changes.checkout_of(launch, inside.timeout).full_baseline())


def _start_of(spec: Spec) -> str | None:
    """The base. A task that builds on others got it only when its first attempt was bound."""
    earlier = Run.of(spec).sibling(spec.continuation.of).summary() if spec.continuation else None
    return earlier.base if earlier and earlier.base else spec.base


def _register(worktree: Worktree, user: Git, start: str) -> Lending:
    if worktree.is_half_made():  # By an earlier attempt, whose full disk let it neither finish nor clear up.
        removing.remove(worktree, user)
    if os.path.lexists(worktree.tree) or user.commit_of(worktree.ref):
        raise OSError(f"{worktree.tree} or {worktree.branch} is there already")
    try:
        files.make_private_dirs(worktree.begun)
        files.make_private_dirs(worktree.tree.parent)
        registration.add(worktree, user, start)
        record = lending.describe(worktree, user, start)
        worktree.save_lending(record)
    except OSError:
        removing.remove(worktree, user)
        raise
    return record


def _set_up(worktree: Worktree, user: Git, set_up: Callable[[], None]) -> None:
    """Runs --setup, and notes the hooks that it installs. They guard the commit as the user's do."""
    hooks, before = worktree.private / "hooks", worktree.home / "hooks-before"
    shutil.copytree(hooks, before, symlinks=True)
    set_up()
    worktree.setup_hooks.mkdir()
    for name in files.names_in(hooks):
        if (hooks / name).is_file() and not ((before / name).is_file() and filecmp.cmp(hooks / name, before / name)):
            shutil.copy(hooks / name, worktree.setup_hooks / name, follow_symlinks=False)
    files.remove_tree(before)
    record = worktree.lending()
    hooks_path = git_config.read(user, worktree.private / "config").get(HOOKS_PATH)
    if record and hooks_path and hooks_path != record.given.config.get(HOOKS_PATH):
        worktree.save_lending(replace(record, setup_hooks_path=hooks_path[-1]))


def _resume(launch: Launch, worktree: Worktree, earlier: Run) -> None:
    user, inside = worker_code.both_gits(launch, launch.spec.settings.git_timeout)
    lending.give_back(worktree, user, inside)  # If the last attempt could not.
    record = worktree.lending() or lending.describe(worktree, user, adopting.start_of(earlier, worktree, user))
    if not worktree.baseline():
        worktree.save_baseline(adopting.baseline_of(earlier, changes.checkout_of(launch, inside.timeout)))
    _install_hooks(worktree, lending.go_private(worktree, record, user, inside))
    Path(launch.spec.place.cwd).mkdir(parents=True, exist_ok=True)


def _install_hooks(worktree: Worktree, repo: PrivateRepo) -> None:
    record = worktree.lending()
    repo.mirror(worktree.tree)
    repo.copy_hooks(record.given.hooks if record else [])
    for name in files.names_in(worktree.setup_hooks):
        files.remove_tree(repo.path / "hooks" / name)
        shutil.copy(worktree.setup_hooks / name, repo.path / "hooks" / name, follow_symlinks=False)


class RestoredHooks(NamedTuple):
    folder: str
    in_config: ConfigHooks

    def options(self) -> list[str]:
        """Returns the options under which git runs them."""
        return config_options([f"core.hooksPath={self.folder}", *self.in_config.restored()])


def restore_hooks(worktree: Worktree, user: Git) -> RestoredHooks:
    """Puts back the user's hooks and those of --setup, whatever the worker has done to them."""
    record, repo = worktree.lending(), PrivateRepo(worktree.private, user)
    _install_hooks(worktree, repo)
    local_files.copy_hooks(user, worktree.tree, repo.hooks_path())
    if record and record.setup_hooks_path:
        return RestoredHooks(record.setup_hooks_path, repo.config_hooks)
    return RestoredHooks(repo.hooks_path(), repo.config_hooks)
