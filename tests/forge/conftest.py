"""A real Gitea on loopback. Its `bot` may write but is no admin, as a token for agents should be."""

import base64
import json
import socket
import subprocess
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.harness import wait_for
from tests.support import toys

_PASSWORD = "made-up-password"
_CONFIG = """
RUN_USER = bob
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = 2
[log]
LEVEL = Warn
"""


class Gitea:
    def __init__(self, home):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self.home = f"http://127.0.0.1:{port}", home
        (home / "app.ini").write_text(_CONFIG.format(home=home, port=port))
        subprocess.run(["chown", "-R", "bob", home], check=True)
        assert self._start("migrate").wait() == 0
        admin = "--admin", "--username=root", f"--password={_PASSWORD}", "--email=root@example.invalid"
        assert self._start("admin", "user", "create", *admin).wait() == 0
        self.server = self._start("web")
        wait_for(self._answers, "Gitea")
        for name in ("owner", "bot", "writer", "reader", "stranger"):
            account = {"username": name, "password": _PASSWORD, "email": f"{name}@example.invalid"}
            self.call("root", "POST", "/admin/users", **account, must_change_password=False)
        scopes = ["write:repository", "write:issue", "read:organization", "read:user"]
        self.tokens = {
            name: self.call(name, "POST", f"/users/{name}/tokens", name="test", scopes=scopes)["sha1"]
            for name in ("owner", "bot")
        }

    def _start(self, *args):
        env = {"HOME": str(self.home), "USER": "bob", "PATH": "/usr/bin:/bin"}
        argv = ["/opt/gitea/bin/gitea", "--config", self.home / "app.ini", *args]
        return subprocess.Popen(argv, env=env, cwd=self.home, user="bob", stdout=subprocess.DEVNULL)

    def _answers(self):
        with suppress(OSError):
            return self.call("root", "GET", "/version")

    def call(self, user, method, path, **body):
        login = base64.b64encode(f"{user}:{_PASSWORD}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(f"{self.url}/api/v1{path}", data, headers, method=method)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.loads(response.read() or "null")


class Project:
    """A host whose repo has a remote on the forge."""

    def __init__(self, gitea, host, organisation):
        self.gitea, self.host, name = gitea, host, host.base.name.replace("_", "x")
        rights = {"bot": "write", "writer": "write", "reader": "read"}
        if organisation:
            gitea.call("owner", "POST", "/orgs", username=name)
            self.name = gitea.call("owner", "POST", f"/orgs/{name}/repos", name=name)["full_name"]
            for right in ("read", "write"):
                units = dict.fromkeys(["repo.code", "repo.pulls", "repo.issues"], right)
                team = {"name": right, "units_map": units, "includes_all_repositories": True}
                number = gitea.call("owner", "POST", f"/orgs/{name}/teams", **team)["id"]
                for user in (user for user in rights if rights[user] == right):
                    gitea.call("owner", "PUT", f"/teams/{number}/members/{user}")
        else:
            self.name = gitea.call("owner", "POST", "/user/repos", name=name)["full_name"]
            for user, right in rights.items():
                self.call("owner", "PUT", f"/collaborators/{user}", permission=right)
        # git pushes with the token from the environment, as it does with `gh auth setup-git`.
        helper = '"!f() { echo username=bot; echo password=$FORGE_TOKEN$GITEA_TOKEN; }; f"'
        identity = "[user]\nname = Test\nemail = test@example.invalid\n"
        host.write(host.home / ".gitconfig", f"{identity}[credential]\nhelper = {helper}\n")
        self.token = host.env["FORGE_TOKEN"] = gitea.tokens["bot"]
        host.init_git(**{"hello.txt": "helo\n", "tests/test_a.py": "def test_a():\n    assert f(1) == 1\n"})
        host.git("remote", "add", "origin", f"{gitea.url}/{self.name}.git")
        host.git("push", "-qu", "origin", "main")
        # Gitea takes note of a push in the background, and an empty repo has no pull requests.
        wait_for(lambda: not self.call("owner", "GET", "")["empty"], "Gitea to see the push")

    def call(self, user, method, path, **body):
        return self.gitea.call(user, method, f"/repos/{self.name}{path}", **body)

    def request_of(self, summary):
        return self.call("owner", "GET", f"/pulls/{summary['pull_request'].rpartition('/')[2]}")


@pytest.fixture(scope="session")
def gitea():
    with tempfile.TemporaryDirectory(prefix="hu-gitea-") as home:
        started = Gitea(Path(home))
        yield started
        started.server.kill()
        started.server.wait()


@pytest.fixture(scope="session")
def bin_dir():
    with tempfile.TemporaryDirectory(prefix="hu-bin-") as name:
        yield toys.build(Path(name))


@pytest.fixture
def project_on(gitea):
    return lambda host, organisation=False: Project(gitea, host, organisation)
