#!/usr/bin/env python3
"""Scores verdicts on healthy and stuck workers, beside timeout(1), systemd-run and --progress log.

    tests/testbed/testbed run python3 benchmarks/verdicts.py

Prints a Markdown table. Exits 1 if we end a healthy worker, or if a stuck one reaches its deadline.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from scenarios import SCENARIOS, Scenario

CHECKOUT = Path(__file__).resolve().parents[1]
IDLE, STEPS, DEADLINE, GRACE = 6, 14, 45, 1
OURS = "hermes-units"


class Result(NamedTuple):
    ending: str  # succeeded, deadline, or what else happened
    seconds: float

    def is_right(self, scenario: Scenario) -> bool:
        return self.ending == "succeeded" if scenario.healthy else self.ending in ("stalled", "looping")


class Trial(NamedTuple):
    scenario: Scenario
    repo: Path
    env: dict[str, str]

    @property
    def worker(self) -> list[str]:
        # From a file, since systemd-run would expand the script's variables.
        return ["bash", str(self.repo.parent / "worker.sh")]

    def call(self, *argv: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            argv,
            cwd=self.repo,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )


def hermes_units(trial: Trial, *flags: str) -> Result:
    limits = [f"--idle={IDLE}", f"--loop-after={IDLE}", f"--timeout={DEADLINE}", f"--kill-after={GRACE}"]
    options = ["--json", "--backend=systemd", f"--work-root={trial.repo.parent}/runs", *limits, *flags]
    done = trial.call(sys.executable, "-m", "hermes_units", "run", *options, *trial.scenario.flags, "--", *trial.worker)
    if not done.stdout:
        sys.exit(f"{trial.scenario.name}: {done.stderr}")
    summary = json.loads(done.stdout)
    return Result(summary["outcome"].replace("timed-out", "deadline"), summary["duration_s"] or 0)


def with_deadline(trial: Trial, *prefix: str) -> Result:
    began = time.monotonic()
    status = trial.call(*prefix, *trial.worker).returncode
    seconds = time.monotonic() - began
    return Result("succeeded" if status == 0 else "deadline" if seconds >= DEADLINE else "failed", seconds)


def timeout(trial: Trial) -> Result:
    # A unit does not inherit our niceness, so neither may this worker.
    return with_deadline(
        trial, "nice", f"--adjustment={-os.nice(0)}", "timeout", f"--kill-after={GRACE}", str(DEADLINE)
    )


def systemd_run(trial: Trial) -> Result:
    properties = [f"--property=RuntimeMaxSec={DEADLINE}", f"--property=TimeoutStopSec={GRACE}"]
    variables = [f"--setenv={name}" for name in trial.env]
    return with_deadline(trial, "systemd-run", "--wait", "--pipe", "--collect", "--same-dir", *properties, *variables)


RUNNERS: dict[str, Callable[[Trial], Result]] = {
    OURS: hermes_units,
    "--progress log": lambda trial: hermes_units(trial, "--progress=log"),
    "timeout": timeout,
    "systemd-run": systemd_run,
}


class SlowFiles(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if not self.path.startswith("/slow/"):
            threading.Event().wait()
        time.sleep(1)
        body = Path(self.path.removeprefix("/slow")).read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def attempt(server: str, pair: tuple[Scenario, str]) -> Result:
    scenario, runner = pair
    with tempfile.TemporaryDirectory(prefix="verdicts-") as name:
        base = Path(name)
        env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TERM": "xterm", "PYTHONPATH": str(CHECKOUT)}
        env |= {"HOME": name, "OUT": f"{name}/out", "STEPS": str(STEPS), "SERVER": server}
        trial = Trial(scenario, base / "repo", env)
        trial.repo.mkdir()
        (base / "worker.sh").write_text(f"set -eo pipefail\n{scenario.script}\n")
        if (setup := trial.call("bash", "-ec", f"mkdir $OUT; git init -q\n{scenario.setup}")).returncode:
            sys.exit(f"{scenario.name}: the setup failed: {setup.stderr}")
        result = RUNNERS[runner](trial)
    print(f"{scenario.name}, {runner}: {result.ending} after {result.seconds:.1f} s", file=sys.stderr)
    return result


Results = dict[tuple[Scenario, str], Result]


def table(scenarios: list[Scenario], runners: list[str], results: Results) -> Iterator[str]:
    def row(*cells: str) -> str:
        return f"| {' | '.join(cells)} |"

    def cell(scenario: Scenario, runner: str) -> str:
        result = results[scenario, runner]
        text = f"{result.ending}, {result.seconds:.0f} s"
        return text if result.is_right(scenario) else f"**{text}**"

    def score(group: list[Scenario], runner: str) -> str:
        return f"{sum(results[each, runner].is_right(each) for each in group)} of {len(group)}"

    def median(runner: str) -> str:
        return f"{statistics.median(results[each, runner].seconds for each in stuck):.0f} s"

    healthy, stuck = ([s for s in scenarios if s.healthy == kind and not s.beyond_sight] for kind in (True, False))
    yield from (row("", *runners), row(*["---"] * (len(runners) + 1)))
    yield row("Healthy workers that finished", *(score(healthy, runner) for runner in runners))
    yield row("Stuck workers ended before the deadline", *(score(stuck, runner) for runner in runners))
    if stuck:
        yield row("Median life of a stuck worker", *map(median, runners))
    yield from ("", row("Scenario", "Label", *runners), row(*["---"] * (len(runners) + 2)))
    for each in scenarios:
        label = ("healthy" if each.healthy else "stuck") + (", not scored" if each.beyond_sight else "")
        yield row(each.name, label, *(cell(each, runner) for runner in runners))


def faults(scenarios: list[Scenario], results: Results) -> Iterator[str]:
    for scenario in (each for each in scenarios if not each.beyond_sight):
        result = results[scenario, OURS]
        if not result.is_right(scenario):
            yield f"wrong verdict on {scenario.name!r}: {result.ending}"
        elif scenario.healthy and result.seconds < 2 * IDLE:
            yield f"{scenario.name!r} was over too soon to prove anything"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", metavar="TEXT", help="scenarios whose name has this text")
    parser.add_argument("--ours", action="store_true", help="leave out the other runners")
    parser.add_argument("--jobs", type=int, default=8, help="workers at a time (default: 8)")
    options = parser.parse_args()
    if not os.path.exists("/etc/hermes-units-testbed"):
        parser.error("run it in the testbed: tests/testbed/testbed run python3 benchmarks/verdicts.py")
    if not (scenarios := [each for each in SCENARIOS if options.only in each.name]):
        parser.error(f"no scenario's name has {options.only!r}")
    runners = [OURS] if options.ours else list(RUNNERS)
    server = ThreadingHTTPServer(("127.0.0.1", 0), SlowFiles)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    pairs = [(scenario, runner) for scenario in scenarios for runner in runners]
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(partial(attempt, f"http://127.0.0.1:{server.server_port}"), pairs)
        results = dict(zip(pairs, outcomes, strict=True))
    print("\n".join(table(scenarios, runners, results)))
    found = list(faults(scenarios, results))
    for fault in found:
        print(f"verdicts: {fault}", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
