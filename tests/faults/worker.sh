#!/bin/bash
# worker.sh WITNESS KIND ENDING PAUSE. It notes in WITNESS what it has done, for the checker to hold the summary against.
witness=$1 kind=$2 ending=$3 pause=$4
note() { read -r now _ </proc/uptime; echo "$now $HERMES_UNITS_RUN $*" >>"$witness/notes"; }
say() { [ "$kind" = closes-its-streams ] || { echo "step $((said += 1)) is done" && note said; }; }

note started
# A continuation does better than the attempt before it.
[ -e "$witness/begun" ] && ending=succeed
: >"$witness/begun"
echo 'this is stderr' >&2
exec 2>/dev/null
case $kind in
  deaf) trap '' TERM INT HUP QUIT ;;
  double-forks) (setsid sh -c '(trap "" TERM; exec sleep 300) &' &) ;;
  holds-the-pipe) sleep 300 & ;;
  # Each process lives only long enough to start the next, so that no list of processes is ever up to date.
  hops) perl -e '$SIG{TERM} = "IGNORE"; $end = time + 100; while (time < $end) { fork and exit; select undef, undef, undef, 0.002 }' ;;
  signals-its-group)
    trap '' TERM INT HUP USR1
    for name in TERM INT HUP USR1 CONT; do kill -s $name 0; done
    trap - TERM INT HUP USR1 ;;
  floods | endless-line | binary) cat "$witness/../payload" && note poured || exec sleep 300 ;;
  commits) git commit -q --no-verify --allow-empty -m "The worker's own" && note committed ;;
  closes-its-streams) exec >&- ;;
  hangs-git) mkfifo .git/fifo && mv .git/fifo .git/index ;;
  fork-bomb)
    trap '' TERM
    python3 -ISc 'import os, time
while True:
    try: os.fork()
    except OSError: time.sleep(0.05)' & ;;
esac
# Under a fork bomb the shell cannot fork, so from here on it must not need to.
rest() { if [ "$kind" = fork-bomb ]; then read -r -t "$1" _ <>"$witness/../fifo"; else sleep "$1"; fi; }

echo "$HERMES_UNITS_RUN" >>work.txt && note wrote "$PWD"
for _ in 1 2 3 4; do say; rest "$pause"; done
note ending
case $ending in
  succeed | race) note exit 0; exit 0 ;;
  fail) note exit 3; exit 3 ;;
  stall) [ "$kind" = stops-itself ] && kill -s STOP $$; while :; do rest 300; done ;;
  overrun) while :; do say; rest 0.2; done ;;
esac
