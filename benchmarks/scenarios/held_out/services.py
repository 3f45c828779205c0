"""Queues, brokers and daemons."""

from scenarios.common import REDIS, forever, healthy, link, listening, steps, stuck, write

_CLI = "redis-cli -p $PORT2"
_BROKER = f"mosquitto -p $PORT &\n{listening()}"
_RECONNECT = """
const connect = () => require("net").connect(process.env.PORT, "127.0.0.1").on("error", (error) => {
  console.error(new Date().toISOString(), error);
  setTimeout(connect, 700 + 600 * Math.random());
});
connect();
"""
_CRASH = """
print scalar(localtime), " [$$] booting worker\\n";
open(my $file, "<", "$ENV{OUT}/app.conf") or die scalar(localtime), " [$$] cannot read app.conf: $!";
"""

SCENARIOS = [
    healthy(
        "redis-cli --pipe, a mass insert",
        "redis-cli -p $PORT --pipe < $OUT/commands",
        """head -c $((STEPS * 49152)) /dev/urandom | base64 -w 400 | awk '{print "SET key" NR, $0}' > $OUT/commands""",
        REDIS,
        link(),
    ),
    healthy(
        "drains a Redis queue into another, silently",
        f'while job=$({_CLI} lpop todo); [ "$job" ]; do {_CLI} rpush done "${{job^^}}" > /dev/null; sleep 0.5; done',
        REDIS,
        f"{_CLI} rpush todo $(head -c $((STEPS * 6000)) /dev/urandom | base64 -w 4000)",
    ),
    healthy(
        "mosquitto_sub collects readings",
        "mosquitto_sub -h 127.0.0.1 -p $PORT -t readings -C $((STEPS * 4)) | sort > $OUT/readings",
        _BROKER,
        f"{forever('head -c 300 /dev/urandom | base64 -w 0; echo', 0.25)} | mosquitto_pub -p $PORT -t readings -l &",
    ),
    healthy(
        "waits for a queue whose backlog shrinks",
        f'while left=$({_CLI} llen todo); ((left)); do echo "$(date +%T) waiting, backlog=$left"; sleep 1; done',
        REDIS,
        f"{_CLI} rpush todo $(seq $((STEPS * 3)))",
        f"(until {_CLI} info commandstats | grep -q llen; do sleep 0.5; done; {steps(f'{_CLI} lpop todo 3')}) &",
    ),
    stuck(
        "waits for a queue whose backlog stands still",
        f'while left=$({_CLI} llen todo); ((left)); do echo "$(date +%T) backlog=$left"; sleep 1; done',
        REDIS,
        f"{_CLI} rpush todo $(seq 42)",
    ),
    stuck(
        "spins on a Redis lock that never expires",
        f'until [ "$({_CLI} set lock $$ nx)" = OK ]; do sleep 0.3; done',
        REDIS,
        f"{_CLI} set lock 1",
    ),
    stuck(
        "mosquitto_sub -d, only keepalives",
        "stdbuf -oL mosquitto_sub -d -k 5 -h 127.0.0.1 -p $PORT -t done -C 1",
        _BROKER,
    ),
    stuck("node reconnects, with a stack trace each time", "node client.js", write("client.js", _RECONNECT)),
    stuck(
        "a crash loop, logged to a file",
        "until perl app.pl >> $OUT/app.log 2>&1; do sleep 1; done",
        write("app.pl", _CRASH),
    ),
    stuck(
        "logfmt heartbeat through ts",
        forever('echo "level=info msg=alive uptime=${SECONDS}s pid=$$"') + " | ts %.s",
    ),
    stuck(
        "follows a daemon's log for a line that never comes",
        "tail -F $OUT/daemon.log | grep -m 1 'ready to serve'",
        forever('echo "$(date "+%b %e %T") daemon[71]: no leader elected"') + " > $OUT/daemon.log &",
    ),
]
