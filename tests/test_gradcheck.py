import math

import numpy as np
import pytest
from helpers import bce
from scipy.special import expit, softmax

import minigrad as mg

rng = np.random.default_rng(0)
X, y, w, b = rng.normal(size=(20, 3)), rng.integers(2, size=20), rng.normal(size=3), 0.2
Y, W = np.eye(3)[rng.integers(3, size=20)], rng.normal(size=(3, 3))
a, P = expit(X @ w + b), softmax(X @ W, axis=1)
dw, db, dW = X.T @ (a - y) / 20, np.mean(a - y), X.T @ (P - Y) / 20


def logistic(w, b):
    return np.mean(bce(mg.sigmoid(X @ w + b), y))


def cross_entropy(W, epsilon=0):
    P = mg.softmax(X @ W)
    return -np.sum(Y * np.log(P + epsilon if epsilon else P)) / 20


@pytest.mark.parametrize(
    ("f", "args", "analytic", "words"),
    [
        (logistic, (w, b), (-dw, db), ["w: the sign is flipped"]),
        (logistic, (w, b), (dw, 20 * db), ["b: it is too large by a factor of 20", "a sum for a mean"]),
        (logistic, (w, b), (dw / 2, db), ["too small by a factor of 2"]),
        (cross_entropy, (W,), dW.T, ["transposed"]),
        (lambda W: np.sum(np.sin(W)), (X,), np.cos(X).T, ["transposed"]),
        (logistic, (w, b), (X * (a - y)[:, None] / 20, db), ["shapes differ", "axis 0 was not summed"]),
        (logistic, (w, b), (dw, (a - y) / 20), ["shapes differ", "axis 0 was not summed"]),
        (logistic, (w, b), (dw[:, None], db), ["shapes differ"]),
        (
            lambda W: cross_entropy(W) + 0.05 * np.sum(W**2),
            (W,),
            dW,
            ["multiple of the parameter (0.1", "penalty term is missing"],
        ),
        (logistic, (w, b), (X.T @ (a * (1 - a)) / 20, db), ["wrong", "X.T @ (a - y) / m"]),
        (
            lambda W: cross_entropy(W, 1e-12),
            (40 * W,),
            X.T @ (softmax(X @ W * 40, axis=1) - Y) / 20,
            ["epsilon", "not needed"],
        ),
        (lambda w: 1 + 1e-6 * np.sum(w), (w,), np.zeros(3), ["wrong"]),
    ],
)
def test_a_mistake_is_named(f, args, analytic, words):
    report = mg.gradcheck(f, *args, analytic=analytic)
    assert not report
    assert all(word in repr(report) for word in words), report


@pytest.mark.parametrize(("scale", "dtype"), [(1, np.float32), (1e6, float), (1e-6, float)])
@pytest.mark.parametrize("scaled", ["X", "w", "both ways"])
def test_a_right_gradient_passes_at_any_scale(scale, dtype, scaled):
    data = X * (1 if scaled == "w" else scale), w * {"X": 1, "w": scale, "both ways": 1 / scale}[scaled]

    def analytic(w, X):
        return X.T @ (expit(X @ w) - y) / 20

    report = mg.gradcheck(
        lambda w, X: np.mean(bce(mg.sigmoid(X @ w), y)), *[d.astype(dtype) for d in data[::-1]], analytic=analytic
    )
    assert report and "kink" not in str(report), report
    assert not mg.gradcheck(lambda w: np.sum(np.sin(w)), data[1], analytic=1.001 * np.cos(data[1]))


def test_a_kink():
    report = mg.gradcheck(lambda x: mg.relu(x).sum(), [0.0, 1, -1], analytic=lambda x: x > 0)
    assert report and "autograd and analytic agree; finite differences are unreliable" in str(report)


def test_a_zero_gradient_passes():
    best = np.linalg.lstsq(X, y)[0]
    assert mg.gradcheck(lambda w: np.sum((X @ w - y) ** 2), best, analytic=lambda w: 2 * (X.T @ X @ w - X.T @ y))


def test_a_function_that_cannot_be_traced():
    def f(x):
        return math.exp(x[0]) * x[1]

    assert mg.gradcheck(f, [1, 2], analytic=[2 * math.e, math.e])
    assert "sign is flipped" in str(mg.gradcheck(f, [1, 2], analytic=[-2 * math.e, -math.e]))
    with pytest.raises(TypeError, match="analytic="):
        mg.gradcheck(f, [1, 2])


def test_a_primitive():
    assert mg.gradcheck(mg.primitive(np.sin, lambda g, out, x: g * np.cos(x)), w)
    report = mg.gradcheck(mg.primitive(np.cos, lambda g, out, x: g * np.sin(x)), w)
    assert "autograd disagrees with finite differences: the sign is flipped" in str(report)


def test_dicts_and_integers():
    report = mg.gradcheck(lambda p: logistic(p["w"], p["<b>"]), {"w": w, "<b>": b}, analytic={"<b>": -db, "dw": dw})
    assert [check.ok for check in report.checks] == [True, False]
    assert "p[&#x27;&lt;b&gt;&#x27;]" in report._repr_html_()
    assert mg.gradcheck(lambda a, b, c: 3 * (a + b * c), 5, 3, 2, analytic=lambda a, b, c: (3, 3 * c, 3 * b))


def test_a_million_parameters_take_few_calls():
    calls, x = [], np.random.default_rng(1).normal(size=1_000_000)
    wrong = np.cos(x)
    wrong[12345] += 0.01
    assert mg.gradcheck(lambda x: calls.append(1) or np.sum(np.sin(x)), x, analytic=np.cos)
    assert len(calls) < 200
    assert not mg.gradcheck(lambda x: np.sum(np.sin(x)), x, analytic=wrong)


def test_a_model_is_checked_through_its_parameters():
    model = mg.nn.Linear(3, 3, seed=0, dtype=np.float32)
    before = model.weight.numpy()
    for arg in (model, model.parameters()):
        report = mg.gradcheck(lambda _: mg.nn.cross_entropy(model(X), Y), arg)
        assert report and np.allclose(report.checks[0].numeric, X.T @ (softmax(X @ before, axis=1) - Y) / 20)
    assert model.weight.numpy().tobytes() == before.tobytes() and model.weight.grad is None
    assert "does not use this argument" in str(mg.gradcheck(lambda _: model(X).sum(), W))


def test_gradients_find_their_arguments_by_shape_or_name():
    def f(X, w, b):
        w -= 0
        return np.mean(bce(expit(X @ w + b), y))

    assert mg.gradcheck(f, X, w, b, analytic=(dw, db)) and mg.gradcheck(f, X, w, b, analytic={"dw": dw, "db": db})


def test_a_scale_is_named_beside_a_penalty():
    report = mg.gradcheck(lambda W: cross_entropy(W) + 0.05 * np.sum(W**2), W, analytic=20 * dW + 0.1 * W)
    assert "a sum for a mean" in str(report)


def test_coarse_arithmetic_and_small_kinks():
    assert mg.gradcheck(lambda w: np.sum(np.tanh(w.astype(np.float32))), w, analytic=1 - np.tanh(w) ** 2)
    assert not mg.gradcheck(lambda w: np.sum(w**2), w, analytic=np.float16(3 * w))
    assert mg.gradcheck(lambda b: np.maximum(0, b) + 100 * b, 0.0, analytic=100.0)
