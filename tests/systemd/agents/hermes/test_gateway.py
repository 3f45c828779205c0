"""The real gateway, reached through its webhook and API platforms."""

import itertools
import json
import os
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.harness import CHECKOUT, wait_for
from tests.hermes.scripted_model import HANG, after, fail, script, shell

# It also bounds the start of the gateway and of its first turn, which take many seconds on a busy host.
IDLE = 40
KEY = "a-made-up-key-0123456789abcdef0123456789"
# A hook that is awaited before the agent is made.
HOLD_GHOSTS = """
import asyncio

async def handle(event, context):
    if context["message"] == "ghost":
        await asyncio.Event().wait()
"""
# Below those that the kernel hands out, one of which another test could take while the gateway starts.
PORTS = itertools.count(10_000 + os.getpid() % 1000 * 20)


class Gateway:
    def __init__(self, host, equip):
        self.home = host.home / ".hermes"
        self.port, self.api_port = next(PORTS), next(PORTS)
        route = {"secret": "INSECURE_NO_AUTH", "prompt": "{text}", "deliver": "log"}
        platforms = {
            "webhook": {"enabled": True, "extra": {"host": "127.0.0.1", "port": self.port, "routes": {"chat": route}}},
            "api_server": {"enabled": True, "extra": {"host": "127.0.0.1", "port": self.api_port, "key": KEY}},
        }
        equip(host, platforms=platforms, platform_toolsets={"webhook": ["terminal"]})
        host.write(self.home / "hooks/hold/HOOK.yaml", 'name: hold\nevents: ["agent:start"]\n')
        host.write(self.home / "hooks/hold/handler.py", HOLD_GHOSTS)

    def times_logged(self, text):
        log = self.home / "logs/gateway.log"
        return log.read_text().count(text) if log.exists() else 0

    def await_logged(self, text, times=1):
        wait_for(lambda: self.times_logged(text) >= times, f"{text!r} in the gateway's log", timeout=200)

    def send(self, text):
        self._post(f"{self.port}/webhooks/chat", {"text": text})

    def ask_api(self, text):
        self._post(f"{self.api_port}/v1/chat/completions", {"messages": [{"role": "user", "content": text}]})

    def _post(self, place, body):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
        request = urllib.request.Request(f"http://127.0.0.1:{place}", json.dumps(body).encode(), headers)
        urllib.request.urlopen(request, timeout=200).close()


def start(host, gateway, *flags):
    flags = ["--name", "job", "--worker", "gateway", "--idle", IDLE, "--kill-after", 5, *flags]
    client = host.spawn("run", "--quiet", *flags, "--", "hermes", "gateway", "run")
    gateway.await_logged("Press Ctrl+C")
    return client


@pytest.mark.timeout(480)
def test_it_is_healthy_when_idle_even_after_turns_that_left_its_state_untidy(user, equip):
    gateway = Gateway(user, equip)
    client = start(user, gateway)
    # A chat's turn that ends during an API turn leaves the gateway's count at 1. Neither gets a closing message.
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(
            gateway.ask_api, script(shell(f"until test -e {user.base}/go; do sleep 1; done"), fail(401))
        )
        wait_for(lambda: "platform=api_server" in (gateway.home / "logs/agent.log").read_text())
        gateway.send(script(shell("true"), fail(401)))
        gateway.await_logged("Response for webhook")
        gateway.await_logged("Sending response")
        (user.base / "go").touch()
        asked.result()

    until = time.monotonic() + 2.5 * IDLE
    wait_for(lambda: client.poll() is not None or time.monotonic() > until, timeout=3 * IDLE)
    summary = user.json("show", "job")
    assert (summary["outcome"], summary["warnings"], summary["limits"]["timeout_s"]) == ("running", [], None)


@pytest.mark.timeout(480)
def test_a_ghost_turn_ends_it_once_a_long_healthy_turn_has_finished(root, equip):
    gateway = Gateway(root, equip)
    client = start(root, gateway)
    gateway.send("ghost")
    gateway.send(
        script(*(after(5, shell(f"sleep 5; echo {step}")) for step in range(6)), shell(f"touch {root.base}/done"))
    )
    assert client.wait(300) == 124
    assert (root.base / "done").exists()

    summary, (record,) = root.summary(), root.audit()
    assert (summary["outcome"], summary["warnings"]) == (
        "looping",
        ["a turn has hung; the others get up to 1200s to finish"],
    )
    assert "never reached the model" in summary["reason"]
    assert [record[key] for key in ("reason", "model", "iteration")] == ["cache_loop", "scripted", 0]
    assert summary["agent"]["session_id"].startswith(record["session_key"])
    assert root.json("postmortem", "job")["diagnoses"][0]["kind"] == "loop"


@pytest.mark.timeout(480)
def test_the_unit_starts_it_again_after_a_turn_has_stalled(root, equip, bin_dir, undo):
    gateway = Gateway(root, equip)
    root.configure(f"idle = {IDLE}\nkill_after = 5\n")
    template = (CHECKOUT / "unit-templates/system/hermes-units-gateway.service").read_text()
    variables = " ".join(f'"{name}={value}"' for name, value in root.env.items())
    unit = Path("/run/systemd/system", f"{root.base.name}.service")
    unit.write_text(f"{template.replace('/usr/bin/', f'{bin_dir}/')}[Service]\nRestartSec=0\nEnvironment={variables}\n")
    undo(f"systemctl stop {unit.name}; rm {unit}")
    root.systemctl("start", unit.name)
    gateway.await_logged("Press Ctrl+C")

    gateway.send(script(shell("true"), HANG))
    gateway.await_logged("Press Ctrl+C", times=2)
    record = root.audit()[0]
    assert [record[key] for key in ("reason", "model", "iteration")] == ["stall", "scripted", 1]
    assert "waiting for the model" in record["detail"]
    assert root.json("postmortem", record["run"])["diagnoses"][0]["kind"] == "silent-provider"

    root.systemctl("stop", unit.name)
    assert root.summary("gateway")["outcome"] == "stopped"
