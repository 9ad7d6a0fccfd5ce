import numpy as np
import pytest
from helpers import assert_close, bce
from matplotlib.mathtext import MathTextParser
from programs import program
from scipy import sparse

import minigrad as mg


def data(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def check(found, loss, wrt, expression=None):
    assert expression in (None, found.expression)
    assert_close(eval(found.code, found.namespace), mg.gradients(loss, wrt), 1e-9)


def test_scalars():
    a, b, c = mg.parameter(5), mg.parameter(3), mg.parameter(2)
    J = 3 * (a + b * c)
    assert str(mg.formula(J, b)) == "dJ/db = 3 * c"
    assert str(mg.formula(a * a, b)) == "dL/db = 0"


@pytest.mark.parametrize("sigmoid", [mg.sigmoid, lambda z: 1 / (1 + np.exp(-z))])
def test_logistic_regression(sigmoid):
    x, w, b, y = data(3)[0], mg.parameter([0.1, 0.2, 0.3]), mg.parameter(0.5), mg.tensor(1.0)
    z = w @ x + b
    a = sigmoid(z)
    L = bce(a, y)
    check(mg.formula(L, z), L, z, "a - y")
    check(mg.formula(L, w), L, w, "(a - y) * x")
    assert mg.formula(L, w).steps == [
        "da = (1 - y) / (1 - a) - y / a",
        "dz = da * a * (1 - a) = a - y",
        "dw = dz * x = (a - y) * x",
    ]

    X, y = data((5, 3))[0], np.array([0, 1, 1, 0, 1])
    a = sigmoid(X @ w + b)
    L = np.mean(bce(a, y))
    check(mg.formula(L, w), L, w, "X.T @ (a - y) / m")
    check(mg.formula(L, b), L, b, "mean(a - y)")
    m = 5
    L = np.sum(bce(a, y)) / m
    check(mg.formula(L, w), L, w, "X.T @ (a - y) / 5")

    X, Y, w = X.T, y[None], mg.parameter(data((3, 1))[0])
    A = sigmoid(w.T @ X + b)
    L = np.mean(bce(A, Y))
    check(mg.formula(L, w), L, w, "X @ (A - Y).T / m")


@pytest.mark.parametrize("softmax", [mg.softmax, lambda Z: np.exp(Z) / np.exp(Z).sum(axis=1, keepdims=True)])
@pytest.mark.parametrize("total", [1, 2])
def test_softmax_regression(softmax, total):
    X, W, lam, Y = data((5, 4))[0], mg.parameter(data((4, 3))[0]), mg.tensor(0.1), total * np.eye(3)[[0, 1, 2, 2, 0]]
    P = softmax(X @ W)
    L = -np.mean(np.sum(Y * np.log(P), axis=1)) + 0.5 * lam * np.sum(W**2)
    found = mg.formula(L, W)
    check(found, L, W, "X.T @ (P - Y) / m + lam * W" if total == 1 else None)
    assert ("rows of Y sum to 1" in str(found)) == (total == 1)
    assert r"{X}^{\top}" in found.latex and r"\lambda" in found.latex


@pytest.mark.parametrize(
    ("loss", "expression"),
    [
        (lambda X, w, y: np.mean((X @ w - y) ** 2), "2 * X.T @ (X @ w - y) / m"),
        (lambda X, w, y: np.sum((y - X @ w) ** 2) / 2, "X.T @ (X @ w - y)"),
        (lambda X, w, y: np.mean(np.exp(X @ w) - y * (X @ w)), "X.T @ (exp(X @ w) - y) / m"),
        (lambda X, w, y: np.mean(mg.softplus(X @ w) - y * (X @ w)), "X.T @ (a - y) / m"),
        (lambda X, w, y: np.sum(np.log(w**2 + 1)), "2 * w / (w**2 + 1)"),
        (lambda X, w, y: np.sum((mg.matmul(sparse.csr_array(X), w) - y) ** 2), None),
    ],
)
def test_other_models(loss, expression):
    X, y, w = *data((5, 3), 5), mg.parameter([0.1, 0.2, 0.3])
    L = loss(X, w, y)
    check(mg.formula(L, w), L, w, expression)
    first_row = mg.formula(L, w).latex.removeprefix(r"\begin{aligned}").split(r"\\")[0]
    assert MathTextParser("path").parse(f"${first_row.replace('&', '')}$").width


def test_a_network_goes_through_named_steps():
    X, Y = data((5, 4), (5, 2))
    W1, W2 = map(mg.parameter, data((4, 3), (3, 2)))
    Z1 = X @ W1
    H = np.tanh(Z1)
    Z2 = H @ W2
    L = np.sum((Z2 - Y) ** 2)
    found = mg.formula(L, W1)
    check(found, L, W1, "X.T @ dZ1")
    assert "dZ1 = (dZ2 @ W2.T) * (1 - H**2)" in str(found) and "dZ2 = 2 * (Z2 - Y)" in str(found)


@pytest.mark.parametrize("seed", range(30))
def test_code_equals_autograd_on_random_graphs(seed):
    _, f, (x, v) = program(seed, length=4)
    x, v = mg.parameter(x), mg.parameter(v)
    L = f(x, v)
    for wrt in (x, v):
        check(mg.formula(L, wrt), L, wrt)


def test_a_large_graph_gives_plain_steps():
    y = x = mg.parameter(0.5)
    for _ in range(2000):
        y = np.sin(y) + 0.01 * x * y
    found = mg.formula(y, x)
    assert not found.simplified and len(found.steps) > 2000
    check(found, y, x)


def test_unselected_entries_stay_out_of_the_code():
    x = mg.parameter([-9, 4])
    with np.errstate(invalid="ignore"):
        L = np.where(x > 0, np.sqrt(x), 3 * x).sum()
        check(mg.formula(L, x), L, x)


@pytest.mark.parametrize("name", ["__import__('os')", "np", "lambda", "w:0", "손실", r"\nabla$", "m"])
def test_a_name_stays_text(name):
    w = mg.parameter([1, 2], name=name)
    L = np.mean(np.sin(w))
    found = mg.formula(L, w)
    check(found, L, w)
    assert f"cos({name})" in str(found) and r"\nabla" not in found.latex


def test_a_mask_is_a_comparison_even_if_it_equals_the_labels():
    X, y, w = np.array([[2, 1], [-1, 0], [3, 1], [-2, 1]]), np.array([1.0, 0, 1, 0]), mg.parameter([1, 0.1])
    z = X @ w
    L = np.sum(np.where(z > 0, z, 0) - y)
    check(mg.formula(L, w), L, w, "X.T @ (z > 0)")


def test_a_determinant():
    S = mg.parameter(data((3, 3))[0])
    L = np.log(np.linalg.det(S) ** 2)
    check(mg.formula(L, S), L, S, "2 * inv(S).T")


def test_an_index_is_not_mistaken_for_floats_of_the_same_value():
    P, z = mg.parameter([[1.0, 2], [3, 4]]), np.array([0.0, 1])
    found = mg.formula(np.sum(P[[1, 0]] ** 2), P)
    assert np.array_equal(eval(found.code, found.namespace), 2 * P.data) and z.any()
