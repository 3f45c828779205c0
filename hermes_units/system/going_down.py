"""Tells whether the host, or a manager on it, is shutting down."""

import logging
import os
from collections.abc import Iterable

from hermes_units.system import bus, procs
from hermes_units.system.commands import capture

log = logging.getLogger(__name__)

BOTH = "system", "user"


def is_under_way(kinds: Iterable[str] = BOTH) -> bool:
    """Asks these managers. It is safe in a signal handler, which a call over the bus is not."""
    if not bus.is_booted():
        return False
    # What outlives its unit, as cron's children do, is signalled last, when the manager has already made way for this.
    init = procs.stat_of(1)
    if init and init.name == "systemd-shutdow":
        return True
    env = {"PATH": os.defpath, "XDG_RUNTIME_DIR": str(bus.user_runtime(os.geteuid()))}
    for kind in kinds:
        try:
            state = capture(["systemctl", f"--{kind}", "is-system-running"], timeout=2, env=env).stdout.strip()
        except OSError as error:
            log.info("cannot ask the %s manager whether it is shutting down: %s", kind, error)
            continue
        # Only root can ask once dbus has stopped. By then systemd has barred logins.
        is_late = kind == "system" and state in (b"", b"unknown") and os.path.exists("/run/nologin")
        if state == b"stopping" or is_late:
            return True
    return False
