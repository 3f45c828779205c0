"""Measures a cluster of three containers, with eight slots. Needs root.

sudo python3 -m benchmarks.cluster PACKAGE.deb [batch | calls | store]...
"""

import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from tests.cluster.hosts import Cluster, Submitter

TASKS = int(os.environ.get("TASKS", "200"))
COUNTED = ("sbatch", "squeue", "sinfo", "scontrol", "scancel", "srun", "ssh")
FILL_STORE = """
git init -q --bare "$1"
for number in $(seq "$2"); do for kind in claim record work; do
  printf 'commit refs/hermes/1000/%s/old-%s\\ncommitter a <> 0 +0000\\ndata <<E\\n%s\\nE\\n' $kind $number $kind$number
done; done | git -C "$1" fast-import --quiet
git -C "$1" pack-refs --all
"""
TRY_STORE = """
import sys, time
from pathlib import Path
from hermes_units.cluster.git_store import Draft, Store
for number in range(5):
    with Store.scratch(sys.argv[1], Path("/tmp")) as store:
        began = time.monotonic()
        store.fetch(name := f"claim/new-{number}")
        for step in ("claimed", "over"):
            store.push({name: store.commit([Draft([number, step])])[0]}, {})
        print(time.monotonic() - began)
"""


def timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def cpu_seconds(cluster: Cluster) -> Counter[str]:
    stats = {name: host.out("cat", "/sys/fs/cgroup/cpu.stat") for name, host in cluster.hosts.items()}
    return Counter({name: int(text.split()[1]) / 1e6 for name, text in stats.items()})


def job_file(alice: Submitter, count: int, command: str, partition: str = "hermes") -> str:
    head = f'cluster = true\nrepo = "{alice.repo}"\nbatch = "{alice.tag}"\npartition = "{partition}"\n'
    tasks = (f'[[task]]\nname = "{alice.name(number)}"\ncommand = {command}\n' for number in range(count))
    alice.ctl.write(f"{alice.repo}.toml", head + "".join(tasks), user="alice")
    return f"{alice.repo}.toml"


def batch(cluster: Cluster) -> None:
    alice = Submitter(cluster)
    bare = f"sbatch --array=1-{TASKS} -o /dev/null -D / --wrap 'sleep 5'"
    bare += "; while squeue -h | grep -q .; do sleep 0.5; done"
    reference = timed(lambda: alice.call("sh", "-ec", bare))
    path, before = job_file(alice, TASKS, '["sleep", "5"]'), cpu_seconds(cluster)
    ours = timed(lambda: alice.call("hermes-units", "run", "--job", path))
    used = cpu_seconds(cluster) - before
    controller, node = used["ctl"] / TASKS, (used["n1"] + used["n2"]) / TASKS
    print(f"{TASKS} tasks of 5 s: {ours:.0f} s, against {reference:.0f} s under sbatch: {ours / reference:.2f} times")
    print(f"CPU for each: {controller:.2f} s on the controller, {node:.2f} s on a node")


def calls(cluster: Cluster) -> None:
    cluster.ctl.call("scontrol", "update", "PartitionName=only-n1", "State=DOWN")  # The jobs stay queued.
    for count in (10, 1000):
        alice = Submitter(cluster)
        for name in COUNTED:
            counter = f'#!/bin/sh\necho {name} >>{alice.root}.calls\nexec /usr/bin/{name} "$@"\n'
            cluster.ctl.write(f"{alice.root}.bin/{name}", counter, user="alice")
        cluster.ctl.call("chmod", "-R", "+x", f"{alice.root}.bin")
        alice.env.append(f"PATH={alice.root}.bin:/usr/bin:/bin")
        path = job_file(alice, count, '["true"]', "only-n1")
        for command in (["run", "--detach", "--job", path], ["list"], ["stop", "--batch", alice.tag]):
            took = timed(lambda alice=alice, command=command: alice.call("hermes-units", *command))
            made = Counter(cluster.ctl.sh('cat "$1"; rm "$1"', f"{alice.root}.calls").split())
            print(f"{command[0]} with {count} tasks: {took:.1f} s, {dict(made)}")
    cluster.ctl.call("scontrol", "update", "PartitionName=only-n1", "State=UP")


def store(cluster: Cluster) -> None:
    """What one task asks of a store that holds many, without ssh."""
    for count in (1, 1000, 10000):
        path = f"{Submitter(cluster).root}.git"
        cluster.ctl.sh(FILL_STORE, path, count, user="alice")
        times = cluster.ctl.out("python3", "-c", TRY_STORE, path, user="alice").split()
        print(f"a fetch and two pushes with {count} tasks in the store: {statistics.median(map(float, times)):.2f} s")


def main(package: str, *names: str) -> None:
    with ExitStack() as stack:
        cluster = Cluster(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())), Path(package))
        for benchmark in (batch, calls, store):
            if benchmark.__name__ in names or not names:
                benchmark(cluster)


if __name__ == "__main__":
    main(*sys.argv[1:])
