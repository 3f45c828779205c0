"""What supervision costs, each figure beside its reference in the same run.

tests/testbed/testbed run -i bookworm-spooler python3 -m benchmarks.speed [NAME...]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.crowd import scale
from benchmarks.speed.morning import morning
from benchmarks.speed.queueing import batch_size, briefs, queue, spooler, stop_batch
from benchmarks.speed.starting import confined, profile, startup
from benchmarks.speed.stored import store
from benchmarks.speed.watching import latency, memory, quiet, recording, session
from benchmarks.speed.worktrees import checkpoints, worktrees
from tests.harness import IN_TESTBED, Host, install_executables

OF_ONE_RUN = startup, confined, profile, latency, recording, memory, session, quiet, checkpoints
OF_MANY = store, spooler, briefs, batch_size, stop_batch, queue, worktrees, morning, scale
BENCHMARKS = {each.__name__: each for each in (*OF_ONE_RUN, *OF_MANY)}


def main():
    if not IN_TESTBED:
        sys.exit(__doc__)
    folder = Path(tempfile.mkdtemp())
    install_executables(folder)

    def make(mode):
        base = Path(tempfile.mkdtemp(dir="/var/tmp"))
        base.chmod(0o755)
        return Host(mode, base, folder)

    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"there is no benchmark {min(unknown)}; choose from {', '.join(BENCHMARKS)}")
    for name in sys.argv[1:] or BENCHMARKS:
        print(name, flush=True)
        BENCHMARKS[name](make)
        # The container is thrown away, but the next benchmark needs it quiet.
        for launch in Path("/run/hermes-units/runs").glob("*/launch"):
            launch.unlink(missing_ok=True)  # Otherwise each queued run would get a summary.
        for root in Path("/var/tmp").glob("*/runs"):
            shutil.rmtree(root / ".pools", ignore_errors=True)
        subprocess.run(["systemctl", "stop", "hermes.slice"], check=True)


if __name__ == "__main__":
    main()
