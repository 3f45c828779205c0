"""Records as they lie on disk. Versions that share a work root read each other's, so keys are only added."""

from typing import Any

from hermes_units.core import codec
from hermes_units.core.job import Job, Placement, Spec
from hermes_units.core.records import FORMAT, State

# 0.1.0 has a switch in place of an agent's name, and keeps that agent's defaults in its code.
_FIRST_AGENT = "hermes"
_ITS_DEFAULTS = {"timeout": 7200.0, "idle": 960.0, "kill_after": 120.0}


def dump_spec(spec: Spec) -> dict[str, Any]:
    """Flattens a spec into the one object of run.json."""
    data: dict[str, Any] = codec.dump(spec)
    job, place = data.pop("job"), data.pop("place")
    job["job"] = job.pop("file")
    return {"format": FORMAT, **data, **job, **place, _FIRST_AGENT: spec.job.agent == _FIRST_AGENT}


def load_spec(data: object) -> Spec:
    """Raises ValueError."""
    if not isinstance(data, dict):
        raise ValueError("not a run's record")
    implied = {"agent": _FIRST_AGENT, "defaults": _ITS_DEFAULTS} if data.get(_FIRST_AGENT) is True else {}
    job = codec.load(Job, implied | data | {"file": data.get("job")})
    return codec.load(Spec, data | {"job": job, "place": codec.load(Placement, data)})


def dump_state(state: State) -> dict[str, Any]:
    data: dict[str, Any] = codec.dump(state)
    return data | {_FIRST_AGENT: state.agent if state.agent and state.agent.get("name") == _FIRST_AGENT else None}


def load_state(data: dict[str, Any]) -> State:
    report = data.get(_FIRST_AGENT)
    return codec.load(State, ({"agent": {"name": _FIRST_AGENT} | report} if isinstance(report, dict) else {}) | data)
