"""The outcome of a run whose end is not in the journal."""

import json

import pytest

from hermes_units.report.journaled import unfinished
from tests.support.records import summary_of


def start(timeout):
    summary = summary_of("running", limits={"timeout_s": timeout, "kill_after_s": 30}, phase="running", quiet_s=0)
    return {"__REALTIME_TIMESTAMP": "1000000000", "HERMES_START": json.dumps(summary.to_json())}


STALL = {"__REALTIME_TIMESTAMP": "1050000000", "HERMES_VERDICT": "stalled", "HERMES_REASON": "idle 50s"}


@pytest.mark.parametrize(
    ("timeout", "verdict", "now", "rebooted", "expected"),
    [
        (100, None, 1099, False, ("running", None, 99)),
        (100, None, 1106, False, ("unknown", None, None)),
        (None, None, 9999, False, ("running", None, 8999)),
        (None, None, 1001, True, ("unknown", None, None)),
        (100, STALL, 1060, False, ("running", "stopping", 60)),
        (100, STALL, 1090, False, ("stalled", None, 50)),
        (100, STALL, 1060, True, ("stalled", None, 50)),
    ],
)
def test_a_run_with_no_finish_entry(timeout, verdict, now, rebooted, expected):
    summary = unfinished(start(timeout), verdict, now, rebooted=rebooted)
    assert (summary.outcome, summary.phase, summary.duration_s) == expected


def test_an_entry_beyond_the_limit_is_not_decoded():
    entry = start(60)
    entry["HERMES_START"] += " " * (16 << 20)
    assert unfinished(entry, None, 1000, rebooted=False).reason == "its entries are damaged"
