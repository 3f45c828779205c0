"""sd_notify, for the watchdog's own unit."""

import logging

import sdnotify

log = logging.getLogger(__name__)


def notify(*assignments: str) -> None:
    """May be lost while the manager is busy or frozen, so what matters is sent until it has had its effect."""
    notifier = sdnotify.SystemdNotifier()
    if notifier.socket:
        try:
            with notifier.socket:
                notifier.socket.settimeout(0.2)
                # sdnotify sends Latin-1, and systemd wants UTF-8.
                notifier.notify("\n".join(assignments).encode(errors="replace").decode("latin-1"))
        except OSError as error:
            log.debug("a message to systemd was lost: %s", error)
