"""worker.log: both streams, raw, in arrival order, and within --log-max."""

import logging
import os
from pathlib import Path

from hermes_units.system import files

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._limit = path, limit
        self._fd = files.open_regular(path, os.O_RDWR | os.O_CREAT)
        self._size = self._cut = self._mark = 0
        self._unwritten = 0
        self.problem: str | None = None

    @property
    def skipped(self) -> int:
        return self._cut + self._unwritten

    def write(self, data: memoryview) -> None:
        """A full disk costs us the output, but never the run."""
        try:
            while data:
                if self._limit and self._size >= self._limit:
                    self._make_room()
                room = self._limit - self._size if self._limit else len(data)
                written = os.pwrite(self._fd, data[:room], self._size)
                self._size += written
                data = data[written:]
        except OSError as error:
            self._unwritten += len(data)
            self.problem = f"some output is missing from worker.log: {error.strerror}"

    def _make_room(self) -> None:
        """Keep the first half and the latest quarter, so that the file is whole at every moment between cuts."""
        head, kept = self._limit // 2, self._limit // 4
        self._cut += self._size - kept - head - self._mark
        mark = b"\n[hermes-units: %d bytes cut here by --log-max]\n" % self._cut
        self._mark = len(mark)
        os.pwrite(self._fd, mark, head)
        for offset in range(0, kept, 1 << 18):
            block = os.pread(self._fd, min(1 << 18, kept - offset), self._size - kept + offset)
            os.pwrite(self._fd, block, head + len(mark) + offset)
        self._size = head + len(mark) + kept
        os.ftruncate(self._fd, self._size)

    def restore(self) -> None:
        """If the log was deleted under us, our descriptor still has all of it."""
        try:
            if not os.fstat(self._fd).st_nlink:
                files.make_private_dirs(self._path.parent)
                with open(files.open_regular(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as copy:
                    offset = 0
                    while sent := os.sendfile(copy.fileno(), self._fd, offset, 1 << 24):
                        offset += sent
        except OSError as error:
            log.warning("worker.log was deleted, and cannot be put back: %s", error.strerror)
