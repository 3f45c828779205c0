"""One short run, from the command to its end."""

import statistics
import subprocess
import time
from itertools import pairwise

from benchmarks.speed.measuring import FLOOR, beside, medians
from hermes_units.core import names
from tests.harness import journal

STARTUP_LIMIT = 4  # Times the floor.


def startup(make):
    host = make("root")
    commands = {
        "import click, pystemd": FLOOR,
        "timeout": ["timeout", "10", "true"],
        "systemd-run --wait": ["systemd-run", "--wait", "--quiet", "true"],
        "run -- true": ["hermes-units", "run", "--", "true"],
        "run -- true, process backend": ["hermes-units", "run", "--backend", "process", "--", "true"],
        "run -- true, in a git repo": ["hermes-units", "run", "--repo", (git := make("root")).repo, "--", "true"],
    }
    git.init_git()
    (host.home / ".config/hermes-units/config.toml").unlink()
    beside(medians(host, commands, 30), "import click, pystemd")
    print(f"  the limit for `run -- true` is {STARTUP_LIMIT} times")


def confined(make):
    host = make("user")
    host.init_git()
    run = ["hermes-units", "run", "--worktree"]
    commands = {"--worktree": [*run, "--", "true"], "--worktree --confine": [*run, "--confine", "--", "true"]}
    beside(medians(host, commands, 30), "--worktree")


def profile(make):
    """Where the time of `run -- true` goes, from the run's id and the journal."""
    host, samples = make("root"), []
    (host.home / ".config/hermes-units/config.toml").unlink()
    for _ in range(31):
        began, run_id, ended = time.time(), host.json("run", "--", "true")["id"], time.time()
        subprocess.run(["journalctl", "--sync"], check=True)
        watchdog, ours = (
            [int(entry["_SOURCE_REALTIME_TIMESTAMP"]) / 1e6 for entry in journal(match)]
            for match in (f"UNIT={names.watchdog_unit(run_id)}", f"HERMES_RUN={run_id}")
        )
        moments = began, names.created_at(run_id), *watchdog[:2], *ours, ended
        samples.append([later - earlier for earlier, later in pairwise(moments)])
    stages = (
        "the client starts Python and reads its options",
        "it checks and records the run, and systemd starts the watchdog's process",
        "the watchdog starts Python and calls for the exec step",
        "it loads its code and sets the run up, while the exec step starts",
        "the watchdog reads the result and writes the summary",
        "systemd runs ExecStopPost= and removes the units",
    )
    for stage, times in zip(stages, zip(*samples[1:], strict=True), strict=True):
        print(f"  {statistics.median(times) * 1000:3.0f} ms: {stage}")
