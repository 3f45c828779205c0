"""What must hold after any run, seen from outside: /proc, systemd, the journal, the files and the worker's notes."""

import json
import os
import subprocess
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from tests.faults.plans import REBOOTS
from tests.harness import is_alive, journal, paths_in

FINISH = "MESSAGE_ID=2c8e5f41a9b3476f9d60e2b8f1a47c53"
STDERR = b"this is stderr\n"
STATUS = {"succeeded": [0], "timed-out": [124], "stalled": [124], "stopped": [130, 143], "unknown": [125]}
STATUS |= {"not-started": [69], "oom-killed": [137], "incomplete": [1]}

_REQUESTS = ("stop", "stop-now", "replace", "stop-and-replace", "systemctl-stop", "client-interrupted")
_MANAGER_GOES = ("manager-restarted", "logout-without-linger", "shutdown")
_WATCHDOG_GOES = ("watchdog-killed", "watchdog-wedged", "power-cut")
_CLIENT_GOES = ("client-killed", "client-interrupted", "logout", "logout-without-linger")
_DISK = ("disk-full", "disk-read-only")
# The faults that may give a run each outcome that its worker did not earn.
CAUSES = {
    "stopped": (*_REQUESTS, *_MANAGER_GOES),
    "unknown": _WATCHDOG_GOES,
    "not-started": (*_WATCHDOG_GOES, *_MANAGER_GOES, *_CLIENT_GOES, *_DISK, "systemctl-stop", "reaper-killed"),
    "oom-killed": ("memory-pressure",),
}
# The faults under which a client may refuse its run, or die before it has recorded one.
REFUSALS = (*_CLIENT_GOES, *_MANAGER_GOES, *_DISK, "power-cut", "replace", "stop-and-replace")
REFUSALS += ("repo-deleted", "run-deleted")


def processes(trial, *, of_worker=False):
    """The worker's and its helpers' environments name the trial's home, and ours is a command line of its own."""
    home, found = f"HOME={trial.host.home}\0".encode(), []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            environ = Path(f"/proc/{pid}/environ").read_bytes()
            if of_worker:
                mine = b"HERMES_UNITS_RUN=job-" in environ and os.readlink(f"/proc/{pid}/cwd") != "/"
            else:
                mine = home in environ or b"/hermes_units/" in Path(f"/proc/{pid}/cmdline").read_bytes()
            if mine and is_alive(pid):
                found.append(int(pid))
    return found


def _named(pids):
    return subprocess.run(["ps", "-o", "pid=,stat=,args=", *map(str, pids[:5])], capture_output=True, text=True).stdout


def _summaries(trial):
    return [json.loads(path.read_text()) for path in trial.host.root.glob("*/*-*/summary.json")]


def summary_of(trial):
    return next((each for each in _summaries(trial) if each["name"] == "job" and not each["labels"]), None)


def violations(trial):
    found = [*_clients(trial), *_left_running(trial)]
    summary = summary_of(trial)
    if _may_need_a_later_command(trial, summary):
        if unsettled := [path.name for path in trial.host.root.glob(".live/[!.]*")]:
            trial.host.cli("wait", *unsettled, cwd="/")
        summary = summary_of(trial)
    found += [*_left_held(trial), *_records(trial, summary)]
    if summary:
        found += [*_truth(trial, summary), *_status(trial, summary), *_output(trial, summary)]
    return found


def _may_need_a_later_command(trial, summary):
    """Only where nothing of ours could have been left to write the summary, or nowhere to write it."""
    plan = trial.plan
    if plan.fault in (*_DISK, *REBOOTS):
        return True
    if plan.fault in (*_CLIENT_GOES, *_MANAGER_GOES):
        return not trial.notes()
    return plan.fault == "watchdog-killed" and plan.mode == "process" and not trial.notes() and not summary


def _clients(trial):
    for client in filter(None, (trial.client, *trial.helpers)):
        if client.poll() is None:
            yield f"client: it never returned: {client.args[:2]}"
    for helper in trial.helpers:
        if helper.returncode not in (None, 0, 2, 143):
            yield f"client: `{helper.args[4]}` exited with {helper.returncode}"
    if trial.needed_the_client:
        yield "client: the run did not end while its client was stopped"
    # Python itself answers a SIGINT that comes while it is still importing.
    said = "".join(path.read_text(errors="replace") for path in trial.host.base.glob("*.err"))
    if "Traceback" in said and "KeyboardInterrupt" not in said:
        yield "client: it crashed"


def _left_running(trial):
    if left := processes(trial):
        yield f"process: left behind: {_named(left)}"
    if trial.outlived_the_client:
        yield f"process: still there when the client returned: {trial.outlived_the_client}"
    if trial.plan.worker == "hops" and not trial.until(_pids_stand_still, 10):
        yield "process: something still forks"
    if not trial.until(lambda: not _units(trial), min(trial.patience, 20)):
        yield f"unit: left behind: {_units(trial)}"


def _units(trial):
    if trial.plan.mode == "user" and not Path(f"/run/user/{trial.host.account.pw_uid}").exists():
        return ""  # They went with their manager.
    try:
        return trial.host.systemctl("list-units", "--all", "-q", "hermes-run-*", "hermes-watchdog-*", "hermes-queue-*")
    except AssertionError as unanswered:
        return str(unanswered)


def _pids_stand_still():
    last = Path("/proc/sys/kernel/ns_last_pid")
    before = last.read_text()
    time.sleep(0.3)
    return last.read_text() == before


def private_files():
    runtimes = paths_in("/", "run/hermes-units", "run/user/*/hermes-units", "tmp/hermes-units-*")
    return {path for runtime in runtimes for path in paths_in(runtime, "runs/*", "trees/*/*")}


def _left_held(trial):
    root = trial.host.root
    held = [*root.glob(".live/[!.]*"), *root.glob(".pools/*/running/*"), *root.glob(".pools/*/queue/[!.]*")]
    if held := [*held, *(private_files() - trial.held_before)]:
        yield f"lock: left behind: {', '.join(map(str, held))}"


def _records(trial, summary):
    if len(trial.notes("started")) > 1:
        yield "summary: the worker ran twice"
    if not summary and "summary.json" not in trial.deleted and (trial.notes() or trial.plan.fault not in REFUSALS):
        yield "summary: there is none"
    for folder in trial.host.root.glob("*/*-*/run.json"):
        if not folder.with_name("summary.json").exists():
            yield f"summary: {folder.parent.name} has none"
    if not summary:
        return
    run_id, outcome = summary["id"], summary["outcome"]
    env = trial.host.root / "job" / run_id / "summary.env"
    if "summary.env" not in trial.deleted and not (env.exists() and f"\noutcome={outcome}\n" in env.read_text()):
        yield "summary: summary.env does not agree"
    unit = f"hermes-watchdog-{run_id}.service"
    stderr = [
        word for field in ("UNIT", "USER_UNIT") for word in ("+", f"_SYSTEMD_{field}={unit}", "_TRANSPORT=stdout")
    ]
    entries = journal(FINISH, f"HERMES_RUN={run_id}", *stderr)
    told = [entry["HERMES_OUTCOME"] for entry in entries if "HERMES_OUTCOME" in entry]
    if told not in ([], [outcome]):
        yield f"summary: the journal has {told}"
    if crash := [str(entry["MESSAGE"]) for entry in entries if "HERMES_OUTCOME" not in entry]:
        yield "watchdog: it crashed: " + "\n".join(crash[-12:])


def _must_outlive_its_watchdog(trial, summary):
    """Once the worker's start is on record, wherever systemd restarts the watchdog."""
    plan = trial.plan
    restarted = plan.mode != "process" and plan.manner != "scope" and plan.fault != "power-cut"
    return restarted and plan.fault in _WATCHDOG_GOES and summary["pid"] is not None


def _truth(trial, summary):
    plan, outcome, notes = trial.plan, summary["outcome"], trial.notes()
    exited = next((int(text.split()[1]) for _, text in trial.notes("exit")), None)
    if outcome in CAUSES:
        true = plan.fault in CAUSES[outcome] and (outcome != "not-started" or not notes)
        true = true and not _must_outlive_its_watchdog(trial, summary)
        # The proof that a worker never began is in the runtime directory, which may be gone or not yet made.
        true = true or (outcome == "unknown" and not notes and plan.fault in (*_CLIENT_GOES, *_MANAGER_GOES))
        # Only its client can learn a scope's exit status.
        true = true or (outcome == "unknown" and plan.manner == "scope" and plan.fault.startswith(("client", "logout")))
        # A user's manager moves a process into a scope over the system bus, and does not connect to a new one.
        cut_off = (plan.fault, plan.mode, plan.manner) == ("dbus-restarted", "user", "scope")
        lost_its_repo = (plan.fault, plan.manner) == ("repo-deleted", "queued")
        true = true or (outcome == "not-started" and not notes and (cut_off or lost_its_repo))
    elif outcome == "succeeded":
        verified = plan.manner != "verify" or (trial.witness / "verified").exists()
        true = exited == summary["rc"] == 0 and not summary["killed"] and verified
    elif outcome == "incomplete":
        true = plan.manner == "verify" and exited == 0 and plan.fault in ("repo-deleted", "reaper-killed")
    elif outcome == "failed":
        could_not_enter = plan.fault == "repo-deleted" and not notes and summary["rc"] == 127
        # Only systemd can tell the kernel's SIGKILL from another's.
        taken = plan.fault == "memory-pressure" and plan.mode == "process" and summary["rc"] == 137
        true = exited == summary["rc"] == 3 or could_not_enter or taken
    elif outcome == "timed-out":
        # systemd counts from just before the exec, or from a scope's creation: after the dispatch, before any note.
        head_start = notes[0][0] - trial.dispatched if notes and plan.mode != "process" else 0
        lasted = summary["duration_s"] + head_start if notes and summary["duration_s"] else trial.timeout
        true = trial.timeout - 0.02 <= lasted and trial.timeout < 300
    else:
        hung = plan.ending == "stall" and trial.notes("ending")
        true = outcome == "stalled" and (hung or _was_silent(trial, summary))
    if not true:
        yield f"truth: {outcome} ({summary['reason']})"
    if outcome != "succeeded" and not summary["reason"]:
        yield "truth: it gives no reason"


def _was_silent(trial, summary):
    """An overloaded test machine can starve a healthy worker for its whole idle limit. A freeze is no excuse."""
    times = [when for when, text in trial.notes() if text in ("started", "said", "poured")]
    if not times:
        return False
    moments, (froze, thawed) = [*times, times[0] + (summary["duration_s"] or 0)], trial.freeze
    gaps = (b - a - max(min(b, thawed) - max(a, froze), 0) for a, b in pairwise(moments))
    return max(gaps) > trial.idle * 0.9


def _status(trial, summary):
    wanted = STATUS.get(summary["outcome"], [summary["rc"]])
    if summary["exit_status"] not in wanted:
        yield f"truth: {summary['outcome']} with the status {summary['exit_status']}"
    status = trial.client.returncode if trial.client else None
    if status is None or (trial.plan.fault in _CLIENT_GOES and (status < 0 or status == 130)):
        return
    expected = (0, 69) if trial.plan.manner == "detach" else (summary["exit_status"],)
    if status not in expected or (status == 69 and summary["outcome"] != "not-started"):
        yield f"client: it exited with {status} after {summary['outcome']}"


def _output(trial, summary):
    fault, path = trial.plan.fault, trial.host.root / "job" / summary["id"] / "worker.log"
    log = path.read_bytes().replace(STDERR, b"", 1) if path.exists() else b""
    said = len(trial.notes("said"))
    steps = [b"step %d is done\n" % (number + 1) for number in range(said + 1)]
    written = len(trial.payload) * len(trial.notes("poured")) + len(b"".join(steps[:said]))
    if fault == "disk-full":
        if len(log) + len(STDERR) + summary["log_skipped_bytes"] < written:
            yield "output: more is missing than the summary admits"
        return
    if fault == "power-cut":  # The log is not synced.
        return
    if not (trial.payload + b"".join(steps)).startswith(log):
        yield "output: the log is not what the worker wrote"
    # What a dead watchdog left in the pipe was never read, and a log deleted after its run is not ours to keep.
    lost_with_the_watchdog = fault in _WATCHDOG_GOES and not _must_outlive_its_watchdog(trial, summary)
    excused = lost_with_the_watchdog or ("worker.log" in trial.deleted and trial.notes("ending"))
    if len(log) < written and not excused:
        yield f"output: the log has {len(log)} of {written} bytes"
    whole = trial.client and trial.plan.manner != "detach" and fault not in (*_CLIENT_GOES, "disk-read-only")
    if whole and not excused and (passed_on := (trial.host.base / "client.out").read_bytes()) != log:
        yield f"output: the client passed on {len(passed_on)} of {len(log)} bytes"
