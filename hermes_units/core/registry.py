"""The kinds of worker. Each names a module whose `AGENT` is its adapter; `--worker auto` asks them in this order."""

AGENTS = {
    "hermes": "hermes_units.agents.hermes.adapter",
    "generic": "hermes_units.agents.generic",
}
GENERIC = "generic"
# The agent that `chat` gives a brief to, unless --worker names another.
DEFAULT_AGENT = "hermes"
