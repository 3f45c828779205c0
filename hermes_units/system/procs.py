"""Processes, as /proc shows them."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from hermes_units.system.files import wait_until

WATCHDOG, KEEPER = "hermes-watchdog", "hermes-queue"
_PR_SET_CHILD_SUBREAPER = 36


class Stat(NamedTuple):
    pid: int
    name: str
    state: str
    ppid: int
    session: int
    cpu_s: float
    threads: int
    started: int

    @property
    def alive(self) -> bool:
        # A process whose first thread has exited reads as a zombie while its other threads run.
        return self.state not in "ZX" or self.threads > 1


def read_proc(path: str) -> str:
    """A file of /proc or /sys; empty once its subject has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return ""


def stat_of(pid: int) -> Stat | None:
    head, _, tail = read_proc(f"/proc/{pid}/stat").rpartition(") ")
    if not (fields := tail.split()):
        return None
    cpu_s = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    name = head.partition("(")[2]
    return Stat(pid, name, fields[0], int(fields[1]), int(fields[3]), cpu_s, int(fields[17]), int(fields[19]))


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def descendants(root: int) -> list[int]:
    """The living ones. Another run's watchdog, and all below it, belongs to that run."""
    children: dict[int, list[Stat]] = {}
    for stat in filter(None, map(stat_of, all_pids())):
        children.setdefault(stat.ppid, []).append(stat)
    found, parents = [], [root]
    while parents:
        for stat in children.pop(parents.pop(), []):
            if stat.name not in (WATCHDOG, KEEPER):
                parents.append(stat.pid)
                if stat.alive:
                    found.append(stat.pid)
    return found


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
            if number == signal.SIGTERM:
                os.kill(pid, signal.SIGCONT)  # A stopped process cannot handle the signal.


def end_descendants(grace: float) -> None:
    """SIGTERM, then SIGKILL until none is left. Complete only in a subreaper."""
    me = os.getpid()

    def kill_all() -> bool:
        send(left := descendants(me), signal.SIGKILL)
        return not left

    if tree := descendants(me):
        if grace:
            send(tree, signal.SIGTERM)
            wait_until(lambda: not descendants(me), grace)
        wait_until(kill_all, 10)


def become_subreaper() -> None:
    import ctypes

    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a child subreaper")


def set_name(name: str) -> None:
    with suppress(OSError), open("/proc/self/comm", "w") as file:
        file.write(name)


def signal_pipe(*numbers: int) -> int:
    """A descriptor that yields a byte for each of these signals, so that a poll loop sees them."""
    read_end, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    return read_end


def read_ready(fd: int) -> bytes:
    """What a non-blocking descriptor holds now."""
    try:
        return os.read(fd, 65536)
    except BlockingIOError:
        return b""


def original_environment() -> dict[str, str]:
    """As our caller gave it. `os.environ` gains LC_CTYPE when Python starts in the C locale."""
    raw = read_proc("/proc/self/environ").encode(errors="surrogateescape")
    entries = (os.fsdecode(entry).partition("=") for entry in raw.split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals} or dict(os.environ)


def boot_id() -> str:
    return read_proc("/proc/sys/kernel/random/boot_id").strip()
