"""What a worker is doing, and where we learn of it."""

from enum import StrEnum


class Source(StrEnum):
    OUTPUT = "output"
    LOG = "log"
    FILES = "files"
    PROGRESS_FILE = "progress-file"
    HERMES = "hermes"
    ACTIVITY = "activity"
    CPU = "cpu"


class Phase(StrEnum):
    RUNNING = "running"  # A worker whose inside we do not follow.
    STARTING = "starting"  # Hermes has not opened a session yet.
    FIRST_CALL = "first_call"  # It has, and no model call has come back.
    MODEL = "model"
    TOOL = "in_tool"
    ANSWERED = "answered"
    UNREADABLE = "unreadable"  # Hermes's state cannot be read.
