"""The doctor's check that a worker's unit leaves room for the agents' own sandboxes."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from hermes_units import agents
from hermes_units.core.findings import Finding, Severity
from hermes_units.core.hardening import against_sandbox
from hermes_units.dispatch.pausing import Caller
from hermes_units.doctor.host_systemd import PATIENCE
from hermes_units.system import bus, files

log = logging.getLogger(__name__)

# Those that apply to every worker, the weakest first. One for all services loses wherever on the unit path it lies.
_DROP_IN_FOLDERS = (("service.d",), ("hermes-.service.d", "hermes-run-.service.d"))


def check(caller: Caller) -> Iterator[Finding]:
    if not (confined := [agent for agent in agents.every() if agent.uses_sandbox(caller.env, caller.cwd)]):
        return
    drop_ins = [] if caller.settings.backend == "process" else _drop_ins()
    sources = [("the setting `property`", caller.settings.property), *((str(path), _lines(path)) for path in drop_ins)]
    origins = {line.partition("=")[0].strip(): origin for origin, lines in sources for line in lines}
    for name in against_sandbox(line for _, lines in sources for line in lines):
        for agent in confined:
            fact = f"{name}= in {origins[name]} keeps {agent.title}'s sandbox from starting, so its commands fail"
            yield Finding(Severity.WARNING, f"{agent.name}-sandbox", fact, f"leave {name}= out for that agent's runs")


def _drop_ins() -> list[Path]:
    """The workers' drop-ins, in the order in which the manager applies them. Of several with one name, one counts."""
    try:
        manager = bus.Manager(bus.own_manager(), PATIENCE)
        unit_path = manager.read(None, ["Manager.UnitPath"])["UnitPath"]
    except bus.BusError as error:  # That is a finding of its own.
        log.info("drop-ins are not examined: %s", error)
        return []
    tops = [os.fsdecode(top) for top in reversed(unit_path)]
    folders = (Path(top, name) for group in _DROP_IN_FOLDERS for top in tops for name in group)
    by_name = {name: folder / name for folder in folders for name in files.names_in(folder) if name.endswith(".conf")}
    return [by_name[name] for name in sorted(by_name) if by_name[name].is_file()]


def _lines(path: Path) -> list[str]:
    return files.read_bytes(path).decode(errors="replace").replace("\\\n", " ").splitlines()
