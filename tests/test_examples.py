import json
import runpy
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


def test_the_notebook_runs_and_has_its_outputs():
    def texts(notebook):
        return [output["data"]["text/plain"] for cell in notebook["cells"] for output in cell.get("outputs", ())]

    fresh, shown = runpy.run_path(str(EXAMPLES.parent / "docs" / "generate.py"))["run_notebook"]()
    stored = (EXAMPLES / "walkthrough.ipynb").read_text("utf-8")
    assert texts(json.loads(stored)) == texts(fresh), "run python docs/generate.py"
    assert stored.count('"image/svg+xml": "<svg') == sum(isinstance(x, mg.Drawing) for x in shown) == 3
    assert [x.expression for x in shown if isinstance(x, mg.Formula)] == ["3 * c", "X.T @ (P - Y) / m"]
    assert [bool(x) for x in shown if isinstance(x, mg.Report)] == [False, True] and shown[-1] > 0.9
