"""Checks of the host and of the agents."""
