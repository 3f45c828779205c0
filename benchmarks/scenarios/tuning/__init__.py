"""The scenarios that the rules may be tuned on."""

from scenarios.tuning import agents, archives, builds, databases, files, network, output, scripts

SCENARIOS = [
    each for topic in (network, archives, builds, databases, output, files, scripts, agents) for each in topic.SCENARIOS
]
