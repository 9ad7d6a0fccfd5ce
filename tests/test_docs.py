import doctest
import re
import runpy
import shlex
from pathlib import Path

import pytest

from minigrad.cli import main

ROOT = Path(__file__).parents[1]
GENERATE = runpy.run_path(str(ROOT / "docs" / "generate.py"))


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)
def test_a_pages_examples_run_and_its_links_lead_somewhere(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = path.read_text("utf-8")
    assert not doctest.DocTestRunner().run(GENERATE["examples"](path)).failed
    for command in re.findall(r'(?:^|&& )minigrad (".*)', text, re.MULTILINE):
        assert main(shlex.split(command, comments=True)) == 0
    assert all((path.parent / target).exists() for target in re.findall(r"\]\(([\w./-]+)\)", text))


@pytest.mark.parametrize("name", GENERATE["PAGES"])
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text("utf-8") == GENERATE["PAGES"][name](), "run python docs/generate.py"
