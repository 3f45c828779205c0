"""Backups, archives and disks."""

from scenarios.common import BLOB, TEXT, TREE, dead_source, forever, healthy, slow_source, stuck, write

_RESTIC = "RESTIC_PASSWORD=test restic --no-cache -r $OUT/vault"
_GPG = "gpg -q --batch --no-autostart --pinentry-mode loopback --s2k-count 65536 -z 0 -c"
_MAPPED = """
import mmap, os, sys, time
with open(sys.argv[1], "r+b") as file, mmap.mmap(file.fileno(), 0) as table:
    for offset in range(0, len(table), 16384):
        table[offset : offset + 16384] = os.urandom(16384)
        table.flush()
        time.sleep(0.25)
"""

SCENARIOS = [
    healthy(
        "restic backup -q",
        f"{_RESTIC} -q backup --stdin < $OUT/source",
        BLOB,
        f"{_RESTIC} init",
        slow_source("$OUT/blob"),
    ),
    healthy("zip -q", "zip -q $OUT/text.zip - < $OUT/source", TEXT, slow_source("$OUT/text")),
    healthy(
        "cpio restores a tree elsewhere",
        "cpio -id --quiet -D $OUT/restored < $OUT/source",
        TREE,
        "(cd $OUT; find tree | cpio -o > tree.cpio)",
        slow_source("$OUT/tree.cpio"),
    ),
    healthy(
        "bzip2 into gpg",
        f"bzip2 -1 < $OUT/source | {_GPG} --passphrase test -o $OUT/text.gpg",
        TEXT,
        slow_source("$OUT/text"),
    ),
    healthy(
        "socat restores an image in place from a Unix socket",
        "socat -u UNIX-CONNECT:$OUT/socket OPEN:$OUT/disk.img",
        BLOB,
        "truncate -r $OUT/blob $OUT/disk.img",
        'socat -u "EXEC:pv -qL 64k $OUT/blob" UNIX-LISTEN:$OUT/socket &',
        "until [ -S $OUT/socket ]; do sleep 0.2; done",
    ),
    healthy("fills a table through mmap", "python3 fill.py $OUT/blob", BLOB, write("fill.py", _MAPPED)),
    healthy("openssl only reads, to make a digest", "openssl dgst -sha512 $OUT/source", BLOB, slow_source("$OUT/blob")),
    stuck("gpg waits for its passphrase", f"{_GPG} --passphrase-fd 3 $OUT/blob 3< <(sleep 600)", BLOB),
    stuck(
        "restic's status line, its source dies",
        f"RESTIC_PROGRESS_FPS=1 {_RESTIC} backup --stdin < $OUT/source",
        BLOB,
        f"{_RESTIC} init",
        dead_source("$OUT/blob"),
    ),
    stuck(
        "unzip asks whether to overwrite", "cd $OUT; unzip tree.zip < <(sleep 600)", TREE, "cd $OUT; zip -qr tree tree"
    ),
    stuck("inotifywait for a file that never lands", "until inotifywait -t 1 -e create $OUT; do :; done"),
    stuck(
        "spins on a stale lock file",
        "until echo $$ > $OUT/lock.$$ && ln $OUT/lock.$$ $OUT/lock 2>/dev/null; do rm $OUT/lock.$$; sleep 0.5; done",
        "echo 1 > $OUT/lock",
    ),
    stuck(
        "replaces a status file in which only the time changes",
        forever("jq -n '{phase: \"draining\", updated: (now | todate)}' > status.new; mv status.new status.json"),
    ),
]
