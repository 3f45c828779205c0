"""Hermes's gateway: a server that runs turns for chat platforms, and is healthy while it has nothing to do."""
