"""Starts a run's watchdog, or a queue's keeper, on either backend."""

import os
from pathlib import Path

from hermes_units.backends import units
from hermes_units.core import names
from hermes_units.core.errors import Unavailable
from hermes_units.core.records import Spec
from hermes_units.store import code, pools
from hermes_units.store.launch import Runtime
from hermes_units.system import bus, files


def _detach(spec: Spec, role: str, argument: str, *inherited: int) -> None:
    import subprocess

    null = subprocess.DEVNULL
    argv = code.command(spec.code, "boot", "--detach", role, argument)
    env = {"PATH": os.defpath}
    subprocess.call(
        argv, stdin=null, stdout=null, stderr=null, env=env, cwd="/", start_new_session=True, pass_fds=inherited
    )


def start_run(spec: Spec, hold: int, scope_pid: int | None = None) -> None:
    """`hold` is the run's lock. Raises OSError or BusError."""
    if not spec.manager:
        _detach(spec, "watch", str(Runtime.of(spec).path), hold)
        return
    manager = bus.Manager(spec.manager)
    worker = units.worker(spec) if scope_pid is None else units.scope(spec, scope_pid)
    aux = {names.watchdog_unit(spec.id): units.watchdog(spec)}
    if scope_pid is not None:
        try:
            manager.start_transient(str(spec.unit), [*worker, bus.Property("OOMPolicy", "s", "continue")], aux)
            return
        except bus.BusError as error:
            if "OOMPolicy" not in str(error):  # Scopes have it since systemd 253.
                raise
    manager.start_transient(str(spec.unit), worker, aux)


def ensure_keeper(spec: Spec) -> None:
    """Call it under the queue's lock, which a keeper needs in order to leave."""
    root = Path(spec.work_root)
    if pools.has_keeper(root):
        return
    # The work root's own path is the user's text, and so cannot be an argument of a unit.
    link = Path(spec.runtime, "queues", files.key_of(root))
    try:
        files.make_private_dirs(link.parent)
        files.point_link(link, str(root))
        if spec.manager:
            properties = units.keeper(code.command(spec.code, "boot", "queue", str(link)))
            bus.Manager(spec.manager).start_transient(f"hermes-queue-{os.urandom(6).hex()}.service", properties, {})
        else:
            _detach(spec, "queue", str(link))
    except (OSError, bus.BusError) as error:
        raise Unavailable(f"cannot start the queue: {error}", "see `hermes-units doctor`") from None
    if not files.wait_until(lambda: pools.has_keeper(root), 30, slowest=0.02):
        raise Unavailable("the queue did not start", "see `hermes-units doctor`")
