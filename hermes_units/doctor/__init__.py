"""Checks of the host and of Hermes."""
