"""What each run of a campaign is, and what happens to it. The seed and the run's number decide all of it."""

import random
from typing import NamedTuple

MODES = ("root", "user", "process")
SYSTEMD = ("root", "user")
# Each fault, and the backends on which it can happen.
FAULTS = {
    **dict.fromkeys(("client-killed", "client-stopped", "client-starved", "client-interrupted"), MODES),
    **dict.fromkeys(("watchdog-killed", "watchdog-stopped", "watchdog-wedged", "watchdog-starved"), MODES),
    **dict.fromkeys(("stop", "stop-now", "replace", "stop-and-replace", "run-deleted", "repo-deleted"), MODES),
    **dict.fromkeys(("journald-restarted", "logout", "disk-full", "disk-read-only", "frozen"), MODES),
    **dict.fromkeys(("systemctl-stop", "daemon-reload", "daemon-reexec", "dbus-restarted"), SYSTEMD),
    **dict.fromkeys(("manager-restarted", "logout-without-linger"), ("user",)),
    "reaper-killed": ("process",),
}
VM_FAULTS = {
    **dict.fromkeys(("clock-stepped", "memory-pressure", "shutdown", "power-cut"), MODES),
    "fork-bomb": SYSTEMD,
}
REBOOTS = ("shutdown", "power-cut")
# The weights keep the slow ones rare.
WORKERS = {
    **dict.fromkeys(("plain", "deaf", "stops-itself", "double-forks", "signals-its-group", "holds-the-pipe"), 4),
    **dict.fromkeys(("floods", "endless-line", "binary", "closes-its-streams"), 3),
    "hops": 2,
    "hangs-git": 1,
}
# `race` exits by itself at about the time of its deadline.
ENDINGS = {"succeed": 3, "fail": 2, "stall": 2, "overrun": 2, "race": 2}
# The fault comes this long, at most, after each point of the run's life.
STAGES = {"dispatch": 0.3, "accepted": 0.2, "started": 0.8, "ending": 0.15}
MANNERS = {"foreground": 9, "detach": 4, "queued": 3, "verify": 2, "scope": 2}
VM_EVERY = 100


class Plan(NamedTuple):
    number: int = 0
    mode: str = "root"
    fault: str = "none"
    worker: str = "plain"
    ending: str = "succeed"
    stage: str = "started"
    delay: float = 0.0
    chance: float = 0.5  # Settles what a fault or a race leaves open.
    manner: str = "foreground"


def plan(seed, number, *, with_vm):
    dice = random.Random(f"{seed}/{number}")
    in_vm = with_vm and number % VM_EVERY == VM_EVERY - 1
    faults = VM_FAULTS if in_vm else FAULTS
    # In turn, so that even a short campaign has every fault.
    fault = list(faults)[(number // VM_EVERY if in_vm else number) % len(faults)]
    stage = dice.choice(list(STAGES))
    worker = dice.choices(list(WORKERS), list(WORKERS.values()))[0]
    ending = dice.choices(list(ENDINGS), list(ENDINGS.values()))[0]
    mode = dice.choice(faults[fault])
    manners = [each for each in MANNERS if each != "scope" or mode in SYSTEMD]
    return Plan(
        number,
        mode,
        fault,
        "fork-bomb" if fault == "fork-bomb" else worker,
        "stall" if worker == "stops-itself" and fault != "fork-bomb" else ending,
        stage,
        round(STAGES[stage] * dice.random() ** (2 if stage == "ending" else 1), 3),
        round(dice.random(), 3),
        dice.choices(manners, [MANNERS[each] for each in manners])[0],
    )
