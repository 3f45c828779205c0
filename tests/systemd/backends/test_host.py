"""Hosts and callers that differ from the usual."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness import altered_build, is_alive, wait_for

SLEEPER = "sh -c 'echo $$ >draft; mv draft pid; exec sleep 1000'"


@contextmanager
def drop_in(name, setting):
    """For the system manager's runs of this name."""
    folder = Path(f"/run/systemd/system/hermes-run-{name}-.service.d")
    folder.mkdir()
    (folder / "test.conf").write_text(f"[Service]\n{setting}\n")
    subprocess.run(["systemctl", "daemon-reload"], check=True)
    try:
        yield
    finally:
        (folder / "test.conf").unlink()
        folder.rmdir()


def with_limits(host, *flags, script="ulimit -Sn; ulimit -Hn; ulimit -s; nice; nproc"):
    caller = 'ulimit -Sn 3000; ulimit -Hn 4000; ulimit -Ss 4096; exec nice -n 3 taskset -c 0 "$@"'
    return host.call("sh", "-c", caller, "sh", "hermes-units", "run", *flags, "--", "sh", "-c", script)


def test_the_worker_has_its_callers_limits_also_after_a_wait_in_the_queue(host):
    host.detach("until [ -e go ]; do sleep 0.05; done", "--max-concurrent", "1", name="first")
    host.detach("true", "--max-concurrent", "1", name="second")
    with_limits(host, "--detach", "--name", "job", "--max-concurrent", "1")
    host.write("go", "")
    assert host.cli("wait", "job").returncode == 0
    expected = ["3000", "4000", "4096", str(os.nice(0) + 3), "1"]
    assert host.log().split() == with_limits(host).stdout.split() == expected


def test_a_property_wins_over_the_callers_limit(systemd):
    result = with_limits(systemd, "--property", "LimitNOFILE=500", "--nice", "7")
    assert result.stdout.split() == ["500", "500", "4096", "7", "1"]


def test_a_property_wins_even_where_it_repeats_the_managers_default(root):
    run = ["hermes-units", "run", "--property", "LimitFSIZE=infinity", "--", "sh", "-c", "ulimit -f"]
    assert root.call("prlimit", f"--fsize={2**30}:", *run).stdout == "unlimited\n"


@pytest.mark.exclusive
def test_a_drop_in_wins_over_the_callers_limit(root):
    with drop_in("limited", "LimitNOFILE=600"):
        assert with_limits(root, "--name", "limited").stdout.split()[:3] == ["600", "600", "4096"]


def scope_command(host):
    manager = "--user" if host.mode == "user" else "--system"
    return f"XDG_RUNTIME_DIR=/run/user/{host.account.pw_uid} systemd-run -q --scope {manager}"


@pytest.mark.parametrize(
    "how",
    [
        "{scope} {sleeper} & {moved}",
        "env -i {scope} {sleeper} & {moved}",
        "setsid -f env {scope} {sleeper} >/dev/null 2>&1; {moved}",
    ],
)
def test_a_child_that_moves_into_a_scope_ends_with_the_run(systemd, how):
    script = how.format(scope=scope_command(systemd), sleeper=SLEEPER, moved="until [ -e pid ]; do sleep 0.05; done")
    assert systemd.run(script).returncode == 0
    assert systemd.summary()["leftovers_killed"] == 1
    assert not is_alive(int((systemd.repo / "pid").read_text()))


def test_a_worker_that_moves_itself_into_a_scope_keeps_its_status_and_its_children_end(systemd):
    systemd.write("job", f"{SLEEPER} & until [ -e pid ]; do sleep 0.05; done; echo done; exit 7")
    result = systemd.run(f"exec env {scope_command(systemd)} sh job")
    assert (result.returncode, result.stdout) == (7, "done\n")
    assert not is_alive(int((systemd.repo / "pid").read_text()))


def test_a_scope_that_is_made_just_before_the_watchdog_dies_ends_with_the_run(systemd):
    script = f"echo up; until [ -e go ]; do sleep 0.05; done; {scope_command(systemd)} {SLEEPER} & wait"
    run_id = systemd.detach(script)
    wait_for(lambda: systemd.json("show", run_id)["pid"])
    os.kill(watchdog := systemd.watchdog_pid(run_id), signal.SIGSTOP)
    systemd.write("go", "")
    wait_for((systemd.repo / "pid").exists)
    os.kill(watchdog, signal.SIGKILL)
    wait_for(lambda: systemd.json("show", run_id)["watchdog_restarts"])
    systemd.cli("stop", run_id)
    assert not is_alive(int((systemd.repo / "pid").read_text()))


def test_a_strangers_scope_is_spared_although_it_names_the_run(root):
    run_id = root.detach("echo up; exec sleep 1000")
    root.await_output("up")
    command = f"exec systemd-run -q --scope {SLEEPER}"
    with subprocess.Popen(["sh", "-c", command], cwd=root.repo, env=os.environ | {"HERMES_UNITS_RUN": run_id}) as other:
        wait_for((root.repo / "pid").exists)
        root.cli("stop", run_id)
        spared = other.poll() is None
        other.kill()
    assert spared


def test_an_older_systemd_means_the_process_backend_or_a_refusal(root, tmp_path):
    older = altered_build(tmp_path, "backends/choice.py", "OLDEST_SYSTEMD = 9999")
    env = {"PATH": f"{older}:{root.env['PATH']}"}
    chosen = root.run("true", "--backend", "auto", env=env)
    assert (chosen.returncode, root.summary()["backend"]) == (0, "process")
    assert "is older than 9999" in chosen.stderr
    demanded = root.run("true", "--backend", "systemd", env=env)
    assert demanded.returncode == 69
    assert "is older than 9999" in demanded.stderr


@pytest.mark.exclusive
def test_a_property_that_does_not_bind_keeps_the_worker_from_starting(root):
    assert root.run("true", "--property", "PrivateNetwork=yes", name="open").returncode == 0
    with drop_in("open", "PrivateNetwork=no"):
        result = root.run("touch ran", "--property", "PrivateNetwork=yes", name="open")
    assert (result.returncode, root.summary("open")["outcome"]) == (69, "not-started")
    assert "did not enforce PrivateNetwork" in result.stderr
    assert not (root.repo / "ran").exists()


def test_a_kill_by_systemd_oomd_is_named(systemd):
    """As oomd does it: a mark on the cgroup, then SIGKILL to all. The testbed has no memory controller for oomd."""
    run_id = systemd.detach("echo up; sleep 1000")
    systemd.await_output("up")
    wait_for(lambda: systemd.json("show", run_id)["pid"])
    cgroup = "/sys/fs/cgroup" + systemd.systemctl("show", "-P", "ControlGroup", f"hermes-run-{run_id}").strip()
    os.setxattr(cgroup, "user.oomd_ooms", b"1")
    Path(cgroup, "cgroup.kill").write_text("1")
    assert systemd.cli("wait", run_id).returncode == 137
    summary = systemd.summary()
    assert (summary["outcome"], summary["reason"][:12]) == ("oom-killed", "systemd-oomd")


def test_the_callers_systemd_variables_do_not_reach_journalctl(root):
    run_id = root.detach("true")
    root.cli("wait", run_id)
    env = {"SYSTEMD_COLORS": "1", "SYSTEMD_LOG_LEVEL": "debug"}
    host = os.uname().nodename
    wait_for(lambda: run_id in root.cli("list", "--host", host, "--limit", "0", env=env).stdout, timeout=30)


def test_a_locale_that_is_not_utf8_passes_text_on_unchanged(root):
    root.write("job.toml", 'repo = "Voë"\ncommand = ["sh", "-c", "echo Voë; pwd; echo $LC_ALL $LC_CTYPE"]\n')
    root.write("Voë/file", "")
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert root.cli("run", "--job", "job.toml", env=env).stdout == f"Voë\n{root.repo}/Voë\nC\n"


@pytest.mark.exclusive
def test_a_worker_starts_under_a_filter_that_forbids_changing_its_resources(root):
    with drop_in("filtered", "SystemCallFilter=~@resources"):
        assert root.run("echo ran", name="filtered").stdout == "ran\n"


def test_a_worker_starts_without_proc(root):
    result = root.run("test -e /proc/self || echo hidden", "--property", "InaccessiblePaths=/proc")
    assert (result.returncode, result.stdout) == (0, "hidden\n")
