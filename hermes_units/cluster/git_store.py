"""The git repository that carries tasks out and results back. docs/cluster.md lists its refs.

A small document is the message of an empty commit, so that one command lists thousands. Methods raise OSError.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hermes_units.core import codec
from hermes_units.core.git_output import telling_line
from hermes_units.system import accounts, files, git_locks, procs
from hermes_units.system.git import Git, join_lines

OBJECT_FORMAT = "--object-format=sha1"  # That of the store, whatever this git's default is.
QUICK = 30.0
SLOW = 3600.0  # For a repository's history, or a run's work.
_SETTINGS = (
    *("gc.auto=0", "maintenance.auto=false", "core.hooksPath=/dev/null"),
    *("push.negotiate=false", "push.pushOption=", "push.recurseSubmodules=no"),
)
_READ_AT_ONCE = 128 * files.MIB


class Ref(NamedTuple):
    commit: str
    text: str  # Its document.


class Draft(NamedTuple):
    """A commit that is to be made."""

    document: object
    files: Mapping[str, bytes] = {}


def full_name(name: str) -> str:
    """A ref's name within this account's part of the store.

    Slurm makes sure that an account's number is the same on all hosts.
    """
    return f"refs/hermes/{os.geteuid()}/{name}"


def git_in(directory: Path, timeout: float = QUICK) -> Git:
    """A git that asks no question and starts nothing in the background."""
    git = Git(directory, {"HOME": str(accounts.home())} | procs.original_environment(), timeout)
    git.env["GIT_TERMINAL_PROMPT"] = "0"
    first = int(git.env.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate((each.split("=") for each in _SETTINGS), first):
        git.env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    git.env["GIT_CONFIG_COUNT"] = str(first + len(_SETTINGS))
    return git


def fetch_into(git: Git, url: str, refspecs: Iterable[str], *options: str) -> None:
    # Despite --no-tags, fetch.pruneTags would replace the repository's tags by those at the URL.
    plain = "--quiet", "--no-tags", "--no-prune-tags", "--no-write-fetch-head", "--no-recurse-submodules"
    git.run("fetch", *plain, *options, "--stdin", "--", url, stdin=join_lines(refspecs))


def borrow(git_dir: Path, object_folders: Iterable[Path]) -> None:
    """Lets a repository read the objects of others, with no copy."""
    files.write_atomic(git_dir / "objects/info/alternates", b"".join(bytes(each) + b"\n" for each in object_folders))


class Store:
    """The store, as seen through a bare repository on this host. Only one process may use that at a time."""

    def __init__(self, url: str, local: Path) -> None:
        self.url, self.local = url, local
        self.git = git_in(local)
        self.git.env["GIT_DIR"] = str(local)
        if not (local / "HEAD").exists():
            files.make_private_dirs(local)
            self.git.run("init", "--quiet", "--bare", "--template=", OBJECT_FORMAT)
        git_locks.remove_all(local)

    @staticmethod
    @contextmanager
    def scratch(url: str, within: Path) -> Iterator["Store"]:
        """The store through a temporary repository. `within` is on a disk, since records can be large."""
        files.make_private_dirs(within)
        with tempfile.TemporaryDirectory(prefix=".scratch-", dir=within, ignore_cleanup_errors=True) as folder:
            yield Store(url, Path(folder))

    def fetch(self, *prefixes: str, timeout: float = QUICK) -> dict[str, Ref]:
        """The refs whose names start so, as they are now. Unlike an exact name, a prefix may match nothing."""
        self.git.timeout = timeout
        patterns = [full_name(prefix) + "*" for prefix in prefixes]
        fetch_into(self.git, self.url, (f"+{each}:{each}" for each in patterns), "--prune")
        return self.known(*prefixes)

    def known(self, *prefixes: str) -> dict[str, Ref]:
        """The refs whose names start so, as of the last fetch."""
        listing = self.git.run("for-each-ref", "--format=%(refname) %(objectname) %(contents:subject)", full_name(""))
        rows = (line.split(" ", 2) for line in listing.decode(errors="replace").split("\n") if line)
        found = ((name.removeprefix(full_name("")), Ref(commit, text)) for name, commit, text in rows)
        return {name: ref for name, ref in found if name.startswith(prefixes)}

    def commit(self, drafts: Sequence[Draft]) -> list[str]:
        def data(content: bytes) -> bytes:
            return b"data %d\n%b\n" % (len(content), content)

        stream = []
        for mark, draft in enumerate(drafts, 1):
            stream.append(b"reset refs/draft\ncommit refs/draft\nmark :%d\n" % mark)
            # No two may be alike: git takes a push of what is there already for a success, whatever the lease.
            stream.append(b"committer hermes-units <%b> %d +0000\n" % (os.urandom(8).hex().encode(), time.time()))
            stream.append(data(json.dumps(codec.dump(draft.document)).encode()))
            stream += (b"M 100644 inline %b\n%b" % (path.encode(), data(body)) for path, body in draft.files.items())
            stream.append(b"\nget-mark :%d\n" % mark)
        self.git.timeout = SLOW
        return self.git.run("fast-import", "--quiet", "--force", stdin=b"".join(stream)).decode().split()

    def push(
        self, updates: Mapping[str, str], expected: Mapping[str, str], *, atomic: bool = True, timeout: float = QUICK
    ) -> dict[str, str]:
        """Sets refs, or deletes them with "". Gives those that were refused, and why.

        A ref in `expected` is changed only if it has that value, where "" means that it must not exist.
        """
        leases = [f"--force-with-lease={full_name(name)}:{commit}" for name, commit in expected.items()]
        specs = [f"{'' if name in expected else '+'}{commit}:{full_name(name)}" for name, commit in updates.items()]
        options = (
            "--porcelain",
            "--no-verify",
            "--no-follow-tags",
            "--no-signed",
            "--atomic" if atomic else "--no-atomic",
        )
        self.git.timeout = timeout
        reply = self.git.reply("push", *options, *leases, "--", self.url, *specs, nothing=1)
        said, complaint = reply.stdout.decode(errors="replace"), telling_line(reply.stderr.decode(errors="replace"))
        # A ref that git does not mention has not been set either.
        refused = dict.fromkeys(updates, complaint or "no answer")
        for flag, spec, why in (line.split("\t") for line in said.splitlines() if line.count("\t") == 2):
            name = spec.partition(":")[2].removeprefix(full_name(""))
            if flag == "!":
                refused[name] = f"{why}: {complaint}" if why.startswith("[remote") and complaint else why
            else:
                refused.pop(name, None)
        return refused

    def try_writing(self) -> None:
        name = f"trial/{os.urandom(8).hex()}"
        for commit in (*self.commit([Draft(name)]), ""):
            refused = self.push({name: commit}, {})
            if refused:
                raise OSError(f"the store refuses a push: {refused[name]}")

    def read(self, paths: Sequence[str], limit: int) -> Iterator[bytes | None]:
        """The content of each COMMIT:PATH, or None where there is no file of at most `limit` bytes."""
        self.git.timeout = SLOW
        rows = [
            line.split() for line in self.git.run("cat-file", "--batch-check", stdin=join_lines(paths)).splitlines()
        ]
        chunk: list[tuple[bytes, int] | None] = []
        room = _READ_AT_ONCE
        for row in rows:
            if row[1] != b"blob" or int(row[2]) > limit:
                chunk.append(None)
                continue
            chunk.append((row[0], int(row[2])))
            room -= int(row[2])
            if room < 0:
                yield from self._blobs(chunk)
                chunk, room = [], _READ_AT_ONCE
        yield from self._blobs(chunk)

    def _blobs(self, blobs: Sequence[tuple[bytes, int] | None]) -> Iterator[bytes | None]:
        asked = b"".join(blob[0] + b"\n" for blob in blobs if blob)
        output, end = self.git.run("cat-file", "--batch", stdin=asked) if asked else b"", -1
        for blob in blobs:
            if blob:
                start = output.index(b"\n", end + 1) + 1
                end = start + blob[1]
            yield output[start:end] if blob else None
