"""Tells the folders that a tool has filled, and can fill again. They are no work, whether or not git ignores them."""

import os
from collections.abc import Callable, Sequence
from functools import cache, cached_property

from hermes_units.system.git import Git, each_path

BYTECODE = "__pycache__"
# A folder goes by what its tool leaves in it, since a test's input may have the same name.
_MARKS = "CACHEDIR.TAG", ".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"
# A virtualenv can be made in a folder that has source too.
_OF_A_VIRTUALENV = "bin", "etc", "include", "lib", "lib64", "share", "pyvenv.cfg", ".gitignore"


def is_cache(path: str) -> bool:
    folder, name = os.path.split(path)
    if name == BYTECODE:
        return True
    if name in _OF_A_VIRTUALENV and all(os.path.lexists(f"{folder}/{each}") for each in ("pyvenv.cfg", "bin/activate")):
        return True
    return os.path.isdir(path) and any(os.path.lexists(f"{path}/{mark}") for mark in _MARKS)


class Caches:
    """Those in a checkout. Its methods take paths from the top, and raise OSError."""

    def __init__(self, top: str, git: Git, bases: Sequence[str], is_wanted: Callable[[str], bool]) -> None:
        """One that a base has is part of the project, and so is a path that `is_wanted`."""
        self._top, self._git, self._bases, self._is_wanted = top, git, bases, is_wanted
        self._around_folder = cache(self.around)

    def keeping_out(self, path: str) -> str | None:
        """The cache that keeps a path out of a commit."""
        found = self.around(path)
        return None if found and self._is_wanted(path) else found

    def around(self, path: str) -> str | None:
        """The cache that a path is, or is in."""
        folder = os.path.dirname(path)
        if outer := folder and self._around_folder(folder):
            return outer
        return path if is_cache(f"{self._top}/{path}") and path not in self._in_bases else None

    @cached_property
    def _in_bases(self) -> set[str]:
        listings = (self._git.run("ls-tree", "-rtz", "--full-tree", "--name-only", base) for base in self._bases)
        return {path for listing in listings for path in each_path(listing)}
