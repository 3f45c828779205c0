"""Linux, systemd, journald and git, with no knowledge of runs. Every call here is bounded in time."""
