"""What one installation of Hermes can do."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Features(NamedTuple):
    """None means that it could not be found out."""

    executable: str
    problem: str = ""  # Why Hermes gave no help text.
    source_dir: str | None = None
    version: str | None = None
    chat_flags: Sequence[str] = ()
    top_flags: Sequence[str] = ()
    stream_json: bool = False
    oneshot_resumes: bool = False  # An earlier -z accepts --resume and ignores it.
    hook_events: Sequence[str] | None = None
    plugin_only_events: Sequence[str] = ()
    fail_closed: bool | None = None
    webhooks: bool | None = None
    allowlist_takes_bom: bool = False
    verifies_by_source: bool = False  # By default, a session's source decides whether edits are verified.

    @property
    def too_old(self) -> bool:
        """Before 0.18, Hermes ignores a session's label, and saves a turn only when it is over."""
        found = re.match(r"0\.(\d{1,9})\b", self.version or "")
        return found is not None and int(found[1]) < 18
