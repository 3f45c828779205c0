"""`--property`: the systemd settings that a run may add to its worker's unit."""

import math
from collections.abc import Callable
from typing import Any

from hermes_units.core import parsers
from hermes_units.core.errors import Refusal
from hermes_units.core.quantities import parse_duration, parse_size
from hermes_units.core.text import nearest
from hermes_units.system.bus import INFINITY, Property

# Each of these, or a setting whose name starts so, would defeat the deadline, the kill, the recording or the summary.
_BREAKS_THE_PROMISE = (
    *("Kill", "SendSIG", "FinalKill", "Timeout", "Runtime", "Restart", "Standard", "Exec", "Type", "ExitType"),
    *("RemainAfterExit", "BindsTo", "After", "Before", "Slice", "CollectMode", "OOM", "Watchdog", "Notify", "Delegate"),
    *("User", "Group", "DynamicUser", "Environment", "SuccessExitStatus", "RefuseManual", "PAMName", "PrivatePIDs"),
)


def _boolean(text: str) -> bool:
    yes, no = ("yes", "true", "on", "1"), ("no", "false", "off", "0")
    return parsers.choice(*yes, *no)(text.lower()) in yes


def _amount(text: str) -> int:
    return INFINITY if text.strip().lower() == "infinity" else parse_size(text)


def _seconds(text: str) -> int:
    return INFINITY if math.isinf(seconds := parse_duration(text)) else math.ceil(seconds)


def _paths(text: str) -> list[str]:
    return [parsers.matching(r"-?/[\w@+.,/-]*", "absolute paths of plain characters")(word) for word in text.split()]


_KINDS: tuple[tuple[str, Callable[[str], Any], str], ...] = (
    ("t", _amount, "MemoryMin MemoryLow MemoryHigh MemoryMax MemorySwapMax TasksMax"),
    ("t", parsers.integer(1, 10000), "CPUWeight IOWeight"),
    ("t", _amount, "LimitAS LimitCORE LimitDATA LimitFSIZE LimitMEMLOCK LimitNOFILE LimitNPROC LimitSTACK"),
    ("t", _seconds, "LimitCPU"),
    ("i", parsers.integer(0, 7), "IOSchedulingPriority"),
    (
        "i",
        lambda text: (
            ("realtime", "best-effort", "idle").index(parsers.choice("realtime", "best-effort", "idle")(text)) + 1
        ),
        "IOSchedulingClass",
    ),
    ("s", parsers.choice("yes", "no", "true", "false", "full", "strict"), "ProtectSystem"),
    ("s", parsers.choice("yes", "no", "true", "false", "read-only", "tmpfs"), "ProtectHome"),
    ("s", parsers.choice("default", "invisible", "noaccess", "ptraceable"), "ProtectProc"),
    ("as", _paths, "ReadWritePaths ReadOnlyPaths InaccessiblePaths"),
    ("b", _boolean, "NoNewPrivileges PrivateTmp PrivateDevices PrivateNetwork PrivateIPC PrivateMounts PrivateUsers"),
    ("b", _boolean, "ProtectClock ProtectControlGroups ProtectHostname ProtectKernelLogs ProtectKernelModules"),
    ("b", _boolean, "ProtectKernelTunables RestrictRealtime RestrictSUIDSGID LockPersonality MemoryDenyWriteExecute"),
    ("b", _boolean, "CPUAccounting IOAccounting IPAccounting"),
)
SUPPORTED = {name: (signature, parse) for signature, parse, names in _KINDS for name in names.split()}
_FLAGS = {"CPUQuota": "--cpu-quota", "Nice": "--nice", "WorkingDirectory": "--repo"}


def parse_property(assignment: str) -> list[Property]:
    name, _, text = assignment.partition("=")
    if name.startswith(_BREAKS_THE_PROMISE):
        raise Refusal(f"--property {name} would break the supervision of the run", "leave it out; see `run --help`")
    if name not in SUPPORTED:
        guess = _FLAGS.get(name) or " or ".join(nearest(name, SUPPORTED, 2))
        remedy = (f"use {guess}, or " if guess else "") + "put it in a drop-in under hermes-run-.service.d"
        raise Refusal(f"--property does not know {name}", remedy)
    signature, parse = SUPPORTED[name]
    try:
        value = parse(text)
    except ValueError as error:
        raise Refusal(f"--property {name} cannot be {text!r}", str(error)) from None
    # In a unit file one value sets both limits; on the bus they are two properties.
    return [
        Property(each, signature, value) for each in ([name, f"{name}Soft"] if name.startswith("Limit") else [name])
    ]


def is_on(value: Any) -> bool:
    return value not in (None, False, [], "no", "false", "default")


def for_user_manager(given: list[Property]) -> list[Property]:
    """Adapts sandbox settings to a user manager.

    Only in a user namespace can it confine a worker. Before systemd 254, it would silently do nothing without.
    """
    on = {each.name: each.value for each in given if is_on(each.value)}
    if name := next((name for name in ("ProtectProc", "IPAccounting") if name in on), None):
        raise Refusal(f"a user manager cannot enforce {name}", "leave it out, or have root start the run with --uid")
    if on.get("ProtectHome", "read-only") != "read-only":
        fact = f"ProtectHome={on['ProtectHome']} also hides /run/user, which holds the run's pipes"
        raise Refusal(fact, "use ProtectHome=read-only or InaccessiblePaths=")
    needy = [name for name in on if name.startswith(("Private", "Protect")) or name.endswith("Paths")]
    if not needy or "PrivateUsers" in on:
        return given
    if any(each.name == "PrivateUsers" for each in given):
        raise Refusal(f"under a user manager, {needy[0]} needs PrivateUsers=yes", "leave out PrivateUsers=no")
    return [*given, Property("PrivateUsers", "b", True)]


def controller_of(name: str) -> str | None:
    prefixes = {"Memory": "memory", "TasksMax": "pids", "CPUQuota": "cpu", "CPUWeight": "cpu", "IOWeight": "io"}
    found = (controller for prefix, controller in prefixes.items() if name.startswith(prefix))
    return None if name == "MemoryDenyWriteExecute" else next(found, None)
