"""The one sandbox of an attempt, which its worker, --verify, its hooks and our git in its files all join."""

import logging
import marshal
import os
import socket
import threading
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from hermes_units.confinement import grants, network
from hermes_units.confinement.grants import Purpose, Workplace
from hermes_units.confinement.home_layer import HomeLayer
from hermes_units.confinement.mount_plan import MountPlan
from hermes_units.confinement.namespaces import Namespaces
from hermes_units.core.summary import Summary
from hermes_units.core.text import some
from hermes_units.progress.kernel import vantage
from hermes_units.store.launch import Launch
from hermes_units.store.runtime import Runtime
from hermes_units.store.stored_run import Run
from hermes_units.system import files, kernel, procs

log = logging.getLogger(__name__)

_lock = threading.RLock()
_held: dict[str, "RunSandbox"] = {}  # By the run's id. An overlay must not be mounted twice.


class RunSandbox:
    def __init__(self, launch: Launch, workplace: Workplace) -> None:
        """Builds it, or finds that of a worker which is still in it. Raises OSError."""
        self._launch, self._runtime, self.workplace = launch, Runtime.of(launch.spec), workplace
        self._grants = grants.of(launch, workplace)
        self._changed = self._grants.changed | network.variables(self._grants.hosts)
        self.network: network.OwnNetwork | None = None
        self.namespaces = self._find() or self._build()
        self._entry = self.namespaces.entry(launch.inputs.env)

    def _find(self) -> Namespaces | None:
        try:
            name = marshal.loads(zlib.decompress(files.read_bytes(self._runtime.sandbox)))["name"]
        except FileNotFoundError:
            return None
        for pid in procs.all_pids():
            # The kernel gives the name of a namespace that has ended to the next one.
            is_inside = files.link_of(f"/proc/{pid}/ns/mnt") == name
            if is_inside and procs.environment_of(pid).get("HERMES_UNITS_RUN") == self._launch.spec.id:
                try:
                    return Namespaces(pid)
                except OSError as error:
                    log.debug("process %d has left the sandbox: %s", pid, error)
        return None

    def _build(self) -> Namespaces:
        layer = HomeLayer.of(self._launch.spec)
        if self.workplace.purpose is Purpose.LOOKING:
            layer = HomeLayer(self.workplace.writable[0] / "layer")
            files.make_private_dirs(layer.scratch)
        else:
            layer.take_over(Run.of(self._launch.spec))
            layer.make_local()
        try:
            return self._build_with(MountPlan(self._launch, self._grants, layer, overlay=True))
        except OSError as error:  # Such as with bubblewrap before 0.11, a mount below the home, or a work root on NFS.
            log.info("the home gets no overlay, so what it has is read-only: %s", error)
            return self._build_with(MountPlan(self._launch, self._grants, layer, overlay=False))

    def _build_with(self, plan: MountPlan) -> Namespaces:
        options = plan.options()
        if self._grants.hosts:
            options.append("--unshare-net")
        namespaces = Namespaces.build(options, self._launch.inputs.env)
        try:
            if plan.moved:
                namespaces.call(lambda: _pin(plan.home, plan.moved))
        except OSError as error:
            log.info("the worker can delete the link to its agent's folder: %s", error)
        return namespaces

    def admit_worker(self) -> None:
        """Connects the run's network, tells the exec step the way in, and has us look from there. Raises OSError."""
        if self._grants.hosts:
            self.network = network.OwnNetwork(self.namespaces, self._grants.hosts, self._launch)
        vantage.move_into(self.namespaces.root, self.network.sockets if self.network else None)
        way_in = {
            "name": self.namespaces.name,
            "namespaces": list(self.namespaces.paths.values()),
            "withheld": list(map(os.fsencode, self._grants.withheld)),
            "changed": {os.fsencode(name): os.fsencode(value) for name, value in self._changed.items()},
        }
        files.write_atomic(self._runtime.sandbox, zlib.compress(marshal.dumps(way_in)))
        HomeLayer.of(self._launch.spec).note_worker()

    def command(self, argv: Sequence[str], directory: Path) -> list[str]:
        """As with `env`, the words may begin with variables."""
        unset = [f"--unset={name}" for name in self._grants.withheld]
        changed = [f"{name}={value}" for name, value in self._changed.items()]
        return [*self._entry, "/usr/bin/env", f"--chdir={directory}", *unset, *changed, *argv]

    def close(self) -> None:
        if self.network:
            self.network.close()
        self.namespaces.close()


def _pin(home: Path, links: Iterable[Path]) -> list[socket.socket]:
    """Makes links in the home undeletable, or `rm -rf ~` would cut the agent off from its state. Call it inside.

    A mount point cannot be deleted. But an agent's own bubblewrap fails on a mount that is a link, so we mount on them
    in a second view of the home, and cover that.
    """
    view, cover = Path("/run/.pins"), Path("/run/.empty")
    view.mkdir()
    cover.mkdir()
    kernel.bind_mount(home, view)
    try:
        for link in links:
            kernel.bind_mount(link, view / link.relative_to(home))
    finally:
        kernel.bind_mount(cover, view)
    return []


def provide(launch: Launch, workplace: Workplace) -> RunSandbox:
    """Returns the run's sandbox, which lasts until `release` or the end of this process. Raises OSError."""
    with _lock:
        held = _held.get(launch.spec.id)
        if not held or held.workplace != workplace:
            release(launch)
            held = _held[launch.spec.id] = RunSandbox(launch, workplace)
        return held


def release(launch: Launch) -> None:
    with _lock:
        if held := _held.pop(launch.spec.id, None):
            held.close()


def finish(launch: Launch, summary: Summary) -> None:
    """Takes the sandbox down, and puts into the summary what was kept from the host."""
    release(launch)
    summary.refused_hosts = network.refused_hosts(Runtime.of(launch.spec))
    if summary.refused_hosts:
        summary.warnings.append(f"it was refused {some(summary.refused_hosts)}; --allow-host lets a host through")
    if warning := HomeLayer.of(launch.spec).finish():
        summary.warnings.append(warning)
