"""Calls to a systemd manager, through pystemd.

Each call has its own short connection, to the manager's private socket where we may use it. So a run holds none
of D-Bus's 256 connections, and neither a restart of dbus nor `daemon-reexec` disturbs it.
"""

import errno
import os
import select
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hermes_units.system import accounts, turns

T = TypeVar("T")
INFINITY = 2**64 - 1
_SERVICE = b"org.freedesktop.systemd1"
_PATH = b"/org/freedesktop/systemd1"
_END = (-1, None)
# pystemd drops an error's name, so its number has to tell a broken connection from the manager's own answer.
_CONNECTION = (
    *(errno.ETIMEDOUT, errno.EINTR, errno.EAGAIN, errno.ENOBUFS, errno.EPIPE, errno.ENXIO),
    *(errno.ECONNRESET, errno.ECONNREFUSED, errno.ENOTCONN, errno.ESHUTDOWN, errno.EHOSTUNREACH),
)
_LONGEST_ABSENCE = 60.0  # A manager that executes itself again is back far sooner.
_UNKNOWN_PROPERTY = errno.EBADR


class Property(NamedTuple):
    name: str
    signature: str
    value: Any


class BusError(Exception):
    def __init__(self, message: str, code: int = errno.ENOTCONN) -> None:
        super().__init__(message)
        self.code = code

    @property
    def answered(self) -> bool:
        """Whether this is the manager's own answer, and not a failure of the connection."""
        return self.code not in _CONNECTION


@cache
def library() -> Any:
    """Imports only pystemd's C core. The package's __init__ loads lxml, which doubles the time and the memory."""
    if "pystemd" in sys.modules:
        return import_module("pystemd.dbuslib")
    spec = find_spec("pystemd")
    if not spec:
        raise BusError("pystemd is not installed", errno.ENOPKG)
    sys.modules["pystemd"] = module_from_spec(spec)
    try:
        return import_module("pystemd.dbuslib")
    except ImportError as error:
        raise BusError(f"pystemd cannot be loaded: {error}", errno.ENOPKG) from None
    finally:
        del sys.modules["pystemd"]


def is_booted() -> bool:
    return os.path.isdir("/run/systemd/system")


def own_manager() -> str:
    """The kind of manager that runs this account's units."""
    return "system" if accounts.can_be_root() else "user"


def user_runtime(uid: int) -> Path:
    """An account's runtime directory. Not $XDG_RUNTIME_DIR: cron leaves that unset, and su leaves another account's."""
    return Path(f"/run/user/{uid}")


def _string(text: str) -> tuple[int, bytes]:
    return ord("s"), os.fsencode(text)


def _encode(properties: Iterable[Property]) -> list[tuple[int, Any]]:
    args: list[tuple[int, Any]] = [(ord("a"), b"(sv)")]
    for name, signature, value in properties:
        args += [(ord("r"), b"sv"), _string(name), (ord("v"), signature.encode())]
        args += [*library().apply_signature(signature.encode(), [value]), _END, _END]
    return [*args, _END]


def _code(error: Any) -> int:
    """The errno of a failed call. pystemd's error for an interrupted call has no number."""
    return int(abs(error.errno or errno.EINTR))


def _decode(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _get_properties(bus: Any, unit: str | None, names: Sequence[str]) -> dict[str, Any]:
    path = library().path_encode(_PATH + b"/unit", unit.encode()) if unit else _PATH
    found = {}
    for qualified in names:
        interface, name = qualified.split(".")
        args = [_string(f"{_SERVICE.decode()}.{interface}"), _string(name)]
        try:
            reply = bus.call_method(_SERVICE, path, b"org.freedesktop.DBus.Properties", b"Get", args)
            found[name] = _decode(reply.body)
        except Exception as error:
            if getattr(error, "errno", 0) != -_UNKNOWN_PROPERTY:
                raise
            found[name] = None
    return found


class Manager:
    """The "system" or the "user" manager.

    A call is tried again for `max_wait` seconds, or a minute at most if the manager is gone. Then it raises BusError.
    """

    def __init__(self, kind: str, max_wait: float = 30) -> None:
        self.kind = kind
        self._max_wait = max_wait

    @property
    def socket(self) -> Path:
        if self.kind == "user":
            return user_runtime(os.geteuid()) / "systemd/private"
        return Path("/run/systemd/private" if accounts.can_be_root() else "/run/dbus/system_bus_socket")

    def start_transient(self, unit: str, properties: list[Property], aux: dict[str, list[Property]]) -> None:
        args = [_string(unit), _string("fail"), *_encode(properties), (ord("a"), b"(sa(sv))")]
        for name, theirs in aux.items():
            args += [(ord("r"), b"sa(sv)"), _string(name), *_encode(theirs), _END]
        try:
            self.call("StartTransientUnit", [*args, _END])
        except BusError as error:
            # Our names are unique, so this is our own first try, whose reply was lost.
            if error.code != errno.EEXIST:
                raise

    def start(self, unit: str) -> None:
        self.call("StartUnit", [_string(unit), _string("fail")])

    def stop(self, unit: str) -> None:
        self.call("StopUnit", [_string(unit), _string("replace")])

    def units(self, pattern: str) -> dict[str, str]:
        """Returns the active state of each loaded unit that matches."""
        rows = self.call("ListUnitsByPatterns", library().apply_signature(b"asas", [[], [pattern.encode()]]))
        return {_decode(row[0]): _decode(row[3]) for row in rows or []}

    def job_type(self, unit: str) -> str:
        """Returns the type of a unit's pending job, such as `start` or `stop`, or an empty text."""
        (row,) = self.call("ListUnitsByNames", library().apply_signature(b"as", [[unit.encode()]]))
        return str(_decode(row[8]))

    def call(self, method: str, args: list[tuple[int, Any]]) -> Any:
        interface = _SERVICE + b".Manager"
        return self._connected(lambda bus: bus.call_method(_SERVICE, _PATH, interface, method.encode(), args).body)

    def read(self, unit: str | None, names: Sequence[str]) -> dict[str, Any]:
        """Reads properties, given as `Interface.Name`, of a unit or of the manager. One that it lacks is None."""
        return self.read_each((unit, names))[0]

    def read_each(self, *wanted: tuple[str | None, Sequence[str]]) -> list[dict[str, Any]]:
        """Reads properties of several units, in order.

        It uses one connection, since that costs the manager far more than a call does.
        """

        return self._connected(lambda bus: [_get_properties(bus, unit, names) for unit, names in wanted])

    def _connected(self, action: Callable[[Any], T]) -> T:
        dbuslib = library()
        began = time.monotonic()
        pause = 0.01
        while True:
            try:
                with turns.try_one() as is_our_turn:
                    if not is_our_turn:
                        raise BusError(f"the {self.kind} manager is busy with other runs", errno.EAGAIN)
                    return self._once(dbuslib, action, max(began + self._max_wait - time.monotonic(), 0.01))
            except BusError as error:
                limit = min(self._max_wait, _LONGEST_ABSENCE) if error.code == errno.ECONNREFUSED else self._max_wait
                if error.answered or time.monotonic() + pause >= began + limit:
                    raise
            time.sleep(pause)
            pause = min(pause * 2, 0.5)

    def _once(self, dbuslib: Any, action: Callable[[Any], T], timeout: float) -> T:
        private = self.socket.name == "private"
        # pystemd has no parameter for a call's time limit; libsystemd reads this.
        os.environ["SYSTEMD_BUS_TIMEOUT"] = f"{int(timeout * 1000)}ms"
        bus = dbuslib.DBusAddress(b"unix:path=" + bytes(self.socket), peer_to_peer=private)
        failure = sys.modules["pystemd.dbusexc"].DBusBaseError, OSError  # An interruption is the second.
        try:
            with accounts.as_root() if private and self.kind == "system" else nullcontext():
                bus.open()
        except failure as error:
            code = errno.EAGAIN if _code(error) == errno.EAGAIN else errno.ECONNREFUSED  # Busy, or gone.
            raise BusError(f"cannot connect to {self.socket}: {os.strerror(_code(error))}", code) from None
        try:
            # The handshake's own limit is 90 s, and cannot be set.
            if not select.select([bus.get_fd()], [], [], timeout)[0]:
                raise BusError(f"the {self.kind} manager does not answer", errno.ETIMEDOUT)
            return action(bus)
        except failure as error:
            message = _decode(getattr(error, "err_message", "")) or os.strerror(_code(error))
            raise BusError(message, _code(error)) from None
        finally:
            bus.close()
