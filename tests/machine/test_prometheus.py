"""The real promtool and node_exporter, fed by the shipped timer."""

import re

import pytest

from tests.harness import wait_for
from tests.machine.containers import CHECKOUT, Container

RULES = "/src/packaging/prometheus/hermes-units.rules.yml"
PROGRAM = "#!/usr/bin/python3\nimport sys\nsys.path.insert(0, '/src')\nfrom hermes_units.cli import main\nmain.main()\n"
SCRAPE = "import urllib.request; print(urllib.request.urlopen('http://127.0.0.1:9100/metrics').read().decode())"


@pytest.fixture(scope="module")
def machine():
    """With finished, live and queued runs of two accounts, whose labels differ and need escaping."""
    with Container("prometheus", "bookworm-prometheus") as made:
        made.write("/usr/bin/hermes-units", PROGRAM)
        made.sh("chmod +x /usr/bin/hermes-units; cp /src/unit-templates/system/* /etc/systemd/system")
        made.systemctl("daemon-reload")
        made.write("/etc/hermes-units/jobs/nightly.toml", 'command = ["true"]\n')
        made.call("hermes-units", "run", "--job", "nightly")
        labels = (f"--label={label}" for label in ('a.b="q" \\ é\n}', "a_b=2", "le=3", "job=4", "camelCase=5"))
        assert made.call("hermes-units", "run", *labels, "--", "false", user="alice", check=False).returncode == 1
        for name in ("first", "second"):
            made.detach(name, "sleep 999", "--max-concurrent=1", "--idle=0", user="alice")
        yield made


def test_promtool_accepts_the_metrics(machine):
    text = machine.out("hermes-units", "metrics") + "\n"
    assert text.count("# TYPE") == 16
    checked = machine.call("promtool", "check", "metrics", input=text)
    assert checked.stdout + checked.stderr == ""


def test_promtool_tests_every_rule(machine):
    tests = RULES.replace(".rules.", ".test.")
    assert "SUCCESS" in machine.out("promtool", "check", "rules", RULES)
    assert "SUCCESS" in machine.out("promtool", "test", "rules", tests)
    alerts, tested = (CHECKOUT.joinpath(path.removeprefix("/src/")).read_text() for path in (RULES, tests))
    assert set(re.findall(r"alert: (\w+)", alerts)) == set(re.findall(r"alertname: (\w+)", tested))


def test_node_exporter_serves_what_the_timer_writes(machine):
    machine.systemctl("start", "prometheus-node-exporter.service", "hermes-units-metrics.timer")

    def scrape():
        text = machine.out("python3", "-c", SCRAPE, check=False)
        return "hermes_units_" in text and text.splitlines()

    served = wait_for(scrape, "our metrics", timeout=180)

    def values(name, *parts):
        lines = (line for line in served if line.startswith(f"hermes_units_{name}{{"))
        return [float(line.split()[-1]) for line in lines if all(part in line for part in parts)]

    assert "node_textfile_scrape_error 0" in served
    assert values("runs_total", 'account="root"', 'hermes_job="nightly"', 'outcome="succeeded"') == [1]
    assert values("runs_total", 'account="alice"', r'_conflict1="\"q\" \\ é\\n}"', 'outcome="failed"') == [1]
    assert [sum(values(name, 'account="alice"')) for name in ("runs_running", "runs_queued")] == [1, 1]
    written = machine.out("grep", "-c", "^hermes_units_", "/var/lib/prometheus/node-exporter/hermes-units.prom")
    assert sum(line.startswith("hermes_units_") for line in served) == int(written)
