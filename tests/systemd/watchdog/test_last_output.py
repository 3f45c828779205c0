"""What is still on its way through a filter when the worker exits."""

import gzip

import pytest

LOG = "seq 50; echo FATAL; exit 1"
FILTERS = {
    "stamping": 'exec > >(while IFS= read -r line; do echo "$(date +%T) $line"; done) 2>&1',
    "slow to start": "exec > >(python3 -c 'import asyncio, sys; sys.stdout.write(sys.stdin.read())')",
    "chained": "exec > >(tac | tac | tee copy)",
    "through a FIFO": "mkfifo pipe; sort -n pipe & exec >pipe",
    "held open by a server": "exec > >(tac); sleep 1000 & true",
    "closing its input, behind a server": 'exec > >(all=$(cat); exec <&-; sleep 0.2; echo "$all"); sleep 1000 & true',
}


def run_bash(host, script):
    return host.cli("run", "--name", "job", "--", "bash", "-c", script)


@pytest.mark.parametrize("kind", FILTERS)
def test_a_filter_passes_its_last_lines_on(host, kind):
    result = run_bash(host, f"{FILTERS[kind]}; {LOG}")
    assert (result.returncode, len(host.log().splitlines())) == (1, 51)
    assert "FATAL" in result.stdout
    assert host.summary()["leftovers_killed"] == (1 if "server" in kind else 0)


def test_a_filter_into_a_file_finishes_it(root):
    run_bash(root, f"exec > >(gzip >log.gz) 2>&1; {LOG}")
    assert gzip.decompress((root.repo / "log.gz").read_bytes()).endswith(b"50\nFATAL\n")


@pytest.mark.parametrize("server", ["sleep 1000", "yes | cat", "true | sleep 1000"])
def test_a_leftover_that_never_ends_is_killed_and_the_closing_line_says_so(root, server):
    result = root.cli("run", "--name", "job", "--quiet", "--log-max", "1M", "--", "bash", "-c", f"{server} & true")
    assert result.returncode == 0
    assert "leftover process" in result.stderr.splitlines()[-1]
