"""The long texts of one task on the page, masked and cut to its share of the room."""

import os
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from hermes_units.core.errors import Refusal
from hermes_units.core.masking import Masker
from hermes_units.core.secrets import find_secrets
from hermes_units.core.text import printable, shorten_middle, valid_utf8
from hermes_units.dispatch import environment
from hermes_units.report import transcript_text
from hermes_units.report.batch_report import TaskReport
from hermes_units.store import handover, transcripts
from hermes_units.store.repo_secrets import secrets_in
from hermes_units.store.stored_run import Run
from hermes_units.work import showing

_LONGEST_ENTRY = 2000
_LONGEST_LINE = 500
# More is masked than is shown, since a cut may leave half a secret.
_MARGIN = 16384


class FileDiff(NamedTuple):
    path: str
    added: int
    removed: int
    text: str
    is_cut: bool


class TaskContents:
    def __init__(self, task: TaskReport, room: int) -> None:
        """`room` is the number of characters that its diff may take, and its transcript half as many."""
        self._task, self._room = task, room
        self._masker = _masker_of(task.run)
        self.diff_note = ""

    def clean(self, text: str) -> str:
        """Masks a text, and spells out its control characters, which could hide code from a reviewer."""
        lines = self._masker.without_secrets(valid_utf8(text)).removesuffix("\n").split("\n")
        return "\n".join(printable(line.removesuffix("\r").expandtabs(4)) for line in lines)

    def answer(self) -> str:
        return self.clean((self._task.last.agent or {}).get("answer") or "")

    def check_output(self) -> str:
        with suppress(OSError, ValueError), self._task.run.as_owner():
            return self.clean(handover.load(self._task.run).verify_output)
        return ""

    def last_output(self) -> str:
        return self.clean("\n".join(self._task.last.last_output))

    def diff(self) -> list[FileDiff]:
        try:
            patch = showing.patch_of(self._task.run).decode(errors="surrogateescape")
        except (OSError, Refusal) as error:
            self.diff_note = self.clean(str(error))
            return []
        note, *parts = re.split(r"(?m)^(?=diff --git )", patch)
        self.diff_note = self.clean(note)
        # Small files come whole, and the large ones share what is left.
        room, shown = self._room, {}
        for number, part in enumerate(sorted(parts[: self._room // 200], key=len)):
            shown[part] = self._file(part, room // (min(len(parts), self._room // 200) - number))
            room -= len(shown[part].text)
        if len(shown) < len(parts):
            self.diff_note += f" {len(parts) - len(shown):,} more files are not shown."
        return [shown[part] for part in parts if part in shown]

    def _file(self, part: str, room: int) -> FileDiff:
        first, _, body = part.partition("\n")
        names = first.removeprefix("diff --git ")
        path = names[len(names) // 2 + 1 :].strip('"').removeprefix("b/")
        header, _, hunks = body.partition("\n@@")
        if hunks:
            hunks = f"@@{hunks}"
        header = re.sub(
            r"(?m)^(index|---|\+\+\+) .*\n?", "", re.sub(r"(?s)GIT binary patch.*", "a binary file", header)
        )
        text = self.clean(f"{header}{hunks[: room + _MARGIN]}")
        lines = [shorten_middle(line, _LONGEST_LINE) for line in text[:room].split("\n")]
        return FileDiff(self.clean(path), hunks.count("\n+"), hunks.count("\n-"), "\n".join(lines), len(text) > room)

    def transcript(self) -> tuple[list[tuple[str, str]], int]:
        """Returns the heading and text of the last entries that fit, and the number of those before them."""
        entries = (
            entry
            for each in self._task.attempts
            for entry in transcripts.Reader(self._task.run.sibling(each.id)).new_entries()
        )
        numbered = deque(enumerate(entries), maxlen=self._room // 200)
        room, shown, before = self._room // 2, [], 0
        while numbered and room > 0:
            before, entry = numbered.pop()
            text = _masked_and_cut(self.clean, entry.text.strip("\n"))
            shown.append((self.clean(transcript_text.heading(entry)), text))
            room -= len(text) + 100
        return shown[::-1], before


def _masked_and_cut(clean: Callable[[str], str], text: str) -> str:
    return shorten_middle(clean(shorten_middle(text, _LONGEST_ENTRY + 2 * _MARGIN)), _LONGEST_ENTRY)


def _masker_of(run: Run) -> Masker:
    """Knows the secrets of this shell, and those of the run's env files and repo."""
    secrets = find_secrets(os.environ)
    if run.spec and run.uid == os.geteuid():
        settings = run.spec.settings
        secrets |= secrets_in(settings.repo) | secrets_in(run.spec.place.cwd)
        with suppress(Refusal):  # An env file is gone.
            secrets |= find_secrets(environment.additions(settings.changed(env=[]), dict(os.environ)))
    return Masker(secrets)
