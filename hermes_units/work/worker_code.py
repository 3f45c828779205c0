"""The one way to run what the worker can have changed.

That is every git command in its working tree or private repository, since git runs filters and hooks there, and the
hooks themselves. Git in the user's own repository does not come through here, and never reads the worker's config.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from hermes_units.confinement import run_sandbox
from hermes_units.core.git_output import telling_line
from hermes_units.core.job import Spec
from hermes_units.store.launch import Inputs, Launch
from hermes_units.system.contained import Ended
from hermes_units.system.git import NO_DAEMONS, Git, GitError, config_options
from hermes_units.work import workplaces
from hermes_units.work.worktree import Worktree

# Runs a command as a phase of the run, which a stop ends. It takes the phase, the command, its environment, its
# directory and its time limit.
RunCommand = Callable[[str, Sequence[str], Mapping[str, str], str, float], Ended]

NO_PROMPT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_EDITOR": "true",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
}


def command(launch: Launch, argv: Sequence[str], directory: Path = Path("/")) -> list[str]:
    """The command line that runs `argv` as a part of the run, and in its sandbox if it has one. Raises OSError.

    Start it in `directory`. The mark lets whoever finishes for a dead watchdog find a command that hangs.
    """
    marked = [f"HERMES_UNITS_RUN={launch.spec.id}", *argv]
    if workplace := workplaces.now(launch.spec):
        return run_sandbox.provide(launch, workplace).command(marked, directory)
    return ["/usr/bin/env", *marked]


@contextmanager
def after_the_end(spec: Spec, env: Mapping[str, str]) -> Iterator[tuple[Callable[[Sequence[str]], list[str]], Path]]:
    """For a look at the worktree of a run that is over, yields what wraps git's command line, and a scratch folder."""
    with tempfile.TemporaryDirectory() as scratch:
        if not spec.place.confined or not Worktree.of(spec).lending():
            yield list, Path(scratch)
            return
        workplace = workplaces.for_looking(spec, Path(scratch))
        with closing(run_sandbox.RunSandbox(Launch(spec, Inputs(env=dict(env), secrets={})), workplace)) as sandbox:
            yield partial(sandbox.command, directory=Path("/")), Path(scratch)


def git(launch: Launch, directory: Path, timeout: float) -> Git:
    """A git without hooks, for a directory in which the worker can write."""
    return Git(directory, launch.inputs.env, timeout, partial(command, launch))


def both_gits(launch: Launch, timeout: float) -> tuple[Git, Git]:
    """A git in the user's checkout, and one in the run's worktree."""
    worktree = Worktree.of(launch.spec)
    return worktree.user_git(launch.inputs.env, timeout), git(launch, worktree.tree, timeout)


def run_git(
    launch: Launch, run_command: RunCommand, phase: str, directory: Path, *args: str, env: Mapping[str, str] = {}
) -> None:
    """Runs git with its hooks and the worker's environment, as a phase of the run. Raises GitError."""
    argv = command(launch, ["git", *config_options(NO_DAEMONS), *args], directory)
    env = {**launch.command.env, **NO_PROMPT, **env}
    check(run_command(phase, argv, env, str(directory), launch.spec.settings.git_timeout))


def check(ended: Ended) -> None:
    """Raises GitError, with the line that says why, unless a git command has succeeded."""
    if not ended.problem:
        return
    if said := telling_line(ended.tail):
        raise GitError(f"git {ended.problem} ({said})")
    raise GitError(f"git {ended.problem}")
