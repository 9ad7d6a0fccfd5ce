"""No import runs up a floor, between neighbours on the fourth, or round in a circle."""

import ast
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
FLOORS = [
    "core",
    "ops",
    "eager",
    "transforms graph",
    "explain compiler nn optim",
    "cli training numpy scipy __main__",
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
            assert FLOOR[other] < FLOOR[room] or FLOOR[other] == FLOOR[room] != 4, (module, other)
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_the_core_and_one_file_of_ops_are_a_whole_autodiff(tmp_path):
    shutil.copytree(ROOT / "minigrad" / "core", tmp_path / "tiny" / "core")
    (tmp_path / "tiny" / "ops").mkdir()
    shutil.copy(ROOT / "minigrad" / "ops" / "arithmetic.py", tmp_path / "tiny" / "ops")
    code = """
import sys
import tiny.ops.arithmetic
from tiny.core import Tensor

a, b, c = (Tensor(x, requires_grad=True) for x in (5, 3, 2))
J = 3 * (a + b * c)
J.backward()
w = Tensor([1, 2], requires_grad=True)
(w**2 / Tensor([[1], [2]])).backward(Tensor([[1, 1], [1, 1]]).data)
print(J.data, a.grad, b.grad, c.grad, w.grad, "minigrad" in sys.modules)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
        == "33.0 3.0 6.0 9.0 [3. 6.] False\n"
    )


def test_importing_loads_nothing_heavier_than_numpy():
    code = "import sys, numpy; before = set(sys.modules); import minigrad; print(*set(sys.modules) - before)"
    loaded = {
        name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()
    }
    assert loaded - sys.stdlib_module_names <= {"minigrad", "numpy"}
