"""The steps that open a run's pull request."""

from hermes_units.core import codec
from hermes_units.core.agent_report import AgentReport
from hermes_units.core.errors import Refusal
from hermes_units.core.outcomes import Verdict, Why
from hermes_units.core.summarise import summarise
from hermes_units.core.text import printable
from hermes_units.forge.order import Order, Receipt
from hermes_units.store import code
from hermes_units.system import files
from hermes_units.watchdog.supervisor import Supervisor
from hermes_units.work import changes, lacking_source
from hermes_units.work.worktree import Worktree, branch_of

_NOTHING_USED: AgentReport = {"api_calls": 0, "tool_calls": 0, "input_tokens": 0, "output_tokens": 0, "cost_usd": 0.0}


def adopt_pushed_work(supervisor: Supervisor) -> None:
    """Takes over what an earlier attempt has pushed, and its agent's answer, in place of running the worker."""
    state, continuation = supervisor.state, supervisor.launch.spec.continuation
    assert continuation
    earlier = supervisor.run.sibling(continuation.of).summary()
    if not earlier:
        raise Refusal(f"the summary of {continuation.of} is gone", "continue it with a --message")
    state.commit, state.pushed_to = earlier.commit, earlier.pushed_to
    if earlier.agent:
        state.agent = earlier.agent | _NOTHING_USED
    supervisor.allow("counting the changes", changes.time_limit(supervisor.settings))
    supervisor.changes = changes.measure(supervisor.launch, None)


def open_request(supervisor: Supervisor) -> Verdict | None:
    """Opens a draft for what has been pushed, or updates the request that the branch has."""
    launch, state, runtime = supervisor.launch, supervisor.state, supervisor.run.runtime
    if not state.pushed_to or (supervisor.changes.changed is False and not launch.spec.pull_request):
        return None
    try:
        files.write_json(runtime.forge_order, codec.dump(_order(supervisor)))
        argv = code.command(launch.spec.place.code, "boot", "pull-request", str(runtime.path))
        env = launch.inputs.env | {"HERMES_UNITS_RUN": launch.spec.id}
        ended = supervisor.run_command("opening a pull request", argv, env, "/", supervisor.settings.git_timeout)
        if ended.problem:
            raise OSError(ended.last_line or f"it {ended.problem}")
        receipt = codec.load(Receipt, files.read_json(runtime.forge_receipt))
    except (OSError, ValueError) as error:
        detail = printable(launch.masker().without_secrets(str(error)))
        return Verdict.of(Why.PULL_REQUEST_FAILED, detail=detail, branch=branch_of(launch.spec))
    state.pull_request = receipt.url
    for warning in receipt.warnings:
        supervisor.reporter.warn(warning)
    return None


def _order(supervisor: Supervisor) -> Order:
    summary, snapshot = summarise(supervisor.launch.spec, supervisor.state, None), supervisor.changes.snapshot
    lacking = []
    if snapshot:
        summary.base, summary.changed_paths = snapshot.base or summary.base, len(snapshot.paths)
        lacking = lacking_source.of(Worktree.of(supervisor.launch.spec), snapshot)
    return Order(supervisor.launch.masker().deep(summary.to_json()), lacking)
