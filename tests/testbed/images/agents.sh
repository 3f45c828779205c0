# from: test
# The real Claude Code and Codex, beside the Hermes of the test image.
apt-get update -qq
# Flushing each of npm's several hundred small packages to disk would be most of the build.
apt-get install -y -qq --no-install-recommends -o Dpkg::Options::=--force-unsafe-io nodejs npm bubblewrap socat
NODE_EXTRA_CA_CERTS=$SSL_CERT_FILE npm install --global --prefix /opt/agents --cache /run/npm --no-audit --no-fund \
  @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3
# /opt/agents/bin is not on the default PATH, so that a test chooses whether they are installed.
apt-get clean
