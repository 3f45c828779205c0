"""Run unattended workers as supervised systemd units."""

__version__ = "0.1.0"
