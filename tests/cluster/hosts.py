"""A controller and two nodes that share no disk, set up by the Ansible playbook. alice submits on the controller."""

import json
import os
import shlex
from contextlib import contextmanager

from tests.harness import wait_for
from tests.machine.containers import Container, call_testbed

SUITE = os.environ.get("HERMES_CLUSTER_SUITE", "bookworm")
ADDRESSES = {"ctl": "192.0.2.1", "n1": "192.0.2.11", "n2": "192.0.2.12"}
NODES = ("n1", "n2")
STORE = "/var/lib/hermes-units-store/alice.git"
NODE_KEY = "sk-made-up-for-the-nodes"
NEW_REPO = """
git init -q -b main "$1"; cd "$1"; git config user.name Submitter; git config user.email submitter@example.org
mkdir lib; echo start >README; echo code >lib/code; git add .; git commit -qm Start
"""


class Cluster:
    def __init__(self, stack, folder, package):
        self.hosts = {}
        for name in ADDRESSES:
            (folder / name).write_text(f"{name}\n")
            named = f"--bind-ro={folder / name}:/etc/hostname"
            self.hosts[name] = host = stack.enter_context(Container(name, f"{SUITE}-slurm", named))
            host.sh("cat >>/etc/hosts", input="".join(f"{address} {each}\n" for each, address in ADDRESSES.items()))
        self.ctl, self.nodes = self.hosts["ctl"], {name: self.hosts[name] for name in NODES}
        self.ctl.sh(f"ip link add lan type bridge; ip address add {ADDRESSES['ctl']}/24 dev lan; ip link set lan up")
        self.ctl.sh("mkdir -p .ssh; ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519")
        for name, host in self.hosts.items():
            if name in NODES:
                self.plug_in(name)
                host.write("keys.env", f"NODE_API_KEY={NODE_KEY}\nWHERE={name}\n", user="alice")
                host.write(".config/hermes-units/config.toml", 'env_file = "~/keys.env"\n', user="alice")
            host.write(".ssh/authorized_keys", self.ctl.out("cat", ".ssh/id_ed25519.pub") + "\n")
            host.systemctl("start", "ssh")
            known = f"{name},{ADDRESSES[name]} {host.out('cat', '/etc/ssh/ssh_host_ed25519_key.pub')}\n"
            self.ctl.sh("cat >>.ssh/known_hosts", input=known)
        variables = {
            "ansible_python_interpreter": "/usr/bin/python3",
            "hermes_units_deb": self.ctl.receive(package),
            "hermes_units_update_cache": False,
            "hermes_units_accounts": ["alice"],
            "hermes_units_cluster_node_timeout": 60,
            "hermes_units_cluster_health_interval": 5,
            # Slurm holds a requeued job back until its credential has expired, by default for two minutes.
            "hermes_units_cluster_extra_conf": [
                "AuthInfo=cred_expire=30",
                *(f"PartitionName=only-{name} Nodes={name} MaxTime=INFINITE" for name in NODES),
                "PartitionName=short Nodes=ALL MaxTime=30",
            ],
        }
        groups = {"hermes_controller": {"hosts": {"ctl": None}}, "hermes_nodes": {"hosts": dict.fromkeys(NODES)}}
        self.ctl.write("inventory.json", json.dumps({"all": {"vars": variables, "children": groups}}))
        self.play()

    def plug_in(self, name):
        self.ctl.call("ip", "link", "delete", name, check=False)
        call_testbed("link", self.ctl.name, name, self.hosts[name].name, "lan")
        self.ctl.sh('ip link set "$1" master lan up; ip neighbour flush all', name)
        self.hosts[name].sh('ip address add "$1/24" dev lan; ip link set lan up', ADDRESSES[name])

    def play(self):
        playbook = "ansible-playbook", "-i", "inventory.json", "/src/packaging/ansible/cluster.yml"
        return self.ctl.call("ANSIBLE_PIPELINING=1", "ANSIBLE_TIMEOUT=60", *playbook)

    @contextmanager
    def store_down(self):
        self.ctl.systemctl("stop", "ssh")
        try:
            yield
        finally:
            self.ctl.systemctl("start", "ssh")

    def journal(self, node, words):
        return self.hosts[node].out("journalctl", "-t", "hermes-units", "-o", "cat", "--grep", words, check=False)

    def state_of(self, node):
        return self.ctl.out("sinfo", "-h", "-N", "-p", "hermes", "-n", node, "-o", "%T")

    def await_idle(self):
        wait_for(lambda: {self.state_of(node) for node in NODES} == {"idle"}, "idle nodes", timeout=400)


class Submitter:
    """alice on the controller, with a repo and a work root of her own for one test."""

    def __init__(self, cluster):
        self.cluster, self.ctl, self.tag = cluster, cluster.ctl, f"t{os.urandom(3).hex()}"
        self.repo, self.root = f"/home/alice/{self.tag}/repo", f"/home/alice/{self.tag}/runs"
        self.env = [f"HERMES_WORK_ROOT={self.root}"]
        self.ctl.sh(NEW_REPO, self.repo, user="alice")

    def _argv(self, args, env):
        return ["env", "-C", self.repo, *self.env, *env, *args]

    def call(self, *args, env=(), **options):
        return self.ctl.call(*self._argv(args, env), user="alice", **options)

    def cli(self, *args, **options):
        return self.call("hermes-units", *args, check=False, **options)

    def spawn(self, *args):
        return self.ctl.spawn(*self._argv(["hermes-units", *args], ()), user="alice")

    def json(self, command, *args, **options):
        result = self.cli(command, "--json", *args, **options)
        assert result.stdout.startswith("{"), result.stderr
        return json.loads(result.stdout)

    def git(self, *args):
        return self.call("git", *args).stdout.strip()

    def name(self, name):
        """A name holds over the whole cluster, which the tests share."""
        return f"{self.tag}-{name}"

    def noting(self, name, script):
        """A worker that notes its start and its end on its node, whatever the product records."""
        note = f'echo "$1 {name} $(date +%s.%N)" >>~/{self.tag}.notes'
        return ["sh", "-c", f"note() {{ {note}; }}; note start; ({script}); status=$?; note end; exit $status"]

    def notes(self):
        """(start or end, name, time, node), in order."""
        found = []
        for node, host in self.cluster.nodes.items():
            lines = host.out("cat", f"{self.tag}.notes", user="alice", check=False).splitlines()
            found += [(what, name, float(at), node) for what, name, at in map(str.split, lines)]
        return sorted(found, key=lambda note: note[2])

    def starts(self):
        return [name for what, name, _, _ in self.notes() if what == "start"]

    def submit(self, name, script, *flags, **options):
        argv = "--cluster", "--detach", "--name", self.name(name), *flags, "--", *self.noting(name, script)
        return self.call("hermes-units", "run", *argv, **options).stdout.strip()

    def submit_job(self, tasks, *flags, common=""):
        """`tasks` has each one's script and its other keys, by name. The batch is `tag`."""
        lines = [f'cluster = true\nrepo = "{self.repo}"\nbatch = "{self.tag}"', common]
        for name, (script, keys) in tasks.items():
            table = {"name": self.name(name), "command": self.noting(name, script), **keys}
            lines += ["[[task]]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
        self.ctl.write(f"{self.repo}.toml", "\n".join(lines) + "\n", user="alice")
        ids = self.call("hermes-units", "run", "--job", f"{self.repo}.toml", "--detach", *flags).stdout.split()
        return {run_id.removeprefix(f"{self.tag}-").rpartition("-")[0]: run_id for run_id in ids}

    def until(self, run_id, condition, timeout=300):
        def holds():
            summary = self.json("show", run_id)
            return condition(summary) and summary

        return wait_for(holds, f"a change in {run_id}", timeout=timeout)

    def running(self, run_id):
        return self.until(run_id, lambda summary: summary["pid"])

    def wait(self, run_id):
        return self.json("wait", run_id)["runs"][0]

    def wait_for_batch(self):
        runs = self.json("wait", "--batch", self.tag)["runs"]
        return {run["name"].removeprefix(f"{self.tag}-"): run for run in runs}

    def gate(self):
        """A script that waits, in good health, until `open_gate`."""
        return f"i=0; until test -e ~/{self.tag}.gate; do i=$((i+1)); echo item $i; sleep 0.5; done"

    def open_gate(self):
        for host in self.cluster.nodes.values():
            host.call("touch", f"{self.tag}.gate", user="alice", check=False)

    def workers_on(self, node):
        pattern = shlex.quote(f"[{self.tag[0]}]{self.tag[1:]}.notes")
        return self.cluster.nodes[node].sh(f"pgrep -f {pattern} || true").split()
