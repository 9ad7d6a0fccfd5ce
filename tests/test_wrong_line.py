"""The checker finds the first wrong step of a hand-written backward pass, and passes nothing unchecked."""

import random
import runpy

import numpy as np
import pytest
from planting import HOMEWORK, faults, planted

import minigrad as mg

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SAMPLE = 45  # At least so many faults of each homework, evenly spread. Set it to 100 for all of them.


def checked(homework):
    return mg.gradcheck(homework["loss"], *homework["ARGS"], analytic=homework["backward"])


def with_fault(name, old, new, folder):
    """The homework with one change, and the number of that line."""
    path = next(path for path in HOMEWORK if path.stem == name)
    ((line, text),) = [(i, text) for i, text in enumerate(path.read_text().splitlines(), 1) if old in text]
    return planted(path, folder, line, text.replace(old, new)), line


@pytest.mark.parametrize("path", HOMEWORK, ids=lambda path: path.stem)
def test_planted_faults(path, tmp_path):
    report = checked(planted(path, tmp_path))
    assert report and report.line is None and report.name is None
    found = []
    every = list(faults(path))
    for line, text in every[:: max(len(every) // SAMPLE, 1)]:
        try:
            report = checked(planted(path, tmp_path, line, text))
        except ValueError:
            found.append(False)
            continue
        assert report.line in (line, None), f"{text}\n{report}"
        found += [] if report else [report.line == line]  # A few changes, such as A1 > 0 for Z1 > 0, are no faults.
    assert len(found) > 40 and np.mean(found) >= 0.9


def test_the_report_leads_with_the_line(tmp_path):
    homework, line = with_fault("deep_network", "1 - A2**2", "1 - Z2**2", tmp_path)
    report = checked(homework)
    assert (report.name, report.line) == ("dZ2", line) and "dZ2 = dA2 * (1 - Z2**2)" in report._repr_html_()
    assert str(report).splitlines()[:4] == [
        f"homework_0.py, line {line}:   dZ2 = dA2 * (1 - Z2**2)",
        "dA2 is right, and dZ2 is the first value that is not. It should be",
        "                          dZ2 = dA2 * (1 - A2**2)",
        "dW2, db2, dW1 and db1 are wrong because of it.",
    ]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("deep_network", "dA1 = dA1 * D1", "dA1 = dA1"),
        ("deep_network", "dA1 = np.dot(W2.T, dZ2)", "dA1 = np.dot(W2, dZ2)"),
        ("deep_network", "dA2 = np.dot(W3.T, dZ3)", "dA2 = np.dot(W3, dZ3)"),
        ("deep_network", "+ lambd / m * W2", "+ lambd * W2"),
        ("recurrent_network", "dWhh += np.outer", "dWhh = np.outer"),
        ("recurrent_network", "np.outer(dhraw, hs[t - 1])", "np.outer(dhraw, hs[t])"),
        ("recurrent_network", "Why.T @ dy + dhnext", "Why.T @ dy"),
        ("layers_in_a_loop", "slope = 1 - out**2", "slope = out * (1 - out)"),
    ],
)
def test_it_says_what_the_line_should_be(name, old, new, tmp_path):
    homework, line = with_fault(name, old, new, tmp_path)
    report = checked(homework)
    assert not report and report.line == line and old in str(report).splitlines()[2], report


def test_the_users_code_and_data_are_as_they_were(tmp_path):
    homework, _ = with_fault("layers_in_a_loop", "delta = probs.copy()", "delta = 2 * probs", tmp_path)
    code, X = homework["backward"].__code__, homework["X"].copy()
    assert checked(homework).name == "delta"
    assert homework["backward"].__code__ is code and np.array_equal(homework["X"], X)


def test_where_two_lines_would_mend_it_neither_is_blamed():
    def by_hand(x):
        inner = 3 * np.cos(x) + x
        outer = inner * 7
        return outer / 21 * -1 + x / 3 * 0 + (np.cos(x) + x / 3) * 3 - x / 1.5

    report = mg.gradcheck(lambda x: np.sum(np.sin(x) ** 5), [0.3, 0.5], analytic=by_hand)
    assert not report and report.line is None and report.name is None and "No one line can be blamed" in str(report)


def test_an_error_that_no_edit_mends_is_raised():
    with pytest.raises(KeyError, match="missing"):
        mg.gradcheck(np.sum, [1.0, 2], analytic=lambda x: {}["missing"])


def test_a_function_that_cannot_be_traced_still_gets_its_line():
    def by_hand(x):
        slope = 3 * x
        return slope

    report = mg.gradcheck(lambda x: sum(float(entry) ** 2 for entry in x), [1.0, 2], analytic=by_hand)
    assert report.name == "slope"


generator = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [lambda: np.random.rand(5), lambda: generator.random(5), lambda: np.array([random.random() for _ in range(5)])],
)
@pytest.mark.parametrize("seed", range(5))
def test_draws_are_held_fixed(draw, seed):
    np.random.seed(seed), random.seed(seed)
    w = np.arange(1.0, 6)

    def loss(w):
        return np.sum((w * (draw() < 0.5)) ** 2)

    assert not mg.gradcheck(loss, w, analytic=-2 * w)
    report = mg.gradcheck(loss, w, analytic=lambda w: 2 * w * (draw() < 0.5))
    assert report and "held fixed" in str(report)
    assert np.random.rand() == np.random.RandomState(seed).rand()


def test_a_model_with_dropout():
    model, X = mg.nn.Sequential(mg.nn.Linear(3, 8, seed=0), mg.nn.Dropout(0.5)), np.ones((4, 3))
    assert mg.gradcheck(lambda model: np.sum(model(X) ** 2), model)
    zeros = {name: np.zeros(p.shape) for name, p in model.named_parameters()}
    assert not mg.gradcheck(lambda model: np.sum(model(X) ** 2), model, analytic=zeros)


@pytest.mark.parametrize("keep", [0.5, 0.9])
def test_draws_that_cannot_be_held_fail_with_the_reason(keep):
    seeds = iter(range(10**6))
    report = mg.gradcheck(
        lambda w: np.sum((w * (np.random.default_rng(next(seeds)).random(5) < keep)) ** 2),
        np.ones(5),
        analytic=np.zeros(5),
    )
    assert not report and "different values at the same point" in str(report)


@pytest.mark.parametrize(("extra", "passes"), [("dZ2", True), ("dZ2 / m", True), ("2 * dZ2", False)])
def test_all_that_analytic_returns_is_checked_or_listed(extra, passes, tmp_path):
    homework, line = with_fault(
        "deep_network", '"db1": db1}', f'"db1": db1, "dZ2": {extra}, "dA1": dA1, "dQ": dA2}}', tmp_path
    )
    report = checked(homework)
    assert bool(report) == passes and report.unchecked == ["dQ"] and "Not checked" in str(report)
    assert [check.name for check in report.checks if not check.ok] == ([] if passes else ["dZ2"])
    assert (report.name, report.line) == ((None, None) if passes else ("dZ2", line))


def test_a_gradient_for_another_argument_or_for_none_is_not_passed_over():
    def f(parameters, X):
        return np.sum(X @ parameters["W"])

    W, X = np.ones((3, 2)), np.ones((4, 3))
    assert not mg.gradcheck(f, {"W": W}, X, analytic={"dW": 4 * W, "dX": X})
    for given in ((3.0, None), 3.0, {"da": 3.0}):
        assert "gave no gradient for it: b." in str(mg.gradcheck(lambda a, b: a * b, 2.0, 3.0, analytic=given))
    with pytest.raises(ValueError, match="None as the gradient for b"):
        mg.gradcheck(lambda a, b: a * b, 2.0, 3.0, analytic={"da": 3.0, "db": None})
    with pytest.raises(ValueError, match="0 gradients"):
        mg.gradcheck(lambda a, b: a * b, 2.0, 3.0, analytic=())


BOTH_AT_ONCE = """
import numpy as np
rng = np.random.default_rng(0)
xs, U, W = rng.normal(size=(4, 3)), rng.normal(size=(3, 3)), rng.normal(size=(3, 3))
def slope(dh, h):
    return dh * (1 - h**2)
def net(U, W):
    h, cache, loss = np.zeros(3), [], 0
    for t in range(4):
        before, h = h, np.tanh(xs[t].dot(U) + h.dot(W))
        cache.append((before, h))
        loss += np.sum(h**2)
    dU, dW, later = np.zeros((3, 3)), np.zeros((3, 3)), np.zeros(3)
    for t in reversed(range(4)):
        before, h = cache[t]
        dh = 2 * h + later
        dz = slope(dh, h)
        dU += np.outer(xs[t], dz)
        dW += np.outer(before, dz)
        later = W.dot(dz)
    return loss, (dU, dW)
"""


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("reversed(range(4))", "range(4)"),
        ("reversed(range(4))", "reversed(range(3))"),
        ("before, h = cache[t]", "h, before = cache[t]"),
        ("return dh * (1 - h**2)", "return dh"),
        ("np.outer(before, dz)", "np.outer(before, dh)"),
        ("W.dot(dz)", "W.T.dot(dz)"),
    ],
)
def test_one_function_for_the_loss_and_its_gradients(right, wrong, tmp_path):
    def report_for(text, name):
        (tmp_path / name).write_text(text)
        found = runpy.run_path(str(tmp_path / name))
        net = found["net"]
        return mg.gradcheck(lambda U, W: net(U, W)[0], found["U"], found["W"], analytic=lambda U, W: net(U, W)[1])

    sound = report_for(BOTH_AT_ONCE, "right.py")
    assert sound and sound.checks[0].autograd is not None
    line = next(i for i, text in enumerate(BOTH_AT_ONCE.splitlines(), 1) if right in text)
    assert report_for(BOTH_AT_ONCE.replace(right, wrong), "wrong.py").line == line


def test_a_write_that_another_name_sees_is_no_false_failure():
    def f(x):
        total = np.zeros(2)
        alias = total
        total += x**2
        return np.sum(alias) + np.sum(x)

    report = mg.gradcheck(f, np.array([1.0, 2.0]), analytic=lambda x: 2 * x + 1)
    assert report and "cannot be traced" in str(report)


def test_a_dead_layer_is_pointed_out():
    report = mg.gradcheck(lambda w: np.sum(np.maximum(w, 0)), -np.ones(3), analytic=lambda w: 5.0 * (w > 0))
    assert "gives only zeros here" in str(report)
