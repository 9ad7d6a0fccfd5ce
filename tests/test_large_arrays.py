"""The quicker ways for large arrays and short axes, against NumPy's values and a complex step."""

import os
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
import scipy.special as sp
from helpers import assert_close, bce
from threadpoolctl import threadpool_limits

import minigrad as mg
from minigrad.ops.threads import for_each

pytestmark = pytest.mark.filterwarnings("ignore::minigrad.BroadcastWarning")

STEPS = [
    lambda a, b: a + b,
    lambda a, b: b - a,
    lambda a, b: a * b,
    lambda a, b: a / (2 + b**2),
    lambda a, b: np.tanh(a) - a,
    lambda a, b: -np.exp(-(a**2)) * 3,
    lambda a, b: (1.5 + a * a) ** -3,
    lambda a, b: (1 + a**2) ** 1.5 / 9 + a**3 / 9,
    lambda a, b: 1 / (1 + np.exp(-4 * a)),
    lambda a, b: np.log(1 / (1 + np.exp(-a))),
    lambda a, b: a + a[::-1],
    lambda a, b: a - a.mean(-1, keepdims=True),
    lambda a, b: a * a.mean(0),
    lambda a, b: b + np.sum(a, a.ndim // 2, keepdims=True) / a.shape[a.ndim // 2],
    lambda a, b: np.exp(np.sin(a)) / np.exp(np.sin(a)).sum(-1, keepdims=True),
    lambda a, b: a.T.copy().T * b,
]
SHAPES = [(300_000,), (40_000, 7), (9, 30_000), (3000, 30, 3), (2, 500, 300), (700, 5, 6), (12, 40, 4)]


@pytest.mark.parametrize("seed", range(42))
def test_generated_programs(seed):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    shape = SHAPES[seed % len(SHAPES)]
    narrow = [tuple(choose.choice([n, n, 1]) for n in shape)[choose.randrange(2) :] for _ in range(2)]
    arrays = [rng.normal(size=s) for s in (shape, *narrow)]
    program = [(choose.choice(STEPS), choose.randrange(3 + i)) for i in range(choose.choice([2, 5, 16]))]

    def f(x, u, v):
        values = [u, v, x]
        for step, other in program:
            result = step(values[-1], values[other])
            values.append(np.sin(result + 0 * x) if seed % 2 else np.arctan(result) + x)
        return values[-1].mean() + np.sum((u - v) ** 2) / x.size

    value, slopes = mg.value_and_grad(f, (0, 1, 2))(*arrays)
    assert value == pytest.approx(f(*arrays), rel=1e-9)
    for i, slope in enumerate(slopes):
        direction = rng.normal(size=arrays[i].shape)
        moved = [a + 1e-30j * direction if j == i else a for j, a in enumerate(arrays)]
        assert slope.shape == arrays[i].shape
        assert np.sum(slope * direction) == pytest.approx(f(*moved).imag * 1e30, rel=1e-7, abs=1e-12)


@pytest.mark.parametrize("shape", [(3000, 5, 3), (40, 70, 130), (90_000, 4), (2, 3, 50, 6)])
@pytest.mark.parametrize("order", "CF")
def test_reductions_and_pairs(shape, order):
    x = np.asarray(np.random.default_rng(0).normal(size=shape), order=order)
    t = mg.parameter(x)
    for axis in [*range(x.ndim), (0, 1), (0, -1), (-2, -1)]:
        for function in (np.sum, np.mean, np.max, np.min):
            ours, theirs = function(t, axis).numpy(), function(x, axis)
            assert_close(ours, theirs)
            assert np.ndim(theirs) == 0 or ours.strides == theirs.strides
    rows = x.reshape(-1, shape[-1])
    assert ((t.reshape(rows.shape)[:200, None] - rows[:30]).numpy() == rows[:200, None] - rows[:30]).all()
    assert ((rows[:30] / t.reshape(rows.shape)[:200, None]).numpy() == rows[:30] / rows[:200, None]).all()


@pytest.mark.parametrize("n", [33, 100, 210])
def test_triangular_matrices(n):
    rng = np.random.default_rng(n)
    A, b = rng.normal(size=(n, n)), rng.normal(size=n)
    K = A @ A.T / n + np.eye(n)
    L = np.linalg.cholesky(K)
    for matrix in (L, L.T, K, L + np.eye(n, k=1) / 9):
        assert_close(np.linalg.inv(mg.tensor(matrix)).numpy(), np.linalg.inv(matrix), 1e-11)
        for right in (b, A):
            assert_close(np.linalg.solve(mg.tensor(matrix), right).numpy(), np.linalg.solve(matrix, right), 1e-11)
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.solve(mg.tensor(L * (np.arange(n) != 20)), A)

    def likelihood(K):
        L = np.linalg.cholesky((K + K.T) / 2)
        return np.sum(np.linalg.solve(L, b) ** 2) + 2 * np.sum(np.log(np.diag(L)))

    alpha = np.linalg.solve(K, b)
    assert_close(mg.grad(likelihood)(K), np.linalg.inv(K) - np.outer(alpha, alpha), 1e-10)


def test_slopes_near_one_keep_their_digits():
    x = np.append(np.random.default_rng(0).normal(size=100), [9, 15, 30])
    np.testing.assert_allclose(mg.grad(lambda x: np.tanh(x).sum())(x), np.cosh(x) ** -2, rtol=1e-12)
    np.testing.assert_allclose(mg.grad(lambda x: mg.sigmoid(x).sum())(x), np.cosh(x / 2) ** -2 / 4, rtol=1e-12)
    assert mg.logsumexp(np.array([0, -40.0])) == pytest.approx(np.exp(-40), rel=1e-12, abs=0)


@pytest.mark.parametrize("scale", [1, 12])
def test_a_large_cross_entropy(scale):
    rng = np.random.default_rng(0)
    z, y = scale * rng.normal(size=300_000), rng.integers(2, size=300_000)
    value, slope = mg.value_and_grad(lambda z: bce(mg.sigmoid(z), y).sum())(z)
    assert value == pytest.approx(np.logaddexp(0, (1 - 2 * y) * z).sum(), rel=1e-12)
    np.testing.assert_allclose(slope, (1 - 2 * y) * sp.expit((1 - 2 * y) * z), rtol=1e-12)
    Z = z.reshape(-1, 3)
    assert_close(mg.grad(lambda Z: np.log(mg.softmax(Z))[:, 0].sum())(Z), [1, 0, 0] - sp.softmax(Z, -1))
    assert_close(mg.grad(lambda Z: mg.logsumexp(Z, -1).sum())(Z), sp.softmax(Z, -1))


def test_threads_obey_the_users_limits():
    used = set()

    def note(i):
        used.add(threading.get_ident())
        np.sin(np.ones(100_000))

    with threadpool_limits(1):
        for_each(note, 20)
    assert used == {threading.get_ident()}
    code = "import threading, numpy as np, minigrad as mg; np.exp(mg.parameter(np.ones(10**6))).sum().backward()"
    command = [sys.executable, "-c", code + "; print(threading.active_count())"]
    assert subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True) == "1\n"


@pytest.mark.parametrize("n", [128, 131, 203])
def test_a_large_cholesky_factor_has_the_gradient_of_the_log_determinant(n):
    rng = np.random.default_rng(n)
    B, y = rng.normal(size=(n, n)), rng.normal(size=n)
    A = B @ B.T / n + np.eye(n)

    def loss(A):
        L = np.linalg.cholesky((A + A.T) / 2)
        return 2 * np.sum(np.log(np.diag(L))) + np.sum(np.linalg.solve(L, y) ** 2)

    alpha = np.linalg.solve(A, y)
    np.testing.assert_allclose(mg.grad(loss)(A), np.linalg.inv(A) - np.outer(alpha, alpha), atol=1e-10)


@pytest.mark.parametrize("extreme", [-np.inf, -1000.0, -300.0, 300.0, 1000.0])
@pytest.mark.parametrize("where", [np.s_[5, 3], np.s_[5], np.s_[0, 0]])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_large_softmax_with_some_extreme_entries(extreme, where):
    x = np.random.default_rng(0).normal(size=(100, 30))
    x[where] += extreme
    np.testing.assert_allclose(mg.softmax(x), sp.softmax(x, -1), 1e-12)
    np.testing.assert_allclose(mg.logsumexp(x, -1), sp.logsumexp(x, -1), 1e-12)
