"""What the rest of the program asks of an agent. Each default is right for a worker that we know nothing about."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

from hermes_units.core.agent_report import AgentReport
from hermes_units.core.events import Event
from hermes_units.core.findings import Finding, Step
from hermes_units.core.job import Spent
from hermes_units.core.login import Login
from hermes_units.core.outcomes import Verdict
from hermes_units.core.registry import GENERIC
from hermes_units.core.settings import Settings
from hermes_units.core.transcript_entry import Entry

# What `prepare` tells the observer. It is stored as JSON, so it holds no brief and no secret.
Plan = dict[str, Any]


@dataclass(frozen=True)
class Inspection:
    """What an agent adds to a request before anything is checked or logged."""

    secrets: dict[str, str] = field(default_factory=dict)  # From the agent's own files: each value and its name.
    query: str | None = None  # The brief, where it is written in the command.
    sentinels: list[Path] = field(default_factory=list)  # The agent's own pause files.


@dataclass(frozen=True)
class Access:
    """What a confined agent needs of the host."""

    FOLDER: ClassVar[str] = "/"

    state: list[Path] = field(default_factory=list)  # Folders in which its writes must last.
    # What is read-only among that. Each has the text that means the same as its absence, FOLDER, or None.
    settings: Mapping[Path, str | None] = field(default_factory=dict)
    services: list[str] = field(default_factory=list)  # Those in confinement/credentials.py that its provider uses.
    variables: list[str] = field(default_factory=list)  # Those that hold its key.
    hosts: list[str] = field(default_factory=list)  # Its provider's, as --allow-host names them.


@dataclass(frozen=True, kw_only=True)
class AgentTask:
    """A run that is about to start."""

    run_id: str
    settings: Settings
    env: dict[str, str]
    cwd: Path  # Where the worker will run.
    repo: Path  # Where to look for its files: `cwd`, or the repo while its worktree is yet to be made.
    brief: str | None
    brief_file: Path  # Under `chat` or with a session, this holds the brief by the time the worker starts.
    session: str | None = None  # Continue this one, with the brief in place of the command's own prompt.
    spent: Spent = field(default_factory=Spent)  # By the earlier attempts, towards the budgets.
    cache: Path  # A directory of the adapter's own, which lasts until a reboot.

    def users_folders(self) -> dict[Path, Path]:
        """Maps the user's folders, from the repo up to the top of its checkout, to the same ones in the worktree.

        An agent trusts a project by its path, and so does not know a worktree for a project that it trusts.
        """
        repo = Path(self.settings.repo)
        folders = {}
        if self.settings.worktree:
            for users, ours in zip((repo, *repo.parents), (self.cwd, *self.cwd.parents), strict=False):
                folders[users] = ours
                if os.path.lexists(users / ".git"):
                    break
        return folders


@dataclass(frozen=True)
class Prepared:
    argv: list[str]
    env: dict[str, str]
    plan: Plan | None = None
    warnings: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)  # The guards that --allow-skipped-hooks has let through.


class Observer(ABC):
    """Follows one run's agent from outside. `sample` runs in a thread of its own, and must not raise."""

    def feed(self, data: bytes, stderr: bool) -> list[Event]:
        """Returns the events in a piece of the worker's output."""
        return []

    # A sample may call this to have `transcript` read early, so that a long session need not be held in memory.
    on_backlog: Callable[[], None] | None = None

    @abstractmethod
    def sample(self) -> list[Event]:
        """Returns the events in what the agent has stored since the last sample."""

    def last_sample(self) -> list[Event]:
        """Samples once the worker has ended. This may wait for longer, since no other sample follows."""
        return self.sample()

    @abstractmethod
    def report(self) -> AgentReport:
        """Returns the summary's `agent` object as of the last sample. A continued session counts from this run."""

    def transcript(self) -> list[Entry]:
        """Returns the next entries that the samples have found, in order.

        It is called after each sample, in the same thread, until it gives nothing.
        """
        return []

    def resume_command(self) -> str | None:
        """Returns a shell line that opens the session again."""
        return None

    def false_success(self, changed: bool) -> Verdict | None:
        """Returns why exit status 0 would not mean that the work is done. `changed` says whether any file has."""
        return None

    def doubt(self) -> str | None:
        """Returns a warning for a run that succeeds although its work may not be complete."""
        return None

    def failure(self) -> str | None:
        """Returns why the agent failed, in its own words."""
        return None

    def did_nothing(self) -> bool:
        """Whether it provably called no tool, so that a retry repeats no side effect."""
        return False


class Agent:
    name = GENERIC  # As in the registry and in --worker.
    title = "the worker"  # As in a sentence.
    defaults: Mapping[str, float] = MappingProxyType({})  # Limits that suit its own timeouts.
    process_names: Sequence[str] = ()  # Its own processes, where they do not keep a file of `own_directories` open.
    limits_own_cost = False  # It is told --max-cost, and so ends itself even if its session cannot be read.
    how_to_allow: str | None = None  # A sentence for the post-mortem of a run that was denied an approval.

    def recognises(self, argv: Sequence[str]) -> bool:
        """Whether this command runs a turn of the agent."""
        return False

    def seems_hidden_in(self, argv: Sequence[str]) -> bool:
        """Whether a command that was not recognised, such as a shell line, looks as if it starts the agent."""
        return False

    def inspect(self, settings: Settings, env: Mapping[str, str], cwd: Path) -> Inspection:
        return Inspection()

    def login(self, settings: Settings, env: Mapping[str, str], cwd: Path) -> Login | None:
        """Returns the login that this command would use, or None if it has no model. It only reads files."""
        return None

    def access(self, settings: Settings, env: Mapping[str, str], cwd: Path) -> Access:
        """Returns what this command needs if it is confined. It only reads files."""
        return Access()

    def environment_for(self, home: str, env: Mapping[str, str]) -> dict[str, str]:
        """Returns `env`, changed so that the agent uses the `home` in an earlier attempt's report."""
        return dict(env)

    def unenforceable(self, settings: Settings) -> Mapping[str, tuple[str, str]]:
        """Returns, by its setting's key, why each budget would not hold for this command, and the remedy."""
        return {}

    def prepare(self, task: AgentTask) -> Prepared:
        """Returns the final command and environment. Raises Refusal for what cannot work."""
        return Prepared(task.settings.command, task.env)

    def own_directories(self, plan: Plan) -> list[str]:
        """Returns where the agent keeps its logs and state, which are not the run's work."""
        return []

    def scratch_files(self, plan: Plan) -> list[str]:
        """Returns how the paths of its temporary files begin. Writing one is progress, but does not end a loop."""
        return []

    def clean_up(self, cwd: Path, since: float) -> None:
        """Removes what it has put in its working tree since then, and would itself have removed if not cut short."""

    def observe(self, plan: Plan, memo: Path) -> Observer | None:
        """Makes the run's observer, again after a watchdog's restart. `memo` is a file that those share."""
        return None

    def knows_deadline(self, argv: Sequence[str]) -> bool:
        """Whether this prepared command tells the agent how long it has."""
        return False

    def check(self, env: Mapping[str, str], cache: Path, *, deep: bool) -> Iterable[Finding]:
        """Returns what `doctor` says about the installation. Only `deep` may run any of the user's code."""
        return ()

    def uses_sandbox(self, env: Mapping[str, str], cwd: Path) -> bool:
        """Whether it is installed, and confines its commands in namespaces of their own."""
        return False

    def suggested_checks(self, report: Mapping[str, Any]) -> tuple[Step, ...]:
        """Returns the commands that a post-mortem suggests when the provider has failed, the most general first."""
        return ()
