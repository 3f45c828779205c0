"""Scripts of the kind that an operator writes for one job."""

from scenarios.common import BLOB, COMMIT, TREE, forever, healthy, listening, steps, stuck, write

_PRELUDE = """import json, logging, mmap, os, random, socket, sqlite3, sys, time, urllib.request
from pathlib import Path
OUT, SERVER = Path(os.environ["OUT"]), os.environ["SERVER"]
PORT, STEPS = int(os.environ["PORT"]), int(os.environ["STEPS"])
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
"""
_RUN = "python3 -uB $OUT/job.py"
_ROWS = "seq -f 'customer %g,Main Street' $STEPS > $OUT/rows"
_PARTS = "mkdir -p $OUT/in $OUT/done; for i in $(seq $STEPS); do seq $i 900 > $OUT/in/$i; done"


def _job(text: str, path: str = "$OUT/job.py") -> str:
    return write(path, _PRELUDE + text.strip())


def _each_second(*lines: str) -> str:
    return "for n in range(STEPS):\n" + "".join(f"    {line}\n" for line in (*lines, "time.sleep(1)"))


def _for_ever(*lines: str) -> str:
    return _each_second(*lines).replace("range(STEPS)", "range(10**9)")


def _service(text: str) -> str:
    return f"{_job(text, '$OUT/service.py')}\npython3 -uB $OUT/service.py &"


_SERVICE = """
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200); self.send_header("Content-Length", "21"); self.end_headers()
        self.wfile.write(b'{"state": "accepted"}')
    do_POST = do_GET
ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
"""
_API = f"{_service(_SERVICE)}\n{listening()}"
_KEPT_OPEN = "import http.client; api = http.client.HTTPConnection('127.0.0.1', PORT)\n"
_UNIX_SOURCE = """
server = socket.socket(socket.AF_UNIX); server.bind(str(OUT / "socket")); server.listen()
peer = server.accept()[0]
""" + _each_second("peer.sendall(os.urandom(50000))")
_UNIX_SINK = """
peer = socket.socket(socket.AF_UNIX); peer.connect(str(OUT / "socket"))
while peer.recv(65536): pass
"""
_POOL = """
import multiprocessing
def square(n):
    time.sleep(1)
    return n * n
with multiprocessing.Pool(2) as pool:
    print(sum(pool.imap(square, range(2 * STEPS))))
"""
_TRACEBACK = _for_ever(
    "try: urllib.request.urlopen(f'http://127.0.0.1:{PORT}/')",
    "except OSError: logging.exception('The upload did not go through')",
)

SCENARIOS = [
    healthy(
        "reads a file slowly, and writes nothing",
        _RUN,
        BLOB,
        _job("file = open(OUT / 'blob', 'rb')\n" + _each_second("file.read(20000)")),
    ),
    healthy(
        "opens one small file after another",
        _RUN,
        _PARTS,
        _job(_each_second("(OUT / f'in/{n + 1}').read_text()")),
    ),
    healthy(
        "find, with a checksum of each file", r"find $OUT/in -type f -exec md5sum {} \; -exec sleep 1 \; | sort", _PARTS
    ),
    healthy("moves files to another folder", steps("mv $OUT/in/$i $OUT/done"), _PARTS),
    healthy("deletes old files", f"{_RUN} $OUT/in", _PARTS, _job(_each_second("os.unlink(f'{sys.argv[1]}/{n + 1}')"))),
    healthy(
        "mends permissions", f"{_RUN} $OUT/in", _PARTS, _job(_each_second("os.chmod(f'{sys.argv[1]}/{n + 1}', 0o600)"))
    ),
    healthy(
        "fills a mapped file",
        _RUN,
        BLOB,
        _job(
            "file = open(OUT / 'blob', 'r+b'); data = mmap.mmap(file.fileno(), 0)\n"
            + _each_second("data[n * 8192 : (n + 1) * 8192] = os.urandom(8192)")
        ),
    ),
    healthy(
        "commits a row each second, and warns of each",
        _RUN,
        _job(
            "db = sqlite3.connect(OUT / 'db', isolation_level=None); db.execute('create table rows (n)')\n"
            + _each_second(
                "logging.warning('could not parse the date')", "db.execute('insert into rows values (?)', [n])"
            )
        ),
    ),
    healthy(
        "receives over a Unix socket",
        _RUN,
        _job(_UNIX_SINK),
        _service(_UNIX_SOURCE),
        "until [ -e $OUT/socket ]; do sleep 0.2; done",
    ),
    healthy(
        "sends over UDP",
        _RUN,
        _job(
            "out = socket.socket(type=socket.SOCK_DGRAM)\n"
            + _each_second("for _ in range(50): out.sendto(os.urandom(1200), ('127.0.0.1', PORT))")
        ),
    ),
    healthy("a pool of processes that return small results", _RUN, _job(_POOL)),
    healthy(
        "posts a record each second, on one connection",
        _RUN,
        _API,
        _job(
            _KEPT_OPEN
            + _each_second("api.request('POST', '/', 'x' * random.randrange(200, 600)); api.getresponse().read()")
        ),
    ),
    healthy(
        "posts each line of a file with curl",
        'while read -r row; do curl -s -o /dev/null -d "$row" 127.0.0.1:$PORT; sleep 1; done < $OUT/rows',
        _API,
        _ROWS,
    ),
    healthy("each page needs a second try", steps('echo "429 Too Many Requests, retrying"; echo "page $i"')),
    healthy("an error rate that falls", steps('echo "validation error: 0.$((900 - 7 * i))"')),
    healthy("waits for fewer and fewer jobs", steps('echo "$(date +%T) waiting for $((3 * (STEPS - i))) jobs"')),
    healthy("a different id is not found each time", steps('echo "order id=$((48000 + 17 * i)) not found"')),
    healthy("a digest for each layer that it waits for", steps('echo "$(echo $i | md5sum | cut -c-12): Waiting"')),
    healthy(
        "replaces a checkpoint by renaming",
        _RUN,
        _job(
            _each_second(
                "(OUT / 'new').write_text(json.dumps({'offset': n}))", "os.replace(OUT / 'new', OUT / 'checkpoint')"
            )
        ),
    ),
    healthy(
        "chatter that grep and sed hold back", steps('echo "table $i copied"') + " | grep table | sed s/table/Table/"
    ),
    healthy("chatter kept in a variable", "log=$(" + steps('echo "table $i copied"') + '); echo "$log"'),
    healthy("the same line for each item, in its own log", steps('echo "$(date -Is) invoice sent"') + " > $OUT/log"),
    healthy(
        "appends the same block again and again",
        steps("head -c 4096 /dev/zero | tr '\\0' x >> $OUT/image; echo 'Still working'"),
    ),
    healthy("splits a slow stream into files", "pv -qL 64k $OUT/blob | split -b 20000 - $OUT/piece", BLOB),
    healthy(
        "git add, one file at a time", "cd $OUT/tree; git init -q; for f in *; do git add $f; sleep 0.5; done", TREE
    ),
    stuck("logs the same traceback for ever", _RUN, _job(_TRACEBACK)),
    stuck("logs the same traceback to a file", f"{_RUN} 2> $OUT/log", _job(_TRACEBACK)),
    stuck(
        "backs off with jitter",
        _RUN,
        _job(_for_ever("logging.warning('Connection refused; retry %d in %.2f seconds', n, random.random() + 0.5)")),
    ),
    stuck(
        "polls on one connection, silently",
        _RUN,
        _API,
        _job(_KEPT_OPEN + _for_ever("api.request('GET', '/job/7'); api.getresponse().read()")),
    ),
    stuck(
        "polls with a new connection each time",
        _RUN,
        _job(_for_ever("urllib.request.urlopen(f'{SERVER}/pending').read()")),
    ),
    stuck(
        "reads a status file for ever",
        _RUN,
        "echo running > $OUT/status",
        _job(_for_ever("(OUT / 'status').read_text()")),
    ),
    stuck(
        "greps a log for a line that never comes",
        "until grep -q ready $OUT/log; do sleep 1; done",
        "seq 90000 > $OUT/log",
    ),
    stuck(
        "a program that crashes and is started again", f"until {_RUN}; do sleep 1; done", _job("os.environ['DATABASE']")
    ),
    stuck(
        "git commit against a stale lock",
        "until git commit -am Next; do sleep 1; done",
        "echo a > a",
        COMMIT,
        "touch .git/index.lock",
    ),
    stuck("git fetch, port closed", "until git fetch http://127.0.0.1:$PORT/repo; do sleep 1; done"),
    stuck("a server that was left in the foreground", "python3 -u -m http.server -b 127.0.0.1 $PORT"),
    stuck(
        "a server that answers only health checks",
        "python3 -u -m http.server -b 127.0.0.1 $PORT",
        f"({forever('curl -s -o /dev/null 127.0.0.1:$PORT || true')}) &",
    ),
    stuck(
        "tail -f on another program's heartbeat",
        "tail -f $OUT/log",
        "touch $OUT/log",
        "(" + forever('echo "$(date -Is) no jobs" >> $OUT/log') + ") &",
    ),
    stuck("touches a file in the repo", forever("touch alive")),
    stuck(
        "rewrites a status file with the time",
        forever("""echo "{\\"state\\": \\"up\\", \\"at\\": $(date +%s)}" > status.json"""),
    ),
    stuck(
        "a table of pods, one pending", forever('echo "NAME READY STATUS AGE"; echo "web-5d8f 0/1 Pending $((i + 3))s"')
    ),
    stuck(
        "asks a question that nobody answers",
        "until read -r answer; do echo 'Invalid input. Continue? [y/N]'; sleep 1; done",
    ),
    stuck(
        "prints the same error as fast as it can", "nice -n 19 yes 'accept: error: too many open files' | pv -qL 200k"
    ),
    stuck(
        "two threads in a deadlock, and a third that logs",
        _RUN,
        _job(_for_ever("logging.info('queue size=14 workers=2 done=310')")),
    ),
]
