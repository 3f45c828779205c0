"""The summary of a run, as summary.json and summary.env hold it."""

import re
import time
from typing import Any

from hermes_units.core import codec
from hermes_units.core.evidence import Evidence
from hermes_units.core.hooks import HookResult
from hermes_units.core.names import created_at
from hermes_units.core.outcomes import LIVE, Outcome, signal_name
from hermes_units.core.records import FORMAT, Activity, Moment, Snapshot, Spec, State
from hermes_units.core.text import valid_utf8

_FACTS = (
    *("stalled_after_quiet_seconds", "stall_threshold_seconds", "stall_phase", "stall_grace_seconds"),
    *("timeout_seconds", "timed_out_after_seconds", "timeout_phase"),
)


def timestamp(wall: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(wall)) + f".{int(wall % 1 * 1000):03}Z"


class Summary(codec.Record):
    """docs/reference.md describes each field."""

    format: int = FORMAT
    id: str
    name: str
    outcome: Outcome
    reason: str = ""
    rule: str | None = None
    exit_status: int | None = None
    rc: int | None = None
    signal: str | None = None
    killed: bool = False
    needed_sigkill: bool = False
    host: str = ""
    uid: int | None = None
    backend: str = ""
    unit: str | None = None
    unit_result: str | None = None
    command: list[str] = []
    repo: str = ""
    brief: dict[str, str] | None = None
    log: str = ""
    pid: int | None = None
    created_at: str | None = None
    started_at: str | None = None
    ended_at: str | None = None
    duration_s: float | None = None
    limits: dict[str, float | None] = {}
    phase: str | None = None
    quiet_s: float | None = None
    last_progress_source: str | None = None
    base: str | None = None
    changed_paths: int | None = None
    changed_files: list[str] = []
    diff: str | None = None
    worktree: dict[str, str] | None = None
    leftovers_killed: int | None = None
    cpu_s: float | None = None
    memory_peak_bytes: int | None = None
    oom_kills: int | None = None
    log_skipped_bytes: int = 0
    extended_s: float = 0.0
    watchdog_restarts: int = 0
    job: str | None = None
    pool: str = "default"
    batch: str | None = None
    labels: dict[str, str] = {}
    parent: str | None = None
    attempt: int = 1
    previous: str | None = None
    next_attempt: str | None = None
    hermes: dict[str, Any] | None = None
    cause: str | None = None
    facts: dict[str, float | str] = {}
    warnings: list[str] = []
    hooks: list[HookResult] = []
    timeline: list[Moment] = []
    activity: Activity | None = None
    evidence: list[Evidence] = []
    snapshot: Snapshot | None = None
    last_output: list[str] = []
    journal: list[str] | None = None

    @property
    def live(self) -> bool:
        return self.outcome in LIVE

    def hermes_number(self, key: str) -> float | None:
        value = (self.hermes or {}).get(key)
        return value if isinstance(value, int | float) and 0 <= value < 1e18 else None

    @property
    def tokens(self) -> int | None:
        counts = [self.hermes_number(key) for key in ("input_tokens", "output_tokens")]
        return None if counts == [None, None] else int(sum(count or 0 for count in counts))

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = codec.dump(self)
        data |= data.pop("facts")
        return {key: _utf8(value) for key, value in data.items() if value is not None or key not in ("hermes", "cause")}

    @staticmethod
    def from_json(data: object) -> "Summary":
        """Raises ValueError."""
        if not isinstance(data, dict):
            raise ValueError("not a summary")
        return codec.load(Summary, data | {"facts": {key: data[key] for key in _FACTS if key in data}})

    def to_env(self) -> bytes:
        values = {
            "name": self.name,
            "repo": self.repo,
            "pid": self.pid,
            "pgid": self.pid,  # The worker leads its own session.
            "rc": self.rc,
            "duration_s": round(self.duration_s or 0),
            "killed": int(self.killed),
            "reason": self.reason,
            "changed_paths": "?" if self.changed_paths is None else self.changed_paths,
            "log": self.log,
            "id": self.id,
            "outcome": self.outcome,
        }
        lines = (f"{key}={_shell_word('' if value is None else str(value))}\n" for key, value in values.items())
        return "".join(lines).encode(errors="surrogateescape")


def _shell_word(text: str) -> str:
    # `?` is no pattern in an assignment, and the baseline wrote it bare.
    if re.fullmatch(r"[\w@%+=:,./?-]*", text, re.ASCII):
        return text
    one_line = re.sub(r"[\x00-\x1f\x7f]", lambda match: ascii(match[0])[1:-1], text)
    return "'" + one_line.replace("'", "'\\''") + "'"


def _utf8(value: Any) -> Any:
    """Strict JSON readers reject the lone surrogates that stand for stray bytes."""
    if isinstance(value, str):
        return value if value.isascii() else valid_utf8(value)
    if isinstance(value, list):
        return [_utf8(item) for item in value]
    if isinstance(value, dict):
        return {_utf8(key): _utf8(item) for key, item in value.items()}
    return value


def summarise(spec: Spec, state: State, now: float | None) -> Summary:
    """All that the spec and the state tell. `now` is monotonic, and None once the run is over."""
    settings = spec.settings
    summary = Summary(
        id=spec.id,
        name=spec.name,
        outcome=Outcome.QUEUED if spec.queued and not state.launched else Outcome.RUNNING,
        host=spec.host,
        uid=spec.uid,
        backend=spec.backend,
        unit=spec.unit,
        command=spec.command,
        repo=spec.cwd,
        base=spec.base,
        brief={"path": settings.brief, "sha256": spec.brief_sha256} if spec.brief_sha256 else None,
        log=f"{spec.work_root}/{spec.name}/{spec.id}/worker.log",
        created_at=timestamp(created_at(spec.id)),
        limits={
            "timeout_s": settings.timeout + state.extended_s if settings.timeout else None,
            "idle_s": state.idle_limit or settings.idle or None,
            "kill_after_s": settings.kill_after,
            "memory_max_bytes": settings.memory_max or None,
        },
        job=spec.job,
        pool=settings.pool,
        batch=settings.batch or None,
        labels=dict(label.split("=", 1) for label in settings.label),
        parent=spec.parent,
        attempt=spec.attempt,
        previous=spec.previous,
        pid=state.pid,
        killed=state.killed,
        needed_sigkill=state.needed_sigkill,
        leftovers_killed=state.leftovers_killed,
        log_skipped_bytes=state.log_skipped_bytes,
        extended_s=state.extended_s,
        watchdog_restarts=state.watchdog_restarts,
        last_progress_source=state.last_source,
        hermes=state.hermes,
        cause=(state.hermes or {}).get("cause"),
        warnings=list(state.warnings),
        hooks=list(state.hooks),
        timeline=state.timeline,
        snapshot=state.snapshot,
        duration_s=state.duration_s,
    )
    if state.started is not None and state.started_at is not None:
        summary.started_at = timestamp(state.started_at)
        summary.phase = "verifying" if state.verifying else str(state.phase)
        summary.activity, summary.evidence = state.activity, list(state.evidence)
        if now is not None and state.duration_s is None:
            summary.duration_s = round(now - state.started, 3)
        if summary.duration_s is not None:
            until = state.snapshot.at_s if state.snapshot else summary.duration_s
            summary.quiet_s = round(max(state.started + until - (state.last_progress or state.started), 0), 3)
    if death := state.death:
        summary.rc, summary.signal = death.rc, signal_name(death.signal) if death.signal else None
        summary.unit_result, summary.cpu_s = death.unit_result, death.cpu_s
        summary.memory_peak_bytes, summary.oom_kills = death.memory_peak_bytes, death.oom_kills
    if verdict := state.verdict:
        summary.reason, summary.rule, summary.facts = verdict.reason, verdict.rule or None, verdict.facts or {}
        if now is None:
            summary.outcome, summary.exit_status = verdict.outcome, verdict.exit_status
        elif state.killed:
            summary.phase = "stopping"
    return summary
