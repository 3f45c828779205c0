"""The scenarios that the rules may be tuned on."""

from scenarios.tuning import agents, archives, builds, databases, everyday, files, network, output, scripts

SCENARIOS = [
    each
    for topic in (network, archives, builds, databases, output, files, scripts, everyday, agents)
    for each in topic.SCENARIOS
]
