"""What a run changed in its repo."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

from hermes_units import agents
from hermes_units.core import codec
from hermes_units.store.launch import Launch
from hermes_units.store.runtime import Runtime
from hermes_units.system import files, threads
from hermes_units.system.checkout import Baseline, Checkout

log = logging.getLogger(__name__)

_PATIENCE = 60.0


class Changes(NamedTuple):
    changed: bool | None = None  # None if it could not be measured.
    paths: list[str] | None = None  # In git only.
    problem: str | None = None
    elsewhere: list[str] | None = None  # The branches, commits and stashes that hold changes which the files do not.
    head_name: str | None = None  # What is checked out at the end.
    base: str | None = None

    def warnings(self) -> list[str]:
        places = self.elsewhere or []
        more = f" and {len(places) - 5} more" if places[5:] else ""
        aside = f"some of the run's work is not checked out; it is in {', '.join(places[:5])}{more}" if places else None
        return [text for text in (self.problem, aside) if text]


def agents_directories(launch: Launch) -> list[str]:
    plan = launch.command.plan
    return [] if plan is None else agents.load(launch.spec.job.agent).own_directories(plan)


def checkout_of(launch: Launch, timeout: float = 30, directory: str | None = None) -> Checkout:
    """By default, of the directory in which the worker runs, or of the whole worktree if it has its own."""
    spec = launch.spec
    directory = directory or (spec.place.tree if spec.settings.worktree else spec.place.cwd)
    excluded = [spec.place.work_root, spec.place.runtime, *spec.place.own_files, *agents_directories(launch)]
    excluded += ["/tmp", "/usr", "/var"]  # Matters only for a run in /, where our own journal would count as its work.
    real = [path for path in map(os.path.realpath, excluded) if path != directory]
    # The mark lets whoever finishes for a dead watchdog find a git that hangs.
    return Checkout(Path(directory), launch.inputs.env | {"HERMES_UNITS_RUN": spec.id}, real, timeout)


def record_baseline(launch: Launch) -> Baseline:
    """Raises OSError."""
    baseline = checkout_of(launch).baseline(exact=launch.spec.settings.require_changes)
    files.write_json(Runtime.of(launch.spec).baseline, codec.dump(baseline))
    return baseline


def stored_baseline(launch: Launch) -> Baseline | None:
    try:
        return codec.load(Baseline, files.read_json(Runtime.of(launch.spec).baseline, limit=512 * files.MIB))
    except ValueError:
        return None


def measure(launch: Launch, since: float | None) -> Changes:
    """`since` is the wall-clock time of the start."""
    silent = Changes(problem=f"the changed files could not be counted: {launch.spec.place.cwd} does not answer")
    return threads.within(_PATIENCE, lambda: _measure(launch, since), silent)


def _measure(launch: Launch, since: float | None) -> Changes:
    if not (baseline := stored_baseline(launch)):
        log.warning("the changes of %s are not counted: there is no record of how it began", launch.spec.id)
        return Changes()
    checkout = checkout_of(launch, timeout=20)
    if launch.spec.settings.worktree and checkout.top != checkout.directory:
        checkout.top = None  # It has lost its .git, and a checkout further up is somebody else's.
    try:
        if baseline.in_git:
            found = checkout.changed_since(baseline, Runtime.of(launch.spec).path / f"index-{os.getpid()}")
            return Changes(bool(found.paths), found.paths, None, found.elsewhere, found.head_name, baseline.head)
        checkout.top = None
        if baseline.digest is not None:
            return Changes(checkout.look().digest != baseline.digest)
        # Only an agent's honest endings ask, and for them a date is enough.
        return Changes(checkout.look().newest > since) if launch.command.plan is not None and since else Changes()
    except OSError as error:
        return Changes(problem=f"the changed files could not be counted: {error}", base=baseline.head)
