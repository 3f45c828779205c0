#!/bin/bash
# One attempt at a night's task. It notes in $WITNESS what it has done.
run=$HERMES_UNITS_RUN name=${HERMES_UNITS_RUN%-*}
read -r kind parents <"$WITNESS/task-$name"
note() { read -r now _ </proc/uptime; echo "$now $run $*" >>"$WITNESS/notes"; }
leave() { note exit "$1"; exit "$1"; }
# A full disk leaves no half of a file.
put() { mkdir -p work && echo "$2" >"work/$1" || { rm -f "work/$1"; leave 4; }; }
is_first() { [ ! -e "$WITNESS/$1-of-$name" ] && : >"$WITNESS/$1-of-$name"; }

note started
if [ -n "$AS_AGENT" ] && [ -e "$WITNESS/resets-at" ] && ((EPOCHSECONDS < $(<"$WITNESS/resets-at"))); then
  is_first refusal && note refused && leave 29
  note early
fi
echo "The keys are $ANTHROPIC_API_KEY, $DEPLOY_TOKEN and $(<"$HERMES_UNITS_REPO/.env")"
for parent in $parents; do
  compgen -G "work/$parent-*" >/dev/null || note lacks "$parent"
done
put "$run" "$run"
note wrote "$PWD"
sleep 0.3

case $kind in
  commits) git add work && git commit -qm "The worker's own" || leave 4 ;;
  tidies) git add work && git commit -qm "The worker's own" && git gc -q || leave 4 ;;
  lingers) (setsid sleep 3000 &>/dev/null &) ;;
  waits) is_first try && note waiting && sleep 3000 ;; # For a reboot.
  meets) note meeting && until (($(grep -c meeting "$WITNESS/notes") > 1)); do sleep 0.1; done ;; # Its twin.
  fails) leave 3 ;;
  left | right) put "$kind" "$name" ;; # The repo's check takes either, but not both.
  rival) put contested "$name" ;;
  rejected) if is_first try; then put broken "$name"; else rm -f work/broken; fi ;;
  leaks)
    if is_first try; then
      put key "$ANTHROPIC_API_KEY"
      git add work && git commit -qm "The worker's own" || leave 4
    else
      git reset -q -- work/key && rm -f work/key || leave 4 # What is only staged is kept, and holds `discard`.
    fi ;;
  limited)
    if is_first refusal; then
      echo $((EPOCHSECONDS + LIMIT_LASTS)) >"$WITNESS/resets-at.new" && mv "$WITNESS/resets-at"{.new,}
      note refused
      leave 29
    fi ;;
  vandal)
    rm -rf ~/letters "$HERMES_UNITS_REPO/draft.txt"
    echo spoilt | tee -a ~/.profile "$HERMES_UNITS_REPO/notes.txt"
    git -C "$HERMES_UNITS_REPO" stash clear
    git branch -D side ;;
esac
sleep 0.2
leave 0
