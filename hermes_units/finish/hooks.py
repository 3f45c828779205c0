"""Fires the user's hooks. A hook that fails or hangs changes nothing but its own result."""

import json
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hermes_units.core.hooks import Hook, HookResult
from hermes_units.core.masking import Masker
from hermes_units.core.summary import timestamp
from hermes_units.core.text import printable
from hermes_units.gates.clearance import child_environment
from hermes_units.store.launch import Launch
from hermes_units.store.logbook import Logbook
from hermes_units.system import contained, journal


def fire(hook: Hook, event: str, body: Mapping[str, Any], env: dict[str, str], cwd: str, masker: Masker) -> HookResult:
    payload = {"format": 1, "event": event, "delivery_id": os.urandom(16).hex(), "timestamp": timestamp(time.time())}
    data = json.dumps(masker.deep(payload | dict(body))).encode()
    env, argv, limit = child_environment(env), hook.command, hook.timeout
    env.pop("HERMES_UNITS_RUN", None)  # What a hook dispatches is no part of the run that is ending.
    if hook.url:
        if not env.get(hook.secret_env):
            return HookResult(hook.name, event, False, f"not sent, because {hook.secret_env} is not set")
        # In a process of its own, the time limit also holds for name lookups and a server that drips.
        argv = [sys.executable, "-I", "-S", str(Path(__file__).with_name("webhook.py"))]
        request = {"url": hook.url, "secret_env": hook.secret_env, "timeout": hook.timeout, "body": data.decode()}
        data, limit = json.dumps(request).encode(), 2 * hook.timeout + 3
    ended = contained.run(argv, env=env, cwd=cwd if os.path.isdir(cwd) else "/", timeout=limit, stdin=data)
    said = printable(masker.text(ended.last_line))[-200:]
    if hook.url:
        return HookResult(hook.name, event, not ended.problem, said or ended.problem or "")
    detail = ": ".join(filter(None, (ended.problem, said))) if ended.problem else "exited with status 0"
    return HookResult(hook.name, event, not ended.problem, detail)


def fire_all(launch: Launch, event: str, body: Mapping[str, Any], outcome: str | None = None) -> list[HookResult]:
    masker = launch.masker()
    results = []
    for hook in (Hook(**table) for table in launch.spec.settings.hooks):
        if hook.wants(event, outcome):
            result = fire(hook, event, body, launch.env, launch.spec.settings.repo, masker)
            message = f"The {event} hook {result.name} {'succeeded' if result.ok else 'failed'}: {result.detail}"
            Logbook(launch.spec, masker).say(message, journal.INFO if result.ok else journal.WARNING, HERMES_HOOK=event)
            results.append(result)
    return results
