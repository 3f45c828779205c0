"""A private copy of this package for runs to execute, so that no upgrade or removal changes code under them."""

import fcntl
import os
import shutil
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from hermes_units.system.files import key_of, make_private_dirs, mutex, remove_tree

_PACKAGE = Path(__file__).parents[1]
_PURE_PYTHON = ("sdnotify",)


@cache  # pin() would change the answer.
def _libraries() -> list[Path]:
    """The libraries to copy with our code.

    Removing the package may remove them. A wheel keeps its C libraries in NAME.libs.
    """
    specs = (find_spec(name) for name in ("pystemd", "sdnotify", "yaml"))
    folders = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    return [*folders, *filter(Path.is_dir, (folder.with_suffix(".libs") for folder in folders))]


def _fingerprint(python: str, paths: bytes, libraries: list[Path]) -> str:
    """A key that changes whenever Python's path, our source or one of the libraries does."""
    stamps = [python, str(_PACKAGE), *(f"{library} {library.stat().st_ctime_ns}" for library in libraries)]
    for _, folders, files, fd in os.fwalk(f"{_PACKAGE}/"):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for name in files:
            if name.endswith(".py"):
                info = os.stat(name, dir_fd=fd)
                stamps.append(f"{name} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}")
    return key_of("\n".join(sorted(stamps)) + os.fsdecode(paths))


def snapshot(runtime: Path) -> Path:
    """Returns the directory of a copy of this package that outlasts an upgrade, and makes it if need be.

    There is one for each installed version. Its paths are plain enough for unit properties.
    """
    python = os.path.realpath(sys.executable or "/proc/self/exe")  # Python does not know it without a PATH.
    paths = b"\0".join(dict.fromkeys(bytes(library.parent) for library in (*_libraries(), _PACKAGE)))
    # Debian mounts /run noexec, and no C library loads from there.
    noexec = os.statvfs(runtime).f_flag & os.ST_NOEXEC
    libraries = [library for library in _libraries() if not noexec or library.name in _PURE_PYTHON]
    while True:
        fingerprint = _fingerprint(python, paths, libraries)
        code = runtime / "code" / fingerprint
        if not _is_whole(code):
            _copy(code, python, paths, libraries)
        with suppress(FileNotFoundError):  # An upgrade came in between.
            os.utime(code)  # Keeps gc away.
            return code


def _copy(code: Path, python: str, paths: bytes, libraries: list[Path]) -> None:
    """Copies the package and its libraries, unless the installed files change on the way."""
    draft = code.with_name(f".{os.urandom(4).hex()}")
    try:
        make_private_dirs(draft)
        for package in (_PACKAGE, *libraries):
            shutil.copytree(package, draft / package.name)
        (draft / "python").symlink_to(python)
        (draft / "paths").write_bytes(paths)
        contents = []
        for directory, _, names in os.walk(draft):
            os.chmod(directory, 0o700)
            if not directory.endswith("__pycache__"):
                contents += [os.path.relpath(f"{directory}/{name}", draft) for name in names]
        (draft / "contents").write_text("\n".join(contents))
        with mutex(code.parent):
            if not _is_whole(code) and _fingerprint(python, paths, libraries) == code.name:
                remove_tree(code)
                draft.rename(code)
    except OSError:
        if not _is_whole(code) and _fingerprint(python, paths, libraries) == code.name:
            raise
    finally:
        remove_tree(draft)


def _is_whole(code: Path) -> bool:
    """Whether a copy has all its files. In /tmp, a cleaner may have taken those that seemed unused."""
    try:
        contents = (code / "contents").read_text().splitlines()
    except FileNotFoundError:
        return False
    return all(os.access(f"{code}/{name}", os.F_OK) for name in contents)


@cache
def pin(code: Path) -> None:
    """Makes this process's later imports come from the copy too."""
    if str(code) not in sys.path:
        sys.path.insert(0, str(code))
    fcntl.flock(os.open(code, os.O_RDONLY | os.O_DIRECTORY), fcntl.LOCK_SH)  # Keeps gc away until we exit.
    sys.meta_path.insert(0, _CopyFinder(code))


class _CopyFinder:
    """Finds our modules in a copy, or else where they are installed, as the copy goes when a user manager stops."""

    def __init__(self, code: Path) -> None:
        self._roots = code, _PACKAGE.parent

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        parents = name.split(".")[:-1]
        if parents[:1] != [_PACKAGE.name]:
            return None
        return PathFinder.find_spec(name, [str(root.joinpath(*parents)) for root in self._roots])


def running_copy() -> str:
    """Returns the copy from which this process runs, if it was started by `command`."""
    return str(_PACKAGE.parent)


def command(code: str, script: str, *args: str) -> list[str]:
    return [f"{code}/python", "-I", "-S", "-Xutf8", f"{code}/{_PACKAGE.name}/{script}.py", *args]
