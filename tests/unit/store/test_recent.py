"""The links to the latest runs."""

import os

from hermes_units.core import names
from hermes_units.store import recent


def test_the_links_to_recent_runs_stay_few(tmp_path):
    ids = [names.new_id("job", 1e9 + number, os.urandom(4)) for number in range(450)]
    for run_id in ids:
        (tmp_path / "job" / run_id).mkdir(parents=True)
        recent.note(tmp_path, "job", run_id)
    assert [run_id for _, run_id in recent.latest(tmp_path)] == ids[::-1][:100]
    assert len(os.listdir(tmp_path / ".recent")) <= 200
