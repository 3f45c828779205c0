"""Starts a run's watchdog, or a queue service, on either backend."""

import errno
import os
import subprocess
from pathlib import Path

from hermes_units.backends import units
from hermes_units.core import names
from hermes_units.core.errors import Unavailable
from hermes_units.core.job import Spec
from hermes_units.queue import service_link
from hermes_units.store import code
from hermes_units.store.runtime import Runtime
from hermes_units.system import bus, files


def _detach(spec: Spec, role: str, argument: str, *inherited: int) -> None:
    null = subprocess.DEVNULL
    argv = code.command(spec.place.code, "boot", "--detach", role, argument)
    env = {"PATH": os.defpath}
    subprocess.call(
        argv, stdin=null, stdout=null, stderr=null, env=env, cwd="/", start_new_session=True, pass_fds=inherited
    )


def start_run(spec: Spec, hold: int, scope_pid: int | None = None) -> None:
    """Starts a run's watchdog. `hold` is the run's lock. Raises OSError or BusError."""
    if not spec.place.manager:
        _detach(spec, "watch", str(Runtime.of(spec).path), hold)
        return
    manager = bus.Manager(spec.place.manager)
    worker = units.worker(spec) if scope_pid is None else units.scope(spec, scope_pid)
    aux = {names.watchdog_unit(spec.id): units.watchdog(spec)}
    if scope_pid is not None:
        try:
            manager.start_transient(str(spec.unit), [*worker, bus.Property("OOMPolicy", "s", "continue")], aux)
            return
        except bus.BusError as error:
            if error.code != errno.EROFS:  # An unknown property: scopes have OOMPolicy= since systemd 253.
                raise
    manager.start_transient(str(spec.unit), worker, aux)


def ensure_queue_service(spec: Spec) -> None:
    """Starts the queue service if it does not run.

    Call it under the queue's lock, which the queue service needs in order to leave.
    """
    root = Path(spec.place.work_root)
    if service_link.is_serving(spec):
        return
    # The work root's own path is the user's text, and so cannot be an argument of a unit.
    link = Path(spec.place.runtime, "queues", files.key_of(root))
    try:
        files.make_private_dirs(link.parent)
        files.point_link(link, str(root))
        if spec.place.manager:
            properties = units.helper_service("queue", code.command(spec.place.code, "boot", "queue", str(link)))
            bus.Manager(spec.place.manager).start_transient(
                f"hermes-queue-{os.urandom(6).hex()}.service", properties, {}
            )
        else:
            _detach(spec, "queue", str(link))
    except (OSError, bus.BusError) as error:
        raise Unavailable(f"cannot start the queue: {error}", "see `hermes-units doctor`") from None
    if not files.wait_until(lambda: service_link.is_serving(spec), 30, slowest=0.02):
        raise Unavailable("the queue did not start", "see `hermes-units doctor`")
