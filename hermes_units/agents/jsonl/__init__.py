"""What is common to agents that append each session to a file of JSON lines, as Claude Code and Codex do."""
