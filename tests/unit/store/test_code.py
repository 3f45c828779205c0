"""The private copy of the code."""

import subprocess
import sys
from pathlib import Path

from hermes_units.store import code

LOADS_LATE = """
import pathlib, shutil, sys
from hermes_units.store import code
copy = code.snapshot(pathlib.Path(sys.argv[1]))
code.pin(copy)
from hermes_units import finish
shutil.rmtree(copy)
from hermes_units.finish import from_outside
print(finish.__file__.startswith(str(copy)), from_outside.__file__.startswith(str(copy)))
"""


def test_a_copy_is_used_again_until_it_has_lost_a_file(tmp_path):
    copy = code.snapshot(tmp_path)
    (copy / "seen").touch()
    assert (code.snapshot(tmp_path), (copy / "seen").exists()) == (copy, True)
    for name in ("hermes_units/__init__.py", "python", "contents"):
        (copy / name).unlink()
        assert (code.snapshot(tmp_path), (copy / name).exists()) == (copy, True)
    assert list(copy.parent.iterdir()) == [copy]


def test_later_imports_come_from_the_copy_for_as_long_as_it_is_there(tmp_path):
    checkout = Path(code.__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", LOADS_LATE, tmp_path], cwd=checkout, text=True)
    assert printed == "True False\n"
