"""Encoders."""

from scenarios.common import SOUND, dead_source, healthy, slow_source, stuck

_VIDEO = "head -c $((STEPS * 10 * 13824)) /dev/urandom > $OUT/video.yuv"
_X264 = "x264 --demuxer raw --input-res 96x96 --preset ultrafast --threads 1 -o $OUT/video.mkv -"
_SLOW_SOUND = f"{SOUND}\n{slow_source('$OUT/sound.wav')}"

SCENARIOS = [
    healthy("lame --quiet", "lame --quiet -f - $OUT/sound.mp3 < $OUT/source", _SLOW_SOUND),
    healthy("opusenc with its meter", "opusenc --comp 0 - $OUT/sound.opus < $OUT/source", _SLOW_SOUND),
    healthy(
        "sox into oggenc",
        "sox -V1 -t wav - -t wav - rate 22050 < $OUT/source | oggenc -Q -o $OUT/sound.ogg -",
        _SLOW_SOUND,
    ),
    healthy(
        "x264, its meter in a log", f"{_X264} < $OUT/source 2> $OUT/x264.log", _VIDEO, slow_source("$OUT/video.yuv")
    ),
    stuck("x264, the camera stops", f"{_X264} < $OUT/source", _VIDEO, dead_source("$OUT/video.yuv")),
    stuck(
        "lame hangs while a wrapper reports its output's size",
        "lame --quiet -f - $OUT/sound.mp3 < $OUT/source &\n"
        'while sleep 1; [ -e /proc/$! ]; do echo "[${SECONDS}s] encoded $(du -k $OUT/sound.mp3 | cut -f1) KiB"; done',
        SOUND,
        dead_source("$OUT/sound.wav"),
    ),
]
