"""What the benchmarks have in common."""

import statistics
import sys
import time
from pathlib import Path

MB = 1e6
FLOOR = [sys.executable, "-c", "import click, pystemd"]


def timed(host, *argv, **options):
    began = time.perf_counter()
    result = host.call(*argv, **options)
    assert result.returncode == 0, result.stderr
    return time.perf_counter() - began


def medians(host, commands, rounds):
    """Taken in turns, so that a busy moment of the machine costs each the same."""
    samples = [[timed(host, *argv) for argv in commands.values()] for _ in range(rounds + 1)][1:]
    return dict(zip(commands, map(statistics.median, zip(*samples, strict=True)), strict=True))


def beside(times, reference):
    for label, seconds in times.items():
        print(f"  {label}: {seconds * 1000:.0f} ms, {seconds / times[reference]:.2f} times `{reference}`")


def private_memory(pid, kind="Private_"):
    rows = (line.split() for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return 1024 * sum(int(row[1]) for row in rows if row[0].startswith(kind))
