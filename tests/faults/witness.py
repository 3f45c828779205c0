"""What the worker and the commands around it have noted about themselves. The checker believes nothing else."""

import os
from contextlib import suppress
from typing import NamedTuple


class Note(NamedTuple):
    at: float  # The uptime.
    run: str
    text: str


class Notes:
    """One file of notes. It is asked every few milliseconds, so it is read only when it has grown."""

    def __init__(self, path):
        self._path, self._size, self._notes = str(path), 0, []

    def __call__(self, what="", run=None):
        with suppress(FileNotFoundError):
            if os.stat(self._path).st_size != self._size:
                with open(self._path) as file:
                    text = file.read()
                fields = (line.split(" ", 2) for line in text.split("\n")[:-1])
                self._size, self._notes = len(text), [Note(float(at), *rest) for at, *rest in fields]
        return [note for note in self._notes if note.text.startswith(what) and run in (None, note.run)]

    def runs(self):
        return list(dict.fromkeys(note.run for note in self()))
