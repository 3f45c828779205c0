"""A batch of the real agents loses nothing to usage limits and an outage, and says who pays."""

import json
import subprocess
import threading
import time

import pytest

from hermes_units.core.quantities import local_time
from hermes_units.core.summary import timestamp
from hermes_units.queue import pools
from tests.agents import programs
from tests.agents.scripted_model import Limit, Shell
from tests.harness import wait_for
from tests.hermes import scripted_model as hermes
from tests.hermes.homes import REAL_HERMES, offline_config

LIMIT_LASTS = 25
COMMON = """
batch = "night"
chat = true
worktree = true
max_concurrent = 3
retry_delay = 0.1
breaker_delay = "1h"

[[hooks]]
events = ["hold"]
command = ["sh", "-c", "(cat; echo) >>$HOME/holds"]
"""


class Subscriptions:
    """Both reach their limits together, each in the middle of a task."""

    def __init__(self):
        self.resets_at = 0
        self.asked_at = []
        self._both = threading.Barrier(2, self._begin)

    def _begin(self):
        self.resets_at = int(time.time()) + LIMIT_LASTS

    def __call__(self, request, headers):
        self.asked_at.append(time.time())
        if not self.resets_at and "half way" in json.dumps(request):
            self._both.wait(120)
        return Limit(self.resets_at) if time.time() < self.resets_at else None


def submit(host, tasks):
    """`tasks` has the agent and the brief of each name."""
    text = COMMON
    for name, (agent, brief) in tasks.items():
        keys = {"name": name, "agent": agent, "brief": str(host.write(f"../briefs/{name}.md", brief))}
        keys["command"] = programs.PERMISSIONS.get(agent, [])
        text += "[[task]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return host.cli("run", "--job", host.write("../night.toml", text), "--detach", check=True)


def idle_hold(host):
    """Why the pool is held, once nothing runs in it."""
    (pool,) = host.json("status")["pools"]
    # A run that got its slot just before the hold counts as queued until its watchdog has loaded.
    with pools.queue_lock(host.root):
        starting = pools.Pool(host.root, pool["name"]).running()
    return "" if pool["running"] or starting else pool["hold"] or ""


def announced_holds(host):
    return [line for line in (host.home / "holds").read_text().splitlines() if line]


@pytest.mark.exclusive
@pytest.mark.timeout(600)
def test_twenty_tasks_outlast_two_limits_an_outage_and_a_restart_of_the_manager(equipped, model):
    host, model.intercept = equipped, Subscriptions()
    host.env["PATH"] += f":{REAL_HERMES.parent}"
    programs.subscribe(host)
    work = "echo done >>made"
    first = {f"hermes-{n}": ("hermes", hermes.script(hermes.shell(work))) for n in range(2)}
    rest = {
        f"{agent}-{n}": (agent, model.prompt(Shell(work if n else f"{work}; echo half' 'way")))
        for n in range(9)
        for agent in ("claude", "codex")
    }
    with hermes.ScriptedModel() as its_model:
        host.write(host.home / ".hermes/config.yaml", json.dumps(offline_config(its_model.url)))
        its_model.status = 503
        submit(host, first)
        wait_for(lambda: "runs in a row failed" in idle_hold(host), "the breaker", timeout=240)
        assert "Codex will use the ChatGPT subscription" in submit(host, rest).stderr
        wait_for(lambda: idle_hold(host).count("is at its usage limit") == 2, "both limits")
        held_from, resets_at = time.time(), model.intercept.resets_at
        told = [host.cli(*command).stdout for command in (["queue"], ["report", "--batch", "night"])]
        wait_for(lambda: len(announced_holds(host)) >= 3, "the hooks, which a restart would end")

        subprocess.run(["systemctl", "restart", f"user@{host.account.pw_uid}.service"], check=True)
        its_model.status = 200
        host.cli("resume", check=True)
        result = host.cli("wait", "--batch", "night", timeout=400)

    report = host.json("report", "--batch", "night")
    runs = {each["name"]: each for each in report["runs"]}
    assert {name: each["outcome"] for name, each in runs.items()} == dict.fromkeys(first | rest, "succeeded"), result
    assert [each["changed_lines"] for each in runs.values()] == [{"added": 1, "removed": 0}] * 20
    assert [asked for asked in model.intercept.asked_at if held_from < asked < resets_at] == []
    for name in ("claude-0", "codex-0"):
        met = host.json("show", runs[name]["previous"])
        assert (met["resets_at"], runs[name]["continued"]) == (timestamp(resets_at), True)
        assert met["agent"]["session_id"] == runs[name]["agent"]["session_id"]
    assert [text for text in told if local_time(resets_at) not in text] == []
    holds = map(json.loads, announced_holds(host))
    assert [each["resets_at"] for each in holds] == [None, timestamp(resets_at), timestamp(resets_at)]
    assert report["totals"]["list_price_usd"] == report["totals"]["cost_usd"] > 0


def test_a_key_that_beats_a_subscription_is_named_and_is_the_one_that_is_sent(agent):
    host, sent = agent.host, []
    programs.subscribe(host)
    variable = {"claude": "ANTHROPIC_API_KEY", "codex": "CODEX_API_KEY"}[agent.name]
    agent.model.intercept = lambda request, headers: sent.append(str(headers))
    summary = agent.run([], env={variable: programs.KEY})
    assert f"warning: {agent.title} will use the API key in ${variable}, and not the" in agent.result.stderr
    assert (programs.KEY in agent.result.stderr, programs.KEY in sent[0]) == (False, True)
    assert summary["agent"]["list_price"] is False


def test_a_batch_with_no_login_is_refused(claude):
    del claude.host.env["ANTHROPIC_API_KEY"]
    result = claude.host.cli("run", "--batch", "night", "--", *claude.command("Go."))
    assert (result.returncode, "has no login" in result.stderr) == (2, True)
