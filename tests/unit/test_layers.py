import ast
from graphlib import TopologicalSorter

from tests.harness import CHECKOUT

PACKAGE = CHECKOUT / "hermes_units"
LAYERS = [
    "core",
    "system",
    "agents",
    "store",
    "backends",
    "gates",
    "finish",
    "watchdog",
    "cluster",
    "dispatch",
    "report",
    "node",
    "doctor",
    "api",
    "cli",
]
IMPURE = {"os", "pathlib", "subprocess", "socket", "click", "pystemd", "threading"}


def imports(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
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


def modules():
    for path in PACKAGE.rglob("*.py"):
        yield (
            ".".join(path.relative_to(CHECKOUT).with_suffix("").parts).removesuffix(".__init__"),
            ast.parse(path.read_text()),
        )


def test_no_modules_import_each_other_in_a_circle():
    trees = dict(modules())
    graph = {name: set() for name in trees}
    for name, tree in trees.items():
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module in trees):
            named = (f"{node.module}.{each.name}" for each in node.names)
            graph[name] |= {each if each in trees else node.module for each in named} - {"hermes_units"}
    assert len(list(TopologicalSorter(graph).static_order())) == len(trees)


def test_few_imports_are_inside_functions():
    functions = [
        (name, node) for name, tree in modules() for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)
    ]
    late = [
        name for name, body in functions for node in ast.walk(body) if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert len(late) < 20, late


def test_only_the_emergency_stop_reaches_past_an_agents_adapter():
    """`pause --hermes`, `--profile` and the shim are public, and are about that agent alone."""
    outside = (found for layer in LAYERS if layer != "agents" for found in imports(layer))
    reaching = {
        file for file, parts in outside if parts[:2] == ["hermes_units", "agents"] and parts[2:3] not in ([], ["base"])
    }
    assert reaching <= {"pause.py", "pausing.py", "status_sentinels.py", "shim.py"}
