"""The end of a run, however it came: the summary, the hooks, the next attempt and the release."""
