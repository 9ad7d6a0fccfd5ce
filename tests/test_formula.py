import re

import numpy as np
import pytest
import scipy.sparse
from helpers import assert_close, bce
from matplotlib.mathtext import MathTextParser
from programs import program
from samples import SAMPLES
from scipy import linalg, sparse, special

import minigrad as mg
from minigrad.explain.formula import request


def data(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def check(found, loss, wrt, expression=None):
    assert expression in (None, found.expression)
    assert_close(eval(found.code, found.namespace), mg.gradients(loss, wrt), 1e-9)


def assert_only_public_functions(found):
    """Each is NumPy's, SciPy's or minigrad's own, or else the formula says what it is."""
    text = f"{found}\n{found.steps}"
    known = {
        *dir(np),
        *dir(np.linalg),
        *dir(special),
        *dir(linalg),
        *mg.__all__,
        "range",
        "item",
        "set",
        "sliding_window_view",
        "null_space",
    }
    assert [name for name in re.findall(r"(\w+)\(", text) if name not in known and f"{name} " not in text] == []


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
    check(mg.formula(L, w), L, w, "X.T @ (a - y) / m")
    check(mg.formula(L := np.sum(bce(a, y)) / 5, w), L, w, "X.T @ (a - y) / 5")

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
    y = x = mg.parameter([0.5, 0.1])
    for k in np.random.default_rng(0).integers(3, size=2000):
        y = np.sin(y) if k == 0 else y + 0.01 * x * y if k == 1 else np.tanh(y[::-1])
    found = mg.formula(L := y.sum(), x)
    assert not found.simplified and len(found.steps) > 2000
    assert_only_public_functions(found)
    check(found, L, x)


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


@pytest.mark.filterwarnings("ignore::minigrad.BroadcastWarning")
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.text)
def test_every_op_has_a_formula_in_public_functions(sample, monkeypatch):
    monkeypatch.setattr(request, "MAX_SECONDS", 0.5)
    x, *others = map(mg.parameter, sample.arrays())
    L = np.sum(np.sin(sample.function()(x, *others)))
    if L.requires_grad:
        found = mg.formula(L, x)
        assert_only_public_functions(found)
        np.testing.assert_allclose(eval(found.code, found.namespace), mg.gradients(L, x), 1e-7, 1e-9)
    else:
        with pytest.raises(RuntimeError, match="constant"):
            mg.formula(L, x)


@pytest.mark.parametrize("seed", range(12))
def test_jacobians_and_hessians_equal_autograds_on_random_graphs(seed):
    _, f, (x, v) = program(seed, length=2)
    wrt = mg.parameter(v)
    found = mg.formula(f(mg.tensor(x), wrt), wrt, order=2)
    assert_close(eval(found.code, found.namespace), mg.hessian(f, 1)(x, v), 1e-9)
    found = mg.formula(np.tanh(f(mg.tensor(x), wrt) * wrt), wrt)
    assert_close(eval(found.code, found.namespace), mg.jacobian(lambda v: np.tanh(f(x, v) * v))(v), 1e-9)


def test_jacobians():
    W, z = data((4, 3))[0], mg.parameter(data(3)[0])
    s = mg.softmax(z)
    assert str(mg.formula(s, z)) == "ds/dz = diag(s) - outer(s, s)"
    h = np.tanh(W @ z)
    assert mg.formula(h, z).expression == "diag(1 - h**2) @ W"
    found = mg.formula(np.stack([z[0] * z[1], np.sin(z[2])]), z)
    assert found.expression == "array([[z[1], z[0], 0], [0, 0, cos(z[2])]])" and "bmatrix" in found.latex
    found = mg.formula(np.cumsum(z) ** 2, z)
    assert_close(eval(found.code, found.namespace), 2 * np.cumsum(z.data)[:, None] * np.tri(3))


def test_the_hessian_of_the_logistic_loss_makes_no_diagonal_matrix():
    X, w = data((200_000, 3))[0], mg.parameter([0.1, 0.2, 0.3])
    y = X[:, 0] > 0
    a = mg.sigmoid(X @ w)
    L = -np.sum(y * np.log(a) + (1 - y) * np.log(1 - a))
    found = mg.formula(L, w, order=2)
    assert str(found) == "d²L/dw² = X.T @ diag(a * (1 - a)) @ X"
    assert_close(eval(found.code, found.namespace), (X.T * (a.data * (1 - a.data))) @ X, 1e-7)


def by_var(x, gamma, beta, eps):
    mu = x.mean(axis=0)
    std = np.sqrt(x.var(axis=0) + eps)
    xhat = (x - mu) / std
    return gamma * xhat + beta


def gate_by_gate(x, gamma, beta, eps):
    N = len(x)
    mu = 1.0 / N * np.sum(x, axis=0)
    xmu = x - mu
    var = 1.0 / N * np.sum(xmu**2, axis=0)
    std = (var + eps) ** 0.5
    xhat = xmu / std
    return gamma * xhat + beta


@pytest.mark.parametrize("normalise", [by_var, gate_by_gate])
def test_the_backward_pass_of_batch_normalisation(normalise):
    x, gamma, beta = map(mg.parameter, data((6, 3), 3, 3))
    out, dout = normalise(x, gamma, beta, 1e-5), np.cos(np.arange(18.0)).reshape(6, 3)
    found = mg.formula(out, x, grad=dout)
    assert str(found) == "dL/dx = gamma * (dout - mean(dout, axis=0) - xhat * mean(dout * xhat, axis=0)) / std"
    check(found, np.sum(out * dout), x)


@pytest.mark.parametrize("how", [{"order": 3}, {"order": 2}, {"grad": np.ones(2)}])
def test_a_request_that_makes_no_sense(how):
    x = mg.parameter([1, 2, 3])
    with pytest.raises(ValueError, match="order is 1|one number|shape"):
        mg.formula(x**2, x, **how)


def test_a_symmetric_covariance_is_stated():
    root, x, mu = *data((3, 3), 3), mg.parameter([1, 2, 3])
    Sigma = root @ root.T
    for L in (-0.5 * (x - mu) @ np.linalg.inv(Sigma) @ (x - mu), -0.5 * (x - mu) @ np.linalg.solve(Sigma, x - mu)):
        assert str(mg.formula(L, mu)) == "dL/dmu = solve(Sigma, x - mu)\n  using that Sigma is symmetric"
    assert "symmetric" not in str(mg.formula(np.sum(np.sin(Sigma * mu)), mu))


def test_indexing_gives_one_hot_and_indicator_symbols():
    U, v, o = mg.parameter(data((5, 3))[0]), mg.parameter([1, 2, 3]), 2
    yhat = mg.softmax(U @ v)
    L = -np.log(yhat[o])
    assert str(mg.formula(L, v)) == "dL/dv = U.T @ (yhat - e_o)\n  where e_o is the one-hot form of o"

    X, y, n = data((6, 5))[0], np.array([0, 2, 1, 1, 0, 2]), 6
    scores = X @ U
    e = np.exp(scores - scores.max(axis=1, keepdims=True))
    p = e / e.sum(axis=1, keepdims=True)
    L = -np.sum(np.log(p[np.arange(n), y])) / n
    assert str(mg.formula(L, U)) == "dL/dU = X.T @ (p - Y) / n\n  where Y is the one-hot form of y"

    margins = np.maximum(0, scores - scores[np.arange(n), y][:, None] + 1)
    margins[np.arange(n), y] = 0
    found = mg.formula(L := np.sum(margins) / n, U)
    check(found, L, U, "X.T @ (M - diag(sum(M, axis=1)) @ Y) / n")
    assert "where M = scores + 1 - scores[arange(n), y][:, None] > 0" in str(found)


def test_probit():
    X, y, w = data((6, 3))[0], np.array([0, 1, 1, 0, 1, 0]), mg.parameter([0.1, 0.2, 0.3])
    z = X @ w
    L = -np.sum(y * np.log(special.ndtr(z)) + (1 - y) * np.log(1 - special.ndtr(z)))
    found = mg.formula(L, w)
    check(found, L, w, "X.T @ ((Φ(z) - y) * φ(z) / (Φ(z) * (1 - Φ(z))))")
    assert "φ is the standard normal density" in str(found) and r"\Phi" in found.latex


@pytest.mark.parametrize("T", [4, 300])
def test_a_loop_is_a_recurrence(T):
    xs, W, U = data((T, 2))[0], *map(mg.parameter, data((3, 3), (3, 2)))
    h, L = np.zeros(3), 0
    for t in range(T):
        z = W @ h / 2 + U @ xs[t]
        h = np.tanh(z)
        L = L + np.sum(h**2)
    found = mg.formula(L, U)
    check(found, L, U, f"sum(outer(dz[t], xs[t]) for t in range({T}))")
    assert f"dz[t] = dh[t] * (1 - h[t]**2), for t = 0 to {T - 1}" in str(found) and len(found.steps) == 4
    check(mg.formula(L, W), L, W, f"sum(outer(dz[t], h[t - 1]) for t in range({T})) / 2")


def test_a_loop_over_samples_is_a_sum():
    X, Y, w, J = data((5, 3))[0], np.array([0, 1, 1, 0, 1]), mg.parameter([0.1, 0.2, 0.3]), 0
    for x, y in zip(X, Y):
        a = mg.sigmoid(w @ x)
        J -= y * np.log(a) + (1 - y) * np.log(1 - a)
    found = mg.formula(J, w)
    check(found, J, w, "sum((a[t] - y[t]) * x[t] for t in range(5))")
    assert r"\sum_{t=0}^{4}" in found.latex


def test_the_steps_render_as_latex():
    x = mg.parameter(0.5)
    u = x**2
    steps = mg.formula(np.sin(u), x).steps
    assert r"\frac{\partial L}{\partial u} &= \cos \left(u\right) \\" in steps._repr_latex_()


def test_the_hessian_of_a_sparse_regression():
    X, w = scipy.sparse.random(6, 3, density=0.6, format="csr", random_state=0), mg.parameter([0.1, 0.2, 0.3])
    found = mg.formula(np.sum(np.exp(mg.matmul(X, w))), w, order=2)
    dense = X.toarray()
    assert found.expression == "X.T @ diag(exp(X @ w)) @ X"
    assert np.allclose(eval(found.code, found.namespace), dense.T @ np.diag(np.exp(dense @ w.data)) @ dense)


def test_a_filter_with_several_states():
    q, mean, P, total = mg.parameter(0.5), 0.0, 1.0, 0.0
    for y in np.random.default_rng(0).normal(size=8):
        P = P + q
        S = P + 1
        K, v = P / S, y - mean
        total += np.log(S) + v**2 / S
        mean, P = mean + K * v, (1 - K) * P
    found = mg.formula(total, q)
    assert np.isclose(eval(found.code, found.namespace), mg.gradients(total, q))
    assert "dmean[t] = dmean[t + 1] - dv[t + 1], for t" in str(found)
