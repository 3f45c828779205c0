"""Scenarios in which the real Hermes follows servers/model.py."""

from scenarios.common import COMMIT, Scenario, listening, write

# On a busy machine Hermes needs more than the usual idle limit just to start.
IDLE = 30
SECONDS = 3 * IDLE

_HERMES = "/opt/hermes/bin/hermes chat -Q --yolo --max-turns 500 -t terminal,file -q 'Do the task.'"
_HOME = """mkdir ~/.hermes; cat > ~/.hermes/config.yaml <<EOF
model: {provider: custom, default: scripted, base_url: 'http://127.0.0.1:$PORT/v1', api_key: none,
  context_length: 1000000}
security: {tirith_enabled: false, allow_lazy_installs: false}
lsp: {enabled: false}
model_catalog: {enabled: false}
EOF"""


def hermes(name: str, healthy: bool, reply: str, *setup: str) -> Scenario:
    """`reply` is the expression that the model evaluates at each turn."""
    model = [write("$OUT/reply", reply), "python3 -IS $SERVERS/model.py $PORT $OUT/reply &", listening()]
    lines = [*setup, "echo hello > hello.txt", COMMIT, _HOME, *model]
    return Scenario(name, healthy, _HERMES, "\n".join(lines), idle=IDLE, shell=False)
