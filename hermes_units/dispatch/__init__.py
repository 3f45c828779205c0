"""From a request to a started or queued run, and control over live ones."""
