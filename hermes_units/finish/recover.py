"""Finishes a run whose watchdog could not: as its ExecStopPost=, or in whichever command next meets the run."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from hermes_units.core.outcomes import Outcome
from hermes_units.core.records import State
from hermes_units.finish import changes, ledger
from hermes_units.finish.conclude import conclude, release, stop_children
from hermes_units.store.launch import Launch, Runtime
from hermes_units.store.logbook import Logbook
from hermes_units.store.run import Run
from hermes_units.system import files, procs

_HOW = {
    "watchdog": "the watchdog stopped answering",
    "timeout": "the watchdog stopped answering",
    "signal": "the watchdog was killed",
    "oom-kill": "the watchdog was killed for lack of memory",
    "core-dump": "the watchdog crashed",
    "exit-code": "the watchdog crashed",
}


def main(directory: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if not (launch := Runtime(Path(directory)).load()):
        return
    run = Run.of(launch.spec)
    run.hold()
    # A run that is still queued, or that somebody else has taken from the queue, is not ours to end.
    if not launch.spec.queued or run.state().watchdog_pid:
        _finish(run, launch, _HOW.get(os.environ.get("SERVICE_RESULT", ""), ""))


def settle(run: Run, detail: str = "") -> None:
    """Does nothing to a run that is alive, over, or another account's."""
    if run.uid != os.geteuid() or not os.path.lexists(run.marker) or run.is_alive() or not run.spec:
        return
    with suppress(OSError):
        if (hold := run.hold(alone=True)) is None:
            return
        try:
            if not run.is_queued() and not run.has_units():
                files.remove(run.ticket)
                if not run.is_of_this_boot():  # Not every host empties /tmp, and nothing may run again by itself.
                    files.remove(run.runtime.launch)
                _finish(run, run.runtime.load(), detail)
        finally:
            os.close(hold)


def _finish(run: Run, launch: Launch | None, detail: str) -> None:
    assert run.spec
    if summary := run.summary():
        ledger.free_slot(run.spec)
        release(run, run.spec, (run.dir / "summary.json").exists() or run.save_summary(summary))
        return
    state = run.state()
    decided, whole = state.verdict is not None, launch is not None
    state.verdict = run.lost_verdict(state, detail)
    if not launch:
        # The environment has gone with the reboot; hooks get the present one.
        launch = Launch.of(run.spec, procs.original_environment(), 0o077, None)
    elif state.launched or not launch.spec.manager:
        _await_worker(run, launch, state)
    if not decided and state.verdict.rule:
        Logbook(launch.spec, launch.masker()).verdict(state.verdict, state)
    children = stop_children(run)
    files.wait_until(lambda: not any(child.is_alive() for child in children), launch.spec.settings.kill_after + 10)
    found = changes.measure(launch, state.started_at) if state.launched else changes.Changes()
    conclude(run, launch, state, found, may_retry=whole and state.verdict.outcome is not Outcome.UNKNOWN)


def _await_worker(run: Run, launch: Launch, state: State) -> None:
    grace = launch.spec.settings.kill_after
    if launch.spec.manager:
        from hermes_units.backends.logins import Logins
        from hermes_units.backends.systemd import SystemdWorker

        procs.end_all(Logins(launch.spec).members, grace)
        # BindsTo= is ending the rest.
        steps = [SystemdWorker(launch.spec, step) for step in ("worker", "verify")]
        files.wait_until(lambda: not any(step.members() for step in steps), grace + 10)
        state.death = state.death or steps[0].collect(patience=5)
    else:
        _end_strays(run, state, grace)
    if state.duration_s is None:
        state.killed = state.pid is not None
        state.duration_s = round(time.monotonic() - state.started, 3) if state.started else None


def _end_strays(run: Run, state: State, grace: float) -> None:
    """What has fallen to init: the watchdog's git and, if the warden died too, the worker. Both carry the mark."""

    def members() -> list[int]:
        marked = [pid for pid in procs.all_pids() if procs.environment_of(pid).get("HERMES_UNITS_RUN") == run.id]
        if (leader := procs.stat_of(state.pid or 0)) and leader.alive and leader.started == state.pid_started:
            marked.append(leader.pid)
        return list({*marked, *(pid for root in marked for pid in procs.descendants(root))} - {os.getpid()})

    procs.end_all(members, grace)
