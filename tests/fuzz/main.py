"""Gives each target long inputs, and then those that atheris finds. A failing input is kept in a file."""

import argparse
import logging
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

from tests.fuzz import mutations, target

# Just within the lengths at which the parsers stop reading a line or a read, and then far beyond them.
SIZES = (900, 1900, 8000, 60_000, 250_000)
LONG_INPUTS = 10
# These are far above what any parser needs, and far below what a quadratic one needs for the longest input.
CPU_SECONDS = 4
MEMORY = 80 << 20


class TooSlow(BaseException):
    """The observers catch every Exception."""


def _too_slow(*_):
    raise TooSlow(f"over {CPU_SECONDS} s of CPU")


def _peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def guarded(name, take):
    signal.signal(signal.SIGPROF, _too_slow)
    most = _peak_memory() + MEMORY

    def attempt(data):
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            take(data)
            assert _peak_memory() < most, f"over {MEMORY >> 20} MiB of memory"
        except (Exception, TooSlow):
            with tempfile.NamedTemporaryFile(prefix=f"fuzz-{name}-", delete=False) as file:
                file.write(data)
            said = traceback.format_exc(-8)[-3000:]
            print(f"{said}{name} failed on {len(data)} bytes: tests/fuzz/run {name} --replay {file.name}", flush=True)
            os._exit(1)
        signal.setitimer(signal.ITIMER_PROF, 0)

    return attempt


def with_long_inputs(name, chosen, args):
    """Coverage does not lead a fuzzer to these, since a slow search takes no new branch."""
    dice, attempt = random.Random(f"{args.seed}/{name}"), guarded(name, chosen.take)
    for number in range(round(LONG_INPUTS * args.effort)):
        attempt(mutations.stretched(dice.choice(chosen.seeds), SIZES[number % len(SIZES)], dice))


def with_atheris(name, chosen, args):
    def mutate(data, size, seed):
        dice = random.Random(seed)
        changed = dice.random() < 0.7 and mutations.retyped(data, dice)
        return changed[:size] if changed else atheris.Mutate(data, size)

    (corpus := Path("corpus")).mkdir()
    for number, seed in enumerate(chosen.seeds):
        (corpus / str(number)).write_bytes(seed)
    flags = [f"-seed={args.seed}", f"-runs={round(chosen.runs * args.effort)}", "-max_len=16384", "-timeout=600"]
    atheris.Setup([name, str(corpus), *flags], guarded(name, chosen.take), custom_mutator=mutate)
    atheris.Fuzz()


def in_a_child(function, *args):
    """Whether it succeeds. atheris ends the process that it runs in."""
    with tempfile.TemporaryDirectory(prefix="hermes-units-fuzz-") as scratch:
        if not (pid := os.fork()):
            try:
                os.chdir(scratch)
                os.environ.clear()
                os.environ["HOME"] = scratch
                os._exit(int(function(*args) is False))
            except BaseException:
                print(traceback.format_exc(), flush=True)
                os._exit(1)
        return os.waitpid(pid, 0)[1] == 0


def each_target(method, args):
    if method is with_atheris:
        if not args.verbose:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        with atheris.instrument_imports(include=["hermes_units"], enable_loader_override=False):
            targets = target.load()
    else:
        targets = target.load()
    if unknown := set(args.targets) - set(targets):
        print(f"There is no target {min(unknown)}; choose from {', '.join(targets)}", flush=True)
        return False
    passed = True
    for name in args.targets or targets:
        began = time.monotonic()
        passed &= (ok := in_a_child(method, name, targets[name], args))
        took = time.monotonic() - began
        print(f"{name:16} {method.__name__.replace('_', ' '):18} {'ok' if ok else 'FAILED':7} {took:.1f} s", flush=True)
    return passed


def replayed(name, chosen, args):
    guarded(name, chosen.take)(args.replay)


def main():
    parser = argparse.ArgumentParser(prog="tests/fuzz/run", description=__doc__)
    parser.add_argument("targets", nargs="*", help="default: all")
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    parser.add_argument("--effort", type=float, default=1, help="this many times the inputs of the short run")
    parser.add_argument("--replay", type=lambda name: Path(name).read_bytes(), metavar="FILE", help="only this input")
    parser.add_argument("--verbose", action="store_true", help="show what libFuzzer says")
    args = parser.parse_args()
    logging.disable()
    methods = [replayed] if args.replay is not None else [with_long_inputs, with_atheris]
    results = [in_a_child(each_target, method, args) for method in methods]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
