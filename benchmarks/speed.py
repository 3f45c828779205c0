"""What supervision costs, each figure beside its reference in the same run.

tests/testbed/testbed run python3 -m benchmarks.speed [NAME...]
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from hermes_units.core import names
from hermes_units.store import recent
from hermes_units.system.files import key_of
from tests.harness import IN_TESTBED, Host, install_executables, journal, processes_with, wait_for

MB = 1e6
FLOOR = [sys.executable, "-c", "import click, pystemd"]
STARTUP_LIMIT = 4  # Times the floor.
MEMORY_LIMITS = {"small checkout": 14, "100,000 untracked files": 30}  # MB
QUIET_LIMIT = 0.001  # Of a core.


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


def private_memory(pid):
    rows = (line.split() for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return 1024 * sum(int(row[1]) for row in rows if row[0].startswith("Private_"))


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
    beside(medians(host, commands, 100), "import click, pystemd")
    print(f"  the limit for `run -- true` is {STARTUP_LIMIT} times")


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


def latency(make):
    host = make("root")
    host.init_git()
    worker = (
        "import signal, time; signal.pthread_sigmask(signal.SIG_BLOCK, [15]); began = time.monotonic(); print('up');"
        "signal.sigwait([15]); print(time.monotonic() - began - 2)"
    )
    command = ["run", "--name", "job", "--idle", 2, "--", sys.executable, "-c", worker]
    late = [float(host.cli(*command).stdout.split()[1]) * 1000 for _ in range(15)]
    assert host.summary()["snapshot"]["processes"]
    print(f"  SIGTERM after the idle limit: median {statistics.median(late):.0f} ms, worst {max(late):.0f} ms")


def recording(make):
    host = make("root")
    text = host.write("../text", "".join(f"line {number} of a build's output\n" for number in range(4_000_000)))
    os.truncate(text, 100_000_000)
    producer = f"for i in 1 2 3 4 5 6 7 8 9 10; do cat {text}; done"
    ratios, ours = [], []
    for _ in range(5):
        plain = timed(host, "sh", "-c", f"{producer} | cat > ../plain")
        (host.base / "plain").unlink()
        host.run(producer, "--quiet")
        assert (host.root / "job/worker.log").stat().st_size == 10**9
        (host.root / "job/worker.log").resolve().unlink()
        ours.append(host.summary()["duration_s"])
        ratios.append(plain / ours[-1])
    print(f"  1 GB: {1000 / statistics.median(ours):.0f} MB/s, {statistics.median(ratios):.2f} of cat's rate")
    floor = subprocess.Popen([sys.executable, "-uc", "import pystemd, sdnotify; print(); input()"], stdin=-1, stdout=-1)
    floor.stdout.readline()
    os.mkfifo(host.base / "next")
    watchdog = host.watchdog_pid(
        host.detach(f"for n in 1 2; do cat ../next; ({producer}) | head -c 500000000; done; cat ../next")
    )
    sizes = []
    for written in (0, 5 * 10**8, 10**9):
        wait_for(lambda written=written: (host.root / "job/worker.log").stat().st_size == written)
        with open(host.base / "next", "w"):
            sizes.append(f"{private_memory(watchdog) / MB:.1f}")
        if not written:
            wait_for(lambda: (host.root / "job/worker.log").stat().st_size)
    print(f"  watchdog's private memory at 0, 0.5 and 1 GB: {', '.join(sizes)} MB")
    print(f"  Python with pystemd and sdnotify: {private_memory(floor.pid) / MB:.1f} MB")
    floor.communicate(b"\n")


def with_many_files(host):
    for folder in range(1000):
        (host.repo / str(folder)).mkdir()
        for file in range(100):
            (host.repo / str(folder) / str(file)).write_text("x")
    return host


def memory(make):
    """The most that a watchdog holds, sampled from its start to its end, for a worker that works and then hangs."""
    work = "for i in $(seq 40); do echo item $i | tee -a notes; head -c 99 /dev/urandom > ../$i; sleep .25; done"
    hang = 'while sleep 1; do echo "$(date -Is) waiting" >> notes; done'
    for label, limit in MEMORY_LIMITS.items():
        host = make("root")
        host.init_git()
        if label != "small checkout":
            with_many_files(host)
        run_id, sizes = host.detach(f"{work}; {hang}", "--idle", 20), []
        watchdog = host.watchdog_pid(run_id)
        with suppress(OSError):  # It has ended.
            while True:
                sizes.append(private_memory(watchdog))
                time.sleep(0.02)
        host.cli("wait", run_id)
        assert host.summary()["outcome"] == "stalled"
        median, most = statistics.median(sizes) / MB, max(sizes) / MB
        print(f"  {label}: median {median:.1f} MB, at most {most:.1f} MB; the limit is {limit} MB")


def quiet(make):
    """From half a minute after the start to shortly before the idle limit, which is Hermes's. It includes git."""
    scripts = {
        "small checkout": "sleep 2000",
        "checkout of 100,000 files": "sleep 2000",
        "50 sleeping processes": "for i in $(seq 50); do sleep 2000 & done; wait",
        "a shell that wakes each second": "while sleep 1; do :; done",
    }
    cases, idle = {label: make("root") for label in scripts}, int(os.environ.get("IDLE", "960"))
    window = idle - 100  # On a busy host the runs start many seconds apart, and none may have stalled by the end.
    with_many_files(cases["checkout of 100,000 files"])
    for host in cases.values():
        host.init_git()
    ids = {label: host.detach(scripts[label], "--idle", idle, "--timeout", 7200) for label, host in cases.items()}

    def used(label):
        stat = Path("/sys/fs/cgroup/hermes.slice", names.watchdog_unit(ids[label]), "cpu.stat").read_text()
        return int(stat.split()[1]) / 1e6

    time.sleep(30)
    before = {label: used(label) for label in cases}
    time.sleep(window)
    for label in cases:
        print(f"  {label}: {(used(label) - before[label]) / window:.3%} of one core; the limit is {QUIET_LIMIT:.1%}")


def scale(make):
    """As an ordinary user, whose limits are the lower ones. A third each succeed, fail and stall."""
    host, total = make("user"), int(os.environ.get("RUNS", "500"))
    gate = subprocess.Popen(["flock", host.write("../gate", ""), "cat"], stdin=subprocess.PIPE)
    beat = subprocess.Popen(["sh", "-c", f"while sleep 1; do touch {host.base}/beat; done"])
    endings = {"succeeded": "exit 0", "failed": "exit 3", "stalled": "exec sleep 3000"}
    flags = ["--detach", "--batch", "b", "--idle", 30, "--timeout", "1h", "--progress-file", "../beat"]
    bare = ["env", f"XDG_RUNTIME_DIR=/run/user/{host.account.pw_uid}", "systemd-run", "--user", "-q", "--wait"]
    parts = {
        "systemd-run --wait in our slice": [*bare, f"--slice={names.SLICE}", "true"],
        "import click, pystemd": FLOOR,
    }
    times, before = [], medians(host, parts, 20)
    for number in range(total):
        outcome, ending = list(endings.items())[number % 3]
        command = ["--name", f"{outcome}-{number}", "--", "sh", "-c", f"flock -s ../gate true; {ending}"]
        times.append(timed(host, "hermes-units", "run", *flags, *command))
    after = medians(host, parts, 20)
    live = len(host.json("list", "--outcome", "running")["runs"])
    gate.communicate()
    beat.kill()
    runs = json.loads(host.spawn("wait", "--batch", "b", "--json").communicate()[0])["runs"]
    right = sum(run["name"].startswith(run["outcome"]) for run in runs)
    print(f"  {live} live at once; {right} of {total} verdicts right")
    before["a dispatch"], after["a dispatch"] = statistics.median(times[:20]), statistics.median(times[-20:])
    for label, first in before.items():
        print(f"  {label}: from {first * 1000:.0f} to {after[label] * 1000:.0f} ms, {after[label] / first:.2f} times")


def store(make):
    for layout, name_of in (
        ("10,000 names", lambda number: f"run {number}"),
        ("100 names", lambda n: f"run {n % 100}"),
    ):
        host = make("root")
        host.run("echo hello", name="model")
        model = (host.root / "model/latest").resolve()
        for number in range(10_000):
            run_id = names.new_id(name_of(number), when := time.time() - 10_000 + number, os.urandom(4))
            shutil.copytree(model, host.root / name_of(number) / run_id)
            os.utime(host.root / name_of(number), (when, when))
            recent.note(host.root, name_of(number), run_id)
        os.sync()  # Or writing all that back competes with the commands.
        print(f" {layout}")
        commands = {"--version": [], "list": [], "show": [name_of(5000)], "show ID": [run_id]}
        commands = {label: ["hermes-units", label.split()[0], *args] for label, args in commands.items()}
        beside(medians(host, commands, 100), "--version")


def queue(make):
    host, total = make("root"), int(os.environ.get("RUNS", "5000"))
    flags = ["--detach", "--max-concurrent", 1, "--timeout", "2h", "--idle", 0]
    os.mkfifo(host.base / "next")
    host.detach("cat ../next; date +%s.%N", *flags[1:], name="head")

    def submit(name):
        return timed(host, "hermes-units", "run", *flags, "--name", name, "--", "sh", "-c", "date +%s.%N; cat ../next")

    def cost(prefix):
        return statistics.median(submit(f"{prefix}{number}") / timed(host, *FLOOR) for number in range(20))

    def tmpfs():
        return shutil.disk_usage("/run").used

    host.env |= {f"VARIABLE_{number}": os.urandom(20).hex() for number in range(40)}
    before, first = tmpfs(), cost("first")
    # The same path as the command's, without starting Python for each.
    fill = (
        "import sys; sys.path.insert(0, sys.argv[1]); from hermes_units.cli.run import run\n"
        "for n in range(int(sys.argv[2])):\n"
        "    run.main([*sys.argv[3:], '--name', f'n{n}', '--', 'true'], standalone_mode=False)"
    )
    timed(host, sys.executable, "-c", fill, host.env["PATH"].split(":")[0], total - 40, *flags, timeout=1800)
    last = cost("last")
    (service,) = processes_with("cmdline", f"/queues/{key_of(host.root)}")
    held, private = tmpfs() - before, private_memory(service)
    print(f"  {total} queued: {held / MB:.1f} MB of tmpfs and {private / MB:.1f} MB in the queue service")
    print(f"  the last 20 submissions: {last / first:.2f} times the first 20")
    gaps = []
    for number in range(10):
        with open(host.base / "next", "w"):
            pass
        freed = time.time()
        host.await_output(".", f"first{number}")
        gaps.append(float(host.log(f"first{number}").split()[0]) - freed)
    other = make("root")
    normal = medians(other, {"run": ["hermes-units", "run", "--", "true"]}, 10)["run"]
    gap = statistics.median(gaps)
    print(
        f"  from a worker's exit to the next one's start: {gap * 1000:.0f} ms, {gap / normal:.2f} times `run -- true`"
    )


BENCHMARKS = {
    each.__name__: each for each in (startup, profile, latency, recording, memory, quiet, store, queue, scale)
}


def main():
    if not IN_TESTBED:
        sys.exit(__doc__)
    folder = Path(tempfile.mkdtemp())
    install_executables(folder)

    def make(mode):
        base = Path(tempfile.mkdtemp(dir="/var/tmp"))
        base.chmod(0o755)
        return Host(mode, base, folder)

    for name in sys.argv[1:] or BENCHMARKS:
        print(name, flush=True)
        BENCHMARKS[name](make)
        # The container is thrown away, but the next benchmark needs it quiet.
        for root in Path("/var/tmp").glob("*/runs"):
            shutil.rmtree(root / ".pools", ignore_errors=True)
        subprocess.run(["systemctl", "stop", "hermes.slice"], check=True)


if __name__ == "__main__":
    main()
