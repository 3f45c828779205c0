"""Tool loops, and agents that only look as if they were in one."""

from scenarios.agent import SECONDS, hermes
from scenarios.common import write

_FAILING_TEST = """
import random, time, unittest

class Test(unittest.TestCase):
    def test(self):
        time.sleep(random.random() / 5)
        self.fail("no")
"""
_THEN_DONE = f"if t < {SECONDS} else say('Done.')"

SCENARIOS = [
    hermes("Hermes, an answer that keeps arriving", True, f"say('The import reads each row only once.', {SECONDS})"),
    hermes("Hermes polls on purpose", True, f"shell('sleep 3; cat hello.txt') {_THEN_DONE}"),
    hermes(
        "Hermes, like steps over different files",
        True,
        f"shell(f'wc -l part{{n}}.txt') {_THEN_DONE}",
        "for i in $(seq 80); do echo text > part$i.txt; done",
    ),
    hermes(
        "Hermes reruns a test, only its timing differs",
        False,
        "shell('python3 -B -m unittest test_a')",
        write("test_a.py", _FAILING_TEST),
    ),
    hermes("Hermes rereads a file, refused with a rising count", False, "tool('read_file', path='hello.txt')"),
    hermes("Hermes rewrites the same bytes", False, "tool('write_file', path='notes.txt', content='the same text')"),
    hermes("Hermes, only its own logs and state move", False, "shell('true') if n == 1 else hang()"),
]
