"""What a run changed in its repo."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hermes_units.core import codec
from hermes_units.core.masking import Masker
from hermes_units.store.launch import Launch, Runtime
from hermes_units.store.run import Run
from hermes_units.system import files, threads
from hermes_units.system.checkout import Baseline, Checkout

_PATIENCE = 60.0


class Changes(NamedTuple):
    changed: bool | None = None  # None if it could not be measured.
    paths: list[str] | None = None  # In git only.
    problem: str | None = None


def checkout_of(launch: Launch, timeout: float = 30, directory: str | None = None) -> Checkout:
    """By default, of the directory in which the worker runs."""
    spec, directory = launch.spec, directory or launch.spec.cwd
    excluded = [spec.work_root, spec.runtime, *spec.own_files, *([launch.plan["home"]] if launch.plan else [])]
    excluded += ["/tmp", "/usr", "/var"]  # Matters only for a run in /, where our own journal would count as its work.
    real = [path for path in map(os.path.realpath, excluded) if path != directory]
    # The mark lets whoever finishes for a dead watchdog find a git that hangs.
    return Checkout(Path(directory), launch.env | {"HERMES_UNITS_RUN": spec.id}, real, timeout)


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
    silent = Changes(problem=f"the changed files could not be counted: {launch.spec.cwd} does not answer")
    return threads.within(_PATIENCE, lambda: _measure(launch, since), silent)


def _measure(launch: Launch, since: float | None) -> Changes:
    if not (baseline := stored_baseline(launch)):
        return Changes()
    checkout = checkout_of(launch, timeout=20)
    try:
        if baseline.in_git:
            paths = checkout.changed_since(baseline)
            return Changes(bool(paths), paths)
        checkout.top = None
        if baseline.digest is not None:
            return Changes(checkout.look().digest != baseline.digest)
        # Only Hermes's honest endings ask, and for them a date is enough.
        return Changes(checkout.look().newest > since) if launch.spec.hermes and since else Changes()
    except OSError as error:
        return Changes(problem=f"the changed files could not be counted: {error}")


def save_diff(run: Run, launch: Launch, paths: list[str]) -> str | None:
    return threads.within(_PATIENCE, lambda: _save_diff(run, launch, paths), None)


def _save_diff(run: Run, launch: Launch, paths: list[str]) -> str | None:
    baseline, target = stored_baseline(launch), run.dir / "changes.diff"
    with suppress(OSError):
        if baseline and (patch := checkout_of(launch).diff(baseline, paths, run.dir / ".objects")):
            masked = Masker(launch.secrets).text(patch.decode(errors="surrogateescape"))
            files.write_atomic(target, masked.encode(errors="surrogateescape"))
            return str(target)
    return None
