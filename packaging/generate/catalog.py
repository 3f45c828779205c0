"""Writes the journal catalog, from which `journalctl -x` explains our messages: `catalog.py FILE`."""

import sys
from pathlib import Path

from hermes_units.store import run_log

ENTRIES = {
    run_log.START: (
        "The run @HERMES_RUN@ has started",
        """\
The worker of "@HERMES_NAME@" now runs, with a deadline and a watchdog.

To see how it is doing: hermes-units show @HERMES_RUN@
To give it more time: hermes-units extend @HERMES_RUN@ 30m
To end it: hermes-units stop @HERMES_RUN@""",
    ),
    run_log.VERDICT: (
        "The run @HERMES_RUN@ is being ended as @HERMES_VERDICT@",
        """\
The reason is: @HERMES_REASON@

Any process of the worker that still lives gets SIGTERM, and SIGKILL after
--kill-after. After a stall systemd also logs a watchdog timeout; that is how
the run is ended, and no fault of the host.

For the evidence: hermes-units postmortem @HERMES_RUN@""",
    ),
    run_log.FINISH: (
        "The run @HERMES_RUN@ is over: @HERMES_OUTCOME@",
        """\
The field HERMES_SUMMARY of this entry holds the run's summary as JSON.
"not-started" is safe to try again. "unknown" means that supervision was lost,
so look at what the worker changed before you run it again.

For the whole story: hermes-units postmortem @HERMES_RUN@
For what it changed: hermes-units diff @HERMES_RUN@
To let it go on: hermes-units continue @HERMES_RUN@""",
    ),
    run_log.REFUSAL: (
        "A run was refused",
        """\
No worker was started. The message has the cause and the remedy: a pause, a
failed preflight, a name that is in use, or a host that cannot run workers.

To see whether the host is paused: hermes-units status
To check the host: hermes-units doctor""",
    ),
    run_log.EXTEND: (
        "The run @HERMES_RUN@ has been given more time",
        """\
Somebody has used `hermes-units extend`. The deadline is now
@HERMES_TIMEOUT@ seconds after the worker's start.""",
    ),
    run_log.HOLD: (
        "The pool @HERMES_POOL@ holds its queue",
        """\
Either several runs in a row failed on the model provider's side, or the pool
has spent its daily budget. Running workers go on and queued runs wait. The
breaker tries one run after a growing delay; a budget is renewed the next day.

To see why: hermes-units status
To lift the breaker once the cause is mended: hermes-units resume""",
    ),
}

if __name__ == "__main__":
    head = "Defined-By: hermes-units\nDocumentation: man:hermes-units(1)"
    blocks = (f"-- {key}\nSubject: {subject}\n{head}\n\n{text}\n" for key, (subject, text) in ENTRIES.items())
    Path(sys.argv[1]).write_text("\n".join(blocks))
