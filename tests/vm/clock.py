"""The wall clock is stepped under live runs. tests/vm/run runs these."""

import time
from contextlib import contextmanager

import pytest

from tests.harness import wait_for

DAY = 86400


@contextmanager
def stepped(by):
    time.clock_settime(time.CLOCK_REALTIME, time.time() + by)
    try:
        yield
    finally:
        time.clock_settime(time.CLOCK_REALTIME, time.time() - by)


@pytest.mark.parametrize("by", [DAY, -DAY])
def test_a_step_neither_ends_a_healthy_run_nor_spares_a_stuck_one(make_host, by):
    hosts = [make_host(mode) for mode in ("root", "user", "process")]
    script = "until [ -e go ]; do echo step $((i+=1)); sleep 0.5; done"
    for host in hosts:
        host.detach(script, "--timeout", "1h", "--idle", "10m")
    stuck, late = hosts[0], hosts[2]
    stuck.detach(f"{script}; sleep 300", "--idle", 8, name="stuck")
    late.detach("sleep 300", "--timeout", 8, name="late")
    with stepped(by):
        wait_for((late.root / "late/summary.json").exists, "the deadline")
        for host in hosts:
            host.write("go", "")
            wait_for((host.root / "job/summary.json").exists)
        assert stuck.cli("wait", "stuck").returncode == 124
    for host in hosts:
        assert host.summary()["outcome"] == "succeeded"
        assert 8 <= host.summary()["duration_s"] < 3600
    assert 8 <= stuck.summary("stuck")["stalled_after_quiet_seconds"] < 300
    assert 8 <= late.summary("late")["timed_out_after_seconds"] < 300
