"""Backups, mirrors and conversions."""

from scenarios.common import (
    BLOB,
    SOUND,
    TEXT,
    TREE,
    dead_source,
    healthy,
    link,
    slow_source,
    steps,
    stuck,
)

_BORG = "borg init -e none $OUT/borg"
_SVN = """svnadmin create $OUT/svn; svn import -qm Start $OUT/tree file://$OUT/svn
svnserve -d --foreground -r $OUT/svn --listen-host 127.0.0.1 --listen-port $PORT2 &"""
_WEB = "python3 -m http.server -b 127.0.0.1 -d $OUT/tree $PORT2 2> /dev/null &"
_VIDEO = "-re -f lavfi -i testsrc=duration=$STEPS:size=160x120:rate=10 -preset ultrafast"
_PICTURES = "mkdir $OUT/photos; for i in $(seq $STEPS); do convert -size 200x200 plasma: $OUT/photos/$i.png; done"

SCENARIOS = [
    healthy(
        "borg backs up a stream", "borg create $OUT/borg::night - < $OUT/source", _BORG, BLOB, slow_source("$OUT/blob")
    ),
    stuck(
        "borg --progress, its source dies",
        "borg create --progress $OUT/borg::night - < $OUT/source",
        _BORG,
        BLOB,
        dead_source("$OUT/blob"),
    ),
    stuck(
        "borg waits for its repository's lock",
        "borg create --lock-wait 3600 $OUT/borg::night .",
        _BORG,
        "borg with-lock $OUT/borg sleep 600 &",
        "until [ -e $OUT/borg/lock.exclusive ]; do sleep 0.2; done",
    ),
    healthy("lftp mirrors a site", 'lftp -c "open http://127.0.0.1:$PORT; mirror . $OUT/copy"', TREE, _WEB, link()),
    stuck(
        "lftp reconnects to a closed port",
        'lftp -dc "set net:max-retries 0; set net:reconnect-interval-base 1; set net:reconnect-interval-multiplier 1\n'
        'get http://127.0.0.1:$PORT/file"',
    ),
    healthy("svn checkout -q, slow link", "svn checkout -q svn://127.0.0.1:$PORT $OUT/copy", TREE, _SVN, link()),
    stuck("svn checkout, link dies midway", "svn checkout svn://127.0.0.1:$PORT $OUT/copy", TREE, _SVN, link(200_000)),
    healthy(
        "7z packs a stream", "7z a -bso0 -bsp0 -mx1 -si $OUT/text.7z < $OUT/source", TEXT, slow_source("$OUT/text")
    ),
    healthy("ffmpeg with its statistics", f"ffmpeg {_VIDEO} $OUT/video.mp4"),
    healthy(
        "ffmpeg -v error", "ffmpeg -v error -f wav -i $OUT/source $OUT/sound.mp3", SOUND, slow_source("$OUT/sound.wav")
    ),
    healthy("ffmpeg -progress into a file", f"ffmpeg -v error -progress $OUT/progress {_VIDEO} -f null -"),
    stuck(
        "ffmpeg, its source dies", "ffmpeg -f wav -i $OUT/source $OUT/sound.mp3", SOUND, dead_source("$OUT/sound.wav")
    ),
    stuck(
        "ffmpeg reconnects to a stream",
        "until ffmpeg -hide_banner -i http://127.0.0.1:$PORT/live $OUT/live.mp4; do sleep 1; done",
    ),
    healthy("mogrify shrinks pictures in place", steps("mogrify -resize 50% $OUT/photos/$i.png"), _PICTURES),
    healthy(
        "gawk totals a stream",
        "gawk '{ n[substr($0, 1, 1)]++ } END { print length(n) }' $OUT/source",
        TEXT,
        slow_source("$OUT/text"),
    ),
    healthy("sort of a stream, into uniq", "sort $OUT/source | uniq -c | wc -l", TEXT, slow_source("$OUT/text")),
]
