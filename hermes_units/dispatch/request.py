"""Turns settings and the caller's surroundings into a launch."""

import logging
import os
import re
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hermes_units.backends.choice import choose
from hermes_units.core import names
from hermes_units.core.errors import Refusal, Unavailable
from hermes_units.core.phases import Source
from hermes_units.core.records import Spec
from hermes_units.core.settings import DECLARED, Settings
from hermes_units.dispatch import environment
from hermes_units.dispatch.config import read_text
from hermes_units.gates import clearance
from hermes_units.store import code, places, sentinels
from hermes_units.store.launch import Launch
from hermes_units.store.workroot import WorkRoot
from hermes_units.system import accounts, files, inherited, procs
from hermes_units.system.git import find_top

log = logging.getLogger(__name__)

_INVISIBLE = "\ufeff\u200b\u200c\u200d\u2060\0"
_HERMES_TURN = r"(?<![\w-])hermes +(-p +\S+ +)?(chat|-z)\b"


class Request(NamedTuple):
    settings: Settings
    env: dict[str, str]
    job: str | None = None
    detach: bool = False
    brief: str | None = None  # A stored brief, in place of the file's present text.


def gather(settings: Settings, *, job: str | None, detach: bool, brief: str | None = None) -> Request:
    """With --uid, this process goes on as that account, so that nothing of the account's is ever read as root."""
    caller = procs.original_environment()
    account = accounts.find(settings.uid) if settings.uid else None
    if account and account.pw_uid == os.geteuid():
        account, settings = None, settings.changed(uid="")
    if account:
        if os.geteuid():
            raise Refusal("only root can use --uid", "leave it out, or use sudo")
        if settings.scope or settings.retries:
            raise Refusal("--uid cannot be combined with --scope or --retries", "run the command as that account")
        lent = places.lent_runtime(account.pw_uid)
        if not lent.exists():
            lent.parent.mkdir(exist_ok=True)
            lent.parent.chmod(0o755)
            lent.mkdir(0o700, exist_ok=True)
        os.chown(lent, account.pw_uid, account.pw_gid)
        accounts.become(account)
        os.environ["HOME"] = account.pw_dir
        os.environ.pop("XDG_STATE_HOME", None)
    base = environment.for_account(account, caller) if account else caller
    return Request(settings, base | environment.additions(settings, caller), job, detach, brief)


def _is_hermes(settings: Settings) -> bool:
    if settings.chat or settings.worker != "auto":
        return settings.worker == "hermes" or (settings.chat and settings.worker == "auto")
    if not any("hermes" in word for word in settings.command):
        return False
    from hermes_units.hermes.command import is_hermes

    return is_hermes(settings.command)


def _hidden_hermes(spec: Spec) -> list[str]:
    """A warning, since a healthy Hermes is silent for longer than a generic worker may be."""
    line = " ".join(spec.settings.command)
    if spec.hermes or spec.settings.worker != "auto" or "hermes-units " in line:
        return []
    # A profile's alias has a name of its own.
    if " chat -Q" not in line and not ("hermes " in line and re.search(_HERMES_TURN, line)):
        return []
    return [
        "this seems to start Hermes, but is watched as a generic worker and may be ended while it works in silence; "
        "give --worker hermes or, behind sudo, ssh or docker, --worker generic and a long --idle"
    ]


def _asked_for(settings: Settings, key: str) -> bool:
    """For this very run. In a config file, a setting is only a default for the runs that can have it."""
    origin = settings.origins.get(key, "").partition(", line")[0]
    return bool(getattr(settings, key) and origin) and Path(origin) not in places.config_files()


def _check_options(request: Request, hermes: bool) -> None:
    settings = request.settings
    if not settings.command and not settings.chat:
        raise Refusal("no worker command given", "put it after --, as in `hermes-units run -- make test`")
    if settings.chat and not (settings.brief and hermes):
        raise Refusal("chat needs a brief and a Hermes worker", "give --brief FILE, and no --worker generic")
    queues = settings.retries or _asked_for(settings, "max_concurrent") or _asked_for(settings, "lock_repo")
    if settings.scope and (request.detach or queues):
        raise Refusal("--scope makes the worker our child, so it cannot detach or queue", "leave one of them out")
    if not settings.progress:
        raise Refusal("no source of progress is chosen", "name one in --progress, or give --idle 0")
    if settings.progress == [Source.PROGRESS_FILE] and not settings.progress_file:
        raise Refusal("--progress progress-file has no file to watch", "give --progress-file")
    if settings.progress == [Source.HERMES] and not hermes:
        raise Refusal("--progress hermes needs a Hermes worker", "give --worker hermes if this command wraps one")
    for key in ("max_api_calls", "max_tokens", "max_cost"):
        if _asked_for(settings, key) and not hermes:
            fact = f"{DECLARED[key].flag} can be enforced only on a Hermes worker"
            raise Refusal(fact, "give --worker hermes if this command wraps one")


def _read_brief(request: Request) -> str | None:
    if not (path := request.settings.brief):
        return None
    if request.brief is not None:
        return request.brief
    try:
        text = read_text(Path(path), "brief", 16 * files.MIB)
    except Refusal as refusal:
        # Under `run` the brief is only checked, and the worker may well understand its encoding.
        if request.settings.chat or "UTF-8" not in refusal.fact:
            raise
        text = files.read_bytes(Path(path)).decode(errors="surrogateescape")
    if not text.translate(dict.fromkeys(map(ord, _INVISIBLE))).strip():
        raise Refusal(f"brief is empty or only whitespace: {path}", "write the task in it")
    return text


def _own_files() -> list[str]:
    found = []
    for fd in (1, 2):
        try:
            if stat.S_ISREG(os.fstat(fd).st_mode):
                found.append(os.readlink(f"/proc/self/fd/{fd}"))
        except OSError as error:
            log.debug("cannot tell where descriptor %d leads: %s", fd, error)
    return found


def _digest(path: str, brief: str, stored: bool) -> str:
    import hashlib

    return hashlib.sha256(brief.encode(errors="surrogateescape") if stored else Path(path).read_bytes()).hexdigest()


def draft(request: Request) -> Launch:
    """Enough of a launch to log a refusal with and to ask the pause about. It checks nothing."""
    settings, now = request.settings, time.time()
    name = settings.name or request.job or f"{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}"
    origin = "/"
    with suppress(FileNotFoundError):
        origin = os.getcwd()
    repo = os.path.realpath(settings.repo or origin)
    parent = request.env.get("HERMES_UNITS_RUN", "")
    spec = Spec(
        id=names.new_id(name, now, os.urandom(4)),
        name=name,
        work_root=str(WorkRoot.of(settings).path),
        runtime="",
        code="",
        backend="",
        manager=None,
        host=os.uname().nodename,
        boot_id=procs.boot_id(),
        uid=os.geteuid(),
        given=settings.given | {"name": name, "repo": repo},
        hermes=_is_hermes(settings),
        cwd=repo,
        origin=origin,
        tree=str(find_top(Path(repo)) or repo),
        own_files=_own_files(),
        sentinels=list(map(str, sentinels.ours())),
        command=[],
        job=request.job,
        parent=parent if names.is_id(parent) else None,
        detached=request.detach,
    )
    launch = Launch.of(spec, request.env, inherited.callers_umask(), None)
    return clearance.with_hermes_secrets(launch) if spec.hermes else launch


def complete(request: Request, launch: Launch) -> Launch:
    """Raises Refusal."""
    spec, settings = launch.spec, request.settings
    _check_options(request, spec.hermes)
    if not settings.repo and not os.path.samefile(".", spec.origin):
        raise Refusal("the current directory no longer exists", "change to one that does, or give --repo")
    try:
        names.check_name(spec.name)
    except ValueError as error:
        raise Refusal(f"{spec.name!r} cannot be a run's name", f"give --name; {error}") from None
    choice = choose(settings, [spec.work_root] if settings.scope else [spec.work_root, spec.cwd])
    brief = _read_brief(request)
    runtime = places.runtime(outlast_logout=not choice.manager)
    try:
        copy = code.snapshot(runtime)
    except OSError as error:
        raise Unavailable(f"cannot write to {runtime}: {error}", "make room there") from None
    code.pin(copy)
    spec = spec._replace(
        runtime=str(runtime),
        code=str(copy),
        backend=choice.backend,
        manager=choice.manager,
        brief_sha256=_digest(settings.brief, brief, request.brief is not None) if brief else None,
        relay=None if request.detach else spec.id,
    )
    if settings.worktree and os.path.isdir(spec.cwd):
        from hermes_units.gates import worktree

        tree, cwd = worktree.place(Path(spec.work_root).resolve(), spec.id, Path(spec.cwd))
        spec = spec._replace(tree=str(tree), cwd=str(cwd))
    return launch._replace(spec=spec, brief=brief, warnings=[*choice.warnings, *_hidden_hermes(spec)])
