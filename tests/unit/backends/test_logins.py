"""Finding the login sessions that a worker opens."""

import shutil
from types import SimpleNamespace

from hermes_units.backends.logins import Logins
from hermes_units.system import cgroups


def test_another_accounts_logout_hides_no_login_session(tmp_path, monkeypatch):
    for uid in range(3):
        (tmp_path / f"user.slice/user-{uid}.slice/session-{uid}.scope").mkdir(parents=True)
    first, leaving, last = (tmp_path / "user.slice").iterdir()
    logins, judged = Logins(SimpleNamespace(id="job", runtime=tmp_path)), []

    def judge(scope):
        shutil.rmtree(leaving, ignore_errors=True)
        judged.append(scope.parent)

    monkeypatch.setattr(cgroups, "of_manager", lambda *_: tmp_path)
    monkeypatch.setattr(logins, "_judge", judge)
    logins._stir()
    logins.look()
    assert judged == [first, last]
