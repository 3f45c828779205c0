"""Any command. It is run as given, and judged by its output, its files and the data that it moves."""

from hermes_units.agents.base import Agent

AGENT = Agent()
