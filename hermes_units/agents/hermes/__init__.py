"""What we know about Hermes Agent. We only ever read its files."""
