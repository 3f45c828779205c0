"""What logs/agent.log adds to the database: provider errors and why a turn ended. Its growth is not progress."""

import re
from pathlib import Path
from typing import NamedTuple

from hermes_units.agents.hermes.log_tail import LogTail

_MOST_SESSIONS = 256
_LINE = re.compile(
    rb"[\d-]+ [\d:,]+ [A-Z]+ (?:\[(?P<session>[^\] ]+)\] )?[\w.]+: (?:"
    rb"(?P<reply>API call #)"
    rb"|API call failed \(attempt .*? summary=(?P<error>.*)"
    rb"|Turn ended.*? reason=(?P<reason>.*?) model="
    rb"|(?P<judged>Auxiliary approval: )"
    rb"|(?P<tool_ended>[Tt]ool \S+ (?:completed|returned error|failed))"
    rb"|(?P<no_store>Failed to initialize SessionDB|SQLite session store not available|Session DB \S+ failed))"
)


class Logged(NamedTuple):
    error: str | None = None  # The provider's, unless a later call got through.
    reason: str | None = None
    judged: bool = False  # The pending tool call was put to the approval judge.
    unsaved: bool = False  # A write to state.db failed.


class AgentLog:
    def __init__(self, home: Path) -> None:
        """Only what is logged from now on counts."""
        self.path = home / "logs" / "agent.log"
        self.store_failed = False  # Some Hermes in this home, perhaps ours, runs without its database.
        self._sessions: dict[str, Logged] = {}
        self._tail = LogTail(self.path)

    def about(self, session: str) -> Logged:
        return self._sessions.get(session, Logged())

    def update(self, ours: set[str]) -> None:
        for match in filter(None, map(_LINE.match, self._tail.lines())):
            self._note(match)
        for session in [name for name in self._sessions if name not in ours][:-_MOST_SESSIONS]:
            del self._sessions[session]

    def _note(self, match: re.Match[bytes]) -> None:
        self.store_failed |= match.lastgroup == "no_store"
        if not match["session"]:
            return
        session = match["session"].decode(errors="replace")
        text = match[match.lastgroup or 0].decode(errors="replace")[:300]
        logged = self._sessions.pop(session, Logged())
        self._sessions[session] = {
            "reply": Logged(unsaved=logged.unsaved),
            "error": logged._replace(error=text, reason=None),
            "reason": logged._replace(reason=text),
            "judged": logged._replace(judged=True),
            "tool_ended": logged._replace(judged=False),
            "no_store": logged._replace(unsaved=True),
        }[str(match.lastgroup)]
