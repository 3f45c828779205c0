"""Finding the scopes that a worker may have moved into."""

import shutil

from hermes_units.backends.scopes import scopes_below


def test_another_accounts_logout_hides_no_login_session(tmp_path):
    for uid in range(3):
        (tmp_path / f"user.slice/user-{uid}.slice/session-{uid}.scope").mkdir(parents=True)
    first, leaving, last = (tmp_path / "user.slice").iterdir()
    judged = []
    for scope, _ in scopes_below(tmp_path):
        shutil.rmtree(leaving, ignore_errors=True)
        judged.append(scope.parent)
    assert judged == [first, last]


def test_scopes_are_found_under_user_managers_but_not_among_other_runs(tmp_path):
    theirs = tmp_path / "user.slice/user-1.slice/user@1.service/app.slice/snap.lxd.scope"
    for path in (theirs, tmp_path / "hermes.slice/hermes-run-other.scope", tmp_path / "docker.service/inner.scope"):
        path.mkdir(parents=True)
    assert list(scopes_below(tmp_path)) == [(theirs, theirs.stat().st_ino)]
