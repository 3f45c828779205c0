"""What `continue` and `discard` need to know of an attempt beyond its summary. Like the log, it is private."""

import logging
from dataclasses import dataclass, field

from hermes_units.core import codec
from hermes_units.store.run_files import RunFile
from hermes_units.store.stored_run import Run
from hermes_units.system import files

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Handover:
    """What an attempt has left. The paths are those of the whole chain so far."""

    changed: bool = False
    base: str | None = None
    head: str | None = None  # At the end.
    work: list[str] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)  # Source that a worktree's commit lacks, each with the reason.
    snapshot: str | None = None  # For a worktree, the commit in the user's repository that has all the rest.
    harmful: list[str] = field(default_factory=list)  # What a success has left uncommitted that must stay so.
    # Only 0.2.0 wrote these, for a worktree: what --setup and --verify left, and the worker's ignored files.
    by_products: list[str] = field(default_factory=list)
    unseen: list[str] | None = None
    running: list[str] = field(default_factory=list)  # The agent's tool calls that had no result at the verdict.
    verify_output: str = ""
    did_nothing: bool = False  # Its agent provably used no tool, so the attempt can be repeated as it was.


def save(run: Run, handover: Handover) -> None:
    try:
        files.write_json(run.dir / RunFile.HANDOVER, codec.dump(handover))
    except OSError as error:
        log.info("a continuation of %s will have only its summary to go by: %s", run.id, error.strerror)


def load(run: Run) -> Handover:
    """Reads an attempt's handover or, where none was saved, makes one from its summary."""
    if data := files.read_json(run.dir / RunFile.HANDOVER, limit=512 * files.MIB):
        return codec.load(Handover, data)
    if summary := run.summary():
        return Handover(changed=bool(summary.changed_paths), base=summary.base, work=summary.changed_files)
    return Handover()
