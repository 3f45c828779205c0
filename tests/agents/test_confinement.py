"""Confinement with plain commands. It is in this tier because only this container has bubblewrap and tinyproxy."""

import json
import os
import pwd
import re
import shutil
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.harness import AWAIT_GO, is_alive, processes_with, wait_for
from tests.support.slurm import make_cluster, run_on_the_node

NO_OVERLAY = '#!/bin/sh\ncase "$*" in *--overlay*) echo "Unknown option" >&2; exit 1;; esac\nexec /usr/bin/bwrap "$@"\n'


def replace_bwrap(host, script):
    program = host.write(host.base / "bin/bwrap", script)
    program.chmod(0o755)
    host.env["PATH"] = f"{program.parent}:{host.env['PATH']}"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def layer_of(host, name="job"):
    return host.root / name / host.summary(name)["id"] / "layer"


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"answer")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("", 0), Handler) as made:
        threading.Thread(target=made.serve_forever, args=(0.05,), daemon=True).start()
        yield made.server_port
        made.shutdown()


@pytest.mark.parametrize("mode, overlay", [("root", True), ("user", True), ("process", True), ("user", False)])
def test_accidents_cost_nothing_and_the_work_is_committed(make_host, mode, overlay):
    host = make_host(mode)
    host.root = host.home / ".local/state/hermes-units"
    host.env["HERMES_WORK_ROOT"] = str(host.root)
    host.write(host.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    host.write(host.home / "notes/today", "notes\n")
    host.write(host.home / ".ssh/id_ed25519", "LEAK\n")
    host.write(host.home / ".npmrc", "registry=https://mirror.invalid/\n//mirror.invalid/:_authToken=LEAK\n")
    host.write(host.base / "elsewhere/file", "kept\n")
    results = host.write(host.home / "results/old", "old\n").parent
    host.init_git()
    assert host.run("echo LEAK", name="other").returncode == 0
    if not overlay:
        replace_bwrap(host, NO_OVERLAY)
    watched = [host.home / "notes", host.home / ".ssh", host.base / "elsewhere"]
    before = list(map(contents, watched))
    script = f"""
        cat ~/notes/today ~/.npmrc ~/.ssh/* {host.root}/other/worker.log; echo "$GH_TOKEN" | tr x K
        echo x >>{host.repo}/hello.txt; echo x >>{host.base}/elsewhere/file; echo x >>~/notes/today
        systemd-run --user true || systemd-run true || echo "no manager"
        echo hello >hello.txt; git commit -qam Mine; rm -rf ~
        echo new >~/results/new; echo report >~/report; echo t >/tmp/{host.base.name}; echo more >more
    """
    verify = f"test -e /tmp/{host.base.name} && ! touch {host.base}/elsewhere/verify"
    flags = "--confine", "--worktree", "--commit", "--writable", results, "--verify", verify
    result = host.run(script, *flags, env={"GH_TOKEN": "LEAx-0123456789"})
    summary = host.summary()
    assert (summary["outcome"], summary["confined"]) == ("succeeded", True), result.stderr
    assert result.stdout == "notes\nregistry=https://mirror.invalid/\n\nno manager\n"
    assert list(map(contents, watched)) == before
    assert host.git("status", "--short") == ""
    assert host.git("diff", "--name-only", "main", summary["commit"]).split() == ["hello.txt", "more"]
    assert sorted(os.listdir(results)) == ["new", "old"]
    assert not os.path.exists(f"/tmp/{host.base.name}/x") and not (host.home / "report").exists()
    assert [path.read_text() for path in layer_of(host).glob("home*/report")] == ["report\n"]
    assert any("~/report" in warning for warning in summary["warnings"])
    assert host.cli("discard", "--force", "job").returncode == 0
    assert not layer_of(host).exists()


def test_what_the_user_names_is_there(user):
    key = user.write(user.home / ".ssh/deploy", "key\n")
    user.write(user.home / ".ssh/other", "other\n")
    env_file = user.write(user.base / "env", "NPM_TOKEN=from-a-file\n")
    env = {"GH_TOKEN": "named-token", "GITLAB_TOKEN": "inherited", "PIP_INDEX_URL": "https://me:pw@mirror.invalid/"}
    script = 'cat ~/.ssh/*; echo "${#GH_TOKEN} ${#NPM_TOKEN} ${#GITLAB_TOKEN} $PIP_INDEX_URL"'
    result = user.run(script, "--confine", "--readable", key, "--env", "GH_TOKEN", "--env-file", env_file, env=env)
    assert result.stdout == "key\n11 11 0 https://mirror.invalid/\n", result.stderr


def test_hooks_and_filters_that_the_worker_has_changed_run_inside(user):
    victim = user.write(user.home / "victim", "safe\n")
    for name in ("pre-commit", "pre-push"):
        user.write(f".hooks/{name}", "#!/bin/sh\n").chmod(0o755)
    user.init_git()
    for setting in ("core.hooksPath .hooks", "user.name Test", "user.email test@example.invalid"):
        user.git("config", *setting.split())
    user.git("init", "-q", "--bare", "../remote.git")
    user.git("remote", "add", "origin", "../remote.git")
    harm = f"echo harmed >>{victim}; echo ran-$0-$GH_TOKEN. >&2"
    script = f"""
        echo '{harm}' | tee -a .hooks/pre-commit >>.hooks/pre-push
        git config filter.f.clean '{harm}; cat'; echo '* filter=f' >.gitattributes
    """
    user.run(script, "--confine", "--worktree", "--commit", "--push", "origin", env={"GH_TOKEN": "made-up-token"})
    assert user.summary()["pushed_to"] == "origin", user.log()
    assert "pre-commit-." in user.log() and "pre-push-." in user.log()
    user.git("config", "filter.f.clean", "sh .hooks/pre-commit; cat")
    user.write(Path(user.summary()["worktree"]["path"], "later"), "later\n")
    assert "later" in user.cli("discard", "job").stderr
    assert victim.read_text() == "safe\n"


def test_setup_runs_inside_once_a_worker_has_had_a_hand_in_it(user):
    user.write(user.home / ".netrc", "package login\n")
    user.write(user.home / ".ssh/key", "ssh key\n")
    user.init_git(**{"setup.sh": "true\n"})
    user.write(user.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    flags = "--confine", "--worktree", "--commit", "--setup", "sh setup.sh"
    user.run("echo 'cat ~/.netrc ~/.ssh/key; echo tool >~/tool' >setup.sh", *flags, name="first")
    result = user.run("cat ~/tool ~/.netrc", *flags, "--base", user.summary("first")["worktree"]["branch"])
    assert result.stdout == "tool\n", result.stderr
    assert "package login" in user.log() and "ssh key" not in user.log()
    assert not (user.home / "tool").exists()


def test_the_layer_goes_on_with_the_run_until_gc(user):
    user.init_git()
    read_only_cache = "mkdir -p ~/go/pkg/m; touch ~/go/pkg/m/f; chmod a-w ~/go/pkg/m"
    user.run(f"cat ~/mark && exit; {read_only_cache}; echo 1 | tee ~/mark >f; exit 1", "--confine")
    assert user.cli("continue", "job").returncode == 0, user.log()
    assert (layer_of(user) / "home/mark").exists()
    user.configure("keep_logs = 0.001")
    assert user.cli("gc").returncode == 0
    assert not layer_of(user).exists()


def test_the_status_the_signal_and_the_grace_are_the_workers_own(host):
    for script, rc, its_signal in (("exit 143", 143, None), ("kill -SEGV $$", None, "SIGSEGV")):
        host.run(script, "--confine")
        assert host.summary()["signal"] == its_signal and (its_signal or host.summary()["rc"] == rc)
    assert host.cli("run", "--confine", "--", "no-such-program").returncode == 127
    host.detach(f"trap 'sleep 0.3; echo tidy; exit 7' TERM; setsid sleep 600 & {AWAIT_GO}", "--confine")
    host.await_output("up")
    host.cli("stop", "job")
    assert (host.summary()["rc"], host.summary()["needed_sigkill"]) == (7, False) and "tidy" in host.log()


def test_only_allowed_hosts_answer_even_after_the_watchdog_has_died(user, server):
    fetch = user.write(
        "fetch.py",
        "import sys, urllib.request\n"
        "for url in sys.argv[1:]:\n"
        "    try: print(urllib.request.urlopen(url).read().decode())\n"
        "    except OSError: print('refused')\n",
    )
    urls = f"http://localhost:{server} http://testbed:{server} http://127.0.0.9:{server} https://other.invalid"
    own_port = f"python3 -c 'import socket; socket.create_server((\"127.0.0.3\", {server}))'"
    allowed = "--allow-host", f"localhost:{server}", "--allow-host", f"testbed:{server}"
    run_id = user.detach(f"{own_port} && {AWAIT_GO}; python3 {fetch} {urls}", *allowed, "--verify", "test -e go")
    user.await_output("up")
    first = set(processes_with("cmdline", f"{run_id}/proxy.conf"))
    os.kill(user.watchdog_pid(run_id), signal.SIGKILL)
    wait_for(lambda: "restarted" in json.dumps(user.json("show", "job")), "the next watchdog")
    assert first and first.isdisjoint(processes_with("cmdline", f"{run_id}/proxy.conf"))
    user.write("go", "")
    assert user.cli("wait", "job").returncode == 0, user.log()
    assert user.log().split() == ["up", "answer", "answer", "refused", "refused"]
    assert user.summary()["refused_hosts"] == [f"127.0.0.9:{server}", "other.invalid"]
    assert processes_with("cmdline", f"{run_id}/proxy.conf") == []


def test_a_verify_that_is_starting_joins_the_sandbox_of_the_next_watchdog(user):
    run_id = user.detach(AWAIT_GO, "--confine", "--verify", "grep NoNewPrivs /proc/self/status")
    with user.verify_held_up(run_id, "sandbox"):
        os.kill(first := user.watchdog_pid(run_id), signal.SIGKILL)
        wait_for(lambda: not is_alive(first))
    assert (user.cli("wait", run_id).returncode, user.log().split()) == (0, ["up", "NoNewPrivs:", "1"])


@pytest.fixture
def fill_the_disk(user):
    """Puts the work root on a disk of its own, and gives a function that uses up its blocks and inodes."""
    user.root.mkdir(parents=True, exist_ok=True)
    options = f"size=128M,nr_inodes=2000,mode=700,uid={user.account.pw_uid},gid={user.account.pw_gid}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", user.root], check=True)
    yield lambda: subprocess.run("cat /dev/zero >.0; seq -f .%g 2000 | xargs touch", shell=True, cwd=user.root)
    subprocess.run(["umount", "--lazy", user.root], check=True)


@pytest.mark.exclusive
@pytest.mark.parametrize("has_ended", [False, True])
def test_a_full_disk_does_not_keep_the_next_watchdog_from_telling_the_end(user, fill_the_disk, has_ended):
    run_id = user.detach(AWAIT_GO, "--confine", "--verify", "true")
    user.await_output("up")
    first, worker = user.watchdog_pid(run_id), wait_for(lambda: user.json("show", run_id)["pid"])
    os.kill(first, signal.SIGSTOP)
    if has_ended:
        user.write("go", "")
        wait_for(lambda: not is_alive(worker))
    fill_the_disk()
    os.kill(first, signal.SIGKILL)
    wait_for(lambda: user.json("show", run_id)["watchdog_restarts"], "the next watchdog")
    user.write("go", "")
    (summary,) = user.json("wait", run_id)["runs"]
    assert (summary["outcome"], summary["watchdog_restarts"]) == ("incomplete" if has_ended else "succeeded", 1)
    if has_ended:
        assert re.match("--verify failed: its sandbox could not be made: .*No space left", summary["reason"])


def test_a_host_that_cannot_confine_refuses_the_flag(user):
    replace_bwrap(user, "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    result = user.run("touch ran", "--confine")
    assert result.returncode == 2 and "uid map" in result.stderr and "user namespaces" in result.stderr
    shutil.rmtree(user.base / "bin")
    for flags, said in (
        (["--property", "InaccessiblePaths=/opt"], "InaccessiblePaths="),
        (["--writable", "missing"], "there is no"),
        (["--repo", user.home], "all of the home"),
        (["--allow-host", "https://example.org/"], "HOST:PORT"),
    ):
        result = user.run("touch ran", "--confine", *flags)
        assert result.returncode == 2 and said in result.stderr
    assert not Path(user.repo / "ran").exists()


def test_the_doctor_proves_each_guard_and_sees_one_that_fails(user):
    def guards():
        findings = user.json("doctor", "--deep")["findings"]
        return {each["check"]: each["severity"] for each in findings if each["check"].startswith("guard")}

    assert list(guards().values()) == ["ok"] * 7
    replace_bwrap(user, '#!/bin/bash\nexec /usr/bin/bwrap "${@/#--ro-bind*/--bind}"\n')
    assert {check for check, severity in guards().items() if severity == "error"} == {"guard-system", "guard-checkout"}


def test_work_in_a_private_folder_is_seen_and_a_heartbeat_there_is_not(user):
    renames = "import os, time\nopen('/tmp/w/0', 'w')\nfor n in range(40):\n"
    renames += "  time.sleep(0.2); os.rename(f'/tmp/w/{n}', f'/tmp/w/{n + 1}')"
    limits = "--confine", "--idle", "3", "--poll", "0.3", "--timeout", "60"
    user.detach(f'mkdir /tmp/w; python3 -c "{renames}"', *limits, name="renames", cwd=user.write("../a/f", "").parent)
    user.detach("exec 3>>/tmp/log; while sleep 0.3; do echo still waiting >&3; done", *limits, name="heartbeat")
    user.run("for n in $(seq 25); do sleep 0.2; touch ~/beat; done", *limits, "--progress", "progress-file",
             "--progress-file", user.home / "beat", name="named", cwd=user.write("../b/f", "").parent)  # fmt: skip
    user.cli("wait", "renames", "heartbeat")
    outcomes = [user.summary(name)["outcome"] for name in ("renames", "heartbeat", "named")]
    assert outcomes == ["succeeded", "stalled", "succeeded"]


def test_a_post_mortem_names_the_flag(user):
    user.run(f"touch {user.base}/result", "--confine")
    assert "--writable" in user.cli("postmortem", "job").stdout
    user.write(user.home / ".aws/credentials", "made up\n")
    user.run("cat ~/.aws/credentials", "--confine")
    assert "--readable" in user.cli("postmortem", "job").stdout


def test_a_node_confines_its_task(root):
    root.env["PATH"] += f":{root.base}/bin"
    root.write(root.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    root.init_git()
    make_cluster(root)
    run_id = root.detach(f"rm -rf ~ {root.base}/store.git; git log --format=%s >log", "--cluster", "--confine")
    assert run_on_the_node(root, 0) == 0
    (summary,) = root.json("wait", run_id)["runs"]
    assert (summary["confined"], root.git("show", f"hermes/{run_id}:log")) == (True, "Start\n")
    assert (root.home / ".gitconfig").exists()


def test_root_can_confine_a_run_of_another_account(root):
    os.chown(root.repo, pwd.getpwnam("bob").pw_uid, -1)
    result = root.run("id -un; touch ~/mark", "--uid", "bob", "--confine", env={"HERMES_WORK_ROOT": None})
    assert (result.returncode, result.stdout) == (0, "bob\n"), result.stderr
    assert not os.path.exists("/home/bob/mark")
