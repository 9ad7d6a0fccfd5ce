import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import bce
from programs import program

import minigrad as mg
from minigrad.explain.picture import render

NAMES = ["<b>", r"\nabla", "w:0", "ŷ", "손실", "</script>", '"]&', "$x"]


def texts(drawing, tmp_path):
    svg = ElementTree.parse(drawing.save(tmp_path / "graph.svg"))
    return [
        "".join(element.itertext()).replace("\xa0", " ").strip()
        for element in svg.iter()
        if element.tag.endswith("text")
    ]


def example():
    a, b, c = mg.parameter(5), mg.parameter(3), mg.parameter(2)
    u = b * c
    v = a + u
    J = 3 * v
    before = mg.draw(J)
    assert a.grad is None
    J.backward()
    assert mg.draw(J).source == before.source
    return before


def test_the_picture_of_j(tmp_path):
    expected = {"J = 3(a + bc)", "u = bc", "v = a + u", "J = 3v", "33", "∂J/∂b = 3×2 =", "∂u/∂b = c = 2", "∂J/∂v = 3"}
    assert expected <= set(texts(example(), tmp_path))


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("PDF", b"%PDF"), ("dot", b"digraph"), ("txt", b"J =")]
)
def test_formats(suffix, start, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert example().save(tmp_path / f"J.{suffix}").read_bytes().startswith(start)


def test_without_graphviz_the_error_names_the_install_and_keeps_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(render, "_WITH_PYGRAPHVIZ", "import no_such_module")
    (tmp_path / "J.svg").write_text("old")
    with pytest.raises(RuntimeError, match="apt install graphviz"):
        example().save(tmp_path / "J.svg")
    assert (tmp_path / "J.svg").read_text() == "old"
    assert "∂J/∂c" in example()._repr_mimebundle_()["text/plain"]


def test_unnamed_ops_fold_into_the_named_values():
    X, y, w, b = np.arange(10.0).reshape(5, 2), np.array([0, 1, 1, 0, 1]), mg.parameter([0.1, -0.2]), mg.parameter(0)
    z = X @ w + b
    a = mg.sigmoid(z)
    L = np.mean(bce(a, y))
    text = str(mg.draw(L))
    assert all(
        part in text for part in ("z = X @ w + b", "a = σ(z)", "∂a/∂z = a(1 − a)", "Xᵀ @ dz", "(1 − y) · log(1 − a)")
    )
    assert mg.draw(L).source.count("id=box") == 7 < mg.draw(L, fold=False).source.count("id=box")


def test_a_variable_used_twice_shows_a_sum():
    x = mg.parameter(3)
    u = x * x
    assert "∂L/∂x = 1×6 + 1×1 = 7" in str(mg.draw(u + x))


def test_the_first_non_finite_value_stands_out():
    x = mg.parameter(0)
    assert "log(x)   −∞      first value that is not finite" in str(mg.draw(np.log(x) * 2 + x))


def test_a_loop_folds_to_one_block(tmp_path):
    X, W, h = np.random.default_rng(0).normal(size=(500, 3)), mg.parameter(np.eye(3) / 2), np.zeros(3)
    for x in X:
        h = np.tanh(x + h @ W)
    assert "500 rounds of 3 ops are folded into one block." in texts(mg.draw(h.sum()), tmp_path)


def test_a_huge_graph_says_what_was_folded(tmp_path):
    y = w = mg.parameter(0.3)
    for k in np.random.default_rng(0).integers(3, size=100_000):
        y = np.sin(y) if k == 0 else y + w if k == 1 else 0.9 * y
    found = texts(mg.draw(y), tmp_path)
    assert len(found) < 100 and any("nodes are folded" in text for text in found)


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_draw(seed, tmp_path):
    _, f, args = program(seed)
    x, v = map(mg.parameter, args)
    assert {"x", "v"} <= set(texts(mg.draw(f(x, v), theme="light"), tmp_path))


def test_any_name_shows_as_typed(tmp_path):
    total = np.stack([mg.parameter(1, name=name) for name in NAMES]).sum()
    assert set(NAMES) <= set(texts(mg.draw(total), tmp_path))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_steps_through_both_passes(tmp_path):
    from playwright.sync_api import sync_playwright

    x = mg.parameter(3, name="</script>")
    J = 2 * x
    path = mg.draw(J).save(tmp_path / "J.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.goto(path.as_uri())
        value, gradient = page.locator("#box1 text", has_text="6"), page.locator("#box0 text", has_text="1×2")
        assert not value.is_visible()
        page.keyboard.press("ArrowRight")
        assert value.is_visible() and not gradient.is_visible()
        page.click("#next")
        page.click("#next")
        assert gradient.is_visible() and page.text_content("#caption") == "Backward: ∂J/∂</script> = 1×2 = 2"
        page.keyboard.press("Home")
        assert not value.is_visible()
