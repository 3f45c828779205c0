"""One run with one fault. It takes the whole host, so that whatever is left afterwards is this run's."""

import json
import os
import pwd
import random
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.faults import checks, faults
from tests.faults.hosts import host_at
from tests.faults.plans import REBOOTS, Plan
from tests.harness import IN_TESTBED, paths_in

CGROUPS = Path("/sys/fs/cgroup")
WORKER = Path(__file__).with_name("worker.sh")
# The disk that the virtual machine keeps over a power cut. Emulation there is slow, so every time is stretched.
IN_VM = os.path.exists("/etc/agent")
SLOWER = 6 if IN_VM else 1
PAYLOADS = {
    "floods": lambda: b"".join(b"%d %s\n" % (n, b"flood " * 10) for n in range(1000)) * (300 // SLOWER),
    "endless-line": lambda: b"x" * (8_000_000 // SLOWER),
    "binary": lambda: random.Random(0).randbytes(300_000),
}


class Trial:
    def __init__(self, plan, bin_dir, patience=75):
        assert IN_TESTBED, "faults belong in the testbed"
        self.plan, self.bin_dir, self.patience = plan, bin_dir, patience * (3 if IN_VM else 1)
        self.host = host_at(Path(f"/var/tmp/trial-{plan.number}"), plan.mode, bin_dir)
        self.witness = Path("/src/witness" if IN_VM else self.host.base / "witness") / str(plan.number)
        self.payload = PAYLOADS.get(plan.worker, bytes)()
        self.began, self.held_before = time.monotonic(), checks.private_files()
        self.client, self.helpers, self.outlived_the_client, self.violated = None, [], [], []
        self.dispatched = 0
        self.clients_cgroup = CGROUPS / "clients"
        # What a fault tells the checker.
        self.landed, self.needed_the_client, self.deleted, self.freeze = True, False, set(), (0, 0)
        self.pause = SLOWER * (0.25 if plan.ending == "race" else 0.15)
        self.timeout = SLOWER * {"overrun": 1.2, "race": 0.97 + plan.chance / 10}.get(plan.ending, 300)
        # Where time is taken from the run, the idle limit is shorter than that time.
        tight = plan.fault in ("frozen", "watchdog-stopped") and plan.worker != "closes-its-streams"
        self.idle = SLOWER * (2 if plan.ending == "stall" or tight else 300)

    def notes(self, what=""):
        """The uptime and the text of the worker's notes."""
        with suppress(FileNotFoundError):
            lines = (line.partition(" ") for line in (self.witness / "notes").read_text().splitlines())
            return [(float(when), text) for when, _, text in lines if text.startswith(what)]
        return []

    def prepare(self):
        host, plan = self.host, self.plan
        if plan.fault == "logout-without-linger":
            host.account = pwd.getpwnam("bob")
        self.witness.mkdir(parents=True)
        self.witness.chmod(0o777)
        (self.witness / "../payload").write_bytes(self.payload)
        with suppress(FileExistsError):
            os.mkfifo(self.witness / "../fifo")
            (self.witness / "../fifo").chmod(0o666)
        host.root.mkdir()
        host.configure('min_free = "1M"\n' + ("watchdog_sec = 2\n" if plan.fault == "watchdog-wedged" else ""))
        host.call("git", "init", "-q", "--template=", check=True)

    def spawn(self, *argv, name="helper"):
        """In a cgroup apart from ours, so that it can be frozen with the rest."""
        with open(self.host.base / f"{name}.out", "ab") as out, open(self.host.base / f"{name}.err", "ab") as err:
            account = self.host.account
            options = {"user": account.pw_uid, "group": account.pw_gid, "env": self.host.env, "start_new_session": True}
            client = subprocess.Popen([*map(str, argv)], cwd="/", stdout=out, stderr=err, **options)
        self.clients_cgroup.mkdir(exist_ok=True)
        with suppress(OSError):
            (self.clients_cgroup / "cgroup.procs").write_text(str(client.pid))
        return client

    def dispatch(self):
        plan = self.plan
        flags = ["--name", "job", "--repo", self.host.repo, "--timeout", self.timeout, "--idle", self.idle]
        flags += ["--kill-after", 0.3 * SLOWER]
        flags += ["--max-concurrent", 1, "--lock-repo"] * (plan.manner != "scope")
        flags += ["--tasks-max", 15] * (plan.worker == "fork-bomb")
        verify = f"sleep 0.05 && : > {self.witness}/verified"
        flags += {"detach": ["--detach"], "scope": ["--scope"], "verify": ["--verify", verify]}.get(plan.manner, [])
        if plan.manner == "queued":
            self._hold_the_slot()
        worker = ["bash", WORKER, self.witness, plan.worker, plan.ending, self.pause]
        self.dispatched = time.clock_gettime(time.CLOCK_BOOTTIME)
        self.client = self.spawn("hermes-units", "run", *flags, "--", *worker, name="client")

    def _hold_the_slot(self):
        queue, over = self.host.root / ".pools/default/queue", self.witness / "over"
        script = f"until set -- {queue}/job-*; [ -e $1 -o -e {over} ]; do sleep 0.05; done"
        self.host.detach(script, "--max-concurrent", 1, "--idle", 0, name="ahead", cwd=self.witness)

    def _reached(self, stage):
        if stage == "accepted":
            return (self.host.root / "job").exists()
        if stage == "started":
            return self.notes()
        if stage == "ending" and (notes := self.notes()):
            now, last = time.clock_gettime(time.CLOCK_BOOTTIME), notes[-1]
            if self.plan.ending == "stall":
                return last[1] == "ending" and now > last[0] - self.pause + self.idle - 0.05
            return last[1].startswith("exit") or now > notes[0][0] + self.timeout - 0.05
        return stage == "dispatch"

    def is_over(self):
        return (self.host.root / "job/summary.json").exists()

    def until(self, condition, timeout=None):
        give_up = time.monotonic() + (timeout or self.patience)
        pause = 0.003
        while not (value := condition()) and time.monotonic() < give_up:
            time.sleep(pause := min(pause * 1.02, 0.02))
        return value

    def await_the_moment(self):
        self.until(lambda: self._reached(self.plan.stage) or self.is_over() or self.client.poll())
        time.sleep(self.plan.delay * SLOWER)
        self.landed = not self.is_over() or self.client.poll() is None

    def await_the_end(self):
        """With no command of ours, which could finish what the run itself should have."""
        if self.until(lambda: self.client.poll() is not None) and self.plan.manner != "detach":
            self.outlived_the_client = checks.processes(self, of_worker=True) if self.client.returncode >= 0 else []
        self.until(lambda: all(helper.poll() is not None for helper in self.helpers))
        (self.witness / "over").touch()
        give_up = time.monotonic() + self.patience * (self.client.poll() is not None)
        while self._is_busy() and time.monotonic() < give_up:
            time.sleep(0.1)

    def _is_busy(self):
        # One look misses a process that forks and exits meanwhile, and a unit between two of its commands.
        units = paths_in(CGROUPS, "hermes.slice/hermes-*", "user.slice/*/*/hermes.slice/hermes-*")
        return units or checks.processes(self) or checks.processes(self)

    def judge(self):
        violations = self.violated = checks.violations(self)
        summary = checks.summary_of(self)
        result = {"plan": self.plan._asdict(), "landed": self.landed, "violations": violations}
        result["seconds"] = round(time.monotonic() - self.began, 1)
        result["outcome"] = summary["outcome"] if summary else "no record"
        if violations:
            told = {key: (summary or {}).get(key) for key in ("reason", "rc", "timeline", "warnings", "journal")}
            said = {path.name: path.read_text(errors="replace")[-1500:] for path in self.host.base.glob("*.err")}
            result["evidence"] = told | said | {"notes": self.notes()[-8:]}
        return result

    def clean_up(self):
        for pid in checks.processes(self):
            with suppress(OSError):
                os.kill(pid, 9)
        for client in filter(None, (self.client, *self.helpers)):
            client.kill()
            client.wait()
        if self.violated:
            self.host.systemctl("reset-failed", check=False)
        if os.path.ismount(self.host.root):
            subprocess.run(["umount", "--lazy", self.host.root], check=True)
        for folder in (self.witness, self.host.base):
            shutil.rmtree(folder, ignore_errors=True)


def attempt(plan, bin_dir, **options):
    """The result of one trial. After a reboot's fault, `resume` gives it."""
    trial = Trial(plan, bin_dir, **options)
    with ExitStack() as stack:
        stack.callback(trial.clean_up)
        trial.prepare()
        fault = faults.BY_NAME[plan.fault](trial)
        stack.callback(fault.close)
        next(fault)
        trial.dispatch()
        trial.await_the_moment()
        next(fault)
        trial.await_the_end()
        next(fault, None)
        trial.host.repo.mkdir(exist_ok=True)
        return trial.judge()


def resume(plan, bin_dir):
    assert plan.fault in REBOOTS
    trial = Trial(plan, bin_dir)
    try:
        return trial.judge()
    finally:
        trial.clean_up()


if __name__ == "__main__":
    action = {"attempt": attempt, "resume": resume}[sys.argv[1]]
    for line in sys.stdin:
        print(json.dumps(action(Plan(*json.loads(line)), Path(__file__).parents[2])), flush=True)
