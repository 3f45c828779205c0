"""What is known about a run: when it is accepted (Spec), and while it lives (State)."""

from typing import Any, NamedTuple

from hermes_units.core import codec
from hermes_units.core.evidence import Evidence
from hermes_units.core.hooks import HookResult
from hermes_units.core.names import worker_unit
from hermes_units.core.outcomes import Exit, Verdict
from hermes_units.core.phases import Phase
from hermes_units.core.settings import Settings

FORMAT = 1


class Spec(NamedTuple):
    id: str
    name: str
    work_root: str
    runtime: str  # The account's private tmpfs directory.
    code: str  # The copy of this package that the run uses to its end.
    backend: str
    manager: str | None  # "system" or "user"
    host: str
    boot_id: str
    uid: int
    given: dict[str, Any]
    hermes: bool
    cwd: str  # The repo, or its place in the run's own worktree.
    origin: str  # Where the caller was.
    tree: str  # The top of that working tree.
    own_files: list[str]  # Where the client's own output goes.
    sentinels: list[str]  # Ours, as the caller saw them.
    command: list[str]  # As it may be shown: no secret and no brief.
    format: int = FORMAT
    job: str | None = None
    brief_sha256: str | None = None
    parent: str | None = None
    detached: bool = False
    relay: str | None = None  # The id under which a foreground client reads the output.
    queued: bool = False
    attempt: int = 1
    previous: str | None = None
    base: str | None = None  # The commit for its worktree, fixed at submission.

    @property
    def settings(self) -> Settings:
        return Settings(self.given, for_hermes=self.hermes)

    @property
    def is_lent(self) -> bool:
        """Whether root has started it, with --uid, as another account under the system manager."""
        return self.manager == "system" and self.uid != 0

    @property
    def unit(self) -> str | None:
        return worker_unit(self.id, self.settings.scope) if self.manager else None


class Moment(NamedTuple):
    at_s: float
    what: str


class Process(NamedTuple):
    pid: int
    ppid: int
    command: str
    state: str
    cpu_s: float
    waits_on: str | None = None
    held_by: list[str] | None = None
    stack: str | None = None


class Snapshot(NamedTuple):
    """The worker's tree just before a kill."""

    at_s: float
    phase: str
    last_tool: str | None
    processes: list[Process]
    omitted: int = 0


class Activity(NamedTuple):
    """Events of each source in buckets of time, which widen as the run goes on."""

    bucket_s: float
    counts: dict[str, list[int]]

    def noting(self, source: str, at_s: float) -> "Activity":
        if at_s >= 60 * self.bucket_s:
            halved = {key: [sum(row[i : i + 2]) for i in range(0, len(row), 2)] for key, row in self.counts.items()}
            return Activity(self.bucket_s * 2, halved).noting(source, at_s)
        bucket = max(int(at_s / self.bucket_s), 0)
        row = self.counts.get(source, [])
        row = row + [0] * (bucket + 1 - len(row))
        row[bucket] += 1
        return Activity(self.bucket_s, self.counts | {source: row})


class State(codec.Record):
    """Saved as it changes, so that others can show a live run and finish one whose watchdog has died."""

    watchdog_pid: int | None = None
    launched: bool = False  # From here on, the worker may have run.
    pid: int | None = None
    pid_started: int | None = None  # Tells the worker from a later process with its number.
    started_at: float | None = None
    started: float | None = None  # Monotonic, as is last_progress.
    last_progress: float | None = None
    last_source: str | None = None
    idle_limit: float | None = None
    phase: Phase = Phase.RUNNING
    tool: str | None = None
    iteration: list[int] | None = None
    verifying: bool = False
    extended_s: float = 0.0
    watchdog_restarts: int = 0
    verdict: Verdict | None = None
    killed: bool = False
    needed_sigkill: bool = False
    death: Exit | None = None
    duration_s: float | None = None
    leftovers_killed: int | None = None
    log_skipped_bytes: int = 0
    hermes: dict[str, Any] | None = None
    did_nothing: bool = False
    snapshot: Snapshot | None = None
    activity: Activity = Activity(0.25, {})
    evidence: list[Evidence] = []
    timeline: list[Moment] = []
    warnings: list[str] = []
    hooks: list[HookResult] = []
