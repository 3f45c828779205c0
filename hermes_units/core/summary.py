"""The summary of a run, as summary.json and summary.env hold it."""

import re
import time
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from hermes_units.core import codec
from hermes_units.core.agent_report import AgentReport, Figure
from hermes_units.core.evidence import Evidence
from hermes_units.core.hooks import HookResult
from hermes_units.core.outcomes import LIVE, Facts, Outcome, Verdict, Why
from hermes_units.core.records import FORMAT, Activity, Moment, Snapshot
from hermes_units.core.text import valid_utf8

# These facts of a verdict are also keys of the summary itself.
_LIMIT_FACTS = (
    *("stalled_after_quiet_seconds", "stall_threshold_seconds", "stall_phase", "stall_grace_seconds"),
    *("timeout_seconds", "timed_out_after_seconds", "timeout_phase"),
)
# These keys are there only where they apply.
_OPTIONAL = ("cause", "cluster", *_LIMIT_FACTS)


def timestamp(wall: float) -> str:
    wall = min(max(wall, 0), 1e11)  # A damaged record may hold any number.
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(wall)) + f".{int(wall % 1 * 1000):03}Z"


def time_of(stamp: str | None) -> float | None:
    """Reads a `timestamp` back. Returns None for anything else."""
    try:
        return datetime.fromisoformat(stamp or "").timestamp()
    except (ValueError, OverflowError):
        return None


@dataclass(kw_only=True)
class Summary:
    """What is known of a run. Its attributes are the keys of summary.json, which docs/reference.md describes."""

    format: int = FORMAT
    id: str
    name: str
    outcome: Outcome
    reason: str = ""
    kind: Why | None = None
    facts: Facts = field(default_factory=dict)
    rule: str | None = None
    exit_status: int | None = None
    rc: int | None = None
    signal: str | None = None
    killed: bool = False
    needed_sigkill: bool = False
    host: str = ""
    uid: int | None = None
    backend: str = ""
    confined: bool = False
    refused_hosts: list[str] = field(default_factory=list)
    unit: str | None = None
    unit_result: str | None = None
    command: list[str] = field(default_factory=list)
    repo: str = ""
    brief: dict[str, str] | None = None
    log: str = ""
    pid: int | None = None
    created_at: str | None = None
    started_at: str | None = None
    ended_at: str | None = None
    duration_s: float | None = None
    limits: dict[str, float | None] = field(default_factory=dict)
    phase: str | None = None
    quiet_s: float | None = None
    last_progress_source: str | None = None
    base: str | None = None
    commit: str | None = None
    pushed_to: str | None = None
    pull_request: str | None = None
    changed_paths: int | None = None
    changed_files: list[str] = field(default_factory=list)
    changed_lines: dict[str, int] | None = None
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
    round: int | None = None
    labels: dict[str, str] = field(default_factory=dict)
    parent: str | None = None
    after: list[str] = field(default_factory=list)
    attempt: int = 1
    continued: bool = False
    previous: str | None = None
    next_attempt: str | None = None
    agent: AgentReport | None = None
    cluster: dict[str, Any] | None = None
    cause: str | None = None
    resets_at: str | None = None
    stalled_after_quiet_seconds: float | None = None
    stall_threshold_seconds: float | None = None
    stall_phase: str | None = None
    stall_grace_seconds: float | None = None
    timeout_seconds: float | None = None
    timed_out_after_seconds: float | None = None
    timeout_phase: str | None = None
    warnings: list[str] = field(default_factory=list)
    hooks: list[HookResult] = field(default_factory=list)
    timeline: list[Moment] = field(default_factory=list)
    activity: Activity | None = None
    evidence: list[Evidence] = field(default_factory=list)
    snapshot: Snapshot | None = None
    last_output: list[str] = field(default_factory=list)
    journal: list[str] | None = None

    def explain(self, verdict: Verdict) -> None:
        """Sets the keys that say why the run ends. The outcome is left, since a run is live until its tree is gone."""
        self.reason, self.rule = verdict.reason, verdict.rule or None
        self.kind, self.facts = verdict.kind, dict(verdict.facts)
        for key in self.facts.keys() & _LIMIT_FACTS:
            setattr(self, key, self.facts[key])

    def to_verdict(self) -> Verdict:
        """Returns the verdict of a run that has ended."""
        return Verdict(
            outcome=self.outcome,
            reason=self.reason,
            kind=self.kind,
            facts=self.facts,
            rule=self.rule or "",
            status=self.exit_status,
        )

    @property
    def live(self) -> bool:
        return self.outcome in LIVE

    @property
    def may_have_worked(self) -> bool:
        """Whether its worker may have run. The time of its start can be lost with the watchdog or the host."""
        return self.started_at is not None or self.outcome in (Outcome.UNKNOWN, Outcome.OOM_KILLED)

    def agent_number(self, key: Figure) -> float | None:
        value = (self.agent or {}).get(key)
        return value if value is not None and 0 <= value < 1e18 else None

    @property
    def got_a_reply(self) -> bool:
        """Whether the run shows that the provider works."""
        return bool(self.agent_number("api_calls"))

    @property
    def tokens(self) -> int | None:
        counts = [self.agent_number("input_tokens"), self.agent_number("output_tokens")]
        return None if counts == [None, None] else int(sum(count or 0 for count in counts))

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = codec.dump(self)
        return {key: _utf8(value) for key, value in data.items() if value is not None or key not in _OPTIONAL}

    def to_public_json(self) -> dict[str, Any]:
        """The summary for the journal and for hooks, which lacks the agent's answer."""
        public = replace(self, agent=self.agent and self.agent.copy())
        if public.agent:
            public.agent.pop("answer", None)
        return public.to_json()

    @staticmethod
    def from_json(data: object) -> "Summary":
        """Reads a summary as `to_json` gives it. Raises ValueError."""
        return codec.load(Summary, data)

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
    """Makes a value valid UTF-8. Strict JSON readers reject the lone surrogates that stand for stray bytes."""
    if isinstance(value, str):
        return value if value.isascii() else valid_utf8(value)
    if isinstance(value, list):
        return [_utf8(item) for item in value]
    if isinstance(value, dict):
        return {_utf8(key): _utf8(item) for key, item in value.items()}
    return value
