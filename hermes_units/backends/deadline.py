"""Moves a live unit's deadline. RuntimeMaxSec= cannot be set over the bus, so it takes a drop-in and a reload."""

from hermes_units.system import bus, files


def move(kind: str, unit: str, timeout: float) -> None:
    """Gives a running unit a new deadline. `timeout` counts from the unit's start. Raises OSError or BusError."""
    manager, microseconds = bus.Manager(kind), round(timeout * 1e6)
    limit = f"{unit.rpartition('.')[2].title()}.RuntimeMaxUSec"
    if manager.read(unit, [limit])["RuntimeMaxUSec"] == microseconds:
        return
    # systemd removes a transient unit's drop-ins from here, along with the unit.
    folder = manager.socket.parent / "transient" / f"{unit}.d"
    folder.mkdir(exist_ok=True)
    text = f"[{limit.partition('.')[0]}]\nRuntimeMaxSec={microseconds}us\n"
    files.write_atomic(folder / "zz-extend.conf", text.encode(), mode=0o644)
    manager.call("Reload", [])
    found = manager.read(unit, [limit, "Unit.ActiveState"])
    if found["ActiveState"] != "active":
        files.remove_tree(folder)
        raise OSError("the worker had ended by then")
    if found["RuntimeMaxUSec"] != microseconds:
        raise OSError(f"systemd did not take the new deadline; see `systemctl cat {unit}`")
