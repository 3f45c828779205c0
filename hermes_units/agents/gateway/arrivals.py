"""The chats that wait for an answer, from gateway.log. It is the only trace of a turn that has stored nothing yet."""

import re
from pathlib import Path

from hermes_units.agents.hermes.log_tail import LogTail

Chat = tuple[str, str]  # A platform, and a chat's id there.

_LINE = re.compile(
    rb"[\d-]+ [\d:,]+ INFO (?:\[\S+\] )?gateway[\w.]*: (?:(?P<arrived>inbound message)|response ready): "
    rb"platform=(?P<platform>\S+) (?:user=.*? )?chat=(?P<chat>.*?) (?:msg|session|time)="
)


class Arrivals:
    def __init__(self) -> None:
        self.unanswered: set[Chat] = set()
        self.unstarted: dict[Chat, int] = {}  # Those with no stored message yet, and the number of that arrival.
        self._tails: dict[Path, LogTail] = {}
        self._count = 0

    def follow(self, home: Path) -> None:
        if home not in self._tails:
            self._tails[home] = LogTail(home / "logs" / "gateway.log")

    def forget(self) -> None:
        """Drops all waiting chats once the gateway is idle, since a turn that fails may log no answer."""
        self.unanswered.clear()
        self.unstarted.clear()

    def update(self) -> bool:
        """Whether a message has arrived since the last call."""
        before = self._count
        for match in filter(None, (_LINE.match(line) for tail in self._tails.values() for line in tail.lines())):
            chat = match["platform"].decode(errors="replace"), match["chat"].decode(errors="replace")
            if match["arrived"]:
                self._count += 1
                self.unanswered.add(chat)
                self.unstarted[chat] = self._count
            else:
                self.unanswered.discard(chat)
                self.unstarted.pop(chat, None)
        return self._count > before
