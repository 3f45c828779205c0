"""Moving data between hosts."""

from scenarios.common import BLOB, COMMIT, SSH_OPTIONS, SSHD, TREE, healthy, link, listening, stuck, write

_FILES = "python3 -m http.server -b 127.0.0.1 -d $OUT $PORT2 &"
_RCLONE = "rclone --config /dev/null --http-url http://127.0.0.1:$PORT"
_GIT_DAEMON = """git init -q --bare $OUT/origin.git
git daemon --reuseaddr --listen=127.0.0.1 --port=$PORT2 --base-path=$OUT --export-all --enable=receive-pack &"""
_TLS = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
  -keyout $OUT/key.pem -out $OUT/cert.pem
(cd $OUT; openssl s_server -quiet -WWW -accept 127.0.0.1:$PORT2 -key key.pem -cert cert.pem) &"""
_FLAKY = """
import http.server, os
SIZE = 50000 * (int(os.environ["STEPS"]) + 1)

class Flaky(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206 if start else 200)
        self.send_header("Content-Range", f"bytes {start}-{SIZE - 1}/{SIZE}")
        self.send_header("Content-Length", str(SIZE - start))
        self.end_headers()
        self.wfile.write(os.urandom(50000))

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Flaky).serve_forever()
"""
_FETCH = """
const [http, fs] = [require("http"), require("fs")];
http.get(process.argv[2], (reply) => reply.pipe(fs.createWriteStream(process.argv[3])));
"""
_PINGS = r"""printf 'HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n'
while printf 'event: ping\ndata: {}\n\n'; do sleep 1; done"""
_AWAIT_EVENT = """
require("http").get(process.argv[2], (reply) =>
  reply.on("data", (data) => String(data).includes("event: done") && process.exit(0)));
"""

SCENARIOS = [
    healthy("aria2c -q", "aria2c -q --file-allocation=none -d $OUT $SERVER/download/50000"),
    healthy("rclone copy of a tree", f"{_RCLONE} copy --transfers 1 :http:tree $OUT/copy", TREE, _FILES, link()),
    healthy(
        "sftp in batch mode",
        f'echo "@get $OUT/blob $OUT/copy" | sftp -q -b - {SSH_OPTIONS} 127.0.0.1',
        BLOB,
        SSHD,
        link(),
    ),
    healthy(
        "nc sends a disk image",
        "nc -N 127.0.0.1 $PORT < $OUT/blob",
        BLOB,
        "socat -u TCP-LISTEN:$PORT2,bind=127.0.0.1,reuseaddr CREATE:$OUT/copy &",
        link(),
    ),
    healthy("node saves a stream", "node fetch.js $SERVER/download/20000 $OUT/file", write("fetch.js", _FETCH)),
    healthy(
        "git push -q, slow link",
        "git push -q git://127.0.0.1:$PORT/origin.git HEAD",
        TREE,
        f"cp -r $OUT/tree .; {COMMIT}",
        _GIT_DAEMON,
        link(),
    ),
    healthy(
        "a download that breaks each second and resumes",
        "until curl -sS -C - -o $OUT/file 127.0.0.1:$PORT/file; do echo 'Download failed, retrying'; sleep 1; done",
        write("$OUT/flaky.py", _FLAKY),
        "python3 $OUT/flaky.py &",
        listening(),
    ),
    stuck("aria2c's summary on a dead link", "aria2c --summary-interval=1 -t 600 -d $OUT $SERVER/dies"),
    stuck(
        "rclone's statistics on a dead link",
        f"{_RCLONE} -v --stats 1s copyto :http:blob $OUT/copy",
        BLOB,
        _FILES,
        link(dies_after=100_000),
    ),
    stuck(
        "rclone retries a closed port",
        f"{_RCLONE} --retries 9999 --retries-sleep 1s --low-level-retries 1 copy :http:tree/ $OUT/copy",
    ),
    stuck(
        "ssh keeps alive a remote command that hangs",
        f"ssh {SSH_OPTIONS} -o ServerAliveInterval=1 127.0.0.1 'echo migrating; cat' < <(sleep 600)",
        SSHD,
        link(),
    ),
    stuck("socat reconnects for ever", "socat -d -d -u OPEN:$OUT/blob TCP:127.0.0.1:$PORT,forever,interval=1", BLOB),
    stuck(
        "TLS handshake retried, certificate not trusted",
        "until openssl s_client -brief -verify_return_error -connect 127.0.0.1:$PORT2; do sleep 1; done",
        _TLS,
        listening("$PORT2"),
    ),
    stuck(
        "git fetch retried, no such branch",
        "until git fetch git://127.0.0.1:$PORT2/origin.git release; do sleep 1; done",
        _GIT_DAEMON,
        listening("$PORT2"),
    ),
    stuck(
        "an event stream with only pings",
        "node await.js http://127.0.0.1:$PORT/",
        write("await.js", _AWAIT_EVENT),
        write("$OUT/pings", _PINGS),
        'socat TCP-LISTEN:$PORT,bind=127.0.0.1,reuseaddr "EXEC:sh $OUT/pings" &',
        listening(),
    ),
]
