"""Every kind of sentinel in every layout. A marker file shows whether the worker ran."""

import os
from typing import NamedTuple

import pytest

BODY = '{"engaged_at": "2030-01-02T03:04:05+00:00", "reason": "fire drill", "generation": "x"}'


class Kind(NamedTuple):
    make: str  # A shell command, in the sentinel's directory.
    named: str | None  # What a refusal says of it; None if it does not pause.
    removable: bool = True


KINDS = {
    "file": Kind(f"echo '{BODY}' > ESTOP", "file; reason: fire drill"),
    "empty": Kind("touch ESTOP", "empty file"),
    "corrupt": Kind("printf '{\\377' > ESTOP", "corrupt file"),
    "unreadable": Kind("touch ESTOP; chmod 0 ESTOP", "unreadable file"),
    "fifo": Kind("mkfifo ESTOP", "special file"),
    "directory": Kind("mkdir ESTOP", "directory"),
    "full directory": Kind("mkdir ESTOP; touch ESTOP/keep", "directory", removable=False),
    "live link": Kind('ln -s "$HOME/target" ESTOP', "symlink to the file"),
    "dangling link": Kind("ln -s nothing ESTOP", None),
    "looping link": Kind("ln -s ESTOP ESTOP", None),
}


class Layout(NamedTuple):
    folder: str  # Of the sentinel. Paths are relative to $HOME.
    hermes_home: str | None
    holds: bool
    lift: tuple[str, ...] = ("--hermes",)
    prepare: str = "mkdir -p .hermes/profiles/a .hermes/profiles/b fleet/profiles/a fleet/team/bot"


SHARED = ("--hermes", "--all")
LAYOUTS = {
    "account": Layout(".local/state/hermes-units", None, True, ()),
    "account root": Layout(".hermes", None, True, prepare="true"),
    "profile": Layout(".hermes/profiles/a", ".hermes/profiles/a", True),
    "active profile": Layout(
        ".hermes/profiles/a", None, True, prepare="mkdir .hermes; echo a > .hermes/active_profile"
    ),
    "root of a profile": Layout(".hermes", ".hermes/profiles/a", True, SHARED),
    "foreign root": Layout("fleet", "fleet/profiles/a", True, SHARED),
    "linked home": Layout(
        ".hermes", "link", True, SHARED, "mkdir -p .hermes/profiles/a; ln -s .hermes/profiles/a link"
    ),
    "sibling": Layout(".hermes/profiles/b", ".hermes/profiles/a", False),
    "intermediate parent": Layout("fleet/team", "fleet/team/bot", False),
    "account root, foreign home": Layout(".hermes", "fleet/profiles/a", False),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_run_status_and_resume_agree_on_every_kind(user, layout):
    env = {"HERMES_HOME": layout.hermes_home and str(user.home / layout.hermes_home)}
    sentinel, marker = user.home / layout.folder / "ESTOP", user.repo / "ran"
    target = user.write(user.home / "target", BODY)
    user.call("sh", "-ec", f"{layout.prepare}; mkdir -p {layout.folder}", cwd=user.home, check=True)

    def run():
        marker.unlink(missing_ok=True)
        result = user.run("touch ran", "--worker", "hermes", env=env)
        assert (result.returncode == 75) != marker.exists(), result.stderr
        return result

    for name, kind in KINDS.items():
        user.call("sh", "-ec", kind.make, cwd=sentinel.parent, check=True)
        held = layout.holds and kind.named is not None
        status, result = user.cli("status", env=env), run()
        assert (status.returncode == 75, not marker.exists()) == (held, held), name
        assert f"{sentinel}" in status.stdout, name
        if held:
            assert f"{sentinel} ({kind.named}" in result.stderr
            assert (user.audit()[-1]["kind"], str(sentinel) in user.audit()[-1]["detail"]) == ("paused", True)
            resumed = user.cli("resume", *layout.lift, env=env)
            assert resumed.returncode == (0 if kind.removable else 75), name
            assert os.path.lexists(sentinel) != kind.removable
            assert str(sentinel) in resumed.stdout
            if not kind.removable:
                assert (run().returncode, (sentinel / "keep").exists()) == (75, True)
        user.call("rm", "-rf", sentinel)
    # Where there is nothing at the path, as after each of those resumes.
    assert user.cli("resume", *layout.lift, env=env).returncode == 0
    assert (run().returncode != 75, target.read_text()) == (True, BODY)


def test_a_check_that_cannot_be_made_counts_as_paused(user):
    state = user.write(user.home / ".local/state/hermes-units/other", "").parent
    state.chmod(0)
    for command in (("run", "--", "touch", "ran"), ("status",), ("resume",)):
        result = user.cli(*command)
        assert (result.returncode, "cannot be checked" in result.stdout + result.stderr) == (75, True)
    assert not (user.repo / "ran").exists()


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        (b"\xef\xbb\xbf" + BODY.encode() + b"\r\n", "fire drill"),
        (BODY.encode("utf-16"), "fire drill"),
        (b'{"reason": "\\u001b[2Jtwo\\nlines"}', "two\\nlines"),
        (b'{"reason": "over", "expires_at": "2001-01-01T00:00:00Z"}', "over"),
        (b"[" * 60000, "corrupt file"),
        (b" " * 10**6, "unreadable file"),
    ],
    ids=["bom", "utf-16", "escapes", "expired", "deep", "huge"],
)
def test_whatever_the_body_holds_it_pauses_in_one_clean_line(user, body, shown):
    user.write(user.home / ".local/state/hermes-units/ESTOP", body)
    result = user.run("true")
    assert (result.returncode, result.stderr.count("\n"), "\x1b" in result.stderr) == (75, 1, False)
    assert shown in result.stderr
