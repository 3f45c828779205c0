"""Chatter, heartbeats and retries: on the output, in logs and through filters."""

from scenarios.common import COMMIT, forever, healthy, steps, stuck

_CHATTY = steps('echo "imported customer $i of $STEPS"')
_ITEM = "head -c 8000 /dev/urandom > $OUT/item-$i"
_WAITING = 'echo "$(date -Is) waiting for the lock"'
_JSON = """printf '{"time": "%s", "level": "info", "event": "heartbeat"}\\n' $(date -Is)"""
_TOOL = """printf '{"type":"tool_progress","tool":"Bash","elapsed_time_seconds":%s}\\n' $SECONDS"""

SCENARIOS = [
    healthy("a chatty job piped into tail", f"{_CHATTY} | tail -n 1"),
    healthy("a chatty job redirected to its own log", f"{_CHATTY} > $OUT/import.log 2>&1"),
    healthy("a stamp and a fixed text for each item written", steps(f'{_ITEM}; echo "$(date -Is) item written"')),
    healthy("says that it waits, while it writes", steps(f"{_ITEM}; echo 'Waiting for the export to finish'")),
    healthy("a bare `ok` for each item", steps("echo ok")),
    healthy("a counter that wraps", steps('echo "partition $((i % 4))"')),
    healthy("dates that go backwards", steps('date -d "2021-06-01 - $i days" "+archived %F"')),
    healthy("a countdown", steps('echo "$((STEPS - i)) tables left"')),
    healthy("a different file fails each time", steps('echo "src/part$i.c: error: line too long"')),
    healthy("a count of failures that stays 0", steps('echo "$(date -Is) checked $((i * 50)) rows, 0 failed"')),
    stuck("JSON heartbeat, only the time changes", forever(_JSON)),
    stuck("JSON heartbeat, only the elapsed seconds change", forever(_TOOL)),
    stuck("JSON heartbeat through jq", f"{forever(_JSON)} | jq -c --unbuffered ."),
    stuck("stamped `waiting` through tee", f"{forever(_WAITING)} | tee $OUT/job.log"),
    stuck("stamped `waiting` piped into tail", f"{forever(_WAITING)} | tail -n 1"),
    stuck(
        "stamped `waiting` appended to a log in the repo", forever(f"{_WAITING} >> job.log"), "touch job.log", COMMIT
    ),
    stuck("stamped `waiting` redirected to its own log", f"{forever(_WAITING)} > $OUT/job.log"),
    # The same work as the earlier "writes only what git ignores", and so the same label.
    stuck("appends only the date, outside the repo", forever("date >> $OUT/result")),
    stuck("endless retries, numbered", forever('echo "attempt $i failed"')),
    stuck(
        "a cycle of connecting, refusal and waiting",
        forever(
            'echo "$(date +%T) connecting to the broker (session $(cat /proc/sys/kernel/random/uuid))"; sleep 0.5\n'
            'echo "$(date +%T) access refused"; echo "$(date +%T) next try in 1s (try $i)"'
        ),
    ),
]
