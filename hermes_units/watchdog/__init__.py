"""The companion process of a run: it records, judges and intervenes."""
