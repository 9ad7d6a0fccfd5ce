"""Finite mathematics gives finite numbers, held to a relative error against mpmath."""

import warnings

import mpmath
import numpy as np
import pytest
import scipy.special as sp
from helpers import assert_close, bce

import minigrad as mg

pytestmark = pytest.mark.filterwarnings("ignore:(overflow encountered in exp|invalid value encountered in (sqrt|log))")
mpmath.mp.dps = 800


def exact_sigmoid(z):
    return 1 / (1 + mpmath.exp(-mpmath.mpf(z)))


def orders(f, x, run):
    """The value, the gradient and the Hessian."""
    return *run(mg.value_and_grad(f))(x), run(mg.hessian(f))(x)


def assert_each_close(actual, expected, rtol=1e-12):
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.squeeze(a), np.array(e, float), rtol=rtol)


SIGMOIDS = {
    "mg": mg.sigmoid,
    "scipy": sp.expit,
    "typed": lambda z: 1 / (1 + np.exp(-z)),
    "swapped": lambda z: 1.0 / (mg.exp(-z) + 1.0),
    "times -1": lambda z: np.reciprocal(1 + np.exp(-1 * z)),
    "power": lambda z: (1 + np.exp(-z)) ** -1,
    "e to the": lambda z: 1 / (1 + np.e**-z),
    "odds": lambda z: np.exp(z) / (1 + np.exp(z)),
    "moved": lambda z: mg.sigmoid(z).reshape(1, 1).T[0],
}


@pytest.mark.parametrize("sigmoid", SIGMOIDS.values(), ids=SIGMOIDS)
def test_cross_entropy_of_a_confident_prediction(sigmoid, run):
    def loss(z, y):
        return bce(sigmoid(z), y).sum()

    first, second = run(mg.value_and_grad(loss)), run(mg.hessian(loss))
    cases = [(40, 0, "d"), (40, 1, "d"), (800, 0, "d"), (-800, 1, "d"), (0.3, 1, "d"), (17, 1, "f")]
    for z, y, dtype in cases:
        a, args = exact_sigmoid(z), (np.array([z], dtype), np.array([y], dtype))
        expected = [-mpmath.log(a if y else 1 - a), a - y, a * (1 - a)]
        assert_each_close([*first(*args), second(*args)], expected, 1e-12 if dtype == "d" else 1e-5)
        with mg.no_grad():
            assert loss(*map(mg.parameter, args)).item() == pytest.approx(float(expected[0]), rel=1e-5, abs=0)


@pytest.mark.parametrize(
    "log_complement",
    [
        lambda a: np.log1p(-a),
        lambda a: np.log(-a + 1),
        lambda a: np.log(np.ones_like(a) - a),
        lambda a: np.log((1 - a)[0]),
        lambda a: np.log2(1.0 - a) * np.log(2),
        lambda a: np.log(np.where([False], a, 1 - a)),
        lambda a: np.log(0 * a + 1 * (1 - a)),
        lambda a: np.log(np.stack([1 - a, a]))[0],
    ],
)
def test_spellings_of_one_minus_a_probability(log_complement, run):
    result = run(mg.value_and_grad(lambda z: log_complement(mg.sigmoid(z)).sum()))(np.array([800.0]))
    assert_each_close(result, [-800, -1])


def typed_softmax(z):
    e = np.exp(z)
    return e / e.sum(axis=1, keepdims=True)


SOFTMAXES = [
    mg.softmax,
    typed_softmax,
    lambda z: typed_softmax(z - z.max(axis=1, keepdims=True)),
    lambda z: typed_softmax(z - np.max(z)),
    lambda z: np.exp(z) / np.sum(np.exp(z), axis=1)[:, None],
]


@pytest.mark.parametrize("softmax", SOFTMAXES)
@pytest.mark.parametrize("pick", [lambda P: np.sum([[0, 1]] * np.log(P)), lambda P: np.log(P[[0], [1]]).sum()])
def test_softmax_cross_entropy(softmax, pick, run):
    for gap in (1000, -40):
        p = exact_sigmoid(gap)
        expected = [-mpmath.log(1 - p), [p, -p], p * (1 - p) * np.array([[1, -1], [-1, 1]])]
        value, gradient, hessian = orders(lambda z: -pick(softmax(z)), np.array([[gap, 0.0]]), run)
        assert_each_close([value, gradient, hessian], expected)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.log(1 + np.exp(x)), 800, [800, 1, 0]),
        (
            lambda x: np.log(np.sum(np.exp(x))),
            [1000, 1000],
            [1000 + np.log(2), [0.5, 0.5], [[0.25, -0.25], [-0.25, 0.25]]],
        ),
        (lambda x: np.log(np.mean(np.exp(x))), [-1000, -1000], [-1000, [0.5, 0.5], [[0.25, -0.25], [-0.25, 0.25]]]),
        (lambda x: np.log(np.exp(-(x**2) / 2) / 2), 100, [-5000 - np.log(2), -100, -1]),
        (lambda x: np.exp(x) / (np.exp(x) + np.exp(x + np.log(3))), 800, [0.25, 0, 0]),
        (lambda x: np.where(x > 0, np.sqrt(x), 3 * x).sum(), [-9, 4], [-25, [3, 0.25], [[0, 0], [0, -1 / 32]]]),
        (lambda x: np.log(x)[1], [0, 2], [np.log(2), [0, 0.5], [[0, 0], [0, -0.25]]]),
        (lambda x: np.sqrt(mg.relu(x)), -1, [0, 0, 0]),
        (lambda x: ((np.array([[1, 2], [np.nan, 1]]) @ x) ** 2)[0], [1, 1], [9, [6, 12], [[2, 4], [4, 8]]]),
        (lambda x: np.linalg.norm(x) ** 2, [0, 0], [0, [0, 0], [[2, 0], [0, 2]]]),
        (np.prod, [2, 0, 5], [0, [0, 10, 0], [[0, 5, 0], [5, 0, 2], [0, 2, 0]]]),
        (lambda x: x**0, 0, [1, 0, 0]),
        (mg.softplus, 0, [np.log(2), 0.5, 0.25]),
        (lambda x: np.logaddexp(0, x), 0, [np.log(2), 0.5, 0.25]),
        (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), 0, [np.log(2), 0.5, 0.25]),
        (lambda x: mg.relu(x) + np.log(1 + np.exp(-abs(x))), 0, [np.log(2), 0.5, 0.25]),
        (lambda P: -np.sum([0, 1] * np.log(P)), [0, 1], [0, [0, -1], [[0, 0], [0, 1]]]),
        (lambda P: -np.log(P) @ [0, 1], [0, 1], [0, [0, -1], [[0, 0], [0, 1]]]),
    ],
)
@pytest.mark.non_finite
def test_value_and_two_derivatives(f, x, expected, run):
    for actual, wanted in zip(orders(f, np.array(x, float), run), expected):
        np.testing.assert_allclose(actual, wanted, rtol=1e-12, atol=1e-300 if np.any(wanted) else 1e-13)


def test_slopes_in_the_tails(run):
    a, t = exact_sigmoid(40), mpmath.tanh(20)
    assert_each_close(orders(mg.sigmoid, 40.0, run), [a, a * (1 - a), a * (1 - a) * (1 - 2 * a)])
    assert_each_close(orders(np.tanh, 20.0, run), [t, 1 - t**2, -2 * t * (1 - t**2)])
    assert_each_close(orders(np.tanh, 800.0, run), [1, 0, 0])


def test_probit_in_the_tail(run):
    tail = mpmath.ncdf(-50)
    result = run(mg.value_and_grad(lambda z: np.log(1 - sp.ndtr(z))))(50.0)
    assert_each_close(result, [mpmath.log(tail), -mpmath.npdf(50) / tail])


def test_zeros_and_ties(run):
    assert run(mg.grad(np.std))(np.array([0.1, 0.1, 0.1])).tolist() == [0, 0, 0]
    assert run(mg.grad(lambda x: np.cumprod(x).sum()))(np.array([2.0, 0, 3, 0])).tolist() == [1, 8, 0, 0]
    assert run(mg.grad(mg.grad(mg.grad(mg.grad(lambda x: 1 / (1 + x**2))))))(0.0) == 24
    assert_close(run(mg.grad(lambda a: np.linalg.eigh(a)[0].sum()))(np.eye(3)), np.eye(3))
    assert_close(mg.grad(np.linalg.det)(np.diag([0.0, 1, 2, 3, 1, 1, 1, 1])), np.diag([6.0, 0, 0, 0, 0, 0, 0, 0]))


@pytest.mark.parametrize("n", [1, 5000])
def test_the_likelihood_as_typed(n, run):
    rng = np.random.default_rng(0)
    z, y = np.append(40, rng.normal(size=n - 1)), np.append(0, rng.integers(2, size=n - 1))

    def loss(z):
        a = mg.sigmoid(z)
        return -np.log(np.prod(a**y * (1 - a) ** (1 - y)))

    assert_each_close(run(mg.value_and_grad(loss))(z), [np.sum(np.logaddexp(0, z) - y * z), sp.expit(z) - y])


def test_a_likelihood_multiplied_up_in_a_loop():
    z, likelihood = mg.parameter(np.zeros(3000)), 1
    for a in mg.sigmoid(z):
        likelihood = likelihood * a
    loss = -np.log(likelihood)
    loss.backward()
    assert_each_close([loss.item(), z.grad], [3000 * np.log(2), np.full(3000, -0.5)])


def test_intermediates_follow_the_graph_as_written():
    z = mg.parameter([0.5, -1])
    e = np.exp(-z)
    a = 1 / (1 + e)
    y = np.array([1, 0])
    loss = bce(a, y).sum()
    loss.backward()
    p = sp.expit(z.data)
    assert_close(a.grad, -y / p + (1 - y) / (1 - p))
    assert_close(e.grad, a.grad * -(p**2))
    assert_close(z.grad, p - y)


def test_no_gradient_leaks_out_of_no_grad():
    z = mg.parameter(1.0)
    with mg.no_grad():
        a = mg.sigmoid(z)
    assert not np.log(a).requires_grad


@pytest.mark.non_finite
def test_a_computed_zero_times_infinity_is_reported(run):
    def f(x):
        root = np.sqrt(x)
        return (root**2).sum()

    x = mg.parameter([1, 0])
    root = np.sqrt(x)
    with pytest.warns(mg.NonFiniteWarning, match=r"root = sqrt\(x\) at index 1") as caught:
        (root**2).sum().backward()
    assert np.isnan(x.grad[1]) and caught[0].filename == __file__
    with pytest.warns(mg.NonFiniteWarning, match="sqrt"):
        run(mg.grad(f))(np.zeros(1))


def test_a_non_finite_loss_names_its_first_op():
    x = mg.parameter([[1, -1]])
    logs = np.log(x)
    with pytest.warns(mg.NonFiniteWarning, match=r"logs = log\(x\) is nan at index \(0, 1\)"):
        np.tanh(logs).sum().backward()


SQUARE = np.array([[1.0, 2, 4], [3, 1, 2], [5, 9, 1]])


@pytest.mark.parametrize(
    ("slip", "mend"),
    [
        (lambda Z: Z - Z.max(axis=1), "keepdims"),
        (lambda Z: np.exp(Z) / np.exp(Z).sum(axis=-1), "keepdims"),
        (lambda Z: Z - np.log(np.sum(np.exp(Z), 1)), "keepdims"),
        (lambda Z: mg.sigmoid(Z @ np.ones((3, 1))) - np.ones(3), "ravel"),
        (lambda Z: np.ones((3, 1)) * np.log(mg.sigmoid(Z @ np.ones(3))), "ravel"),
        (lambda Z: Z @ np.ones(3) - np.ones(3)[:, None], "ravel"),
    ],
)
def test_shape_slips_warn_at_the_users_line(slip, mend):
    with pytest.warns(mg.BroadcastWarning, match=mend) as caught:
        result = slip(mg.parameter(SQUARE))
    assert caught[0].filename == __file__
    assert_close(result.numpy(), slip(SQUARE))


@pytest.mark.parametrize(
    "correct",
    [
        lambda Z: Z + Z[0],
        lambda Z: Z - Z.mean(axis=0),
        lambda Z: Z[0][:, None] - Z[0],
        lambda Z: Z[0].reshape(-1, 1) - Z[0],
        lambda Z: (Z**2).sum(1, keepdims=True) + (Z**2).sum(1),
        lambda Z: np.outer(Z[0], Z[1]),
        lambda Z: np.cov(Z),
        lambda Z: (Z**2).sum(1, keepdims=True) - 2 * Z @ Z.T + (Z**2).sum(1),
        lambda Z: SQUARE[0][:, None] - Z[0],
        lambda Z: Z / Z.sum(1)[:, None] / Z.sum(1),
        lambda Z: Z.T - Z.max(axis=1),
    ],
)
def test_correct_broadcasting_is_quiet(correct):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_close(correct(mg.parameter(SQUARE)).numpy(), correct(SQUARE))
        assert mg.hessian(lambda Z: (correct(Z) ** 2).sum())(SQUARE).shape == (3, 3, 3, 3)


def test_running_sums_and_complements_of_a_softmax(run):
    z = np.array([800.0, 0])
    assert_each_close(run(mg.value_and_grad(lambda x: np.log1p(-np.exp(-x))))(50.0), [-np.exp(-50), np.exp(-50)])
    assert_each_close(run(mg.value_and_grad(lambda z: np.log(np.cumsum(np.exp(z))).sum()))(z), [1600, [2, 0]])
    assert_each_close(run(mg.value_and_grad(lambda z: -np.log(1 - mg.softmax(z / 16)[0])))(z), [50, [1 / 16, -1 / 16]])


def test_missing_data_is_masked_out(run):
    y = np.array([1, np.nan, 3])
    both = run(mg.value_and_grad(lambda w: np.sum(np.where(np.isnan(y), 0, (w - y) ** 2 + np.sqrt(w * y)))))
    assert_each_close(both(3.0), [7 + np.sqrt(3), 4.5 + 0.5 / np.sqrt(3)])
