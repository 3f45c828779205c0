"""Gives a test's host the real Claude Code and Codex, with a fresh home and a made-up key."""

from pathlib import Path

BIN = Path("/opt/agents/bin")
KEY = "made-up-key-0123456789"
# What lets each of them run commands and edit the repo.
PERMISSIONS = {"claude": ["--allowedTools", "Bash"], "codex": ["-s", "workspace-write"]}
# Codex calls its tools from a script, or directly if it does not know the model. Each mode has one of the two.
_MODES = {
    ("claude", "plain"): [],
    ("claude", "json"): ["--output-format", "stream-json", "--verbose"],
    ("codex", "plain"): [],
    ("codex", "json"): ["--json", "-m", "unknown"],
}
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


class Program:
    """One agent in one output mode, on a host that is equipped."""

    def __init__(self, host, model, name, mode="plain"):
        self.host, self.model, self.name, self.mode = host, model, name, mode
        self.title = {"claude": "Claude Code", "codex": "Codex"}[name]
        self.flags = _MODES[name, mode]

    def command(self, prompt, *flags, allowed=True):
        start = ["claude", "-p"] if self.name == "claude" else ["codex", "exec"]
        return [*start, prompt, *self.flags, *flags, *(PERMISSIONS[self.name] if allowed else [])]

    def run(self, steps, *ours, flags=(), allowed=True, env=None):
        """Has it follow a script, and returns the summary. `ours` are the options of `run`."""
        command = self.command(self.model.prompt(*steps), *flags, allowed=allowed)
        self.result = self.host.cli("run", "--name", "job", *ours, "--", *command, env=env)
        assert self.result.returncode != 2, self.result.stderr
        return self.host.summary()
