"""Programs and runtimes that no other part has."""

from scenarios.held_out_2 import data, operations, runtimes

SCENARIOS = [each for topic in (runtimes, data, operations) for each in topic.SCENARIOS]
