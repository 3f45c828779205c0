"""Postponed imports. This needs pystemd, which the quick tier does without."""

import subprocess
import sys

from tests.harness import CHECKOUT


def test_a_postponed_module_is_loaded_when_it_is_used():
    code = """
import sys
from hermes_units.system import imports
imports.load_pathlib()
from hermes_units.system import bus
bus.library()
assert not {"urllib.parse", "pprint", "lxml"} & set(sys.modules)
import pathlib
assert pathlib.Path("/a b").as_uri() == "file:///a%20b"
with imports.postponed("pprint", "pformat"):
    from pprint import saferepr
assert saferepr([1]) == "[1]"
"""
    subprocess.run([sys.executable, "-c", code], cwd=CHECKOUT, check=True)
