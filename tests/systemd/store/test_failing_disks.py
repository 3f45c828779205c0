"""Work roots and repos that hang, turn read-only or are deleted."""

import ctypes
import json
import os
import signal
import stat
import subprocess
from contextlib import ExitStack

import pytest

from hermes_units.system.files import key_of
from tests.harness import AWAIT_GO, alter_python, journal, processes_with, wait_for


@pytest.mark.exclusive
def test_a_repo_on_a_dead_mount_still_gets_its_verdict_its_summary_and_its_hook(root, process):
    """A FUSE mount that nobody serves blocks every access, as one does whose server has gone."""
    if not os.path.exists("/dev/fuse"):
        os.mknod("/dev/fuse", stat.S_IFCHR, os.makedev(10, 229))
    with ExitStack() as stack:
        for host in (root, process):
            host.init_git()
            host.configure(f'[[hooks]]\ncommand = ["touch", "{host.base}/told"]\n')
            host.detach(f"cd ..; {AWAIT_GO}; cat repo/hello.txt", "--idle", 5, "--progress-file", "mark")
            device = stack.enter_context(open("/dev/fuse", "r+b", buffering=0)).fileno()
            options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
            assert ctypes.CDLL(None).mount(b"dead", bytes(host.repo), b"fuse", 0, options) == 0
            stack.callback(subprocess.run, ["umount", "--lazy", "--no-canonicalize", host.repo], check=True)
            (host.base / "go").touch()
        for host in (root, process):
            assert host.cli("wait", "job", cwd="/").returncode == 124
            assert host.summary()["outcome"] == "stalled"
            assert "does not answer" in host.summary()["warnings"][-1]
            assert (host.base / "told").exists()


@pytest.mark.exclusive
@pytest.mark.parametrize("service_dies", [False, True])
def test_a_queued_run_ends_when_its_work_root_turns_read_only(host, service_dies):
    def services():
        return processes_with("cmdline", f"/queues/{key_of(host.root)}")

    host.detach(AWAIT_GO, "--max-concurrent", 1, name="ahead")
    run_id = host.detach("touch ran", "--max-concurrent", 1)
    if service_dies:
        (service,) = services()
        os.kill(service, signal.SIGTERM)
        wait_for(lambda: not services(), "the queue service to die")
    subprocess.run(["mount", "--bind", "-o", "ro", host.root, host.root], check=True)
    try:
        (summary,) = host.json("wait", run_id)["runs"]
        wait_for(lambda: not services(), "the queue service to leave")
    finally:
        subprocess.run(["umount", "--lazy", host.root], check=True)
    assert (summary["outcome"], summary["reason"][-24:]) == ("not-started", "can no longer be written")
    assert host.cli("wait", run_id).returncode == 69
    assert host.summary()["outcome"] == "not-started"
    assert list(host.root.glob(".pools/default/waiting/*")) == []


@pytest.fixture
def small_disk(root, undo):
    root.init_git()
    root.configure('min_free = "1M"\nretry_delay = 0.1')
    root.root.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8M,mode=700", "tmpfs", root.root], check=True)
    undo(f"umount --lazy {root.root}")


@pytest.mark.exclusive
@pytest.mark.usefixtures("small_disk")
def test_a_full_disk_is_named_as_the_cause_and_diff_has_the_work_later(root):
    # There is room for a copy of the index, and none for the file's object.
    fill = f"cat /dev/zero >{root.root}/filler; truncate -s -200K {root.root}/filler"
    root.run(f"head -c 1M /dev/urandom >new; {fill}; false", "--worktree")
    (root.root / "filler").unlink()
    assert "No space left" in " ".join(root.summary()["warnings"])
    assert "diff --git a/new b/new" in root.cli("diff", "job").stdout


@pytest.mark.exclusive
@pytest.mark.usefixtures("small_disk")
def test_work_is_shown_though_the_note_of_its_start_and_its_snapshot_are_both_lost(root):
    hook = f"""
import os, signal, sys, time
opened = []
def die_behind_the_gate(event, args):
    path = str(args[0]) if event == "open" else ""
    if path.endswith("/gate") and "NOTIFY_SOCKET" in os.environ:
        opened.append(path)
    elif opened and ".state.json" in path:
        while not os.path.exists("{root.base}/filled"):
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(die_behind_the_gate)"""
    alter_python(root, hook)
    fill = f"cat /dev/zero >{root.root}/filler; truncate -s -200K {root.root}/filler; touch {root.base}/filled"
    root.run(f"head -c 1M /dev/urandom >new; {fill}", "--worktree")
    (root.root / "filler").unlink()
    assert [root.summary()[key] for key in ("outcome", "started_at", "changed_paths")] == ["unknown", None, None]
    assert "diff --git a/new b/new" in root.cli("diff", "job").stdout


def test_a_summary_that_only_the_journal_has_outlasts_a_reboot(root):
    root.run("exit 3")
    run_id = root.summary()["id"]
    wait_for(lambda: journal(f"HERMES_RUN={run_id}", "HERMES_OUTCOME=failed"), "the journal")
    folder = root.root / "job" / run_id
    record = json.loads((folder / "run.json").read_text())
    record["place"]["boot_id"] = "an-earlier-boot"
    root.write(root.root / ".live" / run_id, json.dumps(record))
    (folder / "summary.json").unlink()
    assert (root.cli("wait", "job").returncode, root.summary()["outcome"]) == (3, "failed")


@pytest.mark.exclusive
@pytest.mark.usefixtures("small_disk")
def test_a_task_whose_setup_fills_the_disk_waits_for_room(root):
    setup = f"test -e {root.base}/once || {{ touch {root.base}/once; cat /dev/zero >deps; }}"
    tasks = '[[task]]\nname = "a"\n[[task]]\nname = "b"\nafter = ["a"]\n'
    root.write("../night.toml", f'worktree = true\nsetup = "{setup}"\ncommand = ["true"]\n{tasks}')
    root.cli("run", "--job", "../night.toml", check=True)
    assert root.json("show", root.summary("a")["previous"])["kind"] == "disk-full"


@pytest.mark.exclusive
@pytest.mark.usefixtures("small_disk")
def test_a_task_does_not_begin_until_the_disk_can_tell_so_after_a_power_cut(root):
    hook = f"""
import os, sys
def fill_once(event, args):
    path = str(args[0]) if event == "open" else ""
    if path.startswith("{root.root}/b/") and "/.state.json" in path and not os.path.exists("{root.base}/filled"):
        os.mkdir("{root.base}/filled")
        os.system("cat /dev/zero >{root.root}/filler")
sys.addaudithook(fill_once)"""
    alter_python(root, hook)
    tasks = '[[task]]\nname = "a"\n[[task]]\nname = "b"\nafter = ["a"]\n'
    root.write("../night.toml", f'worktree = true\ncommand = ["true"]\n{tasks}')
    root.cli("run", "--job", "../night.toml", "--detach", check=True)
    (first,) = wait_for(lambda: list(root.root.glob("b/b-*/summary.json")), "the first attempt's end")
    (root.root / "filler").unlink()
    assert [json.loads(first.read_text())[key] for key in ("kind", "started_at")] == ["disk-full", None]
    assert root.cli("wait", "b").returncode == 0


def test_a_directory_deleted_while_the_summary_is_written_is_made_again(root):
    hook = f"""
import os, shutil, sys
def delete_once(event, args):
    if event == "os.rename" and str(args[1]).endswith("/summary.env") and not os.path.exists("{root.base}/deleted"):
        os.mkdir("{root.base}/deleted")
        shutil.rmtree(os.path.dirname(args[1]))
sys.addaudithook(delete_once)"""
    alter_python(root, hook)
    root.detach(f"{AWAIT_GO}; exit 3")
    root.write("go", "")
    wait_for((root.root / "job/summary.json").exists)  # With no further command.
    assert (root.cli("wait", "job").returncode, (root.base / "deleted").exists()) == (3, True)
