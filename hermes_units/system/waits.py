"""What a process waits on, by name, and who holds the other end."""

import os
import socket
import stat
import time
from contextlib import suppress
from typing import NamedTuple

from hermes_units.system.procs import all_pids, read_proc, stat_of

_CALLS = {
    "x86_64": {
        "read": (0, 17, 19, 45, 47, 275),
        "write": (1, 18, 20, 44, 46),
        "open": (2,),
        "openat": (257,),
        "lock": (72, 73),
        "connect": (42,),
        "accept": (43, 288),
        "poll": (7, 23, 232, 270, 271, 281, 441),
        "child": (61, 247),
        "sleep": (35, 230),
        "signal": (34, 128, 130),
        "futex": (202,),
    },
    "aarch64": {
        "read": (63, 65, 67, 76, 207, 212),
        "write": (64, 66, 68, 206, 211),
        "openat": (56,),
        "lock": (25, 32),
        "connect": (203,),
        "accept": (202, 242),
        "poll": (22, 72, 73, 441),
        "child": (95, 260),
        "sleep": (101, 115),
        "signal": (133, 137),
        "futex": (98,),
    },
}.get(os.uname().machine, {})
# Where ptrace is restricted, only the kernel function's name can be read.
_CHANNELS = {
    "openat": ("wait_for_partner", "fifo_open"),
    "read": ("pipe_read", "tty_read", "stream_read", "sk_wait_data"),
    "write": ("pipe_write", "sk_stream_wait_memory"),
    "lock": ("lock_inode_wait", "setlk"),
    "poll": ("poll", "select"),
    "child": ("do_wait",),
    "sleep": ("nanosleep",),
    "futex": ("futex",),
}
_PLAIN = {"child": "a child process", "sleep": "a timer", "signal": "a signal", "futex": "another thread"}
_VERBS = {"read": "reading", "write": "writing", "connect": "connecting", "accept": "accepting on", "poll": "polling"}


class Wait(NamedTuple):
    text: str
    links: tuple[str, ...] = ()  # What /proc/*/fd shows in whoever holds the other end.
    holders: tuple[int, ...] = ()


def wait_of(pid: int) -> Wait | None:
    """The most telling wait among the process's threads."""
    try:
        threads = sorted(os.listdir(f"/proc/{pid}/task"), key=int)[:64]
    except OSError:
        return None
    waits = filter(None, (_thread_wait(pid, f"/proc/{pid}/task/{thread}") for thread in threads))
    return max(waits, key=lambda wait: (bool(wait.links or wait.holders), wait.text != _PLAIN["futex"]), default=None)


def _thread_wait(pid: int, task: str) -> Wait | None:
    call = read_proc(f"{task}/syscall").split()
    channel = read_proc(f"{task}/wchan").strip("0")
    if call[:1] == ["running"]:
        return None
    args = [int(word, 16) for word in call[1:7]] if len(call) > 6 else []
    kind = next((name for name, numbers in _CALLS.items() if args and int(call[0]) in numbers), None)
    if not kind:
        args = []
        kind = next((name for name, marks in _CHANNELS.items() if any(mark in channel for mark in marks)), None)
    if kind in _PLAIN:
        return Wait(_PLAIN[kind])
    if kind in ("open", "openat"):
        return _opening(pid, args[kind == "openat"] if args else None)
    if kind == "lock":
        return _lock(pid)
    if kind:
        fds = args[:1] if args and kind != "poll" else _channels(pid)
        names, links = zip(*(_describe(pid, fd) for fd in fds), strict=True) if fds else ((), ())
        return Wait(f"{_VERBS[kind]} {' or '.join(dict.fromkeys(names))}", links) if names else Wait(_PLAIN["sleep"])
    return Wait(f"the kernel, in {channel}") if channel else None


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _is_fifo(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False


def _fds(pid: int) -> list[int]:
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/fd")))
    except OSError:
        return []


def _channels(pid: int) -> list[int]:
    """The descriptors that can block, sockets first, without our own output pipes."""
    links = {fd: _link(f"/proc/{pid}/fd/{fd}") for fd in _fds(pid)[:256] if fd not in (1, 2)}
    found = [fd for fd, link in links.items() if link.startswith("socket:") or _is_fifo(f"/proc/{pid}/fd/{fd}")]
    return sorted(found, key=lambda fd: not links[fd].startswith("socket:"))[:3]


def _opening(pid: int, address: int | None) -> Wait:
    cwd = _link(f"/proc/{pid}/cwd")
    if address is not None:
        with suppress(OSError, ValueError), open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            memory.seek(address)
            path = os.path.normpath(os.path.join(cwd, os.fsdecode(memory.read(4096).partition(b"\0")[0])))
            return Wait(f"opening {'FIFO ' if _is_fifo(path) else ''}{path}", (path,))
    words = read_proc(f"/proc/{pid}/cmdline").replace("\0", " ").replace("<", " ").replace(">", " ").split()[:200]
    for path in filter(_is_fifo, (os.path.join(cwd, word) for word in words)):
        return Wait(f"opening FIFO {path}", (path,))
    return Wait("opening a FIFO")


def _lock(pid: int) -> Wait:
    rows = [line.replace("->", "waiting").split() for line in read_proc("/proc/locks").splitlines()]
    wanted = next((row[-3] for row in rows if row[1] == "waiting" and row[-4] == str(pid)), None)
    for fd in _fds(pid) if wanted else []:
        with suppress(OSError):
            if str(wanted).endswith(f":{os.stat(f'/proc/{pid}/fd/{fd}').st_ino}"):
                path = _link(f"/proc/{pid}/fd/{fd}")
                holders = tuple(int(row[-4]) for row in rows if row[1] != "waiting" and row[-3] == wanted)
                # The process that took a flock may have passed it on and gone.
                return Wait(f"a lock on {path}", () if any(map(stat_of, holders)) else (path,), holders)
    return Wait("a file lock")


def _describe(pid: int, fd: int) -> tuple[str, str]:
    link = _link(f"/proc/{pid}/fd/{fd}")
    if link.startswith("socket:["):
        return _socket(pid, link[8:-1])
    if link.startswith(("/dev/tty", "/dev/pts/", "/dev/console")):
        return f"terminal {link}", link
    return (f"FIFO {link}" if link.startswith("/") and _is_fifo(link) else link or f"descriptor {fd}"), link


def _socket(pid: int, inode: str) -> tuple[str, str]:
    for table in ("tcp", "tcp6", "udp", "udp6"):
        rows = [line.split() for line in read_proc(f"/proc/{pid}/net/{table}").splitlines()[1:]]
        for row in (row for row in rows if row[9] == inode):
            peer = next((other[9] for other in rows if other[1:3] == [row[2], row[1]]), inode)
            where = f"on {_address(row[1])}" if row[2].endswith(":0000") else f"to {_address(row[2])}"
            return f"{table[:3].upper()} socket {where}", f"socket:[{peer}]"
    for row in map(str.split, read_proc(f"/proc/{pid}/net/unix").splitlines()[1:]):
        if row[6:7] == [inode]:
            return f"Unix socket {' '.join(row[7:]) or inode}", f"socket:[{inode}]"
    return f"socket {inode}", f"socket:[{inode}]"


def _address(field: str) -> str:
    host, port = field.split(":")
    words = (int(host[at : at + 8], 16) for at in range(0, len(host), 8))
    raw = b"".join(socket.ntohl(word).to_bytes(4) for word in words)
    text = socket.inet_ntop(socket.AF_INET if len(raw) == 4 else socket.AF_INET6, raw)
    return f"{text if len(raw) == 4 else f'[{text}]'}:{int(port, 16)}"


def holders_of(links: set[str], first: list[int], timeout: float) -> dict[str, list[int]]:
    """Who has each of these open, among the processes that we may inspect and have time for."""
    found: dict[str, list[int]] = {}
    give_up = time.monotonic() + timeout
    for pid in dict.fromkeys([*first, *reversed(all_pids())]) if links else []:
        if time.monotonic() > give_up:
            break
        for link in links.intersection(_link(f"/proc/{pid}/fd/{fd}") for fd in _fds(pid)):
            found.setdefault(link, []).append(pid)
    return found
