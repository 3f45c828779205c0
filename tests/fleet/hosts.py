"""Three containers joined by veth pairs. The collector is also the control node, and reaches all by ssh."""

import json
import re

from tests.machine.containers import Container, call_testbed

IMAGE = "bookworm-fleet"
NAMES = ("collector", "north", "south")
KEYS = """
ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
mkdir pki; cd pki
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
$new -subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
$new -subj /CN=collector -keyout collector.key -out collector.pem -CA ca.pem -CAkey ca.key \
  -addext subjectAltName=DNS:collector -addext basicConstraints=CA:FALSE
"""


class Fleet:
    def __init__(self, stack, folder, package):
        self.hosts = {}
        for name in NAMES:
            (folder / name).write_text(f"{name}\n")
            self.hosts[name] = stack.enter_context(Container(name, IMAGE, f"--bind-ro={folder / name}:/etc/hostname"))
        self.collector = self.hosts["collector"]
        self._join()
        self._trust()
        variables = {
            "ansible_python_interpreter": "/usr/bin/python3",
            "hermes_units_deb": self.collector.receive(package),
            "hermes_units_update_cache": False,
            "hermes_units_journal_url": "https://collector:19532",
            "hermes_units_journal_ca": "/root/pki/ca.pem",
            "hermes_units_collector_certificate": "/root/pki/collector.pem",
            "hermes_units_collector_key": "/root/pki/collector.key",
        }
        groups = {"hermes_hosts": {"hosts": dict.fromkeys(NAMES)}, "hermes_collector": {"hosts": {"collector": None}}}
        self.collector.write("inventory.json", json.dumps({"all": {"vars": variables, "children": groups}}))

    def _join(self):
        self.collector.sh("echo 127.0.0.1 collector >>/etc/hosts")
        for number, name in enumerate(NAMES[1:]):
            near, far = f"192.0.2.{4 * number + 1}", f"192.0.2.{4 * number + 2}"
            call_testbed("link", self.collector.name, name, self.hosts[name].name, "collector")
            script = 'ip address add "$2/30" dev "$1"; ip link set "$1" up; echo "$3 $1" >>/etc/hosts'
            self.collector.sh(script, name, near, far)
            self.hosts[name].sh(script, "collector", far, near)

    def _trust(self):
        self.collector.sh(f"mkdir -p .ssh; {KEYS}")
        key = self.collector.out("cat", ".ssh/id_ed25519.pub")
        for name, host in self.hosts.items():
            host.write(".ssh/authorized_keys", f"{key}\n")
            host.systemctl("start", "ssh")
            known = f"{name} {host.out('cat', '/etc/ssh/ssh_host_ed25519_key.pub')}\n"
            self.collector.sh("cat >>.ssh/known_hosts", input=known)

    def play(self, playbook, *args, check=True, **variables):
        # With keep-alives, a shared ssh connection to a host that has vanished does not hang.
        ssh = "-o ControlMaster=auto -o ControlPersist=60s -o ServerAliveInterval=5 -o ServerAliveCountMax=4"
        environment = ["ANSIBLE_PIPELINING=1", "ANSIBLE_TIMEOUT=30", f"ANSIBLE_SSH_ARGS={ssh}"]
        command = ["ansible-playbook", "-i", "inventory.json", f"/src/packaging/ansible/{playbook}.yml", *args]
        return self.collector.call(*environment, *command, "-e", json.dumps(variables, ensure_ascii=False), check=check)


def changes(result):
    """By host, from the play's recap."""
    return {host: int(count) for host, count in re.findall(r"(?m)^(\w+) +: ok=\d+ +changed=(\d+)", result.stdout)}


def problems(result):
    """By host, from the report of pause.yml or resume.yml."""
    return dict(re.findall(rf'"({"|".join(NAMES)}): ([A-Z][^"]*)"', result.stdout))
