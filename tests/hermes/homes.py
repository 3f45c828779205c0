"""A Hermes home, a repository and an environment, set up for the scripted model."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import yaml

from hermes_units.agents.hermes.observer import Observer
from hermes_units.agents.hermes.plan import Plan
from hermes_units.agents.hermes.prepare import prepare

# tests/hermes/run-0.22 sets this.
FROM_GIT = os.environ.get("HERMES_UNDER_TEST") == "0.22"
GIT_ROOT = Path("/opt/hermes-0.22")
REAL_HERMES = GIT_ROOT / "hermes-agent/.hermes/bin/hermes" if FROM_GIT else Path("/opt/hermes/bin/hermes")
PATIENCE = 120


def add_dependencies(home):
    """A Hermes from git finds its dependencies through its home, and cannot start in an empty one."""
    for shared in GIT_ROOT.glob("installs/*") if FROM_GIT else ():
        (own := home / "installs" / shared.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(shared / "facts.json", own)
        if not (own / "environments").exists():
            (own / "environments").symlink_to(shared / "environments")


def offline_config(model_url):
    return {
        "model": {
            "provider": "custom",
            "default": "scripted",
            "base_url": model_url,
            "api_key": "not-a-key",
            "context_length": 200000,
        },
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "lsp": {"enabled": False},
        "model_catalog": {"enabled": False},
        "agent": {"api_max_retries": 1, "auto_recovery_cycles": 0},
        # Hermes 0.22 may crash at exit while that thread is still at work.
        **({"auxiliary": {"title_generation": {"enabled": False}}} if FROM_GIT else {}),
    }


def chat(brief, *options):
    return ["hermes", "chat", "-Q", *options, f"--query={brief}"]


class Site:
    """`hermes` is on its PATH only once something has been put in `bin`."""

    def __init__(self, base):
        self.base = base
        self.home, self.repo, self.bin, self.cache = (base / name for name in ("hermes-home", "repo", "bin", "cache"))
        for directory in (self.home, self.repo, self.bin):
            directory.mkdir(exist_ok=True)
        self.env = {"HOME": str(base), "HERMES_HOME": str(self.home), "PATH": f"{self.bin}:/usr/bin:/bin"}
        self.env |= {"LANG": "C.UTF-8", "HERMES_MANAGED_DIR": str(base / "managed")}
        self.config = {}
        self.watched = []

    def configure(self, **sections):
        self.config |= sections
        (self.home / "config.yaml").write_text(yaml.safe_dump(self.config))

    def approve(self, *pairs):
        approvals = [{"event": event, "command": str(command)} for event, command in pairs]
        (self.home / "shell-hooks-allowlist.json").write_text(json.dumps({"approvals": approvals}, indent=2))

    def program(self, name, text="#!/bin/sh\n", mode=0o755):
        (self.bin / name).write_bytes(text.encode())
        (self.bin / name).chmod(mode)
        return self.bin / name

    def prepare(self, argv, *, timeout=600, allow_skipped_hooks=False):
        options = {"timeout": timeout, "allow_skipped_hooks": allow_skipped_hooks, "cache": self.cache}
        return prepare(argv, self.env, self.repo, run_id=f"run-{os.urandom(4).hex()}", **options)

    def run(self, argv):
        """Hermes alone, with nothing of ours around it."""
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": PATIENCE}
        return subprocess.run(argv, env=self.env, cwd=self.repo, **options)

    def watch(self, argv):
        self.watched.append(Watched(self.prepare(argv), self.repo))
        return self.watched[-1]


class Watched:
    """A worker and its observer, driven as the watchdog drives them."""

    def __init__(self, prepared, cwd):
        self.observer = Observer(Plan(**json.loads(json.dumps(prepared.plan._asdict()))))
        self.run_id = prepared.plan.run_id
        self.events = []
        self.output = b""
        env = {**prepared.env, "HERMES_UNITS_RUN": prepared.plan.run_id, "PYTHONUNBUFFERED": "1"}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(prepared.argv, env=env, cwd=cwd, start_new_session=True, **pipes)
        for pipe in (self.process.stdout, self.process.stderr):
            os.set_blocking(pipe.fileno(), False)

    def poll(self):
        for pipe in (self.process.stdout, self.process.stderr):
            data = pipe.read() or b""
            self.output += data
            self.events += self.observer.feed(data, pipe is self.process.stderr)
        self.events += self.observer.sample()

    def until(self, condition):
        give_up = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < give_up, (self.events, self.output)
            time.sleep(0.1)
            self.poll()
        return self.observer.report()

    def finish(self):
        self.until(lambda: self.process.poll() is not None)
        self.poll()
        return self.observer.report()

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def close(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, 15)
        self.process.communicate(timeout=PATIENCE)
