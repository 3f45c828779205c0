"""Moving a deadline when the manager refuses to reload."""

import errno

import pytest

from hermes_units.backends import deadline
from hermes_units.system import bus


@pytest.mark.parametrize("extended_before", [False, True])
def test_a_refused_reload_leaves_the_drop_ins_as_they_were(tmp_path, monkeypatch, extended_before):
    class Manager:
        socket = tmp_path / "private"

        def read(self, unit, names):
            return {"RuntimeMaxUSec": 60_000_000}

        def call(self, method, args):
            raise bus.BusError("no room in /run", errno.ENOSPC)

    def contents():
        return {path: path.is_file() and path.read_text() for path in tmp_path.rglob("*")}

    monkeypatch.setattr(bus, "Manager", lambda kind: Manager())
    (tmp_path / "transient").mkdir()
    if extended_before:
        (folder := tmp_path / "transient/job.service.d").mkdir()
        (folder / "zz-extend.conf").write_text("[Service]\nRuntimeMaxSec=60000000us\n")
    before = contents()
    with pytest.raises(bus.BusError):
        deadline.move("system", "job.service", 120)
    assert contents() == before
