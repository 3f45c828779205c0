"""Builds, test runners and agents."""

from scenarios.agent import SECONDS, hermes
from scenarios.common import healthy, stuck, write

_NINJA = r"""mkdir $OUT/build; cd $OUT/build
printf 'rule cc\n  command = gcc -c $in -o $out && sleep 1\n' > build.ninja
for i in $(seq $STEPS); do echo "int unit$i = $i;" > $i.c; echo "build $i.o: cc $i.c" >> build.ninja; done"""
_BATS = """for peer in proxy cache broker store queue; do
  for fault in 'times out' 'refuses the connection' 'is unavailable' 'fails'; do
    echo "@test \\"retries when the $peer $fault\\" { sleep 1; }"
  done
done > $OUT/retry.bats"""
_TAP = """
use Test::More;
$| = 1;
for my $n (1 .. 4 * $ENV{STEPS}) { is(hex(sprintf "%x", $n), $n, "round trip of $n"); select undef, undef, undef, 0.25 }
done_testing;
"""
_OPEN_HANDLE = """
require("node:test")("starts the pool", () => { setInterval(() => require("fs").readFileSync(__filename), 200); });
"""
_DEADLOCK = """
use IPC::Open2;
open2(my $from, my $to, "cat");
print $to "record $_\\n" for 1 .. 200000;
close $to;
print while <$from>;
"""
_FIXING = (
    "tool('write_file', path='limit.txt', content=str(n)) if n % 2 else shell('echo FAILED: limit too low; false')"
)

SCENARIOS = [
    healthy("ninja into sponge", "ninja -j 1 -C $OUT/build | sponge $OUT/build.log", _NINJA),
    healthy("bats, tests that are named after failures", "bats $OUT/retry.bats", _BATS),
    healthy("prove, one long test file", "prove hex.t", write("hex.t", _TAP)),
    hermes("Hermes tries a new edit after each failure", True, f"({_FIXING}) if t < {SECONDS} else say('Done.')"),
    healthy(
        "dpkg-deb packs one package after another",
        'for i in $(seq $STEPS); do sed -i "s/^Package.*/Package: part$i/" $OUT/package/DEBIAN/control\n'
        "dpkg-deb -Zgzip -b $OUT/package $OUT/pool > /dev/null; sleep 1; done",
        "mkdir -p $OUT/package/DEBIAN $OUT/pool; head -c 30000 /dev/urandom > $OUT/package/data",
        write(
            "$OUT/package/DEBIAN/control", "Package: part\nVersion: 1\nArchitecture: all\nMaintainer: T\nDescription: D"
        ),
    ),
    stuck("node --test, a timer is left running", "node --test pool.test.js", write("pool.test.js", _OPEN_HANDLE)),
    stuck("perl and its child deadlock on pipes", "perl filter.pl", write("filter.pl", _DEADLOCK)),
    stuck(
        "prove rerun until it passes",
        "until prove broken.t; do sleep 1; done",
        write("broken.t", 'use Test::More tests => 1;\nis(1 + 1, 3, "sum");'),
    ),
    hermes(
        "Hermes alternates two calls, only a pid and a time differ",
        False,
        "shell('sh deploy.sh') if n % 2 else shell('git status -s')",
        write("deploy.sh", 'echo "deploy[$$] $(date +%T) permission denied"; exit 1'),
    ),
]
