# from: clean
# What the test suite runs: Debian's own copies of our dependencies, and the real Hermes Agent.
apt-get update -qq
apt-get install -y -qq --no-install-recommends \
  python3 python3-venv python3-click python3-dotenv python3-pystemd python3-sdnotify python3-tomli-w python3-yaml \
  python3-pytest python3-pytest-xdist python3-pytest-timeout python3-hypothesis \
  git cron make time hyperfine strace
python3 -m venv /opt/hermes
/opt/hermes/bin/pip install -q --no-cache-dir hermes-agent==0.19.0 py-spy
# Neither is on the default PATH, so that a test chooses whether it is installed.
apt-get clean
