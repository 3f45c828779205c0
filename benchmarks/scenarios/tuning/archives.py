"""Archivers, compressors and encoders."""

from scenarios.common import BLOB, SOUND, TEXT, TREE, dead_source, healthy, slow_source, stuck

SCENARIOS = [
    healthy(
        "xz into a backup folder",
        "xz -0 < $OUT/source > $OUT/backup/text.xz",
        TEXT,
        "mkdir $OUT/backup",
        slow_source("$OUT/text"),
    ),
    healthy("tar through pv into zstd", "tar -c -C $OUT tree | pv -qL 64k | zstd -q -o $OUT/tree.tar.zst", TREE),
    healthy(
        "gzip checked through pipes alone",
        "pv -qL $(($(stat -c %s $OUT/text.gz) / STEPS)) $OUT/text.gz | gzip -d | wc -l",
        TEXT,
        "gzip -1 $OUT/text",
    ),
    healthy("flac --silent", "flac --silent -o $OUT/sound.flac - < $OUT/source", SOUND, slow_source("$OUT/sound.wav")),
    stuck("xz, its source dies", "xz -0 -v < $OUT/source > $OUT/text.xz", TEXT, dead_source("$OUT/text")),
    stuck("tar into a pipe that nobody reads", "tar -cv -C $OUT tree | sleep 600", TREE),
    stuck(
        "pv's meter, its source dies", "pv -f < $OUT/source | zstd -q -o $OUT/blob.zst", BLOB, dead_source("$OUT/blob")
    ),
]
