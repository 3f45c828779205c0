"""Downloads, uploads and polls."""

from scenarios.common import BLOB, SSH_OPTIONS, SSHD, TREE, healthy, link, steps, stuck, write

_RSYNCD = r"""printf 'use chroot = no\n[tree]\npath = %s\n' $OUT/tree > $OUT/rsyncd.conf
rsync --daemon --no-detach --config $OUT/rsyncd.conf --address 127.0.0.1 --port $PORT2 &"""
_ASK = """
import json, sys, urllib.request
events = (json.loads(line[6:]) for line in urllib.request.urlopen(sys.argv[1]) if line.strip())
print("".join(event["choices"][0]["delta"]["content"] for event in events))
"""

SCENARIOS = [
    healthy("curl -s -o elsewhere, slow link", "curl -s -o $OUT/file $SERVER/download/65536"),
    healthy("wget -q at 2 KB a second", "wget -q -O $OUT/file $SERVER/download/2000"),
    healthy("curl into sha256sum", "curl -s $SERVER/download/65536 | sha256sum"),
    healthy("curl -s -T, slow upload", "curl -sf -H Expect: -T $OUT/blob $SERVER/upload/", BLOB),
    healthy("rsync -a from a daemon", "rsync -a rsync://127.0.0.1:$PORT/tree $OUT/copy", TREE, _RSYNCD, link()),
    healthy("scp -q, slow upload", f"scp -q {SSH_OPTIONS} $OUT/blob 127.0.0.1:$OUT/copy", BLOB, SSHD, link()),
    healthy(
        "a short-lived curl for each page of an API",
        steps("rows=$((rows + $(curl -sf $SERVER/page/$i | jq length)))") + "; echo $rows rows",
    ),
    healthy("a model's answer, printed once it is whole", "python3 ask.py $SERVER/answer", write("ask.py", _ASK)),
    healthy(
        "a download beside a reporter that keeps failing",
        "curl -s -o $OUT/file $SERVER/download/65536 & download=$!\n"
        "while [ -e /proc/$download ]; do curl -sS 127.0.0.1:$PORT/metrics || echo retrying; sleep 1; done\n"
        "wait $download",
    ),
    stuck("until curl, port closed", "until curl -sS http://127.0.0.1:$PORT/; do sleep 1; done"),
    stuck("wget -t inf, port closed", "wget -t inf --retry-connrefused --waitretry 1 -P $OUT 127.0.0.1:$PORT/file"),
    stuck("curl's meter on a dead link", "curl -o $OUT/file $SERVER/dies"),
    stuck("curl -T, server never reads", "curl -H Expect: -T $OUT/blob $SERVER/deaf/", BLOB),
    stuck(
        "rsync --progress, link dies midway",
        "rsync -a --progress rsync://127.0.0.1:$PORT/tree $OUT/copy",
        TREE,
        _RSYNCD,
        link(dies_after=100_000),
    ),
    stuck("ssh, no banner", f"ssh {SSH_OPTIONS} 127.0.0.1 true", SSHD, link(dies_after=0)),
    stuck("silent poll, the same small reply", "until curl -s $SERVER/pending | grep -q done; do sleep 1; done"),
    stuck(
        "poll through jq that prints the state",
        'until state=$(curl -s $SERVER/pending | jq -r .state); [ $state = done ]; do echo "export is $state"\n'
        "sleep 1; done",
    ),
    stuck(
        "503 with a new request id each time",
        'until echo "Uploading the report, attempt $((++i))"; curl -sS --fail-with-body $SERVER/unavailable; do\n'
        "sleep 1; done",
    ),
]
