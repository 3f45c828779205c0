"""Makes a worktree known to the user's repository, and unknown again, each in one step.

git's own commands take several. A `git gc` or `log --all` fails on a worktree that is half added, and a gc makes a
removal fail.
"""

import glob
import os
from contextlib import suppress
from pathlib import Path

from hermes_units.system import files
from hermes_units.system.git import Git
from hermes_units.work import private_repo
from hermes_units.work.worktree import Worktree

_FOLDER = "worktrees"


def add(worktree: Worktree, user: Git, start: str) -> None:
    """Makes the branch, and an empty linked worktree on it. Raises OSError.

    git gets a view of the repository in which `worktrees` is another folder, and its work is then moved into place.
    """
    common, view = private_repo.common_dir(user), worktree.home / "view"
    aside, place = _aside(worktree, common), common / _FOLDER / worktree.id
    user = user.using("core.logAllRefUpdates=true", "worktree.useRelativePaths=false")
    user.run("branch", worktree.branch, start)
    aside.mkdir()
    view.mkdir()
    for name, target in ({name: common / name for name in os.listdir(common)} | {_FOLDER: aside}).items():
        (view / name).symlink_to(target)
    tree = str(worktree.tree)
    user.using(GIT_COMMON_DIR=view).run("worktree", "add", "--quiet", "--no-checkout", tree, worktree.branch)
    worktree.link(place)
    private_repo.make_like(place.parent, common / "objects")
    (aside / worktree.id).rename(place)
    aside.rmdir()
    files.remove_tree(view)


def remove(worktree: Worktree, user: Git) -> None:
    """Raises OSError."""
    common = private_repo.common_dir(user)
    aside = _aside(worktree, common)
    files.remove_tree(aside)
    for place in list(common.glob(f"{_FOLDER}/{glob.escape(worktree.id)}*")):  # git numbers a name that is taken.
        if _is_of(place, worktree.tree):
            with suppress(FileNotFoundError):  # The user's gc has pruned it.
                place.rename(aside)
            files.remove_tree(aside)


def _is_of(place: Path, tree: Path) -> bool:
    """False if the user has moved the worktree. A power cut can leave it without a path."""
    try:
        named = os.fsdecode(files.read_bytes(place / "gitdir")).removesuffix("\n")
    except FileNotFoundError:
        return True
    return not named or os.path.realpath(place / named) == os.path.realpath(tree / ".git")


def _aside(worktree: Worktree, common: Path) -> Path:
    """It is beside `worktrees`, since git's files in there name the repository as `../..`."""
    return common / f"hermes-{worktree.id}"
