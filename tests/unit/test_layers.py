import ast
import subprocess
import sys

from tests.harness import CHECKOUT

PACKAGE = CHECKOUT / "hermes_units"
LAYERS = [
    "core",
    "system",
    "hermes",
    "store",
    "backends",
    "gates",
    "finish",
    "watchdog",
    "dispatch",
    "report",
    "doctor",
    "cli",
]
IMPURE = {"os", "pathlib", "subprocess", "socket", "click", "pystemd", "threading"}


def imports(layer):
    for path in (PACKAGE / layer).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom | ast.Import):
                for name in [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]:
                    yield path.name, name.split(".")


def test_imports_point_one_way():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
    for index, layer in enumerate(LAYERS):
        for file, parts in imports(layer):
            if parts[0] == "hermes_units" and parts[1:]:
                assert parts[1] in LAYERS[: index + 1], f"{layer}/{file} imports {'.'.join(parts)}"


def test_the_core_is_pure_and_only_the_cli_knows_click():
    assert [found for found in imports("core") if found[1][0] in IMPURE] == []
    assert [found for layer in LAYERS[:-1] for found in imports(layer) if found[1][0] == "click"] == []


def test_click_gives_the_same_help_without_loading_inspect_first():
    script = """
import sys
from hermes_units.cli import main, run
print("inspect" in sys.modules)
main.cli.main(["run", "--help"], prog_name="hermes-units")
"""
    (lean, lean_help), (full, full_help) = (
        subprocess.check_output([sys.executable, "-c", first + script], cwd=PACKAGE.parent, text=True).split("\n", 1)
        for first in ("", "import inspect")
    )
    assert (lean, full) == ("False", "True")
    assert lean_help == full_help
