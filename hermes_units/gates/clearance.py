"""The checks before a start: at submission, and again when a queued run's turn comes."""

import os
from collections.abc import Callable
from pathlib import Path

from hermes_units.core.errors import Refusal
from hermes_units.core.secrets import find_secrets
from hermes_units.gates import base
from hermes_units.store import sentinels
from hermes_units.store.launch import Launch, Runtime
from hermes_units.store.logbook import audit
from hermes_units.system.commands import bash

_WITHHELD = ("NOTIFY_SOCKET", "INVOCATION_ID", "JOURNAL_STREAM", "HERMES_KANBAN_TASK")
_WITHHELD_PREFIXES = ("WATCHDOG_", "LISTEN_")
# As git sets them for its hooks, these would lead a worker's git out of its worktree and into the caller's checkout.
_CALLERS_CHECKOUT = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def child_environment(env: dict[str, str]) -> dict[str, str]:
    """Without what would let a command speak for our unit, or think that it has one of its own."""
    return {k: v for k, v in env.items() if k not in _WITHHELD and not k.startswith(_WITHHELD_PREFIXES)}


def with_hermes_secrets(launch: Launch) -> Launch:
    from hermes_units.hermes import command, home

    argv = _hermes_argv(launch)
    secrets = find_secrets(home.dotenv(home.effective_home(argv, launch.env, Path(launch.spec.cwd))))
    return launch._replace(secrets=secrets | launch.secrets, query=command.query_of(argv))


def _hermes_argv(launch: Launch) -> list[str]:
    settings = launch.spec.settings
    return ["hermes", "chat", *settings.command] if settings.chat else settings.command


def sentinels_of(launch: Launch) -> list[Path]:
    paths = [Path(path) for path in launch.spec.sentinels]
    if launch.spec.hermes:
        from hermes_units.hermes import home

        paths += home.sentinel_paths(home.effective_home(_hermes_argv(launch), launch.env, Path(launch.spec.cwd)))
    return paths


def clear(
    launch: Launch,
    *,
    run_preflight: bool = True,
    echo: Callable[[bytes], object] | None = None,
    cancelled: Callable[[], bool] | None = None,
) -> Launch:
    """Raises Refusal, or gives the launch with the worker's final command and environment."""
    spec, settings = launch.spec, launch.spec.settings
    repo = Path(settings.repo)
    if not repo.is_dir():
        raise Refusal(f"repo directory not found: {repo}", "give an existing directory to --repo")
    if not os.access(repo, os.X_OK):
        raise Refusal(f"cannot enter the repo {repo}", "give this account access, or choose another --repo")
    launch = _as_given(launch)
    fixing_base = settings.worktree and not spec.base
    if fixing_base:
        launch = base.fix(launch)
    else:
        base.check(launch)
    checked = _check_symbols(launch, repo)
    symbol_warnings, launch = checked.warnings[len(launch.warnings) :], checked
    if spec.hermes:
        launch = _check_hermes(launch, repo, audited=spec.queued)
    if settings.preflight and run_preflight:
        from hermes_units.system import contained

        ended = contained.run(
            bash(settings.preflight),
            env=child_environment(launch.env),
            cwd=str(repo),
            timeout=settings.preflight_limit(),
            echo=echo,
            cancelled=cancelled,
        )
        if ended.problem:
            said = f" ({ended.last_line[-200:]})" if ended.last_line else ""
            raise Refusal(f"preflight failed: it {ended.problem}{said}", f"make `{settings.preflight}` pass in {repo}")
        # A preflight such as `git pull` is part of the submission.
        if fixing_base and (moved := base.fix(launch)).spec.base != launch.spec.base:
            still_true = [text for text in moved.warnings if text not in symbol_warnings]
            launch = _check_symbols(moved._replace(warnings=still_true), repo)
    return _finished(launch)


def clear_worktree(launch: Launch) -> Launch:
    """Check Hermes again once the worktree exists: a relative home, hook or query file is looked for there."""
    if not launch.spec.hermes:
        return launch
    launch = _finished(_check_hermes(_as_given(launch), Path(launch.spec.cwd), audited=True))
    try:
        Runtime.of(launch.spec).save(launch)
    except OSError as error:
        raise Refusal(f"cannot write to {launch.spec.runtime}: {error}", "make room there") from None
    return launch


def _as_given(launch: Launch) -> Launch:
    """With the command and environment that any worker gets, before Hermes's are adapted."""
    spec = launch.spec
    env = {"HERMES_APPROVAL_MODE": launch.env.get("HERMES_APPROVAL_MODE") or "never"}
    env = child_environment(launch.env) | env | {"PYTHONUNBUFFERED": "1", "HERMES_UNITS_RUN": spec.id}
    if "PWD" in env and os.path.realpath(env["PWD"]) != spec.cwd:
        env["PWD"] = spec.cwd
    if spec.settings.worktree:
        env = {name: value for name, value in env.items() if name not in _CALLERS_CHECKOUT}
    return launch._replace(argv=spec.settings.command, worker_env=env)


def _finished(launch: Launch) -> Launch:
    spec = launch.spec._replace(command=launch.masker().argv(launch.argv))
    return launch._replace(spec=spec, warnings=list(dict.fromkeys(launch.warnings)))


def _check_symbols(launch: Launch, repo: Path) -> Launch:
    if not launch.spec.settings.require_symbol and "`" not in (launch.brief or ""):
        return launch
    from hermes_units.gates.symbols import CommittedSources, Sources, quoted_identifiers

    spec, settings = launch.spec, launch.spec.settings
    excluded = [os.path.realpath(path) for path in (settings.brief, spec.work_root, *spec.own_files) if path]
    quoted = quoted_identifiers(launch.brief or "")
    searched = f"the commit {spec.base[:12]} of {repo}" if spec.base else str(repo)

    def matching(globs: list[str]) -> Sources:
        if spec.base:
            return CommittedSources(repo, launch.env, globs, excluded, spec.base)
        return Sources(repo, launch.env, globs, excluded)

    try:
        sources = matching(settings.symbol_glob)
        for symbol in sources.missing(settings.require_symbol) if settings.require_symbol else []:
            similar = sources.nearest(symbol)
            where = f" matching {' or '.join(settings.symbol_glob)}" if settings.symbol_glob else ""
            remedy = f"did you mean {' or '.join(similar)}?" if similar else "correct the brief or --require-symbol"
            if spec.base and not Sources(repo, launch.env, settings.symbol_glob, excluded).missing([symbol]):
                remedy = "commit it, since a worktree gets no uncommitted file and no submodule"
            raise Refusal(f"unknown symbol {symbol!r}: no source file{where} in {searched} has it", remedy)
        absent = matching([]).missing(quoted) if quoted else []
    except OSError as error:
        if settings.require_symbol or settings.strict_brief:
            raise Refusal(f"cannot search {repo}: {error}", "check the repo with `git status`") from None
        return launch._replace(warnings=[*launch.warnings, f"the names in the brief were not checked: {error}"])
    if not absent:
        return launch
    fact = f"the brief names {', '.join(absent)}, which no source file in {searched} has"
    if settings.strict_brief:
        raise Refusal(fact, "correct the brief, or leave out --strict-brief")
    return launch._replace(warnings=[*launch.warnings, fact])


def _check_hermes(launch: Launch, repo: Path, *, audited: bool) -> Launch:
    """`repo` stands in for a worktree that is yet to be made. `audited` says that overrides are on the record."""
    from hermes_units.hermes.chat import chat_command
    from hermes_units.hermes.prepare import prepare

    spec, settings = launch.spec, launch.spec.settings
    cache, argv = Path(spec.runtime, "hermes"), launch.argv
    if settings.chat:
        argv = chat_command(launch.brief or "", Runtime.of(spec).brief, argv, launch.worker_env, repo, cache)
    prepared = prepare(
        argv,
        launch.worker_env,
        repo,
        run_id=spec.id,
        timeout=settings.timeout or float("inf"),
        allow_skipped_hooks=settings.allow_skipped_hooks,
        cache=cache,
    )
    if not audited:
        for override in prepared.overrides:
            audit(Path(spec.work_root), launch.masker(), "skipped_hook_allowed", spec.id, detail=override)
    return launch._replace(
        argv=prepared.argv,
        worker_env=prepared.env,
        plan=prepared.plan._replace(cwd=spec.cwd)._asdict(),
        warnings=[*launch.warnings, *prepared.warnings],
    )


def check_pause(launch: Launch) -> None:
    sentinels.check(sentinels_of(launch))
