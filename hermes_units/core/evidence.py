"""What each source has seen of a run, as `show` and the post-mortem tell it."""

from typing import NamedTuple

from hermes_units.core.events import Event, Heartbeat, Notice, Progress


class Evidence(NamedTuple):
    """Times are seconds from the worker's start."""

    source: str
    counts: bool = True  # False for a source that --progress leaves out.
    progress_at_s: float | None = None
    progress: str = ""
    discounted_at_s: float | None = None
    discounted: str = ""  # Why its latest sign of life was no progress.
    discounted_in: str = ""  # A file or a peer.
    discounted_times: int = 0  # Since its last progress.
    problem: str = ""


def noting(known: list[Evidence], event: Event, at_s: float) -> list[Evidence]:
    """The evidence with one more event in it."""
    if not isinstance(event, Progress | Heartbeat | Notice) or event.source is None:
        return known
    rows = {each.source: each for each in known}
    row = rows.get(event.source) or Evidence(event.source.value, counts=False)
    if isinstance(event, Notice):
        row = row._replace(problem=event.text)
    elif isinstance(event, Heartbeat):
        row = row._replace(discounted_at_s=round(at_s, 3), discounted=event.why.value, discounted_in=event.where)
        row = row._replace(discounted_times=row.discounted_times + 1)
    elif (when := round(max(at_s - event.age, 0), 3)) >= (row.progress_at_s or 0):
        row = row._replace(progress_at_s=when, progress=event.what, discounted_times=0)
    return list((rows | {row.source: row}).values())
