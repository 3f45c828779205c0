"""Everyday commands, alone and in pipelines."""

from scenarios.common import BLOB, PYTHON, TREE, forever, healthy, listening, steps, stuck, write

_CHATTY = steps('echo "imported customer $i"')
_WAITING = 'echo "$(date -Is) waiting for the job"'
_BEAT = forever(_WAITING)
_JSON = """printf '{"ts":%s,"seq":%s,"msg":"heartbeat"}\\n' $(date +%s%3N) $i"""
_REDIS = f"redis-server --port $PORT --unixsocket $OUT/redis --save '' --dir / &\n{listening()}"
_UNIX_CLIENT = """
import os, socket, time
redis = socket.socket(socket.AF_UNIX); redis.connect(os.environ["OUT"] + "/redis")
for n in range(4 * int(os.environ["STEPS"])):
    redis.sendall(b"set key%d value\\r\\n" % n); redis.recv(99); time.sleep(0.25)
"""
_NODE_ITEMS = "let n = 0; const t = setInterval(() => ++n > process.env.STEPS ? clearInterval(t) : {}, 1000)"


def _while_waiting(job: str) -> str:
    return f"( {job} ) & while kill -0 $! 2>/dev/null; do {_WAITING}; sleep 1; done; wait $!"


def _node_items(step: str) -> str:
    return f"node -e '{_NODE_ITEMS.format(step)}'"


SCENARIOS = [
    healthy("curl -s at 100 bytes a second", "curl -s -o $OUT/file $SERVER/download/100"),
    healthy("wget --limit-rate into /dev/null", "wget -q --limit-rate 64k -O /dev/null $SERVER/slow$OUT/blob", BLOB),
    healthy(
        "xargs, a small download for each line",
        "seq $STEPS | xargs -I{} sh -c 'curl -s $SERVER/pending/{} >/dev/null; sleep 1'",
    ),
    healthy("a download into memory, behind `waiting`", _while_waiting("curl -s $SERVER/download/2000 | wc -c")),
    healthy("small files elsewhere, behind `waiting`", _while_waiting(steps("echo $i > $OUT/$i"))),
    healthy("its own log, behind `waiting`", _while_waiting(f"{_CHATTY} > $OUT/log")),
    healthy("a job piped into tail, behind `waiting`", _while_waiting(f"{_CHATTY} | tail -n 1")),
    healthy(
        "redis-cli, a key at a time, behind `waiting`",
        _while_waiting(steps("redis-cli -p $PORT set key$i x >/dev/null")),
        _REDIS,
    ),
    healthy(
        "a daemon does the work",
        f"setsid -f sh -c '{_CHATTY} > $OUT/log; touch $OUT/end'; until [ -e $OUT/end ]; do sleep 1; done",
    ),
    healthy("a chatty job sent to /dev/null", f"{_CHATTY} > /dev/null"),
    healthy("a chatty job piped into logger", f"{_CHATTY} | logger"),
    healthy("a chatty job under script(1)", f"script -qc '{_CHATTY}' /dev/null > /dev/null"),
    healthy("a chatty job piped into gzip", f"{_CHATTY} | gzip > $OUT/log.gz"),
    healthy("a bare `ok` through ts", steps("echo ok") + " | ts"),
    healthy("a bare `ok` appended to a log", steps("echo ok >> $OUT/log")),
    healthy("node, a line a second into tail", _node_items('console.log("row", n)') + " | tail -n 1"),
    healthy("node, a small file a second", _node_items('fs.writeFile(process.env.OUT + "/" + n, "" + n, () => 0)')),
    healthy("small requests over a Unix socket", "python3 $OUT/job.py", _REDIS, write("$OUT/job.py", _UNIX_CLIENT)),
    healthy("cp, one file at a time", "cd $OUT; mkdir to; for f in tree/*; do cp $f to; sleep 0.5; done", TREE),
    healthy("counts down to its next try", steps('echo "Rate limited; retrying in $((STEPS - i))s"')),
    healthy("retries a different item each time", steps('echo "$(date +%T) retrying item $i (attempt 2)"')),
    healthy("a JSON heartbeat with a rising total", steps(_JSON.replace('"seq"', '"rows"'))),
    healthy(
        "the same failure, and a new row, each time", steps("echo 'error: no mail server'; echo $i,x >> $OUT/rows")
    ),
    stuck("a numbered JSON heartbeat", forever(_JSON)),
    stuck("a numbered JSON heartbeat in a file", forever(f"{_JSON} >> beat.jsonl")),
    stuck("`waiting` through grep, sed and cat", f"{_BEAT} | grep --line-buffered . | sed -u 's/^/job: /' | cat"),
    stuck("`waiting` through ts", forever("echo waiting") + " | ts"),
    stuck("`waiting` through cut, which shortens it", f"{_BEAT} | stdbuf -oL cut -c 12-"),
    stuck("`waiting` through a shell's read loop", f'{_BEAT} | while read -r line; do echo "[job] $line"; done'),
    stuck("`waiting` through tee into two logs", f"{_BEAT} | tee -a job.log > $OUT/job.log"),
    stuck("node, only a timer", "node -e 'setInterval(() => 0, 100)'"),
    stuck(
        "node, connection refused for ever",
        """node -e 'setInterval(() => net.connect(process.env.PORT, "127.0.0.1").on("error", console.error), 1000)'""",
    ),
    stuck("until nc -z", "until nc -z 127.0.0.1 $PORT; do sleep 1; done"),
    stuck("until curl, with no pause", "until nice -n 19 curl -sS 127.0.0.1:$PORT; do sleep 0.05; done"),
    stuck("curl --retry", "curl -f --retry 999 --retry-delay 1 -o $OUT/file $SERVER/unavailable"),
    stuck("curl -m, timing out again and again", "until curl -sS -m 1 $SERVER/never; do :; done"),
    stuck(
        "a poll that saves its reply",
        "until curl -s -o $OUT/reply $SERVER/pending; grep -q done $OUT/reply; do sleep 1; done",
    ),
    stuck("a poll that prints its reply", forever("curl -s $SERVER/pending")),
    stuck("a poll with curl's meter", forever("curl $SERVER/pending")),
    stuck(
        "a temporary file for each try",
        "until f=$(mktemp -p $OUT); curl -sSf -o $f $SERVER/unavailable; do rm $f; sleep 1; done",
    ),
    stuck("redis-cli polls an empty list", 'until [ "$(redis-cli -p $PORT lpop jobs)" ]; do sleep 1; done', _REDIS),
    stuck(
        "flock -w, tried again and again",
        "exec 9> $OUT/lock; flock 9; until flock -w 1 $OUT/lock true; do echo 'lock busy'; done",
    ),
    stuck(
        "tqdm, drawn again with no new item",
        f"{PYTHON} -c 'import time, tqdm; bar = tqdm.tqdm(total=9); bar.update(3)\n"
        "while 1: time.sleep(0.5); bar.refresh()'",
    ),
]
