import json
import subprocess
import sys
from pathlib import Path

import pytest

import minigrad as mg

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_its_own_asserts_hold(path, tmp_path):
    done = subprocess.run([sys.executable, "-X", "utf8", path], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0 and done.stdout, done.stderr
    assert "minigrad" not in done.stderr


def test_the_notebook():
    scope, shown = {}, []
    for cell in json.loads((EXAMPLES / "walkthrough.ipynb").read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"][:-1]), scope)
            shown.append(eval(cell["source"][-1], scope))
    assert all("<svg" in x._repr_mimebundle_()["image/svg+xml"] for x in shown if isinstance(x, mg.Drawing))
    assert [x.expression for x in shown if isinstance(x, mg.Formula)] == ["3 * c", "X.T @ (P - Y) / m"]
    assert [bool(x) for x in shown if isinstance(x, mg.Report)] == [False, True] and shown[-1] > 0.9
