"""The layer that takes a confined run's writes to its home folder. It lies in the run's directory."""

import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path

from hermes_units.core.job import Spec
from hermes_units.core.text import some
from hermes_units.store import places
from hermes_units.store.stored_run import Run
from hermes_units.system import files, mounts

# Where there is no overlay, these start empty, since their tools fail on a read-only one.
_WRITTEN_BY_BUILDS = (
    *(".cache/pip", ".cache/uv", ".cache/pypoetry", ".cache/go-build", ".cache/ccache", ".cache/yarn"),
    *(".cache/node-gyp", ".cache/pnpm", ".npm", ".ccache", ".cargo/registry", ".cargo/git", ".cargo/.package-cache"),
    *(".cargo/.package-cache-mutate", ".cargo/.global-cache", "go/pkg", ".m2/repository", ".gradle/caches"),
    *(".gradle/daemon", ".gradle/native", ".local/share/pnpm/store"),
)
# What tools write in a home for their own sake.
_CACHES = (
    *(".cache", ".npm", ".ccache", ".cargo", ".rustup", "go/pkg", ".m2", ".gradle", ".nuget", ".dotnet", ".bun"),
    *(".yarn", ".node-gyp", ".conda", ".bundle", ".gem", ".config/go", ".config/configstore", ".local/state"),
    *(".local/share/pnpm", ".local/share/uv", ".local/share/virtualenv", ".lesshst", ".bash_history"),
    *(".python_history", ".wget-hsts", ".viminfo", "__pycache__", "node_modules"),
)
_CACHE_VARIABLES = {
    **dict.fromkeys(("XDG_CACHE_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache", "NPM_CONFIG_CACHE"), ("",)),
    **dict.fromkeys(("GOCACHE", "GOMODCACHE", "CCACHE_DIR", "CARGO_TARGET_DIR", "HF_HOME"), ("",)),
    "CARGO_HOME": ("registry", "git"),
    "GOPATH": ("pkg",),
}
# Claude Code rewrites this, so the overlay copies it, and it may hold an API key.
_NOT_KEPT = ".claude.json*"
_MOST_ENTRIES = 500  # Of one folder, each of which is a mount.
_MOST_LOOKED_AT = 20000
_LARGEST_COPY = 64 * files.MIB


def caches_outside(home: Path, env: Mapping[str, str]) -> list[Path]:
    """Lists the caches that a link or a variable has moved out of the home folder, and makes any that is missing."""
    paths = [home / name for name in _CACHES if os.path.islink(home / name)]
    for name, folders in _CACHE_VARIABLES.items():
        if os.path.isabs(env.get(name, "")):
            paths += [Path(env[name], folder) for folder in folders]
    found = []
    for path in dict.fromkeys(Path(os.path.realpath(path)) for path in paths):
        if not path.is_relative_to(home):
            with suppress(OSError):  # Its tool could not have used it either.
                path.mkdir(parents=True, exist_ok=True)
                found.append(path)
    return found


class HomeLayer:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.scratch = path / "scratch"  # What lasts for one attempt only.
        self._local = self.scratch / "local"  # A link to the place that stands in for `path` during an attempt.

    @staticmethod
    def of(spec: Spec) -> "HomeLayer":
        return HomeLayer(Run.of(spec).layer)

    def has_had_worker(self) -> bool:
        """Whether this attempt's worker has been let in."""
        return os.path.lexists(self.scratch / "worker")

    def note_worker(self) -> None:
        if not self.has_had_worker():
            files.write_atomic(self.scratch / "worker", b"", durable=True)

    def take_over(self, run: Run) -> None:
        """Moves here the layer of the attempts that a run continues."""
        while not self.path.exists() and run.spec and run.spec.continuation:
            run = run.sibling(run.spec.continuation.of)
            with suppress(FileNotFoundError):
                run.layer.rename(self.path)
        files.make_private_dirs(self.scratch)

    def make_local(self) -> None:
        """Copies the layer to a local disk until `finish`, if the work root is on NFS or in a container's overlay."""
        if self._local.is_dir() or mounts.can_take_overlay_writes(str(self.path)):
            return
        for parent in filter(mounts.can_take_overlay_writes, ("/var/tmp", "/tmp")):
            if os.access(parent, os.W_OK):
                local = Path(tempfile.mkdtemp(prefix="hermes-units-layer-", dir=parent))
                files.point_link(self._local, str(local))
                _copy(self.path, local)
                return

    def _bring_back(self) -> None:
        """Raises OSError, and then leaves the local copy."""
        local = Path(files.link_of(self._local))
        if not self._local.is_symlink() or not places.is_private(local):
            return
        files.remove_tree(local / "scratch")
        _copy(local, self.path)
        files.remove_tree(local)

    def folder(self, name: str) -> Path:
        top = self._local.readlink() if self._local.is_dir() else self.path
        files.make_private_dirs(top / name)
        return top / name

    def writes(self, *, overlay: bool) -> Path:
        """The folder for the writes. The kind without an overlay has mount points, which would hide files in one."""
        return self.folder("home" if overlay else "home-without-overlay")

    def overlay(self, real: Path, writes: Path) -> list[str]:
        """Returns bubblewrap's options for a folder that looks like `real`."""
        return ["--overlay-src", str(real), "--overlay", str(writes), str(self.folder(f"scratch/work-{writes.name}"))]

    def finish(self) -> str | None:
        """Deletes what was for this attempt only. Returns a warning if the layer holds more than caches."""
        try:
            self._bring_back()
        except OSError as error:
            return f"what it wrote in its home folder is only in {files.link_of(self._local)}: {error}"
        files.remove_tree(self.scratch)
        warning = None
        for folder in self.path.glob("home*"):
            for path in folder.glob(_NOT_KEPT):
                files.remove_tree(path)
            if written := some(sorted(islice(_results(folder), 100))):
                warning = f"it wrote {written} in its own copy of the home folder, which is {folder}"
        return warning


def entries_to_show(home: Path, writes: Path, left_out: Collection[Path]) -> Iterator[Path]:
    """For a home without an overlay, yields what to mount read-only, and copies the links among it."""
    private = {*left_out, *(home / name for name in _WRITTEN_BY_BUILDS)}
    on_the_way = {parent for path in private for parent in path.parents}
    folders = [home]
    for folder in folders:
        copy = writes / folder.relative_to(home)
        copy.mkdir(exist_ok=True)
        for path in (folder / name for name in sorted(files.names_in(folder))[:_MOST_ENTRIES]):
            if path.is_symlink():
                with suppress(FileExistsError):
                    (copy / path.name).symlink_to(path.readlink())
            elif path in on_the_way and path.is_dir():
                folders.append(path)
            elif path not in private and (path.is_dir() or path.is_file()):
                yield path


def cover_other_groups(home: Path, writes: Path) -> list[Path]:
    """Lets an overlay take writes below folders of another owner or group, which it cannot copy from in a sandbox.

    The first of them get a folder in the layer. It returns the build caches among them, which must start empty.
    """

    def is_foreign(path: Path) -> bool:
        with suppress(OSError):
            info = path.lstat()
            return (info.st_uid, info.st_gid) != (os.geteuid(), os.getegid()) and not stat.S_ISLNK(info.st_mode)
        return False

    caches = list(filter(is_foreign, (home / name for name in _WRITTEN_BY_BUILDS)))
    folders = [home]
    for folder in islice(folders, _MOST_ENTRIES):
        with suppress(OSError), os.scandir(folder) as entries:  # An earlier attempt may have deleted it.
            (writes / folder.relative_to(home)).mkdir(0o700, exist_ok=True)
            found = (Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False))
            folders += [path for path in islice(found, _MOST_ENTRIES) if is_foreign(path) and path not in caches]
    for cache in caches:
        with suppress(OSError):
            (writes / cache.relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
            if cache.is_file():
                (writes / cache.relative_to(home)).touch()
    return [cache for cache in caches if cache.is_dir()]


def put_link(writes: Path, relative: Path, target: Path) -> None:
    """Puts a link into the layer, where it hides what the real home has under that name."""
    for parent in reversed(relative.parents):
        if (writes / parent).is_symlink() or not (writes / parent).is_dir():  # An earlier attempt has deleted it.
            files.remove(writes / parent)
            (writes / parent).mkdir(0o700)
    if files.link_of(writes / relative) != str(target):
        files.remove_tree(writes / relative)
        (writes / relative).symlink_to(target)


def _copy(source: Path, target: Path) -> None:
    """Makes one layer like another, but for deletions, which cannot be copied, and for large caches. Raises OSError."""
    files.open_up(source)
    sizes = (os.lstat(f"{folder}/{name}").st_size for folder, _, names in os.walk(source) for name in names)
    is_large = any(total > _LARGEST_COPY for total in accumulate(size + 4096 for size in sizes))

    def left_out(folder: str, names: list[str]) -> list[str]:
        kinds = {name: stat.S_IFMT(os.lstat(f"{folder}/{name}").st_mode) for name in names}
        special = [name for name in names if kinds[name] not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)]
        in_home = Path(*Path(folder).relative_to(source).parts[1:])
        return special + [name for name in names if is_large and _is_cache(in_home / name)]

    for name in files.names_in(source):
        if name.startswith("home") or (name.startswith("cache") and not is_large):
            files.remove_tree(target / name)
            shutil.copytree(source / name, target / name, symlinks=True, ignore=left_out)


def _is_cache(relative: Path) -> bool:
    return relative.name in _CACHES or str(relative) in _CACHES


def _results(top: Path) -> Iterator[str]:
    """Yields the files that are no caches. An empty one may be a mount point, and a deleted one is a device."""
    for folder, folders, names in islice(os.walk(top), _MOST_LOOKED_AT):
        relative = Path(folder).relative_to(top)
        folders[:] = [name for name in folders if not _is_cache(relative / name)]
        for name in names:
            with suppress(OSError):
                info = os.lstat(f"{folder}/{name}")
                if stat.S_ISREG(info.st_mode) and info.st_size and not _is_cache(relative / name):
                    yield f"~/{relative / name}"
