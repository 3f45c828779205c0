"""The commit from which a run's worktree starts."""

import logging
from pathlib import Path

from hermes_units.core.errors import Refusal
from hermes_units.store.launch import Launch
from hermes_units.system.git import Git, GitError

log = logging.getLogger(__name__)


def fix(launch: Launch) -> Launch:
    """Record the repo's present HEAD as the base. Without one the base stays unset, and making the worktree fails."""
    repo = launch.spec.settings.repo
    try:
        commit = Git(Path(repo), launch.env).commit_of("HEAD")
    except (GitError, FileNotFoundError) as error:
        log.warning("cannot read HEAD in %s: %s", repo, error)
        commit = None
    except OSError as error:
        raise Refusal(f"cannot read HEAD in {repo}: {error}", "check the repo with `git status`") from None
    return launch._replace(spec=launch.spec._replace(base=commit))


def check(launch: Launch) -> None:
    """Raises Refusal if git has pruned the base since the run was submitted."""
    repo, commit = launch.spec.settings.repo, launch.spec.base
    try:
        if commit and not Git(Path(repo), launch.env).commit_of(commit):
            fact = f"{repo} no longer has the commit {commit[:12]}, which was HEAD when the run was submitted"
            raise Refusal(fact, "use `hermes-units rerun` to start from the present HEAD")
    except OSError as error:
        raise Refusal(f"cannot look for {commit} in {repo}: {error}", "check the repo with `git status`") from None
