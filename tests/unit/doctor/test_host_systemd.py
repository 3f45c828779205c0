"""Which versions of systemd the doctor accepts."""

import pytest

from hermes_units.core.findings import Severity
from hermes_units.doctor.host_systemd import judge_version


@pytest.mark.parametrize(
    ("version", "severity"),
    [("249.11-0ubuntu3", "error"), ("252.39-1~deb12u2", "ok"), ("v257~rc1", "ok"), ("", "warning")],
)
def test_versions_of_systemd(version, severity):
    assert judge_version(version, Severity.ERROR).severity == severity
