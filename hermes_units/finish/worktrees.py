"""What becomes of a run's worktree when the run ends, and what the summary says of it."""

import os
import shlex

from hermes_units.core.summary import Summary
from hermes_units.finish.changes import Changes
from hermes_units.gates import worktree
from hermes_units.store.launch import Launch


def settle(launch: Launch, changes: Changes, summary: Summary) -> None:
    """Remove an untouched worktree. Name one that stays, and say why if the changed files do not."""
    spec, branch = launch.spec, worktree.branch_of(launch.spec.id)
    if not os.path.isdir(spec.place.tree):
        if summary.started_at:
            summary.warnings.append(f"the worktree {spec.place.tree} is gone; look for commits on the branch {branch}")
        return
    why = None if changes.changed else worktree.remove_if_untouched(launch)
    if os.path.isdir(spec.place.tree):
        summary.worktree = {"path": spec.place.tree, "branch": branch, "of": spec.settings.repo}
        if why:
            summary.warnings.append(f"the worktree {spec.place.tree} is kept because {why}")
        if changes.head_name and changes.head_name != branch:
            summary.warnings.append(f"the run left its worktree on {changes.head_name}, not on {branch}")
    elif why:
        summary.warnings.append(f"the unused branch {branch} is kept because {why}")
    elif summary.agent and summary.base and (resume := summary.agent.get("resume_command")):
        again = shlex.join(
            ["git", "-C", spec.settings.repo, "worktree", "add", "-b", branch, spec.place.tree, summary.base]
        )
        summary.agent = summary.agent | {
            "resume_command": f"{{ test -d {shlex.quote(spec.place.tree)} || {again}; }} && {resume}"
        }
