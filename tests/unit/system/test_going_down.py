"""Telling a shutdown from any other SIGTERM."""

from hermes_units.system import bus, going_down, procs


def test_the_last_signal_of_a_shutdown_is_known_although_no_manager_answers(monkeypatch):
    def silence(*_, **__):
        raise TimeoutError("systemctl did not answer")

    own = procs.stat_of(1)
    monkeypatch.setattr(bus, "is_booted", lambda: True)
    monkeypatch.setattr(going_down, "capture", silence)
    for name, expected in (("systemd", False), ("systemd-shutdow", True)):
        monkeypatch.setattr(procs, "stat_of", lambda _, name=name: own._replace(name=name))
        assert going_down.is_under_way() is expected
