"""No import runs up a floor, between neighbours on the third, or round in a circle."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
FLOORS = [
    "ops",
    "node tensor arraylike backward careful lifetime dispatch stable diagnostics",
    "functions transforms batching graph trees seeds",
    "explain compiler nn optim",
    "cli reader training __main__",
]
FLOOR = {room: level for level, rooms in enumerate(FLOORS) for room in rooms.split()}


def imports():
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "minigrad").rglob("*.py")}
    del paths["minigrad.__init__"]
    for module, path in paths.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                for alias in node.names:
                    found.add(
                        next(name for name in (f"{base}.{alias.name}", base, f"{base}.__init__") if name in paths)
                    )
        yield module, found


def test_the_floors_hold():
    graph = dict(imports())
    for module, used in graph.items():
        room = module.split(".")[1]
        for other in {name.split(".")[1] for name in used} - {room}:
            assert FLOOR[other] < FLOOR[room] or FLOOR[other] == FLOOR[room] != 3, (module, other)
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_importing_loads_nothing_heavier_than_numpy():
    code = "import sys, numpy; before = set(sys.modules); import minigrad; print(*set(sys.modules) - before)"
    loaded = {
        name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()
    }
    assert loaded - sys.stdlib_module_names <= {"minigrad", "numpy"}
