#!/bin/bash
# step.sh WITNESS STEP. A command around the worker: setup, verify, git's hooks at commit and push, or our finish hook.
witness=$1 step=$2 run=$HERMES_UNITS_RUN
note() { read -r now _ </proc/uptime; echo "$now $run $*" >>"$witness/steps"; }

if [ "$step" = hook ]; then
  read -r payload
  [[ $payload =~ \"id\":\ ?\"([^\"]*) ]] && run=${BASH_REMATCH[1]}
fi
note "$step"
sleep 0.05 # For a fault to land in.
if [ "$step" = verify ] && [ -e "$witness/reject-once" ]; then
  note rejected
  rm "$witness/reject-once"
  exit 1
fi
note "passed $step"
