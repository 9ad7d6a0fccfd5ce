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
    assert all((path.parent / target).exists() for target in re.findall(r"\]\(([\w./-]+)[)#]", text))


def test_how_it_works_quotes_the_real_code():
    def squeezed(text):
        return " ".join(text.split())

    files = [*(ROOT / "minigrad" / "core").glob("*.py"), ROOT / "minigrad" / "ops" / "arithmetic.py"]
    source = squeezed("".join(path.read_text("utf-8") for path in files))
    quotes = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "how-it-works.md").read_text("utf-8"), re.DOTALL)
    assert quotes and [quote for quote in quotes if squeezed(quote) not in source] == []


@pytest.mark.parametrize("name", GENERATE["PAGES"])
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text("utf-8") == GENERATE["PAGES"][name](), "run python docs/generate.py"
