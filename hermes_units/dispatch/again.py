"""Makes a request out of a stored run, for `rerun` and `continue`."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from hermes_units import agents
from hermes_units.binding import job_inputs
from hermes_units.binding.host import Host
from hermes_units.binding.job_inputs import Texts
from hermes_units.core import continuing, references
from hermes_units.core.errors import Refusal
from hermes_units.core.job import Job, Spec
from hermes_units.core.outcomes import Outcome
from hermes_units.core.settings import Settings
from hermes_units.core.summary import Summary
from hermes_units.dispatch import environment, layers, request
from hermes_units.dispatch.request import Request, RoundRule
from hermes_units.finish import next_attempt
from hermes_units.forge import tokens
from hermes_units.store import attempts, formats, handover
from hermes_units.store.stored_run import Run
from hermes_units.store.view import view
from hermes_units.system import accounts
from hermes_units.work import worktree_end


def own_spec(run: Run, command: str) -> Spec:
    """Returns the run's record. Raises Refusal unless the run is the caller's, and the record can be read."""
    if run.uid != os.geteuid():
        owner = accounts.name_of(run.uid)
        raise Refusal(f"{run.id} belongs to {owner}", f"use `runuser -u {owner} -- hermes-units {command} {run.id}`")
    if not run.spec:
        raise Refusal(f"the options of {run.id} cannot be read from {run.dir}", "start it afresh with `run`")
    return run.spec


def never_began(run: Run, summary: Summary) -> bool:
    """Whether a run is over, and neither it nor an earlier attempt has left anything to go on from."""
    if summary.live or (run.spec and run.spec.continuation):
        return False
    return summary.outcome is Outcome.NOT_STARTED or not summary.may_have_worked


def rerun(run: Run, flags: Mapping[str, Any], *, force: bool, detach: bool) -> Request:
    """Asks for the stored options and brief again, under these flags and the caller's environment. Raises Refusal."""
    spec = own_spec(run, "rerun")
    wanted = _stored(run, spec, flags, force=force, detach=detach)
    job = replace(wanted.job, round=spec.round)
    if job.name == spec.name:
        job = replace(job, task=spec.task)
    if job.settings.after == spec.settings.after:  # The same tasks, whatever has had their names since.
        job = replace(job, after=spec.after)
    return replace(wanted, job=job, round_rule=RoundRule.KEEP)


def continuation(
    run: Run, flags: Mapping[str, Any], message: str | None, *, force: bool, detach: bool, needs_worker: bool = False
) -> Request:
    """Asks for the run's last attempt to be continued. Raises Refusal.

    If all that it lacks is its pull request, only that is opened, unless there is a message or `needs_worker`.
    """
    own_spec(run, "continue")
    run = attempts.last(run)
    spec, summary = own_spec(run, "continue"), view(run)
    if summary.live:
        raise Refusal(f"{run.id} is still {summary.outcome}", "wait for it, stop it, or give it time with `extend`")
    start_afresh = f"start afresh with `hermes-units rerun {run.id}`"
    if never_began(run, summary):
        raise Refusal(f"{run.id} never started, so there is nothing to continue", start_afresh)
    worked = summary
    if spec.continuation and not summary.may_have_worked:
        worked = view(run.sibling(spec.continuation.of))
    if not spec.settings.cluster and worktree_end.is_gone(spec, worked):
        raise Refusal(f"the working tree of {run.id} is gone: {spec.place.cwd}", start_afresh)
    home = None
    if worked.agent and not spec.settings.cluster:
        home = worked.agent.get("home")
    wanted = _stored(run, spec, {**flags, "after": []}, force=force, detach=detach, home=home)
    how = next_attempt.continuation_of(worked, spec)
    job = replace(wanted.job, **next_attempt.inheritance(spec, summary), continuation=how)
    if message is None and not needs_worker and _lacks_only_its_request(job.settings, worked, summary):
        job = replace(job, continuation=replace(how, only_opens_request=True))
    elif used_up := continuing.used_up_budget(job.settings, job.spent):
        remedy = "give a larger budget, which counts over all attempts"
        raise Refusal(f"{run.id} cannot go on, because {used_up}", remedy)
    _check_message(job, run, message)
    inputs = wanted.inputs
    if job.takes_message:
        left = handover.load(run.sibling(worked.id))
        text = message or continuing.message(worked, left.running, spec.settings.verify, left.verify_output)
        inputs = replace(inputs, message=text, message_is_private=bool(message))
    return replace(wanted, job=job, inputs=inputs, round_rule=RoundRule.KEEP)


def _lacks_only_its_request(settings: Settings, worked: Summary, last: Summary) -> bool:
    """`worked` is the last attempt that had a worker."""
    is_done = last.outcome is Outcome.SUCCEEDED and bool(last.pull_request or not worked.changed_paths)
    return settings.opens_pull_request() and worked.pushed_to == settings.push and not is_done


def derived(run: Run, keys: Collection[str], flags: Mapping[str, Any]) -> Request:
    """Asks for a detached run that has these of a stored run's settings, and these flags. Raises Refusal."""
    spec = own_spec(run, "merge")
    given = {key: getattr(spec.settings, key) for key in keys if key in spec.given or key in spec.defaults}
    references = {path: each for path, each in spec.references.items() if _key_of(path) in keys}
    plain = replace(spec, given=given, references=references, file=None)
    wanted = _stored(run, plain, flags, force=True, detach=True)
    # It runs what the worker has written, so it must not see that run's token either.
    variables = wanted.inputs.all_variables
    env, forge_tokens = tokens.split(variables, opens_request=spec.settings.opens_pull_request())
    return replace(wanted, inputs=replace(wanted.inputs, env=env, forge_tokens=forge_tokens))


def _check_message(job: Job, run: Run, message: str | None) -> None:
    if message is None:
        return
    if not message.strip():
        raise Refusal("--message is empty", "write one, or leave it out")
    if not job.takes_message:
        fact = f"{run.id} never opened a session, so nothing would read --message"
        raise Refusal(fact, "leave it out, and the command runs again")


def _stored(
    run: Run, spec: Spec, flags: Mapping[str, Any], *, force: bool, detach: bool, home: str | None = None
) -> Request:
    """Makes a request out of a record. `home` is the home that its agent must use."""
    if view(run).outcome is Outcome.UNKNOWN and not force:
        raise Refusal(f"{run.id} ended as unknown, so its side effects may have happened", "check, then give --force")
    flagged = layers.flag_layer(flags)
    # These were for that submission alone.
    now = {"uid": "", "quiet": False, "until": "", "once": False, "work_root": str(run.root)} | flagged.values
    if spec.settings.chat and now.get("worker", "auto") not in ("auto", spec.agent):
        now.setdefault("command", [])  # One agent's flags mean nothing to another.
    texts = Texts()
    if spec.settings.brief and "brief" not in now:
        try:
            texts = Texts(run.brief())
        except OSError as error:
            raise Refusal(f"the stored brief of {run.id} cannot be read: {error.strerror}", "start it afresh") from None
    stored = spec.references
    if spec.record_format == 1:
        stored = stored | formats.old_brief_references(spec, texts.brief)
    kept = {path: each for path, each in stored.items() if _key_of(path) not in now}
    job = replace(spec, given=spec.given | now, references=kept)
    restored, texts = job_inputs.with_secrets(job, texts, Host(environment.gather(job.settings.changed(env=[]))))
    if missing := references.variables(restored.references):
        raise Refusal(f"{run.id} used the secret {missing[0]}, which is not stored", "export it first")
    settings = Settings(restored.given, flagged.origins)
    env = environment.gather(settings)
    if home:
        env = agents.load(spec.agent).environment_for(home, env)
    wanted = request.build(settings, Host(env), file=spec.file, detach=detach, texts=texts)
    if texts.brief is None:
        return wanted
    return replace(wanted, job=replace(wanted.job, brief_sha256=spec.brief_sha256))


def _key_of(path: str) -> str:
    """Returns the setting to which a reference's path leads."""
    return path.removeprefix("given/").partition("/")[0]
