"""Each decision that is taken from a value becomes a condition of the compiled case."""

import random
import warnings

import numpy as np
import pytest
from helpers import assert_close, compiled_calls

import minigrad as mg

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value|divide by zero) encountered")


@pytest.fixture(params=["numpy", "numba"])
def jit(request):
    return lambda f: mg.jit(f, request.param)


def root(a):
    x = a
    while abs(x * x - a) > 1e-12 * a:
        x = (x + a / x) / 2
    return x


def likelihood(omega):
    if omega <= 0:
        return 1e10
    return np.log(omega)


@pytest.mark.parametrize(
    ("f", "points", "slope"),
    [
        (lambda x: x * 2 if x > 0 else x**3, [1.0, -2.0, 3.0, -1.0], lambda x: 2 if x > 0 else 3 * x * x),
        (root, [2.0, 900.0, 3.0, 1.0, 50.0, 2.5, 800.0], lambda a: 0.5 / a**0.5 if a != 1 else 1),
        (likelihood, [2.0, -1.0, 0.0, 4.0], lambda x: 1 / x if x > 0 else 0),
        (lambda x: max(x, 1.0) * [1, 2, 3][int(x)], [0.5, 1.5, 2.5, 1.2], lambda x: (x > 1) * (int(x) + 1)),
        (lambda x: x * x if x.item() > 1 and not np.isnan(x) else -x, [2.0, 0.0], lambda x: 2 * x if x > 1 else -1),
    ],
)
def test_each_path_is_compiled_once(f, points, slope, jit):
    compiled = jit(mg.value_and_grad(f))
    with compiled_calls() as calls:
        for _ in range(3):
            for x in points:
                assert_close(compiled(x), [mg.value_and_grad(f)(x)[0], slope(x)], 1e-6)
    assert calls.traces <= len(points)


def test_a_branch_on_a_large_array(jit):
    compiled = jit(lambda x: x if np.tanh(x).sum() > 0 else -x)
    with compiled_calls():
        assert [compiled(np.full(50_000, v))[0] for v in (-1.0, 2.0, -3.0)] == [1, 2, 3]


def test_a_step_that_takes_another_branch_commits_once(jit):
    w, dropout = mg.parameter(np.zeros(2)), [mg.nn.Dropout(seed=0) for _ in range(2)]
    twin = mg.parameter(np.zeros(2))

    def make(w, dropout):
        optimizer = mg.optim.SGD([w], 0.1, momentum=0.5)

        def step(x):
            loss = np.sum(dropout(w - x) ** 2)
            loss.backward()
            if loss < 9:
                optimizer.step()
            optimizer.zero_grad()

        return step

    steps = jit(make(w, dropout[0])), make(twin, dropout[1])
    with compiled_calls():
        for x in np.random.default_rng(0).normal(size=(30, 2)):
            for step in steps:
                step(x)
    assert_close(w.data, twin.data)


def test_conditions_that_keep_failing_end_the_tracing(jit):
    def f(x):
        return sum(v if v > 0 else -2 * v for v in x)

    compiled, points = jit(f), np.random.default_rng(0).normal(size=(100, 12))
    with compiled_calls() as calls, pytest.warns(RuntimeWarning, match="keep changing") as caught:
        assert_close([compiled(x) for x in points], [f(x) for x in points])
    assert calls.traces <= 20 and len(caught) == 1 and not compiled._cases[True]


def test_a_call_far_from_the_traced_one(jit):
    share = jit(mg.value_and_grad(lambda a, b: np.exp(a) / (np.exp(a) + np.exp(b))))
    is_positive = jit(lambda a, b: np.log(np.exp(a) + b) > 0)
    with compiled_calls():
        assert_close([share(0.0, 1.0)[0], share(709.0, 710.0)[0]], [1 / (1 + np.e)] * 2)
        assert is_positive(mg.tensor(2.0), 1.0) and is_positive(mg.tensor(2.0), -1.0)


def test_an_underflow_that_a_maximum_would_hide(jit):
    f = jit(mg.value_and_grad(lambda x: np.maximum(np.log(np.exp(x) * x * x), -2000)))
    assert_close([f(-1.0)[0], f(-1000.0)[0]], [-1, -1000 + np.log(1e6)])


def test_a_number_that_later_becomes_one(jit):
    f = jit(mg.value_and_grad(lambda x, c: np.log(c - np.exp(x))))
    assert_close([f(-1.0, 2.0)[0], f(-1e-14, 1.0)[0]], [np.log(2 - np.exp(-1)), np.log(1e-14)])


def test_rounding_does_not_tip_a_remainder(jit):
    assert jit(lambda a: (a / 49) % 1)(49.0) == 0


def test_infinite_distances_on_the_diagonal(jit):
    def energy(P):
        r = np.sqrt(np.sum((P[:, None] - P) ** 2, -1))
        np.fill_diagonal(r, np.inf)
        return np.sum(r**-6)

    compiled = jit(mg.value_and_grad(energy))
    with compiled_calls() as calls:
        for P in np.random.default_rng(0).normal(size=(3, 5, 3)):
            assert_close(compiled(P)[1], mg.grad(energy)(P))
    assert calls.traces == 1


def test_a_call_that_is_made_again_says_so(jit):
    f = jit(mg.grad(lambda x: ((np.array([[1, 2], [np.nan, 1]]) @ x) ** 2)[0]))
    with pytest.warns(RuntimeWarning, match="jit ran a call eagerly"):
        assert f(np.ones(2)).tolist() == [6, 12]


FORMS = [
    "np.exp({})", "np.log(np.exp({}) + np.exp({}))", "({} * {})", "({} / (1 + np.exp({})))", "mg.sigmoid({})",
    "({} - {})", "np.log(mg.sigmoid({}))", "np.tanh({})", "np.log(np.exp({}) * np.exp({}))", "({} if a > b else {})",
    "np.maximum({}, {})", "(np.exp({}) / (np.exp(a) + np.exp(b)))", "np.log(1 - mg.sigmoid({}))", "np.sqrt(np.exp({}))",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(60))
def test_generated_functions_at_ordinary_and_extreme_points(seed):
    rng = random.Random(seed)

    def expression(depth):
        if not depth:
            return rng.choice(["a", "b", "-a", "(b / 2)"])
        form = rng.choice(FORMS)
        return form.format(*[expression(rng.randrange(depth)) for _ in range(form.count("{}"))])

    source = expression(3)
    both = mg.value_and_grad(eval(f"lambda a, b: {source}", {"np": np, "mg": mg}), (0, 1))
    compiled = mg.jit(both, ["numpy", "numba"][seed % 2])
    for _ in range(12):
        point = [rng.choice([1, 1, 40, 400, 720, 2000]) * rng.uniform(-1, 1) for _ in range(2)]
        with warnings.catch_warnings(action="ignore"):
            (value, slopes), (expected, expected_slopes) = compiled(*point), both(*point)
        size = np.nan_to_num(np.abs([expected, *expected_slopes]).max())
        np.testing.assert_allclose(value, expected, 1e-9, 1e-13 if "log" in source else 1e-190)
        np.testing.assert_allclose(slopes, expected_slopes, 1e-7, 1e-11 * max(size, 1))
