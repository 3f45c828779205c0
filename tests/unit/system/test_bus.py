"""How long a manager is waited for, on a fake clock."""

import errno
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from hermes_units.system import bus, turns


@pytest.mark.parametrize(("code", "waited"), [(errno.ETIMEDOUT, 240), (errno.ECONNREFUSED, 60), (errno.ENOENT, 0)])
def test_a_busy_manager_is_waited_for_longer_than_one_that_is_gone(monkeypatch, code, waited):
    slept = []

    def fail(*_):
        raise bus.BusError("no", code)

    monkeypatch.setattr(bus, "time", SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append))
    monkeypatch.setattr(bus, "library", object)
    monkeypatch.setattr(bus.Manager, "_once", fail)
    with pytest.raises(bus.BusError):
        bus.Manager("user", 240).read(None, [])
    assert sum(slept) == pytest.approx(waited, abs=1)


def test_only_a_few_calls_are_made_at_once(monkeypatch, tmp_path):
    monkeypatch.setattr(turns, "_folder", tmp_path)
    monkeypatch.setattr(bus, "library", object)
    monkeypatch.setattr(bus.Manager, "_once", lambda *_: [{"asked": True}])
    with ExitStack() as calls:
        assert sum(calls.enter_context(turns.try_one()) for _ in range(500)) == turns.AT_ONCE
        with pytest.raises(bus.BusError, match="busy with other runs"):
            bus.Manager("user", 0).read(None, [])
    assert bus.Manager("user", 0).read(None, []) == {"asked": True}
