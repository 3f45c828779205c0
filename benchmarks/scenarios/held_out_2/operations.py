"""Playbooks, terminals and an operator's scripts."""

from scenarios.common import POSTGRES, PSQL, REDIS, forever, healthy, steps, stuck, write

_PLAY = "ansible-playbook -i localhost, -c local -e ansible_python_interpreter=/usr/bin/python3 play.yml"
_EXPECT = """
spawn sh -c {echo Installing; read -p "Accept the licence? " answer}
set timeout 2
expect "Password:" { send "made-up\\r" } timeout { exp_continue }
"""


def _play(task: str) -> str:
    return write("play.yml", f"- hosts: all\n  gather_facts: false\n  tasks:\n    - {task}")


SCENARIOS = [
    healthy(
        "Ansible, a task for each item",
        _PLAY,
        _play("""{ shell: "sleep 1; echo {{ item }}", loop: "{{ range(lookup('env', 'STEPS') | int) | list }}" }"""),
    ),
    healthy(
        "Ansible, one long get_url",
        _PLAY,
        _play(
            """get_url: { url: "{{ lookup('env', 'SERVER') }}/download/50000", dest: "{{ lookup('env', 'OUT') }}/f" }"""
        ),
    ),
    stuck(
        "Ansible's wait_for, port closed",
        _PLAY,
        _play("""wait_for: { port: "{{ lookup('env', 'PORT') }}", timeout: 3600 }"""),
    ),
    stuck(
        "Ansible retries until a check passes",
        _PLAY,
        _play("""{ command: "false", register: check, until: check.rc == 0, retries: 999, delay: 1 }"""),
    ),
    healthy("GNU parallel keeps its jobs' output", "seq $((STEPS * 2)) | parallel -j2 'sleep 1; echo {}' | sort -n"),
    healthy("GNU parallel --bar", "seq $((STEPS * 2)) | parallel -j2 --bar 'sleep 1; : {}'"),
    stuck("GNU parallel --eta, one job hangs", "parallel -j2 --eta sleep ::: 1 1 1 3600"),
    stuck("expect waits for a prompt that never comes", "expect install.exp", write("install.exp", _EXPECT)),
    healthy(
        "a job in a tmux session, waited for",
        "tmux new -d 'bash $OUT/job.sh; tmux wait -S over'; tmux wait over",
        write("$OUT/job.sh", steps("echo step $i of $STEPS")),
    ),
    stuck("watch shows a folder that stays empty", "watch -g -n 1 ls $OUT"),
    stuck(
        "waits for a process by its name",
        "while pgrep -f $OUT/batch > /dev/null; do sleep 1; done",
        "(exec -a $OUT/batch sleep 600) &",
    ),
    stuck(
        "a CI script's keep-alive beside a hung step",
        f"""{forever('echo "Still running ($i of 600): make deploy"')} &\nsleep 3600""",
    ),
    stuck("a wrapper reports free space while its job hangs", f"sleep 3600 &\n{forever('date; df -h /dev/shm', 2)}"),
    stuck(
        "waits for a host name to resolve", 'until getent hosts db.invalid; do echo "db is not up yet"; sleep 1; done'
    ),
    stuck("redis-cli blocks on an empty list, again and again", forever("redis-cli -p $PORT2 blpop jobs 1", 0), REDIS),
    healthy(
        "psql deletes in batches",
        f"""until [ "$({PSQL} -c 'delete from old where n in (select n from old limit 1000)')" = 'DELETE 0' ]; do
echo "$(date +%T) deleted 1000 rows"; sleep 1; done""",
        POSTGRES,
        f'{PSQL} -c "create table old as select generate_series(1, $STEPS * 1000) n"',
    ),
    stuck(
        "psql's \\watch on a replica's lag that stands still",
        f"{PSQL} <<< 'select 4096 as lag_bytes \\watch 1'",
        POSTGRES,
    ),
    healthy(
        "git gc and fsck, in one repo after another",
        steps("git -C $OUT/$i gc -q; git -C $OUT/$i fsck"),
        "for i in $(seq $STEPS); do git init -q $OUT/$i; git -C $OUT/$i commit -q --allow-empty -m $i; done",
    ),
]
