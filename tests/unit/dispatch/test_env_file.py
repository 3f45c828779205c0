"""--env-file, as systemd and dotenv write it."""

from pathlib import Path

import pytest

from hermes_units.core.errors import Refusal
from hermes_units.dispatch.env_file import parse_env_file

READ = {
    "A=one \\\n  two\nB=2": {"A": "one   two", "B": "2"},
    'A="one \\\ntwo"\n': {"A": "one two"},
    "A='one \\\ntwo'\n": {"A": "one \\\ntwo"},
    "A=C:\\bin\\new # a comment\n; another\n  # and one more\n": {"A": "C:\\bin\\new"},
    "A=x\\\\\nB=#1\nC= # none\nexport D = 'x' # y": {"A": "x\\\\", "B": "#1", "C": "", "D": "x"},
    f"A=b{' ' * 500_000}c\n{' ' * 500_000}\n": {"A": f"b{' ' * 500_000}c"},
}


@pytest.mark.parametrize("text", READ, ids=range(len(READ)))
def test_values(text):
    assert parse_env_file(text, Path("x")) == READ[text]


@pytest.mark.parametrize("line", ["DIR=C:\\temp\\", 'A="open', "A='x'y", "A b"])
def test_a_line_that_could_be_misread_is_refused_by_its_number(line):
    with pytest.raises(Refusal, match="x, line 2: "):
        parse_env_file(f"OK=1\n{line}\nNEXT=2\n", Path("x"))
