"""The promise, for a plain run."""

import json
import os
import signal
import subprocess

import pytest

from tests.harness import files_with, is_alive, journal, wait_for

DEAF = "trap '' TERM; sleep 300 & echo $! > child; echo up; wait"


def sourced(host, name="job"):
    keys = [line.partition("=")[0] for line in (host.root / name / "summary.env").read_text().splitlines()]
    script = '. "$0"; printf "%s\\0" ' + " ".join(f'"${key}"' for key in keys)
    return dict(
        zip(keys, host.call("sh", "-c", script, host.root / name / "summary.env").stdout.split("\0"), strict=False)
    )


def test_a_clean_run_keeps_its_streams_apart_and_logs_both(host):
    result = host.run("echo out; echo err > /dev/stderr")
    assert (result.returncode, result.stdout) == (0, "out\n")
    assert result.stderr.startswith("err\nhermes-units: ")
    assert host.log() == "out\nerr\n"
    summary, env = host.summary(), sourced(host)
    assert (summary["outcome"], summary["rc"], summary["killed"], summary["changed_paths"]) == (
        "succeeded",
        0,
        False,
        None,
    )
    assert summary["cpu_s"] > 0
    assert " ".join(env) == "name repo pid pgid rc duration_s killed reason changed_paths log id outcome"
    assert (env["killed"], env["changed_paths"], env["reason"], env["repo"]) == ("0", "?", "", str(host.repo))
    assert host.json("show", "job") == summary
    assert host.units(summary["id"]) == []


def test_a_silent_tree_that_ignores_sigterm_is_killed(host):
    assert host.run(DEAF, "--idle", 1, "--kill-after", 0.5).returncode == 124
    summary, env = host.summary(), sourced(host)
    with pytest.raises(ProcessLookupError):
        os.killpg(int(env["pgid"]), 0)
    assert (env["killed"], env["rc"], env["outcome"]) == ("1", "137", "stalled")
    assert env["reason"].startswith("idle 1s")
    assert (summary["signal"], summary["needed_sigkill"], summary["stall_phase"]) == ("SIGKILL", True, "idle")
    assert summary["stalled_after_quiet_seconds"] >= summary["stall_threshold_seconds"] == 1
    assert [line["reason"] for line in host.audit()] == ["stall"]


def test_a_stall_is_a_real_watchdog_failure_with_the_whole_story_in_the_journal(systemd):
    systemd.run("echo hello; sleep 300", "--idle", 1)
    summary = systemd.summary()
    assert any("Watchdog" in line for line in summary["journal"])
    wait_for(
        lambda: any(
            entry.get("UNIT_RESULT") == "watchdog" and summary["id"] in entry["MESSAGE"] for entry in journal("-n500")
        )
    )
    flags = ["--user"] if systemd.mode == "user" else []
    story = systemd.call("journalctl", *flags, "-u", f"hermes-*-{summary['id']}.*").stdout
    for part in ("Started job-", "hello", "as stalled: idle 1s", "Failed with result 'watchdog'", "Finished job-"):
        assert part in story
    entries = journal(f"HERMES_RUN={summary['id']}")
    assert {entry["HERMES_NAME"] for entry in entries} == {"job"}
    assert len({entry["MESSAGE_ID"] for entry in entries if "MESSAGE_ID" in entry}) == 3
    assert (entries[-1]["HERMES_OUTCOME"], json.loads(entries[-1]["HERMES_SUMMARY"])) == ("stalled", summary)


def test_a_worker_that_reads_stdin_blocks_when_bare_and_sees_eof_under_us(host):
    script = "echo reading; read line; exit 7"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bare:
        bare.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            bare.wait(0.3)
    reader, writer = os.pipe()
    assert host.run(script, stdin=reader).returncode == 7
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize(
    ("ending", "outcome"), [("exit 0", "succeeded"), ("exit 3", "failed"), ("sleep 300", "stalled")]
)
def test_escaped_children_are_ended_and_counted(host, ending, outcome):
    script = "setsid sh -c 'echo $$ > a; exec sleep 300' & (sh -c 'trap \"\" TERM; echo $$ > b; exec sleep 300' &)"
    host.run(f"{script}; until [ -s a -a -s b ]; do :; done; {ending}", "--idle", 2, "--kill-after", 0.3)
    assert not any(is_alive(int((host.repo / name).read_text())) for name in "ab")
    assert host.summary()["outcome"] == outcome
    assert host.summary()["leftovers_killed"] >= 2


def test_the_deadline_fires_with_the_client_killed(host):
    client = host.spawn("run", "--name", "job", "--timeout", 3, "--", "sh", "-c", "while echo up; do sleep 0.2; done")
    host.await_output("up")
    client.kill()
    wait_for((host.root / "job/summary.json").exists)
    assert host.cli("wait", "job").returncode == 124
    summary = host.summary()
    assert (summary["outcome"], summary["reason"], summary["timeout_seconds"]) == ("timed-out", "hard-timeout 3s", 3)
    assert summary["unit_result"] == (None if host.mode == "process" else "timeout")
    assert any("80%" in warning for warning in summary["warnings"])
    assert summary["snapshot"]["processes"]
    assert list(host.root.glob(".relays/*")) == []


def test_a_lost_watchdog_ends_the_worker_and_the_outcome_is_unknown(host):
    run_id = host.detach(f"setsid sleep 300 & {DEAF}", "--kill-after", 0.5)
    host.await_output("up")
    host.lose_watchdog(run_id)
    wait_for((host.root / "job/summary.json").exists, "the summary, with no command of ours to prompt it")
    assert host.leftovers() == []
    assert host.cli("wait", run_id).returncode == 125
    assert "the watchdog was killed" in host.summary()["reason"]
    assert host.run("true").returncode == 0


@pytest.mark.parametrize(
    ("command", "status", "signal_name", "reason"),
    [
        (["sh", "-c", "exit 124"], 124, None, "exited with status 124"),
        (["sh", "-c", "kill -TERM $$"], 143, "SIGTERM", "which we did not send"),
        (["sh", "-c", "kill -KILL 0"], 137, "SIGKILL", "which we did not send"),
        (["no-such-command"], 127, None, "could not execute no-such-command"),
        (["/etc/passwd"], 126, None, "Permission denied"),
    ],
)
def test_the_workers_own_failures_are_reported_as_what_they_are(host, command, status, signal_name, reason):
    assert host.cli("run", "--name", "job", "--", *command).returncode == status
    summary = host.summary()
    assert (summary["outcome"], summary["rc"], summary["signal"], summary["killed"]) == (
        "failed",
        status,
        signal_name,
        False,
    )
    assert reason in summary["reason"]


def test_arguments_and_environment_arrive_byte_for_byte(host):
    words = [b"$HOME", b"$$", b"%h", b";", b"a\nb", b"", b"\xff\xfe", b"--idle", "é".encode(), b"'\"\\"]
    script = 'printf "%s\\0" "$@" "$ODD"'
    result = host.cli(
        "run",
        "--name",
        "job",
        "--",
        "sh",
        "-c",
        script,
        "sh",
        *words,
        env={"ODD": "\udcff$x\n", "LANG": None},
        text=False,
    )
    assert result.stdout.split(b"\0")[:-1] == [*words, b"\xff$x\n"]
    assert "\\xff\\xfe" in host.summary()["command"]


def test_the_worker_starts_as_from_the_callers_shell(host):
    withheld = dict.fromkeys(
        ["NOTIFY_SOCKET", "WATCHDOG_USEC", "LISTEN_FDS", "INVOCATION_ID", "HERMES_KANBAN_TASK"], "1"
    )
    result = host.cli("run", "--name", "job", "--", "env", env=withheld | {"LANG": None, "JOURNAL_STREAM": "1:2"})
    gained = {"PYTHONUNBUFFERED": "1", "HERMES_APPROVAL_MODE": "never", "HERMES_UNITS_RUN": host.summary()["id"]}
    seen = dict(line.split("=", 1) for line in result.stdout.splitlines())
    assert len(seen.pop("HERMES_UNITS_MARK")) == 24
    assert seen == {k: v for k, v in host.env.items() if k != "LANG"} | gained
    script = host.write(
        "no-shebang",
        "umask; grep -E 'Sig(Ign|Blk)' /proc/self/status; ps -o sid= $$; echo $$; ls /proc/self/fd",
    )
    script.chmod(0o755)
    lines = host.cli("run", "--", script, umask=0o027).stdout.split()
    assert lines[:5] == ["0027", "SigBlk:", "0" * 16, "SigIgn:", "0" * 16]
    assert lines[5] == lines[6]
    assert lines[7:] == ["0", "1", "2", "3"]


def test_the_units_have_the_limits_and_none_of_the_users_text(systemd):
    run_id = systemd.detach(
        "sleep 300 # argument-text", "--timeout", 600, "--kill-after", 7, env={"X": "variable-text"}
    )
    shown = systemd.systemctl("show", f"hermes-run-{run_id}.service").splitlines()
    wanted = {
        "RuntimeMaxUSec=10min",
        "TimeoutStopUSec=7s",
        "KillMode=control-group",
        "StandardInput=null",
        "Slice=hermes.slice",
    }
    assert wanted <= set(shown)
    assert f"MainPID={systemd.json('show', run_id)['pid']}" in shown
    watchdog = f"hermes-watchdog-{run_id}.service"
    wait_for(lambda: "running; elapsed" in systemd.systemctl("status", watchdog, check=False))
    shown += systemd.systemctl("show", watchdog).splitlines()
    assert {"Type=notify", "WatchdogUSec=5min"} <= set(shown)
    assert [line for line in shown if "-text" in line or str(systemd.base) in line] == []


@pytest.mark.exclusive
def test_a_reexec_or_a_reload_in_mid_run_harms_nothing(systemd):
    healthy = systemd.detach("echo up; until [ -e go ]; do sleep 0.1; done; echo done; exit 5", "--verify", "true")
    stuck = systemd.detach(
        "until [ -e go ]; do echo up $((i+=1)); sleep 0.1; done; sleep 300", "--idle", 2, name="stuck"
    )
    systemd.reexec()
    systemd.systemctl("daemon-reload")
    systemd.write("go", "")
    assert (systemd.cli("wait", healthy).returncode, systemd.log()) == (5, "up\ndone\n")
    assert systemd.cli("wait", stuck).returncode == 124
    assert systemd.summary("stuck")["signal"] == "SIGTERM"


def test_a_twin_is_refused_and_touches_nothing(host):
    run_id = host.detach("echo up; sleep 300")
    host.await_output("up")
    twin = host.run("touch ran", "--preflight", "touch preflight")
    assert twin.returncode == 2
    assert run_id in twin.stderr
    assert (host.log(), os.listdir(host.repo), host.json("show", "job")["outcome"]) == ("up\n", [], "running")
    assert [path.name for path in (host.root / "job").glob("job-*")] == [run_id]
    assert host.audit()[0]["reason"] == "refused"


def test_of_many_simultaneous_twins_one_runs(host):
    script = "echo >> marks; until [ -e go ]; do sleep 0.1; done"
    clients = [host.spawn("run", "--name", "job", "--", "sh", "-c", script) for _ in range(6)]
    wait_for(lambda: sum(client.poll() is not None for client in clients) == 5)
    host.write("go", "")
    assert sorted(client.wait() for client in clients) == [0, 2, 2, 2, 2, 2]
    assert (host.repo / "marks").read_text() == "\n"


def test_reusing_a_name_keeps_the_earlier_run(root):
    root.run("echo one")
    first = root.summary()["id"]
    root.run("echo two")
    assert (root.log(), root.cli("logs", first).stdout) == ("two\n", "one\n")
    assert (root.root / "job" / first).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_to_the_client_stops_the_run_and_a_second_kills_it(host, number, status):
    script = "trap 'echo deaf' TERM; echo up; while :; do sleep 0.1; done"
    client = host.spawn("run", "--name", "job", "--kill-after", 600, "--", "sh", "-c", script)
    host.await_output("up")
    client.send_signal(number)
    host.await_output("deaf")
    client.send_signal(number)
    assert client.wait(60) == status == host.cli("wait", "job").returncode
    assert (host.summary()["outcome"], host.summary()["signal"]) == ("stopped", "SIGKILL")


def test_after_a_hangup_the_run_goes_on(host):
    client = host.spawn(
        "run", "--name", "job", "--", "sh", "-c", "echo up; until [ -e go ]; do sleep 0.1; done; echo end"
    )
    host.await_output("up")
    client.send_signal(signal.SIGHUP)
    client.wait(60)
    host.write("go", "")
    assert (host.cli("wait", "job").returncode, host.log()) == (0, "up\nend\n")


def test_systemctl_stop_is_a_stop(systemd):
    run_id = systemd.detach("sleep 300")
    systemd.systemctl("stop", f"hermes-run-{run_id}.service")
    assert systemd.cli("wait", run_id).returncode == 143
    assert (systemd.summary()["outcome"], systemd.summary()["reason"]) == ("stopped", "by systemctl stop")


def test_a_slow_or_closed_reader_never_holds_the_worker_up(host):
    slow = host.spawn(
        "run", "--name", "job", "--log-max", "1M", "--", "head", "-c", "30000000", "/dev/zero", text=False
    )
    wait_for((host.root / "job/summary.json").exists)
    assert (slow.communicate()[0], slow.returncode) == (bytes(30_000_000), 0)
    assert host.call("bash", "-o", "pipefail", "-c", "hermes-units run -- seq 300000 | head -1").stdout == "1\n"
    assert {run["outcome"] for run in host.json("list")["runs"]} == {"succeeded"}


def test_summary_env_is_safe_to_source(root):
    name = "a b'$(touch hacked)`touch hacked`;"
    root.run("true", name=name)
    assert sourced(root, name)["name"] == name
    assert not (root.repo / "hacked").exists()


def test_secrets_and_the_brief_stay_out_of_all_but_the_log(host):
    secret, brief = "hunter2-secret-value", "Please do the confidential thing in the repo."
    host.write("brief.md", brief)
    flags = ["--name", "job", "--idle", 1, "--brief", "brief.md", "--label", f"host={secret}"]
    script = 'echo "$API_TOKEN"; echo "$1"; sleep 300; :'
    result = host.cli("run", *flags, "--", "sh", "-c", script, secret, brief, env={"API_TOKEN": secret})
    assert result.stdout == host.log() == f"{secret}\n{brief}\n"
    assert files_with(host.root, secret) == {"worker.log"}
    match = f"HERMES_RUN={host.summary()['id']}"
    wait_for(lambda: journal(match, "HERMES_OUTCOME=stalled"))
    text = json.dumps(journal(match))
    assert "[masked:API_TOKEN]" in text
    assert secret not in text
    assert "confidential" not in text


def test_the_drop_in_takes_the_baselines_flags_and_variables(host):
    host.init_git(**{"main.go": "func runCorsaTypeCheck() {}\n"})
    host.write("../brief.md", "Fix it.")
    flags = ["--name", "job", "--repo", host.repo, "--brief", "../brief.md", "--require-symbol", "runCorsaTypeCheck"]
    flags += ["--preflight", "true", "--timeout", 60, "--poll", 1]
    env = {
        "HERMES_WORK_ROOT": "",
        "TMPDIR": str(host.base),
        "HERMES_WORKER_IDLE_TIMEOUT": "2",
        "HERMES_WORKER_KILL_AFTER": "1",
    }
    result = host.call("hermes-worker-run.sh", *flags, "--", "sh", "-c", "echo hi; touch new; sleep 300", env=env)
    host.root = host.base / "hermes-workers"
    assert (result.returncode, result.stdout, host.log()) == (124, "", "hi\n")
    assert (sourced(host)["changed_paths"], host.summary()["stall_grace_seconds"]) == ("1", 1)


def test_the_drop_in_refuses_a_work_root_that_another_account_controls(root):
    (root.base / "hermes-workers").mkdir()
    os.chown(root.base / "hermes-workers", 1000, 1000)
    result = root.call("hermes-worker-run", "--", "true", env={"HERMES_WORK_ROOT": None, "TMPDIR": str(root.base)})
    assert (result.returncode, os.listdir(root.base / "hermes-workers")) == (2, [])
    assert "controlled by the account" in result.stderr
