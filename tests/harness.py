"""Drives the executables as a user would, and looks at the result from outside."""

import compileall
import glob
import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
IN_TESTBED = os.path.exists("/etc/hermes-units-testbed")
PATIENCE = 90
AWAIT_GO = "echo up; until [ -e go ]; do sleep 0.05; done"
MOST_DEATHS = 5  # Of a run's watchdog.
ENTRY_POINTS = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["scripts"]


def install_executables(folder):
    """A compiled copy of the checkout's package, which every account can run."""
    package = CHECKOUT / "hermes_units"
    shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(folder, quiet=1)
    for script, target in ENTRY_POINTS.items():
        module, _, function = target.partition(":")
        (folder / script).write_text(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
        (folder / script).chmod(0o755)
    folder.chmod(0o755)


def altered_build(folder, module, line):
    """A copy of the executables, with a line added to one module."""
    install_executables(folder)
    with open(folder / "hermes_units" / module, "a") as source:
        source.write(f"{line}\n")
    return folder


def alter_python(host, code):
    """Has each of our processes on the host begin with this code, which may change Python but names nothing of ours."""
    build = altered_build(host.base / "build", "__init__.py", code)
    host.env["PATH"] = f"{build}:{host.env['PATH']}"


def wait_for(condition, what="a condition", timeout=PATIENCE):
    began = asked = time.monotonic()
    while not (value := condition()):
        now = time.monotonic()
        assert now < began + timeout, f"timed out waiting for {what}"
        # In a long wait, a condition that runs a program would otherwise take a whole core.
        rest = min(3 * (now - asked), 1) if now - began > 5 else 0
        time.sleep(max(rest, 0.02))
        asked = time.monotonic()
    return value


def paths_in(folder, *patterns):
    """For a tree that changes: Path.glob() raises when a directory goes away under it."""
    options = {"root_dir": folder, "recursive": True, "include_hidden": True}
    return [Path(folder, name) for pattern in patterns for name in glob.glob(pattern, **options)]


def files_with(folder, text):
    """The names of the files that hold the text."""
    found = set()
    for path in filter(Path.is_file, paths_in(folder, "**")):
        with suppress(FileNotFoundError):
            if text.encode() in path.read_bytes():
                found.add(path.name)
    return found


def state_of(pid):
    """A process's state, in the letters of ps. It is X for one that has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "X"


def is_alive(pid):
    return state_of(pid) not in "ZX"


def processes_with(file, text, among=None):
    """The living processes whose /proc/PID/FILE holds the text."""
    found = []
    for entry in Path("/proc").glob("[0-9]*") if among is None else (Path(f"/proc/{pid}") for pid in among):
        try:
            if text.encode() in (entry / file).read_bytes() and is_alive(entry.name):
                found.append(int(entry.name))
        except OSError:
            continue
    return found


def pid_of(name, run_id):
    """By name first: on a busy host, reading every command line can outlast a short limit."""
    return min(wait_for(lambda: processes_with("cmdline", f"/runs/{run_id}", processes_with("comm", name)), name))


def journal(*matches):
    command = ["journalctl", "--quiet", "--all", "--output=json", *matches]
    return [json.loads(line) for line in subprocess.run(command, capture_output=True).stdout.splitlines()]


class Host:
    """One account with a home, a work root and a repo of its own. `mode` is root, user or process."""

    def __init__(self, mode, base, bin_dir):
        self.mode, self.base, self.bin_dir = mode, base, bin_dir
        self.account = pwd.getpwnam("alice") if mode == "user" and os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        self.home, self.repo, self.root = base / "home", base / "repo", base / "runs"
        # As under cron: no XDG_RUNTIME_DIR and no bus address.
        self.env = {
            "PATH": f"{bin_dir}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "HERMES_WORK_ROOT": str(self.root),
            "TEST_MARK": str(base),
        }
        self._clients = []
        self.expects_a_crash = False
        self.repo.mkdir()
        self.configure("")

    def write(self, name, content):
        """A file of the account's, relative to the repo."""
        path = self.repo / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        subprocess.run(["chown", "-hR", str(self.account.pw_uid), self.base], capture_output=True)
        return path

    def configure(self, toml):
        backend = "process" if self.mode == "process" else "systemd"
        return self.write(self.home / ".config/hermes-units/config.toml", f'backend = "{backend}"\n{toml}')

    def _options(self, env, options):
        defaults = {"cwd": self.repo, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        defaults |= {"text": True, "errors": "surrogateescape"} if options.get("text", True) else {}
        if self.account.pw_uid != os.geteuid():
            defaults |= {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []}
        merged = {name: value for name, value in (self.env | (env or {})).items() if value is not None}
        return defaults | {"env": merged} | options

    def call(self, *argv, env=None, timeout=2 * PATIENCE, **options):
        """Any command, as the account. In `env`, None unsets a variable."""
        return subprocess.run([*map(_word, argv)], timeout=timeout, **self._options(env, options))

    def cli(self, *args, **options):
        return self.call("hermes-units", *args, **options)

    def json(self, command, *args, **options):
        result = self.cli(command, "--json", *args, **options)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    def spawn(self, *args, env=None, **options):
        """`hermes-units ARGS` in the background."""
        client = subprocess.Popen(["hermes-units", *map(_word, args)], **self._options(env, options))
        self._clients.append(client)
        return client

    def run(self, script, *flags, name="job", **options):
        """A shell script as the worker, in the foreground."""
        return self.cli("run", "--name", name, *flags, "--", "sh", "-c", script, **options)

    def detach(self, script, *flags, name="job", **options):
        result = self.run(script, "--detach", *flags, name=name, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout.removesuffix("\n")

    def summary(self, name="job"):
        return json.loads((self.root / name / "summary.json").read_text())

    def log(self, name="job"):
        path = self.root / name / "worker.log"
        return path.read_text(errors="surrogateescape") if path.exists() else ""

    def await_output(self, text, name="job"):
        """Returns the run's id."""
        wait_for(lambda: text in self.log(name), f"{text!r} in the log of {name}")
        return os.readlink(self.root / name / "latest")

    def audit(self):
        path = self.root / "audit.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def git(self, *args):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return self.call("git", *identity, *args, check=True).stdout

    def init_git(self, **files):
        for name, content in (files or {"hello.txt": "helo\n"}).items():
            self.write(name, content)
        self.git("init", "-q", "-b", "main")
        self.git("add", ".")
        self.git("commit", "-qm", "Start")

    def systemctl(self, *args, check=True):
        """Checked, since a failed listing would read as "nothing is left"."""
        manager = "--user" if self.mode == "user" else "--system"
        env = {"XDG_RUNTIME_DIR": f"/run/user/{self.account.pw_uid}"}
        result = self.call("systemctl", manager, *args, env=env, cwd="/")
        assert not (check and result.returncode), f"systemctl {' '.join(args)}: {result.stderr}"
        return result.stdout

    def reexec(self):
        """systemctl returns before the manager answers again."""
        self.systemctl("daemon-reexec")
        wait_for(lambda: self.systemctl("show", "-P", "Version", check=False), "the manager")

    def units(self, run_id):
        return [] if self.mode == "process" else self.systemctl("list-units", "--all", "-q", f"*{run_id}*").splitlines()

    def watchdog_pid(self, run_id):
        return pid_of("hermes-watchdog", run_id)

    @contextmanager
    def verify_held_up(self, run_id, name):
        """Lets a worker that awaits `go` end, and holds the exec step of --verify as it reads this runtime file."""
        (path,) = paths_in("/run", f"hermes-units/runs/{run_id}/{name}", f"user/*/hermes-units/runs/{run_id}/{name}")
        self.await_output("up")
        content, aside = path.read_bytes(), path.rename(path.with_name("aside"))
        os.mkfifo(path)
        self.write("go", "")
        with open(path, "wb") as fifo:
            aside.replace(path)
            yield
            fifo.write(content)

    def lose_watchdog(self, run_id):
        """Kills it, and each that systemd starts in its place, until the run is given up."""
        killed = set()

        def successor_or_end():
            found = set(processes_with("cmdline", f"/runs/{run_id}", processes_with("comm", "hermes-watchdog")))
            return found - killed or any(self.root.glob(f"*/{run_id}/summary.json"))

        for _ in range(1 if self.mode == "process" else MOST_DEATHS):
            if (found := wait_for(successor_or_end, "a watchdog")) is not True:
                killed |= found
                os.kill(min(found), signal.SIGKILL)

    def leftovers(self):
        """Processes that came from this host's environment."""
        return processes_with("environ", f"TEST_MARK={self.base}\0")

    def _run_ids(self):
        return [path.parent.name for path in self.root.glob("[!.]*/*-*/run.json")]

    def _loaded_runs(self):
        if self.mode == "process" or not (ids := self._run_ids()):
            return []
        loaded = self.systemctl("list-units", "--all", "-q", "hermes-*")
        return [run_id for run_id in ids if run_id in loaded]

    def close(self):
        """End what the test left running, and check the promise for every run that it made."""
        for client in self._clients:
            client.kill()
            client.communicate()
        if live := [path.name for path in self.root.glob(".live/[!.]*")]:
            self.configure("")
            self.cli("stop", "--now", *live, cwd="/")
        if (self.root / ".pools").exists():
            # The queue may have started a watchdog for a run that was then stopped in the queue. It leaves by itself.
            wait_for(lambda: not self.leftovers() and not self._loaded_runs(), "the queue's processes to leave")
        assert self.leftovers() == []
        assert list(self.root.glob(".live/[!.]*")) == []
        ids = self._run_ids()
        if ids and self.mode != "process":
            assert self._loaded_runs() == []
            # ExecStopPost= would hide a watchdog that crashed after its verdict.
            fields = ("_SYSTEMD_UNIT", "_SYSTEMD_USER_UNIT")
            units = [f"{fields[self.mode == 'user']}=hermes-watchdog-{run_id}.service" for run_id in ids[:50]]
            crash = [entry["MESSAGE"] for entry in journal(*units, "_TRANSPORT=stdout")]
            assert self.expects_a_crash or not crash, "\n".join(map(str, crash))


def _word(value):
    return value if isinstance(value, bytes) else str(value)
