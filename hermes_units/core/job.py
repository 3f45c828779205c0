"""A run as plain data: what was asked (Job), and what a host has given it (Placement)."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

from hermes_units.core.login import Login
from hermes_units.core.names import worker_unit
from hermes_units.core.references import References
from hermes_units.core.registry import GENERIC
from hermes_units.core.settings import Settings

RECORD_FORMAT = 2  # Of run.json.


class TargetMerge(NamedTuple):
    """What `merge --send-back` brings together in a task's worktree."""

    work: str  # The commit that has all the task's work.
    tip: str
    target: str  # The name of the branch that has that tip.


@dataclass(frozen=True, kw_only=True)
class Continuation:
    """How an attempt takes up the work of an earlier one."""

    of: str  # That attempt's id.
    session: str | None = None  # Without one, the command runs again as it is.
    ending: str | None = None  # How that attempt ended, as core/continuing.py names it.
    remakes_tree: bool = False  # That attempt left nothing, so its worktree was removed.
    tree: str = ""  # The top of that attempt's working tree.
    cwd: str = ""  # Where it ran.
    only_opens_request: bool = False  # That attempt has pushed its work, so no worker runs.
    feedback: list[str] = field(default_factory=list)  # Stands for the comments and checks that --review passes on.
    merge: TargetMerge | None = None  # For a cluster's node to begin first, since only it has the worktree.


class Spent(NamedTuple):
    """What the earlier attempts have used of the budgets."""

    api_calls: int = 0
    tokens: int = 0
    cost_usd: float = 0.0


class Outages(NamedTuple):
    """The provider's failures that a task has waited out without using a retry or a continuation."""

    number: int = 0
    latest: float = 0.0  # When the last of them began.
    lone_failures: int = 0  # Its attempts in a row that got no reply, since other tasks last got one.


@dataclass(frozen=True, kw_only=True)
class Job:
    """One attempt at a task. Nothing in it belongs to a boot, so it can wait on the disk or travel to a node."""

    id: str
    name: str
    given: dict[str, Any]  # The settings that somebody has set.
    agent: str = GENERIC
    defaults: dict[str, Any] = field(default_factory=dict)  # The agent's, where they differ from the usual ones.
    file: str | None = None  # The name of the job file that it came from.
    brief_sha256: str | None = None
    login: Login | None = None  # What its agent will use, where that is known.
    references: References = field(default_factory=dict)  # Where secrets are missing from `given` and the brief.

    base: str | None = None  # The commit for its worktree. Without one, it is chosen when the job is bound.
    target: str | None = None  # The full name of the ref that its base stood for; empty if that was no ref.
    after: list[str] = field(default_factory=list)  # The directories of the runs that must succeed first.
    until: float | None = None  # The wall-clock time after which it may not start.

    task: str = ""  # The id of the task's first run, which retries, continuations, reruns and replacements share.
    round: int = 0  # Of its batch.
    once_key: str = ""  # Stands for its brief's text and its repo, for --once.
    submitted_at: float = 0.0  # Wall-clock. An attempt that a run queues by itself keeps it.
    attempt: int = 1
    previous: str | None = None
    continuation: Continuation | None = None
    pull_request: str | None = None  # The address of the one that an earlier attempt has opened.
    spent: Spent = field(default_factory=Spent)
    retries_used: int = 0
    continues_used: int = 0
    waits_for_room: int = 0
    outages: Outages = field(default_factory=Outages)

    builds_on_work: bool = False  # Its base holds what workers have written, as in a check of `merge`.
    parent: str | None = None  # The run from inside which it was started.
    detached: bool = False
    with_others: bool = False  # It is one of several that were submitted together.
    relay: str | None = None  # The id under which a foreground client reads the output.
    origin: str = "/"  # The caller's directory.
    own_files: list[str] = field(default_factory=list)  # The files to which the caller's own output goes.
    sentinels: list[str] = field(default_factory=list)  # The host's and the account's pause files, as the caller saw.

    @cached_property
    def settings(self) -> Settings:
        return Settings(self.given, defaults=self.defaults)

    @property
    def is_in_batch(self) -> bool:
        """Whether it is one of many tasks that are left to a queue, with or without a tag."""
        return self.with_others or bool(self.settings.batch) or (self.detached and self.settings.max_concurrent > 0)

    @property
    def takes_message(self) -> bool:
        """Whether it is a continuation that can be told something. An agent without a session starts afresh."""
        return self.continuation is not None and (bool(self.continuation.session) or self.agent == GENERIC)

    @property
    def held_login(self) -> Login | None:
        """Its login, if it waits while that is at its limit. A lone run with no continuations never does."""
        return self.login if self.is_in_batch or self.settings.continues else None

    def job_fields(self) -> dict[str, Any]:
        """Returns the fields of the job alone, without those that a Spec adds."""
        return {each.name: getattr(self, each.name) for each in fields(Job)}

    def placed(self, place: "Placement", command: list[str], *, queued: bool = False) -> "Spec":
        return Spec(**self.job_fields(), place=place, command=command, queued=queued)


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The host, account, manager and directories that a job has been given. A reboot outdates it."""

    host: str
    uid: int
    backend: str
    work_root: str
    cwd: str  # The repo, or its place in the run's own worktree.
    tree: str  # The top of that working tree.
    # The submitter's record of a run on a cluster has none of these.
    manager: str | None = None  # "system" or "user"; None on the process backend.
    boot_id: str = ""
    runtime: str = ""  # The account's private tmpfs directory.
    code: str = ""  # The copy of this package that the run uses to its end.
    confined: bool = False

    @property
    def is_under_uid(self) -> bool:
        """Whether root has started the run, with --uid, as another account under the system manager."""
        return self.manager == "system" and self.uid != 0


@dataclass(frozen=True, kw_only=True)
class Spec(Job):
    """A job with the placement that it was last given. run.json holds it, without its secrets."""

    place: Placement
    command: list[str]  # As it may be shown: no secret and no brief.
    queued: bool = False  # It goes through the queue.
    record_format: int = RECORD_FORMAT

    @property
    def unit(self) -> str | None:
        if not self.place.manager:
            return None
        return worker_unit(self.id, self.settings.scope)
