"""Generated expressions against mpmath, and the programs whose numbers leave the floating-point range."""

import operator
import random
import warnings

import mpmath
import numpy as np
import pytest
import scipy.special as sp
from helpers import assert_close

import minigrad as mg
from minigrad.core.node import clock

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value|divide by zero) encountered")
mpmath.mp.dps = 800

POINTS = [0.3, 1.7, 4.0, 25.0, 40.0, 130.0, 300.0, 500.0, 720.0, 800.0, 1500.0]
BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def draw(rng, depth):
    """An expression in x and y, as nested tuples. Its exponentials are of sums, products and constants."""
    if depth == 0:
        return rng.choice(["x", "y", "x", "y", 1, 2, 0.5, -3])
    kind = rng.choice(["exp", "exp", "exp", "log", "square", "+", "+", "-", "*", "*", "/", "/"])
    if kind == "exp":
        return "exp", rng.choice(["x", "y", ("*", -1, "x"), ("-", "x", "y"), ("*", 0.5, "y"), draw(rng, 1)])
    if kind in BINARY:
        return kind, draw(rng, depth - 1), draw(rng, rng.randrange(depth))
    return kind, draw(rng, depth - 1)


def evaluate(expression, library, x, y):
    if not isinstance(expression, tuple):
        return {"x": x, "y": y}.get(expression, x * 0 + expression if library is mpmath else expression)
    kind, *operands = expression
    values = [evaluate(operand, library, x, y) for operand in operands]
    if kind in BINARY:
        return BINARY[kind](*[np.float64(v) if type(v) in (int, float) else v for v in values])
    return values[0] ** 2 if kind == "square" else getattr(library, kind)(values[0])


def with_errors(expression, x, y):
    """The exact value and gradient, and bounds on what rounding each op by one part could do to them."""
    zero = mpmath.matrix(2, 1)
    if not isinstance(expression, tuple):
        slope = mpmath.matrix([expression == "x", expression == "y"]) * 1
        return mpmath.mpf({"x": x, "y": y}.get(expression, expression)), slope, 0, zero
    kind, *operands = expression
    parts = [with_errors(operand, x, y) for operand in operands]
    u, v = parts[0][0], parts[-1][0]
    if kind == "log" and u <= 0 or kind == "/" and v == 0 or kind == "exp" and abs(u) > 1e5:
        raise ArithmeticError
    value, slopes = {
        "+": lambda: (u + v, [1, 1]),
        "-": lambda: (u - v, [1, -1]),
        "*": lambda: (u * v, [v, u]),
        "/": lambda: (u / v, [1 / v, -u / v**2]),
        "square": lambda: (u * u, [2 * u]),
        "exp": lambda: (mpmath.exp(u), [mpmath.exp(u)]),
        "log": lambda: (mpmath.log(u), [1 / u]),
    }[kind]()
    error = abs(value) + sum(abs(slope) * part[2] for slope, part in zip(slopes, parts))
    doubt = 1 + sum(part[2] / abs(part[0]) if part[0] else 0 for part in parts) + error / abs(value or 1)
    gradient = sum((slope * part[1] for slope, part in zip(slopes, parts)), zero)
    sizes = [abs(slope) * (part[3] + doubt * part[1].apply(abs)) for slope, part in zip(slopes, parts)]
    return value, gradient, error, sum(sizes, zero)


def is_ordinary(number):
    return 1e-200 < abs(number) < 1e200


def check_expression(seed, run=lambda f: f):
    """The number of comparisons that were made."""
    rng = random.Random(seed)
    expression = draw(rng, rng.randint(2, 4))
    both = run(mg.value_and_grad(lambda x, y: x * 0 + evaluate(expression, np, x, y), (0, 1)))
    compared = 0
    for _ in range(4):
        x, y = (rng.choice(POINTS) * rng.choice([1, -1]) * rng.uniform(0.95, 1) for _ in range(2))
        try:
            with mpmath.workdps(60):
                value, gradient, error, gradient_error = with_errors(expression, x, y)
        except ArithmeticError:
            continue
        if not is_ordinary(value) or error > 1e5 * abs(value):
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found, slopes = both(x, y)
            with mg.no_grad():
                constant = float(mg.tensor(evaluate(expression, np, mg.parameter(x), mg.parameter(y))))
        case = seed, expression, x, y
        assert abs(found - value) <= 2e-12 * error and abs(constant - value) <= 2e-12 * error, case
        if all(size < 1e200 for size in gradient_error):
            for slope, exact, size in zip(slopes, gradient, gradient_error):
                assert abs(float(slope) - exact) <= 2e-12 * size + 1e-200, case
        compared += 1
    return compared


@pytest.mark.parametrize("start", range(0, 1000, 100))
def test_generated_expressions_equal_mpmath(start):
    assert sum(check_expression(seed) for seed in range(start, start + 100)) > 100


@pytest.mark.filterwarnings("ignore:jit runs")
def test_compiled_expressions_are_right_at_other_points_than_they_were_traced_at():
    assert sum(check_expression(seed, lambda f: mg.jit(f, "numpy")) for seed in range(100)) > 100


def test_a_healthy_result_is_numpys_to_the_last_bit():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=50), [800, -800])
    for f in (
        lambda x: np.log((1 - np.exp(x)) ** 2),
        lambda x: np.log(3 * np.exp(x) + np.exp(2 * x)),
        lambda x: np.exp(x) * np.exp(-x / 2) / (2 + np.exp(x / 2)),
        lambda x: np.log(np.cosh(x)),
    ):
        assert f(mg.parameter(x)).numpy()[:50].tolist() == f(x[:50]).tolist()


def normalised_filter(p, steps):
    belief, total = np.ones(3) / 3, 0
    for t in range(steps):
        belief = belief * np.exp(-((p - np.sin(t)) ** 2))
        evidence = belief.sum()
        total, belief = total + np.log(evidence), belief / evidence
    return total


def plain_filter(p, steps):
    belief = np.ones(3) / 3
    for t in range(steps):
        belief = (belief @ np.eye(3)) * np.exp(-((p - np.sin(t)) ** 2))
        total = np.log(belief.sum())
    return total


def filter_in_a_table(p, steps):
    table = mg.tensor(np.zeros((steps + 1, 3)))
    table[0] = 1 / 3
    for t in range(steps):
        table[t + 1] = table[t] * np.exp(-((p - np.sin(t)) ** 2))
    return np.log(table[steps].sum())


@pytest.mark.parametrize("likelihood", [normalised_filter, plain_filter, filter_in_a_table])
@pytest.mark.parametrize("steps", [60, 300])
def test_a_filter_is_right_and_its_graph_is_linear(likelihood, steps):
    p = np.array([4.0, 4.1, -4.2])
    errors = p - np.sin(np.arange(steps))[:, None]
    logs = -(errors**2).sum(0)
    before = clock()
    value, slope = mg.value_and_grad(likelihood)(p, steps)
    assert clock() - before < 200 * steps
    assert value == pytest.approx(sp.logsumexp(logs) - np.log(3), rel=1e-12)
    np.testing.assert_allclose(slope, sp.softmax(logs) * -2 * errors.sum(0), rtol=1e-8, atol=1e-9)
    if likelihood is not filter_in_a_table:
        with mg.no_grad():
            assert likelihood(mg.parameter(p), steps).item() == pytest.approx(value, rel=1e-12)


def test_a_long_recurrence_under_a_logarithm():
    def likelihood(p):
        omega, h, total = np.exp(p), 1.0, 0.0
        for _ in range(2000):
            h = omega + 0.9 * h + 0.1
            total = total + np.log(h)
        return total

    assert mg.grad(likelihood)(-1.0) == pytest.approx(likelihood(-1 + 1e-30j).imag * 1e30, rel=1e-10)


def exact(f, x):
    return float(f(mpmath.mpf(x))), float(mpmath.diff(f, x))


SCALAR = [
    (lambda m, x: m.log((1 - m.exp(x)) ** 2), [0.5, 1e-12, 800]),
    (lambda m, x: x * m.exp(x) / (1 + m.exp(x)), [800, -300]),
    (lambda m, x: m.exp(-x) / (1 + m.exp(-x)) ** 2, [-300, -600, 300]),
    (lambda m, x: m.log(1 - m.tanh(x) ** 2), [0.5, 8, 15, 30, -30, 800]),
    (lambda m, x: m.log((1 - m.tanh(x)) * (1 + m.tanh(x))), [15, -30]),
    (lambda m, x: m.log(m.cosh(x)) + m.log(m.sinh(x) ** 2), [800, -800]),
    (lambda m, x: m.log(m.expm1(x)), [800]),
    (lambda m, x: x * m.sinh(x) / m.cosh(x), [800]),
    (lambda m, x: m.sqrt(m.exp(x)), [800, -800]),
    (lambda m, x: x**200 * m.exp(-x), [800]),
    (lambda m, x: 1e300 * m.exp(x), [-800]),
    (lambda m, x: m.log1p(3 * m.exp(x)), [800]),
    (lambda m, x: m.log10(3 * m.exp(x)), [-800]),
    (lambda m, x: m.log(x * x * x), [1e-200, 1e200]),
    (lambda m, x: m.log(1 - (1 - m.exp(x)) * (1 - m.exp(2 * x))), [-50]),
    (lambda m, x: m.log(1 / (1 + m.exp(-x - 1)) - 1 / (1 + m.exp(-x))), [45, -800]),
    (lambda m, x: x + m.exp(-m.exp(x)), [800]),
    (lambda m, x: m.log(1 - m.exp(2 * x) / (m.exp(2 * x) + m.exp(x))), [33, 37, 800]),
    (lambda m, x: m.log(1 - 1 / (1 + 10**x)), [-20]),
    (lambda m, x: m.log(1 + m.tanh(x)), [-20, -400]),
    (lambda m, x: x * (1 - m.tanh(x) ** 2) * m.cosh(x) ** 2, [20]),
]


@pytest.mark.non_finite
@pytest.mark.parametrize(("f", "points"), SCALAR)
def test_range_and_cancellation(f, points, run):
    for x in points:
        step = mpmath.mpf(x) * mpmath.mpf(10) ** -100
        value, ahead = (f(mpmath, mpmath.mpf(x) + k * step) for k in (0, 1))
        found = run(mg.value_and_grad(lambda x: f(np, x)))(float(x))
        np.testing.assert_allclose(found, [float(value), float((ahead - value) / step)], rtol=1e-10)


A = np.array([[2.0, 1], [1, 3]])


@pytest.mark.parametrize(
    ("f", "x", "value", "slope"),
    [
        (lambda x: np.log(np.uint8([200]) * np.exp(x)).sum(), 0, np.log(200), 1),
        (lambda x: np.log(np.uint8([200]) * np.exp(x)).sum(), -800, np.log(200) - 800, 1),
        (lambda x: 2 * np.exp(x) / (1 + np.exp(x)), 800, 2, 0),
        (lambda z: np.log(mg.softmax(z) @ [0, 1]), [900, 0], -900, [-1, 1]),
        (lambda z: np.log(1 - mg.softmax(z)[0]), [900, 0], -900, [-1, 1]),
        (lambda z: np.log(mg.softmax(z[None]) @ np.eye(2)).sum(), [900, 0], -900, [-1, 1]),
        (lambda p: np.log(np.prod(p)), [0.1] * 400, 400 * np.log(0.1), [10] * 400),
        (lambda p: np.log(np.cumprod(p))[-1], [-0.1] * 400, 400 * np.log(0.1), [-10] * 400),
        (lambda s: np.log(np.linalg.det(s * A)), 1e-200, np.log(5) - 400 * np.log(10), 2e200),
        (lambda x: np.log(x[0] * np.exp(x[1]) + np.exp(x[2])), [0, -800, -801], -801, [np.e, 0, 1]),
        (lambda x: (np.exp(x) / np.max(np.exp(x))).sum(), [800, 801], 1 + 1 / np.e, [1 / np.e, -1 / np.e]),
        (lambda x: np.log(-np.minimum(-np.exp(x[0]), -np.exp(x[1]))), [-800, -800], -800, [0.5, 0.5]),
        (lambda x: np.log(np.clip(1 - mg.sigmoid(x), 1e-300, 1)), 40, -40, -1),
        (lambda x: np.log(np.var(np.exp(x + np.log([1, 3])))), -800, -1600, 2),
        (lambda x: np.log(sp.erfc(x)), 40, *exact(lambda x: mpmath.log(mpmath.erfc(x)), 40)),
    ],
)
def test_through_products_and_determinants(f, x, value, slope, run):
    found = run(mg.value_and_grad(f))(np.array(x, float))
    np.testing.assert_allclose(found[0], value, rtol=1e-12)
    np.testing.assert_allclose(found[1], slope, rtol=1e-12, atol=1e-15)


def test_a_zero_or_an_infinity_of_unknown_size_gives_no_number():
    x = mg.parameter([800.0, -800])
    assert np.isnan((np.exp(x) / np.arcsinh(np.exp(x))).numpy()[0])
    assert np.isnan((np.arcsinh(np.exp(x)) / np.exp(x)).numpy()).all()


def test_forward_mode_through_a_confident_softmax():
    def f(z):
        return np.log(1 - np.sum(mg.softmax(z) * [1, 0, 0]))

    assert mg.jvp(f, np.array([40.0, 0, 0]), np.array([1.0, 0, 0]))[1] == pytest.approx(-1)


def test_a_compiled_root_notices_a_later_underflow():
    mean = mg.jit(lambda p: np.prod(p) ** (1 / 400), "numpy")
    assert [mean(mg.tensor(np.full(400, p))).item() for p in (1, 0.1)] == pytest.approx([1, 0.1])


def test_a_product_over_a_large_table_that_was_written_to():
    def f(p):
        table = mg.tensor(np.full(400, 0.1))
        table[0] = p
        return np.log(np.prod(table))

    assert mg.value_and_grad(f)(0.1) == pytest.approx((400 * np.log(0.1), 10))


def test_a_root_whose_weight_is_zero_is_no_norm():
    def f(p):
        return np.sqrt(p[0] * p[1] ** 2)

    assert mg.grad(f)([2.0, 0]).tolist() == [0, 0]
    with pytest.warns(mg.NonFiniteWarning):
        assert mg.grad(f)([0.0, 2])[0] == np.inf


def test_a_table_of_constants():
    with mg.no_grad():
        table = mg.tensor(np.ones(20))
        for i in range(1, 20):
            table[i] = table[i - 1] * mg.tensor(1e-80)
        assert np.log(table[-1]).item() == pytest.approx(-19 * 80 * np.log(10))


@pytest.mark.parametrize("f", [np.cosh, lambda x: np.exp(x) + np.exp(2 * x), lambda x: 1 - np.tanh(x) ** 2])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_formula_reads_the_same_in_trouble_and_still_evaluates(f, dtype):
    texts = []
    for point in (2, 800):
        x = mg.parameter(dtype(point))
        L = np.log(f(x))
        found = mg.formula(L, x)
        texts.append(str(found))
        assert eval(found.code, found.namespace) == pytest.approx(mg.gradients(L, x), rel=1e-5)
        assert "sign" not in mg.draw(L).source
    assert texts[0] == texts[1]


def test_second_derivatives_and_float32():
    def f(x):
        return np.log(2 * np.exp(x[0]) + 2 * np.exp(x[1]))

    np.testing.assert_allclose(mg.hessian(f)([900, 900]), [[0.25, -0.25], [-0.25, 0.25]], rtol=1e-12)
    value, slope = mg.value_and_grad(f)(np.float32([-200, -200]))
    assert value.dtype == slope.dtype == np.float32
    np.testing.assert_allclose([value, *slope], [np.log(4) - 200, 0.5, 0.5], rtol=1e-6)


def test_a_gradient_is_not_taken_around_an_argument_or_lost_to_no_grad():
    x = mg.parameter(-300.0)
    assert mg.grad(np.log)(2 * np.exp(x)).item() == pytest.approx(np.exp(300) / 2)
    tiny = 2 * np.exp(3 * x)
    with mg.no_grad():
        assert not np.log(tiny).requires_grad
    assert mg.gradients(np.log(tiny), x) == pytest.approx(3)


@pytest.mark.parametrize("total", [lambda t: mg.logsumexp(t, 0), lambda t: np.logaddexp(t[0], t[1])])
def test_a_forbidden_transition(total, run):
    transitions = np.array([[0, -np.inf], [0, 0]])

    def likelihood(emissions):
        belief = np.array([0, -np.inf])
        for emission in emissions:
            belief = total(belief[:, None] + transitions) + emission
        return total(belief)

    value, slope = run(mg.value_and_grad(likelihood))(np.ones((3, 2)))
    assert value == 3 and slope.tolist() == [[1, 0]] * 3


@pytest.mark.parametrize(
    "distances",
    [
        lambda d: np.sqrt(np.sum(d**2, -1)),
        lambda d: (d * d).sum(-1) ** 0.5,
        lambda d: np.sqrt(np.square(d[..., 0]) + d[..., 1] ** 2),
        lambda d: np.sqrt(2 * np.mean(d**2, -1)),
        lambda d: np.sqrt(np.einsum("ijk,ijk->ij", d, d)),
        lambda d: np.sqrt(np.maximum(np.sum(d * (d + 0), -1), 0)),
        lambda d: np.sqrt(sum(d[..., k] ** 2 for k in range(2))),
    ],
)
def test_the_root_of_a_sum_of_squares_is_a_norm(distances, run):
    P = np.array([[0.0, 0], [3, 4], [3, 0]])
    slope = run(mg.grad(lambda P: distances(P[:, None] - P).sum()))(P)
    np.testing.assert_allclose(slope, [[-3.2, -1.6], [1.2, 3.6], [2, -2]])


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: mg.relu(z) - z * y + np.log1p(np.exp(-abs(z))),
        lambda z, y: np.clip(z, 0, None) - z * y + np.log(1 + np.exp(-abs(z))),
        lambda z, y: np.maximum(z, 0) - z * y + np.log1p(np.exp(-abs(z))),
        lambda z, y: np.log1p(np.exp(-abs(z))) - z * y + z.clip(min=0),
        lambda z, y: -(z * y - mg.relu(z) - np.log1p(np.exp(-abs(z)))),
        lambda z, y: (1 - y) * z + (np.log1p(np.exp(-abs(z))) + mg.relu(-z)),
    ],
)
def test_two_kinks_that_cancel(loss, run):
    z, y = np.array([0, 0, 2.0]), np.array([0, 1, 1])
    np.testing.assert_allclose(run(mg.grad(lambda z: loss(z, y).sum()))(z), sp.expit(z) - y)
    assert mg.grad(mg.relu)(0.0) == 0


def test_a_huge_exponential_lifts_a_product_that_underflowed():
    f = mg.jit(lambda x, t: x**2 * np.exp(t), "numpy")
    with mg.no_grad():
        f(mg.tensor(1.0), mg.tensor(1.0))
        assert f(mg.tensor(1e-200), mg.tensor(698.0)).item() == pytest.approx(np.exp(698 - 400 * np.log(10)), 1e-11, 0)


@pytest.mark.parametrize("norm", [np.linalg.norm, lambda p: np.sqrt(np.sum(p**2))])
def test_a_scaled_norm_squared_has_its_curvature_at_zero(norm):
    assert_close(mg.hessian(lambda p: np.exp(-((norm(p) / 2) ** 2)))(np.zeros(2)), -np.eye(2) / 2)
    assert_close(mg.hessian(lambda p: (3 * norm(p) / 2) ** 2)(np.zeros(2)), 4.5 * np.eye(2))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_weight_under_a_root_has_an_infinite_slope_at_zero():
    slope = mg.jit(mg.grad(lambda w, d: np.sqrt(w * d**2)), "numpy")
    assert slope(4.0, 3.0) == 0.75 and slope(0.0, 3.0) == np.inf


def test_a_marked_tensor_can_be_compared_as_a_whole():
    assert np.allclose(np.tanh(mg.parameter([1.0])), np.tanh(1)) and not np.array_equal(np.exp(mg.tensor([0.0])), [2])


@pytest.mark.parametrize("shift", [-800, 800])
@pytest.mark.parametrize("total", [lambda v, w: np.sum(v * w), lambda v, w: v @ w, lambda v, w: 2 * np.mean(v * w)])
def test_a_weighted_mean_of_zeros_has_the_weights_as_its_gradient(total, shift):
    def mean(v, s):
        return total(v, np.exp(s)) / np.sum(np.exp(s))

    assert_close(mg.grad(mean)([0, 0], mg.parameter([shift, shift + 1])).numpy(), sp.softmax([0, 1]))


@pytest.mark.parametrize(("cdf", "x"), [(sp.ndtr, 39.0), (mg.sigmoid, 750.0), (mg.sigmoid, 40.0)])
def test_an_interval_has_the_same_probability_in_both_tails(cdf, x):
    both = mg.value_and_grad(lambda x: np.log(cdf(1 - x) - cdf(-1 - x)))
    (lower, falling), (upper, rising) = both(x), both(-x)
    assert np.isfinite(lower) and upper == pytest.approx(lower, 1e-12) and rising == pytest.approx(-falling, 1e-9)


def test_an_unsigned_offset_of_a_diagonal():
    assert_close(mg.grad(lambda A: np.trace(A, np.uint8(1)))(np.ones((3, 3))), np.eye(3, k=1))
    assert_close(mg.grad(lambda v: np.diag(v, np.uint8(1)).sum())([1, 2]), [1, 1])
