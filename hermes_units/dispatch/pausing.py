"""Engages and lifts sentinels, and deals with the runs and queues behind them."""

import errno
import json
import logging
import os
import pwd
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from hermes_units.agents.hermes import home as homes
from hermes_units.cluster.home import remote_control
from hermes_units.core.errors import Refusal, Unavailable
from hermes_units.core.outcomes import Outcome
from hermes_units.core.settings import Settings
from hermes_units.dispatch import environment, handles, layers, taking_up
from hermes_units.queue import pools, service_link
from hermes_units.store import places, run_log, sentinels
from hermes_units.store.stored_run import Run
from hermes_units.store.view import view
from hermes_units.store.workroot import WorkRoot, visible_roots
from hermes_units.system import accounts, files, journal, procs

log = logging.getLogger(__name__)

_LONGEST_REASON = 2000


class Caller(NamedTuple):
    """What the next run from this shell would meet."""

    settings: Settings
    env: dict[str, str]
    home: homes.Home
    cwd: Path
    problem: Refusal | None

    @property
    def agent_env(self) -> dict[str, str]:
        """The environment in which an agent would use the profile that was asked about."""
        return self.env | ({"HERMES_HOME": str(self.home.path)} if self.home.path.parent.name == "profiles" else {})

    def gate(self) -> list[Path]:
        return [*sentinels.ours(), *homes.sentinel_paths(self.home)]

    def is_shared(self, path: Path) -> bool:
        """Whether other Hermes homes than this one honour the sentinel."""
        root = self.home.root
        is_roots = os.path.realpath(path.parent) == os.path.realpath(root)
        return is_roots and (len(homes.sentinel_paths(self.home)) > 1 or bool(homes.profiles(root)))


def look_around(work_root: str | None = None, profile: str | None = None, job: str | None = None) -> Caller:
    """Finds out what the next run from this shell would meet.

    A broken config must not stand between anybody and the emergency stop, so it is only noted.
    """
    env, problem = procs.original_environment(), None
    try:
        settings = layers.load({"work_root": work_root}, layers.find_job(job) if job else None)
        env |= environment.additions(settings, env)
    except Refusal as refusal:
        given = layers.flag_layer({"work_root": work_root or os.environ.get("HERMES_WORK_ROOT") or None})
        settings, problem = layers.merge([given]), refusal
    cwd = Path("/")
    with suppress(FileNotFoundError):  # The current directory has been removed.
        cwd = Path(settings.repo or os.getcwd())
    home = homes.effective_home(["hermes", *(["-p", profile] if profile else []), "chat"], env, cwd)
    if profile and profile.lower() != "default" and (home.path.name != profile.lower() or not os.path.isdir(home.path)):
        known = ", ".join(["default", *(path.name for path in homes.profiles(home.root))])
        raise Refusal(f"{home.root} has no profile {profile!r}", f"choose from {known}")
    return Caller(settings, env, home, cwd, problem)


@contextmanager
def _as_owner_of(path: Path) -> Iterator[None]:
    """Acts as the owner of a path.

    In another account's Hermes home, root has that account's rights, and leaves files that it can remove.
    """
    uid = os.geteuid()
    if uid == 0:
        try:
            uid = pwd.getpwuid(next(each for each in path.parents if each.exists()).stat().st_uid).pw_uid
        except (OSError, KeyError) as error:
            log.debug("cannot tell who owns %s: %s", path, error)
    with accounts.acting_as(uid):
        yield


def engage(path: Path, reason: str | None) -> bool:
    """Writes a pause file.

    False if it was engaged already; the first reason then stays. One that would expire is replaced.
    """
    found = sentinels.inspect(path)
    if found and not found.unchecked and not found.expires_at:
        return False
    reason = reason[:_LONGEST_REASON] if reason else None
    body = json.dumps({"engaged_at": datetime.now(UTC).isoformat(), "reason": reason}, indent=2).encode() + b"\n"
    try:
        with _as_owner_of(path):
            if path == sentinels.HOST:
                places.HOST_STATE.mkdir(exist_ok=True)
                places.HOST_STATE.chmod(places.HOST_STATE.stat().st_mode | 0o011)
            files.make_private_dirs(path.parent)
            try:
                files.write_atomic(path, body, durable=True, mode=0o644)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                # A full disk is a likely emergency, and an empty file needs no block.
                files.remove(path)
                path.touch(0o644)
    except OSError as error:
        state = "held for now, but the pause is not recorded" if sentinels.inspect(path) else "NOT paused"
        raise Unavailable(f"{state}: cannot write {path}: {error.strerror}", "mend that, and pause again") from None
    _log("Paused", path, reason)
    return True


def lift(path: Path) -> bool:
    """Removes a file, a link or an empty directory. False if there was nothing. Raises OSError."""
    try:
        with _as_owner_of(path):
            try:
                path.unlink()
            except IsADirectoryError:
                path.rmdir()
    except OSError:
        if sentinels.inspect(path):
            raise
        return False
    _log("Lifted", path, None)
    return True


def _log(verb: str, path: Path, reason: str | None) -> None:
    message = f"{verb} {path} by {accounts.name_of(os.getuid())}" + (f": {reason}" if reason else "")
    run_log.announce(message, journal.NOTICE, HERMES_PAUSE=verb.lower(), HERMES_SENTINEL=path)


def running_behind(path: Path, settings: Settings) -> list[Run]:
    """The running runs that this sentinel would have held, in every work root: a pause knows none."""
    roots = {os.path.realpath(root.path): root for each in (Settings({}), settings) for root in visible_roots(each)}
    handles.update_all(roots.values())
    runs = (run for root in roots.values() for run in root.live())
    return [run for run in runs if view(run).outcome is Outcome.RUNNING and _honours(run, path)]


def _honours(run: Run, path: Path) -> bool:
    if path == sentinels.HOST:
        return True
    with run.as_owner():
        if not run.spec:
            return False
        launch = run.runtime.load() if run.uid == os.geteuid() else None
        theirs = launch.sentinels if launch else map(Path, run.spec.sentinels)
        return place_of(path) in map(place_of, theirs)


def place_of(path: Path) -> Path:
    """One name for a sentinel that linked directories give several."""
    return Path(os.path.realpath(path.parent), path.name)


def release_queues(roots: Iterable[WorkRoot]) -> list[str]:
    """Closes the breakers, and takes up what has waited since a reboot. Returns the pools whose breaker had tripped."""
    reset = []
    for root in roots:
        reset += [pool.name for pool in pools.pools_in(root.path) if pool.reset_breaker()]
        reset += remote_control.reset_breakers(root.path)
        try:
            taking_up.take_up(root.path)
        except Unavailable as error:
            log.warning("%s", error)
        handles.update_all([root])
        service_link.wake(root.path)
    return reset
