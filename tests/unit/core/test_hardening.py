import pytest

from hermes_units.core.hardening import against_sandbox


@pytest.mark.parametrize(
    ("lines", "breaks"),
    [
        (["RestrictSUIDSGID=yes"], True),
        (["RestrictSUIDSGID=yes", "RestrictSUIDSGID = no"], False),
        (["RestrictNamespaces=true"], True),
        (["RestrictNamespaces=~cgroup"], False),
        (["RestrictNamespaces=~user"], True),
        (["RestrictNamespaces=user mnt", "RestrictNamespaces=pid net"], False),
        (["RestrictAddressFamilies=AF_UNIX AF_INET"], True),
        (["RestrictAddressFamilies=AF_UNIX", "RestrictAddressFamilies="], False),
        (["SystemCallFilter=@system-service"], True),
        (["SystemCallFilter=", "SystemCallFilter=@system-service @mount"], False),
        (["SystemCallFilter=@system-service @mount", "SystemCallFilter=~pivot_root"], True),
        (["ProcSubset=pid"], True),
        (["NoNewPrivileges=yes"], False),
        (["#RestrictNamespaces=yes"], False),
    ],
)
def test_what_keeps_a_sandbox_from_starting(lines, breaks):
    assert against_sandbox(["[Service]", "", *lines]) == ([lines[0].partition("=")[0]] if breaks else [])
