"""A repository that borrows the objects of the user's, and has copies of its refs, config and hooks."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from hermes_units.system import files
from hermes_units.system.git import Git, join_lines
from hermes_units.work import git_config
from hermes_units.work.config_hooks import ConfigHooks
from hermes_units.work.git_config import Config

T = TypeVar("T")

_COPIED_REFS = "refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace"
_COPIED_FILES = "shallow", "info/exclude", "info/attributes", "info/grafts"
HOOKS_PATH = "core.hookspath"


@dataclass(frozen=True)
class Given:
    """What a private repository has got from the user's. Whatever differs from it is the run's doing."""

    refs: dict[str, str] = field(default_factory=dict)
    config: dict[str, list[str]] = field(default_factory=dict)
    hooks: list[str] = field(default_factory=list)

    def tips(self) -> list[str]:
        return list({value for value in self.refs.values() if not _is_symbolic(value)})


@dataclass(frozen=True)
class Left:
    """What an attempt has left in a private repository.

    It is recorded, since a `refresh` that fails midway leaves files in which the user's values look like the run's.
    """

    refs: dict[str, str] = field(default_factory=dict)
    config: dict[str, list[str]] = field(default_factory=dict)


def left_in(path: Path, private: Git, user: Git) -> Left:
    """Raises OSError."""
    return Left(private.refs(), git_config.read(user, path / "config") if (path / "config").exists() else {})


def _is_symbolic(value: str) -> bool:
    return value.startswith("ref: ")


def common_dir(git: Git) -> Path:
    return Path(git.text("rev-parse", "--path-format=absolute", "--git-common-dir"))


def _merged(given: Mapping[str, T], current: Mapping[str, T], fresh: Mapping[str, T]) -> dict[str, T]:
    """The user's fresh values, with what the run has set or removed since it was given the last ones."""
    kept = {key: value for key, value in fresh.items() if key in current or key not in given}
    return kept | {key: value for key, value in current.items() if given.get(key) != value}


class PrivateRepo:
    """Builds one by writing its files, so that no git runs on what the worker has left there. Raises OSError."""

    def __init__(self, path: Path, user: Git) -> None:
        """`user` is at the top of the user's checkout."""
        self.path, self._user = path, user
        self._source = common_dir(user)
        self._config = git_config.effective(user)
        self.config_hooks = ConfigHooks(user, self._config)

    def create(self, head: str) -> None:
        for folder in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "hooks", "info"):
            (self.path / folder).mkdir(parents=True, exist_ok=True)
        (self.path / "objects/info/alternates").write_bytes(join_lines([str(self._source / "objects")]))
        (self.path / "HEAD").write_text(f"{head}\n")
        (self.path / "config").touch()
        for name in _COPIED_FILES:
            with suppress(FileNotFoundError):
                shutil.copyfile(self._source / name, self.path / name)

    def refresh(self, given: Given, left: Left, forced_refs: Mapping[str, str]) -> Given:
        """Brings in the user's present refs, config and hooks, and keeps what the run has changed."""
        refs = self._user.refs(*_COPIED_REFS)
        fetched = {ref: value for ref, value in refs.items() if ref.startswith("refs/remotes/")}
        newer = {ref: value for ref, value in fetched.items() if given.refs.get(ref) != value}
        self._write_refs(_merged(given.refs, left.refs, refs) | newer | dict(forced_refs))
        config = self._fresh_config()
        git_config.write(self.path / "config", _merged(given.config, left.config, config))
        return Given(refs, config, self.copy_hooks(given.hooks))

    def _write_refs(self, refs: Mapping[str, str]) -> None:
        direct = [f"{value} {ref}" for ref, value in refs.items() if not _is_symbolic(value)]
        files.write_atomic(self.path / "packed-refs", join_lines(direct))
        files.remove_tree(self.path / "refs")
        for folder in ("refs/heads", "refs/tags"):
            (self.path / folder).mkdir(parents=True, exist_ok=True)
        for ref, value in refs.items():
            if _is_symbolic(value):
                (self.path / ref).parent.mkdir(parents=True, exist_ok=True)
                (self.path / ref).write_bytes(join_lines([value]))

    def _fresh_config(self) -> Config:
        config = git_config.for_private_repo(self._user, self._config)
        if HOOKS_PATH in self._config:
            config[HOOKS_PATH] = [self.hooks_path()]
        return config

    def _users_hooks(self) -> Path:
        if HOOKS_PATH not in self._config:
            return self._source / "hooks"
        return Path(os.path.abspath(self._user.directory / os.path.expanduser(self._config[HOOKS_PATH][-1])))

    def hooks_path(self) -> str:
        """Where the run finds the user's hooks. A relative path is in its working tree."""
        hooks, top = self._users_hooks(), self._user.directory
        if hooks.is_relative_to(self._source):
            return str(self.path / "hooks")
        if hooks.is_relative_to(top):
            return str(hooks.relative_to(top))
        return str(hooks)

    def copy_hooks(self, earlier: list[str]) -> list[str]:
        """Replaces the earlier copies of the hooks in the user's git directory, and returns the new ones' names."""
        source, target = self._users_hooks(), self.path / "hooks"
        if target.is_symlink():
            target.unlink()
        target.mkdir(exist_ok=True)
        names = []
        if source.is_relative_to(self._source):
            names = [name for name in files.names_in(source) if not name.endswith(".sample")]
        for name in {*earlier, *names}:
            files.remove_tree(target / name)
        for name in names:
            self._copy_hook(source / name, target / name)
        return names

    def _copy_hook(self, source: Path, target: Path) -> None:
        """Copies a hook. A link stays one only where writing through it cannot reach the user's files."""
        real, top = source.resolve(), self._user.directory
        if real.is_relative_to(top) and not real.is_relative_to(self._source):
            in_worktree = self.path.parent / real.relative_to(top)
            if in_worktree.exists():
                target.symlink_to(in_worktree)
                return
        if real.is_dir():
            shutil.copytree(real, target, ignore_dangling_symlinks=True)
        elif real.is_file():
            shutil.copy(real, target)

    def mirror(self, tree: Path) -> None:
        """Links the entries of `tree` into the folder around the repository, where hooks look for them as `../..`."""
        for name in files.names_in(tree):
            with suppress(FileExistsError):
                (self.path.parent / name).symlink_to(tree / name)


def hand_over_objects(private: Path, common: Path) -> None:
    """Adds a private repository's own objects, those of LFS too, to the user's. Raises OSError."""
    # git takes a pack for whole once its index is there, so those come last.
    patterns = "objects/??/[0-9a-f]*", "objects/pack/*.pack", "objects/pack/*.promisor", "objects/pack/*.idx"
    for pattern in (*patterns, "lfs/objects/*/*/*"):
        for source in private.glob(pattern):
            target = common / source.relative_to(private)
            is_torn = not source.suffix and not source.stat().st_size  # As a power cut leaves a new file.
            if not is_torn and not source.name.startswith(".") and not target.exists():
                try:
                    _link_or_copy(source, target, common)
                except FileNotFoundError:  # The user's gc has removed the folder while it was empty.
                    _link_or_copy(source, target, common)


def make_like(folder: Path, model: Path) -> None:
    """Makes a folder and its parents with another's mode, which a shared repository depends on."""
    if not folder.is_dir():
        make_like(folder.parent, model)
        with suppress(FileExistsError):
            folder.mkdir()
            shutil.copymode(model, folder)


def _link_or_copy(source: Path, target: Path, common: Path) -> None:
    make_like(target.parent, common / "objects")
    try:
        os.link(source, target)
    except FileExistsError:
        return
    except OSError:  # Another file system.
        draft = target.with_name(f"tmp_obj_{os.urandom(6).hex()}")  # A name that git's gc clears away.
        shutil.copy(source, draft)
        files.sync(draft)
        draft.rename(target)
