"""Opens or updates a run's pull request.

It is a process of its own, so that the time limit and a stop also end a name lookup or a server that drips, and so
that no watchdog holds TLS or the finders of flags in its memory.
"""

import sys
from pathlib import Path

from hermes_units.core import codec, continuing
from hermes_units.core.errors import Refusal
from hermes_units.core.summary import Summary
from hermes_units.core.text import shorten, valid_utf8
from hermes_units.forge import base_branch, description
from hermes_units.forge.connecting import connect
from hermes_units.forge.interface import Forge
from hermes_units.forge.order import Order, Receipt
from hermes_units.forge.rest import with_retries
from hermes_units.review.flags import finding
from hermes_units.store import attempts
from hermes_units.store.handover import Handover
from hermes_units.store.launch import Launch
from hermes_units.store.runtime import Runtime
from hermes_units.store.stored_run import Run
from hermes_units.system import files
from hermes_units.system.git import Git
from hermes_units.work import commit_message
from hermes_units.work.user_repo import UserRepo
from hermes_units.work.worktree import Worktree


def deliver(launch: Launch, order: Order) -> Receipt:
    """Raises Refusal or OSError."""
    spec, worktree, masker = launch.spec, Worktree.of(launch.spec), launch.masker()
    git = worktree.user_git(launch.inputs.env, spec.settings.git_timeout)
    brief = masker.without_secrets(launch.inputs.brief or launch.inputs.query or "")
    title = valid_utf8(commit_message.title_of(brief) or spec.name)
    body = masker.without_secrets(_body(launch, order, git))

    def open_or_update() -> Receipt:
        forge = connect(spec.settings, launch.inputs)
        request = forge.find_open(worktree.branch)
        if request:
            forge.update(request, description.updated(request.body, body))
        else:
            request = forge.open_draft(worktree.branch, _base(forge, Run.of(spec), git), title, body)
        return Receipt(request.url, forge.warnings)

    return with_retries(open_or_update, spec.settings.git_timeout / 2)


def _body(launch: Launch, order: Order, git: Git) -> str:
    spec, summary = launch.spec, Summary.from_json(order.summary)
    repo, left = UserRepo(git, spec.submitted_at), Handover(lacking=order.lacking)
    flags = finding.in_summary(summary, was_to_commit=False)
    flags += finding.in_work(spec, repo, summary.base or "", summary.commit or "", left)
    answers = [(each.agent or {}).get("answer") for each in attempts.up_to(Run.of(spec), summary) if each.pushed_to]
    spent, is_list_price = continuing.spent_after(spec.spent, summary), (summary.agent or {}).get("list_price", False)
    return description.body(spec, list(dict.fromkeys(filter(None, answers))), flags, spent, is_list_price=is_list_price)


def _base(forge: Forge, run: Run, git: Git) -> str:
    wanted = list(filter(None, base_branch.candidates(run, git)))
    base = next(filter(forge.has_branch, wanted), forge.default_branch)
    if wanted and base != wanted[0]:
        forge.warnings.append(f"the forge has no branch {wanted[0]}, so the pull request is based on {base}")
    return base


def main(runtime_directory: str) -> None:
    """Reads the order in a run's runtime directory, and leaves the receipt beside it."""
    runtime = Runtime(Path(runtime_directory))
    launch = runtime.load()
    if not launch:
        sys.exit("the run's launch is gone")
    try:
        receipt = deliver(launch, codec.load(Order, files.read_json(runtime.forge_order, 512 * files.MIB)))
    except (Refusal, OSError) as error:
        sys.exit(shorten(launch.masker().without_secrets(str(error)), 400))
    files.write_json(runtime.forge_receipt, codec.dump(receipt))
    print(f"pull request: {receipt.url}", flush=True)
