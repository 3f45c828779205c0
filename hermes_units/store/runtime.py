"""A run's private tmpfs directory: its environment, its pipes and the requests to its watchdog."""

import json
import logging
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hermes_units.core import codec
from hermes_units.core.job import Spec
from hermes_units.core.outcomes import Outcome, Verdict
from hermes_units.store import formats, places
from hermes_units.store.launch import Launch
from hermes_units.store.run_files import RuntimeFiles
from hermes_units.system.files import key_of, make_private_dirs, read_bytes, read_json, write_atomic, write_json

log = logging.getLogger(__name__)


def as_stop(data: object) -> Verdict:
    """Reads a request to stop, which cannot ask for another outcome. Raises ValueError."""
    if not isinstance(data, dict):
        raise ValueError("not a request to stop")
    return formats.load_verdict(data | {"outcome": Outcome.STOPPED})


class Runtime(RuntimeFiles):
    @cached_property
    def streams(self) -> dict[str, Path]:
        return {"stdout": self.stdout, "stderr": self.stderr}

    @staticmethod
    def of(spec: Spec) -> "Runtime":
        return Runtime(Path(spec.place.runtime, "runs", spec.id))

    def save(self, launch: Launch) -> None:
        make_private_dirs(self.path)
        write_atomic(self.launch, launch.to_bytes())

    def load(self) -> Launch | None:
        """Reads the run's launch. There is none once the run is over, or its host has been rebooted."""
        try:
            return Launch.from_bytes(read_bytes(self.launch))
        except (OSError, ValueError) as error:
            log.debug("%s has no launch: %s", self.path.name, error)
            return None

    def open_control(self) -> int | None:
        """Opens the control FIFO while the watchdog lives. Polling it gives POLLERR when the watchdog has gone."""
        try:
            return os.open(self.control, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
        except OSError:
            return None

    def tell(self, message: str) -> None:
        if (fd := self.open_control()) is not None:
            with suppress(BrokenPipeError, BlockingIOError):  # It has just ended, or is frozen; the caller insists.
                os.write(fd, message.encode() + b"\n")
            os.close(fd)

    def request_stop(self, verdict: Verdict, now: bool) -> None:
        """Asks the run to stop, in a file, which a watchdog that is starting or whoever finishes for it finds too."""
        try:
            if now:
                self.kill.touch()
            if not self.stop_request():
                write_json(self.stop, codec.dump(verdict))
        except FileNotFoundError:
            log.debug("%s is over already", self.path.name)
        except OSError as error:
            log.info("cannot store the request to stop %s: %s", self.path.name, error.strerror)
        self.tell(f"stop {json.dumps(codec.dump(verdict))}")

    def stop_request(self) -> Verdict | None:
        data = read_json(self.stop)
        try:
            return as_stop(data)
        except ValueError:
            return None

    def kill_requested(self) -> bool:
        return self.kill.exists()

    def request_extension(self, seconds: float, by: str) -> None:
        """Raises OSError."""
        with open(self.extension_requests, "a") as requests:
            requests.write(f"{seconds!r} {by}\n")
        self.tell("extend")

    def extensions(self) -> list[tuple[float, str]]:
        """Each request so far: the seconds, and who asked."""
        try:
            lines = read_bytes(self.extension_requests).decode().splitlines()
            return [(float(seconds), by) for seconds, _, by in (line.partition(" ") for line in lines)]
        except (FileNotFoundError, ValueError):
            return []

    def extension(self) -> float:
        return sum(seconds for seconds, _ in self.extensions())

    def pipes_are_open(self) -> bool:
        """Whether somebody can still read the worker's output.

        systemd holds them between a watchdog's death and the start of the next.
        """
        try:
            os.close(os.open(self.streams["stdout"], os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY))
        except OSError:
            return False
        return True


def ancestors_of(spec: Spec) -> dict[str, Runtime]:
    """The live runs that this one is part of and ends with, its parent first."""
    found: dict[str, Runtime] = {}
    while spec.parent and not spec.detached and spec.parent not in found:
        runtimes = (Runtime(base / "runs" / spec.parent) for base in places.own_runtimes())
        if not (launch := next(filter(None, map(Runtime.load, runtimes)), None)):
            break
        found[spec.parent], spec = Runtime.of(launch.spec), launch.spec
    return found


def marks_of(spec: Spec) -> Path:
    """Returns the folder that names the live runs in the run's working tree."""
    return Path(spec.place.runtime, "trees", key_of(spec.place.tree))
