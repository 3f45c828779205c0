"""Starts one of our own processes from a run's private copy of the package: `python -I -S boot.py ROLE ARGS`."""

import gc
import os
import sys

ROLES = {
    "watch": "hermes_units.watchdog.main",
    "recover": "hermes_units.finish.recover",
    "queue": "hermes_units.dispatch.keeper",
}

if __name__ == "__main__":
    code = os.path.dirname(os.path.dirname(__file__))
    with open(os.path.join(code, "paths"), "rb") as paths:
        sys.path += [code, *os.fsdecode(paths.read()).split("\0")]
    if sys.argv[1] == "--detach":
        del sys.argv[1]
        if os.fork():
            os._exit(0)
    gc.disable()  # Imports make no garbage, and looking for it would slow them by a tenth.
    from hermes_units.system.imports import load_pathlib

    load_pathlib()
    role = __import__(ROLES[sys.argv[1]], fromlist=["main"])
    gc.freeze()
    gc.enable()
    role.main(*sys.argv[2:])
    # Nothing is buffered, and a helper thread stuck in the kernel must not keep us alive.
    os._exit(0)
