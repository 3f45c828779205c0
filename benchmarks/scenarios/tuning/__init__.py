"""The scenarios that the rules may be tuned on."""

from scenarios.tuning import agents, archives, builds, databases, files, network, output

SCENARIOS = [
    each for topic in (network, archives, builds, databases, output, files, agents) for each in topic.SCENARIOS
]
