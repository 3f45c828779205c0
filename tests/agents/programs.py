"""Gives a test's host the real Claude Code and Codex, with a fresh home and a made-up key."""

from pathlib import Path

BIN = Path("/opt/agents/bin")
KEY = "made-up-key-0123456789"
# What lets each of them run commands and edit the repo.
PERMISSIONS = {"claude": ["--allowedTools", "Bash"], "codex": ["-s", "workspace-write"]}
_CODEX_CONFIG = """\
model_provider = "scripted"
check_for_update_on_startup = false
[features]
plugins = false
[analytics]
enabled = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


def equip(host, model):
    """Both talk to the scripted model, and give up at its first failure. The repo has `helo` in hello.txt."""
    host.env |= {
        "PATH": f"{host.env['PATH']}:{BIN}",
        "HERMES_WORKER_POLL": "0.3",
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "DISABLE_AUTOUPDATER": "1",
        "SCRIPTED_API_KEY": KEY,
    }
    host.write(host.home / ".codex/config.toml", _CODEX_CONFIG.format(url=model.url))
    host.init_git()
    return host
