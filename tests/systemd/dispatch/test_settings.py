"""Layers of settings, job files and env files."""

import tomllib
from pathlib import Path

import pytest

from hermes_units import __version__


def test_each_layer_overrides_the_next_and_config_names_the_source(root):
    config = root.configure('timeout = "1h"\nidle = 2\nkill-after = 3\npoll = 4\n')
    job = root.write(config.parent / "jobs/night.toml", 'timeout = 20\nidle = "2 min"\n')
    env = {"HERMES_WORKER_TIMEOUT": "30", "HERMES_WORKER_IDLE_TIMEOUT": "31", "HERMES_WORKER_KILL_AFTER": "32"}
    settings = root.json("config", "--job", "night", "--timeout", "1h30m", env=env)["settings"]
    assert [tuple(settings[key].values()) for key in ("timeout", "idle", "kill_after", "poll", "loop_after")] == [
        (5400, "--timeout"),
        (120, f"{job}, line 2"),
        (32, "$HERMES_WORKER_KILL_AFTER"),
        (4, f"{config}, line 5"),
        (90, "default"),
    ]
    assert ["timeout", "1h", f"{config},", "line", "2"] in [
        line.split() for line in root.cli("config").stdout.splitlines()
    ]


@pytest.mark.exclusive
def test_the_hosts_config_comes_last(user):
    path = Path("/etc/hermes-units/config.toml")
    before = path.read_text() if path.exists() else ""
    path.parent.mkdir(exist_ok=True)
    try:
        path.write_text("timeout = 11\nidle = 12\n")
        user.configure("idle = 13")
        settings = user.json("config")["settings"]
    finally:
        path.write_text(before)
    assert (settings["timeout"], settings["idle"]["value"]) == ({"value": 11, "source": f"{path}, line 1"}, 13)


def test_a_hermes_worker_has_longer_defaults(root):
    settings = root.json("config", "--worker", "hermes")["settings"]
    assert [settings[key]["value"] for key in ("timeout", "idle", "tool_idle", "kill_after")] == [7200, 960, 1200, 120]


@pytest.mark.parametrize(
    ("toml", "parts"),
    [
        ("timeout = 10m", ["line 2", "quotes"]),
        ("\ntimeuot = 5", ["line 3", "did you mean timeout"]),
        ('idle = "soon"', ["line 2", "idle", "write a duration"]),
        ("idle =\xa05", ["line 2", "non-breaking"]),
        ("idle = true", ["line 2", "write a duration"]),
        ('quiet = "yes"', ["line 2", "true or false"]),
        ('name = "x"', ["line 2", "job file"]),
        ("[pools.night]\nmax_concurent = 4", ["line 3", "max_concurrent"]),
        ("[run]\ntimeout = 4", ["line 2", "unknown key 'run'"]),
    ],
)
def test_a_bad_config_names_the_line_and_the_remedy(root, toml, parts):
    path = root.configure(toml)
    result = root.run("touch ran")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    for part in (str(path), *parts):
        assert part in result.stderr
    assert root.audit()[0]["reason"] == "refused"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_job_and_env_files_work_as_windows_saves_them(root, encoding):
    env = '# Keys\n\nexport A="x \\"y\\" # z"\nB = plain text # note\nC=\'$HOME\'\nD=\nE="two\nlines"\nF=a#b'
    job = 'command = ["sh", "-c", \'printf "%s|" "$A" "$B" "$C" "$D" "$E" "$F" "$G"\']\n'
    job += 'env_file = "vars.env"\n[env]\nG = "é"\n'
    for name, text in (("vars.env", env), ("my.toml", job)):
        root.write(f"jobs/{name}", text.replace("\n", "\r\n").encode(encoding))
    assert root.cli("run", "--job", "jobs/my.toml").stdout == 'x "y" # z|plain text|$HOME||two\nlines|a#b|é|'
    assert root.summary("my")["job"] == "my"


@pytest.mark.parametrize("line", ["hunter2-secret", 'KEY="hunter2-secret', "KEY=“hunter2-secret”"])
def test_a_bad_env_file_names_the_line_without_quoting_it(root, line):
    root.write("vars.env", f"A=1\n{line}\n")
    result = root.run("true", "--env-file", "vars.env")
    assert (result.returncode, "vars.env, line 2" in result.stderr, "hunter2" in result.stderr) == (2, True, False)


def test_a_saved_job_holds_no_values_runs_nothing_and_can_be_run(host):
    path = host.home / ".config/hermes-units/jobs/night.toml"
    flags = ["--save-job", path, "--timeout", "10m", "--env", "PLAIN=plain-value", "--label", "team=a"]
    command = ["sh", "-c", 'touch ran; echo "$PLAIN $0"', "hunter2-secret"]
    saved = host.cli("run", *flags, "--", *command, env={"API_KEY": "hunter2-secret"})
    assert (saved.returncode, "value of PLAIN" in saved.stderr) == (0, True)
    assert not (host.repo / "ran").exists()
    assert tomllib.loads(path.read_text()) == {
        "command": [*command[:3], "[masked:API_KEY]"],
        "repo": str(host.repo),
        "env": ["PLAIN"],
        "label": ["team=a"],
        "timeout": 600,
    }
    assert "API_KEY" in host.cli("run", "--job", "night").stderr
    assert host.cli("run", "--job", "night", env={"PLAIN": "p", "API_KEY": "k"}, cwd="/").stdout == "p k\n"
    assert host.summary("night")["labels"] == {"team": "a"}
    assert "choose from night" in host.cli("run", "--job", "nihgt").stderr


def test_save_job_does_not_overwrite_another_kind_of_file(root):
    path = root.write("notes.toml", "precious = 1")
    assert (root.cli("run", "--save-job", path, "--", "true").returncode, path.read_text()) == (2, "precious = 1")


def test_a_dry_run_prints_the_units_and_runs_nothing(systemd):
    lines = systemd.run("touch ran", "--dry-run", "--timeout", 60, "--preflight", "touch ran").stdout.splitlines()
    assert {"RuntimeMaxSec=60s", "KillMode=control-group", "WatchdogSec=300s", "sh -c 'touch ran'"} <= set(lines)
    assert not (systemd.repo / "ran").exists()
    assert not systemd.root.exists()


@pytest.mark.parametrize(
    ("script", "flags", "warns"),
    [
        ("cd app && ~/bin/hermes -p coder chat -q fix", [], True),
        ("coder chat -Q -q fix", [], True),
        ("hermes chat -Q -q fix", ["--worker", "generic"], False),
        ("hermes doctor; my-hermes chat", [], False),
        ("hermes-units run -- hermes chat -Q -q fix", [], False),
    ],
)
def test_a_hermes_behind_a_shell_is_not_silently_taken_for_a_generic_worker(root, script, flags, warns):
    result = root.run(script, "--dry-run", *flags)
    assert (result.returncode, "give --worker hermes" in result.stderr) == (0, warns)


def test_version_and_help(root):
    assert root.cli("--version").stdout == f"hermes-units {__version__}\n"
    for words in ([], ["run"], ["chat"]):
        assert "Examples:" in root.cli(*words, "--help").stdout
    assert "--require-symbol" in root.call("hermes-worker-run", "-h").stdout
