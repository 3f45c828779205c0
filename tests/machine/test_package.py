"""What the Debian package holds, and that it works where it is installed."""

import json
import re
import subprocess

import pytest

from hermes_units import __version__
from hermes_units.core.settings import DECLARED
from hermes_units.store import run_log
from tests.harness import wait_for
from tests.machine.containers import CHECKOUT, WORK_ROOTS, Container

SUITES = ("bookworm", "trixie")


@pytest.fixture(scope="module")
def installed(package):
    with Container("installed", "bookworm-packager") as machine:
        machine.install(package)
        yield machine


@pytest.mark.parametrize("suite", SUITES)
def test_apt_installs_it_on_clean_debian_and_root_and_a_user_can_run(boot, clean_image, package, suite):
    machine = boot(clean_image(suite, "--download-only"))
    assert not machine.exists("/usr/bin/python3")
    machine.receive(package)
    machine.sh("cd /var/tmp; apt install -y ./hermes-units_*.deb")
    for user in WORK_ROOTS:
        assert machine.out("hermes-units", "run", "--name", "first", "--", "id", "-un", user=user) == user
        summary = machine.await_summary("first", user)
        assert (summary["outcome"], summary["backend"]) == ("succeeded", "systemd")
        machine.sh("TMPDIR=$HOME hermes-worker-run.sh --name old -- true", user=user)
        assert "no `hermes` on PATH" in machine.call("hermes-units-shim", user=user, check=False).stderr
        machine.call("hermes-units", "doctor", user=user)
    assert machine.out("stat", "-c", "%a", WORK_ROOTS["root"], f"{WORK_ROOTS['root']}/audit.jsonl") == "755\n600"
    assert machine.systemctl("is-active", "hermes-units-gc.timer") == "active"
    assert machine.systemctl("is-enabled", "hermes-units-metrics.timer", check=False) == "disabled"
    machine.systemctl("start", "hermes-units-gc.service")
    assert machine.out("dpkg", "--verify", "hermes-units") == ""


@pytest.mark.parametrize("suite", SUITES)
def test_the_systemd_tests_pass_against_the_installed_package(package, suite):
    command = [CHECKOUT / "packaging/test-deb", suite, package, "tests/systemd/backends/test_run.py"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-10000:] + result.stderr[-3000:]


def test_the_version_has_one_source(installed, package):
    assert package.name == f"hermes-units_{__version__}_all.deb"
    assert installed.out("hermes-units", "--version") == f"hermes-units {__version__}"
    assert f"hermes-units {__version__}" in installed.out("man", "hermes-units")


def test_nothing_is_vendored_and_every_unit_is_there(installed):
    files = installed.out("dpkg", "--listfiles", "hermes-units").splitlines()
    libraries = {path.split("/")[5] for path in files if path.startswith("/usr/lib/python3/dist-packages/")}
    assert libraries == {"hermes_units", f"hermes_units-{__version__}.dist-info"}
    for manager in ("system", "user"):
        shipped = {path.rpartition("/")[2] for path in files if f"lib/systemd/{manager}/" in path}
        units = {name for name in shipped if not name.endswith(".wants")}
        assert units == {path.name for path in (CHECKOUT / "unit-templates" / manager).rglob("*")}


def test_lintian_has_nothing_to_say(installed, package):
    checks = ["--fail-on", "error,warning", "--display-info"]
    report = installed.out("lintian", *checks, installed.receive(package), user="alice")
    assert "unused-override" not in report


def test_the_autopkgtests_pass(boot, package):
    machine = boot("bookworm-packager")
    machine.install(package)
    machine.sh("""mkdir source; cp -r /src/packaging/debian source
        zcat /usr/share/doc/hermes-units/changelog.gz >source/debian/changelog""")
    machine.call("autopkgtest", "--no-built-binaries", "--summary=summary", "source/", "--", "null")
    assert machine.out("cat", "summary").split() == ["process-backend", "PASS", "systemd-backend", "PASS"]


def test_every_command_has_a_man_page_with_every_flag(installed):
    commands = re.findall(r"(?m)^  (\w+) ", installed.out("hermes-units", "--help").partition("Commands:")[2])
    assert {"run", "postmortem", "gc"} <= set(commands)
    for argv in [*(["hermes-units", command] for command in commands), ["hermes-worker-run.sh"]]:
        page = installed.call("man", "--warnings", "-".join(argv))
        flags = re.findall(r"(?m)^  (?:-\w, )?(--[a-z-]+)", installed.out(*argv, "--help"))
        assert flags
        assert ([flag for flag in flags if flag not in page.stdout], page.stderr) == ([], "")
    assert r"--require-symbol runCheck \ " in installed.out("man", "hermes-units-run").replace("\n", " ")


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_the_first_tab_completes_commands_flags_and_run_ids(installed, shell):
    def completed(text):
        return installed.out("python3", "/src/tests/machine/press_tab.py", shell, text, user="alice")

    run_id = installed.detach(f"{shell}tab", "true", user="alice")
    assert completed("hermes-units postm") == "hermes-units postmortem"
    assert completed("hermes-worker-run --kill-a") == "hermes-worker-run --kill-after"
    assert completed(f"hermes-units show {shell}tab-") == f"hermes-units show {run_id}"


def test_the_config_sets_nothing_and_shows_the_true_defaults(installed):
    text = installed.out("cat", "/etc/hermes-units/config.toml")
    defaults = installed.json("config", user="bob")["settings"]
    assert {each["source"] for each in defaults.values()} == {"default"}
    assert [key for key, setting in DECLARED.items() if not setting.one_run and key not in text] == []

    def settings_with(config):
        installed.write(".config/hermes-units/config.toml", config, user="bob")
        shown = installed.out("CHAT_URL=http://127.0.0.1/chat", "hermes-units", "config", "--json", user="bob")
        return json.loads(shown)["settings"]

    uncommented = settings_with(re.sub(r"(?m)^#(?=\w)", "", text))
    assert uncommented["timeout"]["source"] != "default"
    assert [key for key in defaults if uncommented[key]["value"] != defaults[key]["value"]] == []
    tables = settings_with("\n".join(re.findall(r"(?m)^#   (.*)", text.partition("Tables come last")[2])))
    assert len(tables["hooks"]["value"]) == 2


def test_journalctl_explains_our_messages(installed):
    ids = {value for value in vars(run_log).values() if isinstance(value, str) and re.fullmatch("[0-9a-f]{32}", value)}
    listed = installed.out("journalctl", "--list-catalog").splitlines()
    assert {line.split()[0] for line in listed if " hermes-units: " in line} == ids
    run_id = installed.detach("explained", "sleep 300", "--idle", 1)
    installed.await_summary("explained")

    def explained():
        text = installed.out("journalctl", "-x", "--no-pager", f"HERMES_RUN={run_id}")
        return f"Subject: The run {run_id} is over: stalled" in text and text

    text = wait_for(explained, "the finish entry")
    assert f"Subject: The run {run_id} is being ended as stalled" in text
    assert "The reason is: idle 1s" in text


def test_logrotate_turns_the_audit_log_over_and_keeps_it_private(installed):
    audit = f"{WORK_ROOTS['root']}/audit.jsonl"
    for name in ("earlier", "later"):
        installed.call("logrotate", "--force", "/etc/logrotate.d/hermes-units")
        installed.call("hermes-units", "run", "--name", name, "--preflight", "false", "--", "true", check=False)
    assert '"earlier"' in installed.out("cat", f"{audit}.1")
    assert re.findall('"(earlier|later)"', installed.out("cat", audit)) == ["later"]
    assert installed.out("stat", "-c", "%a", audit, f"{audit}.1") == "600\n600"
