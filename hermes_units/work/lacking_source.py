"""Finds files that a run wrote and that look like source, but that its commit lacks."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath

from hermes_units.work import caches
from hermes_units.work.left_out import LeftOut
from hermes_units.work.snapshots import WorkSnapshot
from hermes_units.work.worktree import Worktree

_SOURCE = re.compile(
    r"""\.(pyi?|[cm]?[jt]sx?|vue|svelte|go|rs|rb|java|kts?|scala|cs|php|swift|[ch](pp|xx)?|cc|mm?|exs?|erl|hs|ml|lua|pl
    |dart|zig|R|jl|(ba|z)?sh|ps1|sql|proto|graphql|tf|s?css|html|j2|ya?ml|toml)$ | (^|/)(Makefile|Dockerfile)$""",
    re.VERBOSE,
)
# Tools fill these folders, and can fill them again.
_MADE_BY_TOOLS = re.compile(
    r"""(^|/)(\.[^/]+|node_modules|bower_components|vendor|v?env|site-packages|__pycache__|[^/]*\.egg-info|dist|_?build
    |cmake-build[^/]*|target|out|obj|_site|htmlcov|coverage|[^/]*-reports?|te?mp|generated)/
    | \.min\.\w+$ | _pb2\w*\.pyi?$ | \.pb\.\w+$ | (^|/)_version\.py$ | lock\.yaml$""",
    re.VERBOSE,
)
_ALWAYS_WORK = LeftOut.SET_ASIDE, LeftOut.DANGLING  # The worker has itself given these to git.
_MOST_FILES = 5000


def of(worktree: Worktree, snapshot: WorkSnapshot) -> list[str]:
    """Each with the reason. It is asked at the run's end, since the tree may be gone or on a node in the morning."""
    left_out = snapshot.all_left_out()
    baseline = worktree.baseline() if left_out else None
    return list(_find(worktree.tree, left_out, (baseline and baseline.taken_at) or 0))


def _find(tree: Path, left_out: Mapping[str, LeftOut], since: float) -> Iterator[str]:
    """A folder in `left_out` stands for those of its files that were written from `since` on."""
    for path, why in sorted(left_out.items()):
        if why in _ALWAYS_WORK:
            yield f"{path} ({why.text})"
        elif why is not LeftOut.CACHE:
            for each in islice(_files(tree, path, since), _MOST_FILES):
                if _SOURCE.search(each) and not _MADE_BY_TOOLS.search(each):
                    yield f"{each} ({why.text})"


def _files(tree: Path, path: str, since: float) -> Iterator[str]:
    if not (tree / path).is_dir() or (tree / path).is_symlink():
        yield path
        return
    for folder, folders, names in os.walk(tree / path):
        inside = PurePath(folder).relative_to(tree)
        if _MADE_BY_TOOLS.search(f"{inside}/") or caches.is_cache(folder):
            folders.clear()
            continue
        for name in sorted(names):
            with suppress(OSError):  # The folder can be listed, but not entered.
                if os.lstat(f"{folder}/{name}").st_ctime >= since:
                    yield str(inside / name)
