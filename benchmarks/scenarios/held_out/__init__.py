"""The scenarios that the rules must not be tuned on. If you are changing the rules, read no further."""

from scenarios.held_out import development, media, services, storage, transfers

SCENARIOS = [each for topic in (transfers, storage, media, services, development) for each in topic.SCENARIOS]
