import os
import re
import subprocess
import sys
from decimal import Decimal
from xml.etree import ElementTree

import numpy as np
import pictured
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


def count_boxes(drawing):
    return len(re.findall(r"id=box\d+ ", drawing.source))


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
    expected = {"J = 3(a + bc)", "u = bc", "v = a + u", "J = 3v", "33", "3c", "= 3×2 =", "∂u/∂b = c = 2", "∂J/∂v = 3"}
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
        part in text for part in ("z = X @ w + b", "a = σ(z)", "∂a/∂z = a(1 − a)", "Xᵀ @ dz", "(1 − y) ⊙ log(1 − a)")
    )
    assert count_boxes(mg.draw(L)) == 8 < count_boxes(mg.draw(L, fold=False))


def test_a_variable_used_twice_shows_a_sum():
    x = mg.parameter(3)
    u = x * x
    text = str(mg.draw(u + x))
    assert "∂L/∂x = 1×1 + 1×6 = 7" in text and "direct ∂L/∂x = 1" in text


def test_the_first_non_finite_value_stands_out():
    x = mg.parameter(0)
    assert "log(x)   −∞      first value that is not finite" in str(mg.draw(np.log(x) * 2 + x))


def test_a_loop_folds_to_one_block(tmp_path):
    X, W, h = np.random.default_rng(0).normal(size=(500, 3)), mg.parameter(np.eye(3) / 2), np.zeros(3)
    for t in range(500):
        h = np.tanh(X[t] + h @ W)
    found = texts(mg.draw(h.sum()), tmp_path)
    assert {"500 rounds; in the last, t = 499:", "h[t] = tanh(X[t] + h[t − 1] @ W)", "500 × 3"} <= set(found)


def test_a_huge_graph_says_what_was_folded(tmp_path):
    y = w = mg.parameter(0.3)
    for k in np.random.default_rng(0).integers(3, size=20_000):
        y = np.sin(y) if k == 0 else y + w if k == 1 else 0.9 * y
    found = texts(mg.draw(y), tmp_path)
    assert len(found) < 100 and "after 6,667 steps" in found


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_draw(seed, tmp_path):
    _, f, args = program(seed)
    x, v = map(mg.parameter, args)
    assert {"x", "v"} <= set(texts(mg.draw(f(x, v), theme="light"), tmp_path))


def test_any_name_shows_as_typed(tmp_path):
    total = np.stack([mg.parameter(1, name=name) for name in NAMES]).sum()
    assert set(NAMES) <= set(texts(mg.draw(total), tmp_path))


def test_a_small_graph_of_numbers_shows_every_gate():
    x = mg.parameter(0.5)
    y = x
    for _ in range(8):
        y = np.sin(y * x + 1)
    assert count_boxes(mg.draw(y)) == 1 + 24
    assert count_boxes(mg.draw(y, fold=True)) == 1 + 8


@pytest.mark.parametrize("sigmoid", [mg.sigmoid, lambda z: 1 / (1 + np.exp(-z))])
@pytest.mark.parametrize(("x", "w"), [(np.array([1.0, 2]), [0.3, -0.4]), (2.0, 0.3)])
def test_the_logistic_picture_has_the_textbooks_formulas(sigmoid, x, w, tmp_path):
    y, w, b = 1, mg.parameter(w), mg.parameter(0.1)
    z = (w @ x if w.ndim else w * x) + b
    a = sigmoid(z)
    L = -(y * np.log(a) + (1 - y) * np.log(1 - a))
    picture = " ".join(texts(mg.draw(L), tmp_path))
    assert "∂L/∂z = a − y" in picture and "∂L/∂w = (a − y)x" in picture


def geometry(drawing, tmp_path):
    """The picture's width and height, its smallest font, and the start and the end of each edge."""
    svg = ElementTree.parse(drawing.save(tmp_path / "graph.svg")).getroot()
    paths = [g.find("{*}path").get("d") for g in svg.iterfind(".//{*}g") if g.get("class") == "edge"]
    points = [np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", path), float) for path in paths]
    font = min(float(text.get("font-size")) for text in svg.iterfind(".//{*}text"))
    return *map(float, svg.get("viewBox").split()[2:]), font, np.array([path[-1] - path[0] for path in points])


@pytest.mark.parametrize("model", pictured.MODELS)
def test_a_model_is_legible_on_a_slide_and_no_arrow_runs_backward(model, tmp_path):
    drawing, names = pictured.MODELS[model]()
    width, height, font, moves = geometry(drawing, tmp_path)
    assert font * min(1920 / width, 1080 / height) >= 12
    assert np.all(moves[:, 0 if "rankdir=LR" in drawing.source else 1] > 0)
    assert all(name in str(drawing) for name in names)


@pytest.mark.parametrize("model", pictured.MODELS)
def test_every_symbol_is_the_users_or_is_defined(model):
    _, forward, backward, *notes = str(pictured.MODELS[model]()[0]).split("\n\n")
    defined = re.findall(r"(?:^|; |, )(\w+)(?:\[.*?\])?(?= =| is |   |,)", "\n".join([forward, *notes]), re.MULTILINE)
    known = {*defined, *pictured.WORDS, *dir(np), *dir(mg), "σ"}
    equations = re.sub(r"\de−?\d+|from|to|all|about|of|wires|direct|each|axis", "", backward.partition("\n")[2])
    for word in set(re.findall(r"[A-Za-zσ_][A-Za-z_0-9]*", equations)) - known:
        is_a_gradient = word[0] == "d" and word[1:] in known and "and so on" in notes[0]
        assert is_a_gradient or word.rstrip("0123456789") in known or set(word) <= known, word


def test_a_direction_is_one_unbroken_line(tmp_path):
    x = mg.parameter(1)
    y = np.sin(np.cos(np.exp(np.tanh(np.sqrt(np.log(np.abs(2 * x + 1)))))))
    (wide, low, *_), (narrow, high, *_) = (geometry(mg.draw(y, way), tmp_path) for way in ("right", "down"))
    assert wide > 6 * low and high > 2 * narrow
    with pytest.raises(ValueError, match="'right', 'down'"):
        mg.draw(y, "left")


def test_small_arrays_show_their_entries_and_a_range_says_so():
    W, v = mg.parameter([[1, 2], [3, 4]]), mg.parameter(np.arange(10))
    text = str(mg.draw(W.sum() + v.sum()))
    assert "[[1, 2], [3, 4]]" in text and "from 0 to 9" in text and "∂L/∂v: all 1" in text


@pytest.mark.parametrize("seed", range(20))
def test_a_printed_sum_is_true_as_printed(seed):
    rng = np.random.default_rng(seed)
    first = rng.normal() * 10.0 ** rng.integers(-6, 9) if seed else 1000.1
    second = first * (1 + 10.0 ** -rng.integers(8)) if seed else 1000
    x, c, d = map(mg.parameter, (1, first, second))
    terms, total = re.search(r"^∂L/∂x = (\S+ \+ \S+) = (\S+)", str(mg.draw(x * c - x * d)), re.MULTILINE).groups()
    g1, l1, g2, l2, total = (Decimal(n.replace("−", "-")) for n in re.findall(r"[−\d.e]+", f"{terms} {total}"))
    assert abs(g1 * l1 + g2 * l2 - total) <= Decimal(10) ** total.as_tuple().exponent / 2
    assert float(total) == pytest.approx(first - second, rel=1e-3)


def test_several_results_each_have_their_gradients():
    w = mg.parameter([1, 2])
    price, risk = w @ np.array([3, 5]), np.sum(w**2)
    for results, names in (((price, risk), ("price", "risk")), ({"p": price, "r": risk}, "pr")):
        text = str(mg.draw(results))
        assert f"∂{names[0]}/∂w = [3, 5]" in text and f"∂{names[1]}/∂w = [2, 4]" in text
    with pytest.raises(TypeError, match="takes tensors, not float"):
        mg.draw((price, 1.0))


def test_a_result_that_is_an_array_says_what_is_differentiated():
    x = mg.parameter([1, 2])
    y = x**2
    text = str(mg.draw(y))
    assert "∂Σy/∂x = [2, 4]" in text and "those of Σy, the sum of its entries" in text


def test_numpys_compound_functions_read_as_they_were_called():
    K, y = mg.parameter([[2, 1], [1, 3]]), np.array([1.0, 2])
    alpha = np.linalg.solve(K + np.eye(2), y)
    beta = np.linalg.solve(K, y)
    text = str(mg.draw(np.trace(K) + np.var(alpha, ddof=1) + beta.sum()))
    assert all(part in text for part in ("beta = solve(K, y)", "trace(K) + var(alpha, ddof=1)", "K + eye(2)"))


@pytest.mark.parametrize("encoding", ["cp1252", "cp949", "ascii"])
def test_it_prints_to_a_stream_that_lacks_our_signs(encoding):
    code = """
import minigrad as mg
a, b = mg.parameter(5, name="\\u03b1"), mg.parameter(3)
J = mg.sigmoid(a - b) ** 2
print(mg.draw(J), mg.formula(J, b, order=2), mg.gradcheck(lambda x: x**2, 3.0, analytic=lambda x: x))
"""
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONIOENCODING": encoding}, capture_output=True
    )
    assert done.returncode == 0 and b"dJ/db" in done.stdout and b"^2" in done.stdout


def test_a_loop_keeps_the_users_names():
    w, h, loss = mg.parameter(0.5), [0], 0
    for x in range(1, 13):
        h.append(np.tanh(w * h[-1] + x))
        loss += h[-1] ** 2
    loss /= 12
    text = str(mg.draw(loss))
    assert "loss = loss[12] / 12" in text and "][" not in text and "h[-1]" not in text and "12 rounds" in text


def test_calls_with_names_of_their_own_are_no_loop():
    def layer(w, x):
        return np.tanh(w * x)

    w, x = mg.parameter(0.5), 2.0
    h = layer(w, x)
    g = layer(w, h)
    o = layer(w, g)
    text = str(mg.draw(o))
    assert all(part in text for part in ("= wx", "= wh", "= wg", "o = tanh(")), text


def test_a_choice_that_the_picture_cannot_show_gets_a_note():
    z, w = mg.parameter(2), mg.parameter(2)
    assert "np.maximum has a gate" in str(mg.draw(3 * max(z, w)))
    text = str(mg.draw(3 * np.maximum(z, w)))
    assert "half of the gradient" in text and ">" not in text
