"""What each fault excuses."""

REQUESTS = ("stop", "stop-now", "replace", "stop-and-replace", "systemctl-stop", "client-interrupted")
REQUESTS += ("upgraded-and-stopped",)
MANAGER_GOES = ("manager-restarted", "logout-without-linger", "shutdown")
WATCHDOG_GOES = ("watchdog-killed", "watchdog-killed-often", "watchdog-wedged", "power-cut")
CLIENT_GOES = ("client-killed", "client-interrupted", "logout", "logout-without-linger")
DISK = ("disk-full", "disk-read-only")
# The faults that may give a run each outcome that its worker did not earn.
CAUSES = {
    "stopped": (*REQUESTS, *MANAGER_GOES),
    "unknown": WATCHDOG_GOES,
    "not-started": (*WATCHDOG_GOES, *MANAGER_GOES, *CLIENT_GOES, *DISK, "systemctl-stop", "reaper-killed"),
    "oom-killed": ("memory-pressure",),
}
# The faults under which a client may refuse its run, or die before it has recorded one.
REFUSALS = (*CLIENT_GOES, *MANAGER_GOES, *DISK, "power-cut", "replace", "stop-and-replace")
REFUSALS += ("repo-deleted", "run-deleted")
