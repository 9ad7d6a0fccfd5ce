"""Native code on random shapes and layouts, long loops, and the cache."""

import io
import os
import random
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import assert_close, compiled_calls

import minigrad as mg
from minigrad.compiler import progress
from minigrad.compiler.native import cache

STEPS = [
    "{a} + {b}", "{a} * {b}", "{a} / (2 + {b} ** 2)", "np.tanh({a})", "np.log(mg.sigmoid({a}))", "np.exp(-{a} ** 2)",
    "mg.softmax({a}, {axis})", "mg.log_softmax({a}, {axis})", "{a} - mg.logsumexp({b}, {axis}, True)",
    "np.sin({a}) * v", "{a} - {b}.mean({axis}, keepdims=True)",
    "{a} * np.tanh({b}.sum(({axis}, {other}), keepdims=True))", "np.flip({a}, {axis})",
    "{a} - {b}.max({axis}, keepdims=True)", "{a} + {b}.min() / 9", "{a} @ W", "{a} @ W.T + ({b} @ v)[..., None]",
    "np.tanh({a} @ np.swapaxes({b}, -1, -2) / len(v)) @ {a} / {a}.shape[-2] if {a}.shape[-2] < 200 else {a}",
    "np.where({b} > 0.123, {a}, -{b})", "mg.relu({a}) + abs({b})", "np.roll({a}, 1, {axis})", "{a}[order]",
    "np.concatenate([{a}[..., 1:], {b}[..., :1]], -1)", "np.stack([{a}, {b}], {axis}).sum({axis})",
    "{a}.reshape({a}.shape[::-1]).T", "{a} * np.sum(({b}[..., None, :] - W) ** 2, -1) / len(v)",
    "np.clip({a}, -0.5, v)", "{a} * np.prod(1 + {b}[..., :3] / 9, -1, keepdims=True)",
    "({a} > {b}) * {a} + np.sign({b}) * np.floor(v)",
]  # fmt: skip


def random_case(seed):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    shape = [rng.choice([1, 2, 3, 5, 7, 8, 12, 17, 33, 70]) for _ in range(rng.choice([2, 2, 3]))]
    if seed % 3 == 0:  # Large enough to run in blocks.
        shape[rng.randrange(len(shape) - 1)] = 1
        shape[shape.index(1)] = rng.randrange(60_000, 200_000) // np.prod(shape) + 1
    names, lines = ["x"], ["def f(x, W, v, order):"]
    for i in range(5):
        axis, other = rng.sample(range(len(shape)), 2)
        lines.append(
            f"    h{i} = " + rng.choice(STEPS).format(a=names[-1], b=rng.choice(names), axis=axis, other=other)
        )
        names.append(f"h{i}")
    lines.append("    return np.mean(np.sin(h4 + v))")
    scope = {"np": np, "mg": mg}
    exec("\n".join(lines), scope)
    dtype, n = np.float32 if seed % 5 == 0 else np.float64, shape[-1]
    x, W, v = (data.uniform(-1, 1, size).astype(dtype) for size in (shape, (n, n), n))
    layout = rng.choice(
        [np.asarray, np.asarray, np.asfortranarray, lambda x: x[::-1].copy()[::-1], lambda x: x.repeat(2, -1)[..., ::2]]
    )
    order = data.integers(-shape[0], shape[0], shape[0])
    return "\n".join(lines), scope["f"], (layout(x), layout(W / dtype(n**0.5)), v, order)


def check_random_case(seed, backend):
    source, f, args = random_case(seed)
    both = mg.value_and_grad(f, (0, 1, 2))
    with compiled_calls():
        (value, slopes), (expected, expected_slopes) = mg.jit(both, backend)(*args), both(*args)
    tolerance = 2e-3 if args[0].dtype == np.float32 else 1e-9
    for actual, wanted in zip([value, *slopes], [expected, *expected_slopes]):
        assert actual.dtype == wanted.dtype
        assert np.linalg.norm(actual - wanted) <= tolerance * (np.linalg.norm(wanted) + 1e-3), source


@pytest.mark.filterwarnings("ignore::minigrad.BroadcastWarning")
@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("seed", range(60))
def test_random_programs_on_random_shapes(seed, backend):
    check_random_case(seed, backend)


@pytest.mark.parametrize("size", [1, 2, 3, 6, 7, 40, 77])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_linear_algebra(size, batch):
    def f(A, B):
        L = np.linalg.cholesky(A @ A.mT + np.eye(size))
        sign, log_size = np.linalg.slogdet(A)
        solutions = np.linalg.solve(L, B) + np.linalg.solve(L.mT, B) + np.linalg.solve(A, B) + np.linalg.inv(L.mT) @ B
        return np.sum(np.sin(solutions)) + np.sum(sign * log_size) + np.sum(np.linalg.inv(A))

    rng = np.random.default_rng(size)
    args = rng.normal(size=(*batch, size, size)) + 3 * np.eye(size)[::-1], rng.normal(size=(*batch, size, 5))
    with compiled_calls():
        actual = mg.jit(mg.grad(f, (0, 1)), "numba")(*args)
    for slope, expected in zip(actual, mg.grad(f, (0, 1))(*args)):
        assert_close(slope, expected, 1e-6)


def test_a_singular_matrix_raises():
    solve = mg.jit(lambda A: np.linalg.solve(A, np.ones(2)), "numba")
    assert solve(np.eye(2)).tolist() == [1, 1]
    with pytest.raises(np.linalg.LinAlgError):
        solve(np.array([[1.0, 2], [2, 4]]))


def test_an_empty_batch(run):
    value, slope = run(mg.value_and_grad(lambda w, X: np.sum(mg.sigmoid(X @ w + 1) ** 2)))(np.ones(4), np.ones((0, 4)))
    assert value == 0 and slope.tolist() == [0] * 4


def garch(p, y):
    variance, total = p[0], 0.0
    for observed in y:
        total = total + np.log(variance) + observed**2 / variance
        variance = p[0] + p[1] * observed**2 + p[2] * variance
    return total


def filled_in(p, y):
    h = mg.tensor(np.zeros((2, len(y))))
    for t in range(1, len(y)):
        h[:, t] = np.tanh(p[:2] * h[:, t - 1] + y[t])
        h[0, t] += p[2] * t / len(y)
    return np.sum(h**2)


def latent(p, y):
    x = y * p[0]
    return (
        np.stack([np.exp(-((x[t] - p[1] * x[t - 1]) ** 2)) for t in range(1, len(y))]).sum() + x[:: len(y) // 3].sum()
    )


def with_an_op_that_native_code_lacks(p, y):
    state = p
    for t in range(len(y) // 2):
        state = np.tanh(np.cumsum(state * p) + y[t] + np.float64(t % 7))
    return np.linalg.eigvalsh(np.outer(state, state))[-1]


def with_a_threshold(p, y):
    total = p[0]
    for observed in y:
        total = total * p[1] + (observed if observed > -5 else p[2])
    return total


def at_positions_from_the_data(p, y):
    scores, total = p * 1, 0.0
    for i, observed in zip((y > 0).astype(int) - (y > 1), y):
        scores[i] += np.tanh(scores[i - 1] * observed) / 9
        total = total + scores[i] ** -7 / 1e9 + np.round(observed)
    return total


def irregular():
    rng = random.Random(0)
    plan = [(rng.randrange(4), rng.randrange(i + 4), rng.randrange(i + 4)) for i in range(1500)]

    def f(p, y):
        values = [p[0], p[1], p[2], y[0]]
        for kind, i, j in plan:
            a, b = values[i], values[j]
            values.append([np.tanh(a + b), a * b, (a - b) / 2, np.sin(a)][kind])
        return sum(values)

    return f


LOOPS = [
    garch,
    filled_in,
    latent,
    with_an_op_that_native_code_lacks,
    with_a_threshold,
    at_positions_from_the_data,
    irregular(),
]


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("steps", [90, 700])
@pytest.mark.parametrize("f", LOOPS)
def test_long_loops(f, steps, backend):
    rng, both = np.random.default_rng(0), mg.value_and_grad(f, (0, 1))
    compiled = mg.jit(both, backend)
    with compiled_calls() as calls:
        for _ in range(2):
            args = rng.uniform(0.1, 0.5, 3), rng.normal(size=steps)
            (value, slopes), (expected, expected_slopes) = compiled(*args), both(*args)
            np.testing.assert_allclose(
                np.hstack([value, *slopes]), np.hstack([expected, *expected_slopes]), 1e-8, 1e-11
            )
    assert calls.traces == 1


@pytest.mark.parametrize("f", [garch, filled_in, latent, lambda p, y: sum(y[t] + y[t] ** 2 for t in range(len(y)))])
def test_the_code_of_a_loop_does_not_grow_with_it(f, monkeypatch):
    sizes = []
    monkeypatch.setattr("minigrad.compiler.native.machine.cached", lambda key, make: sizes.append(len(key)) or make())
    for steps in (500, 2000):
        mg.jit(mg.grad(f, (0, 1)), "numba")(np.full(3, 0.3), np.ones(steps))
    assert sizes[-1] < 2 * sizes[0]


def test_labels_from_the_data_index_a_table_and_make_groups():
    def f(w, labels):
        return np.sum(np.eye(3)[labels] * w[:, None]) + np.sum(np.bincount(labels, w, minlength=3) ** 2)

    compiled, w = mg.jit(mg.grad(f), "numba"), np.array([1.0, 2, 4])
    with compiled_calls() as calls:
        assert [compiled(w, np.array(labels)).tolist() for labels in ([0, 0, 2], [1, 2, 2])] == [[7, 7, 9], [3, 13, 13]]
    assert calls.traces == 1


def test_numpy_answers_until_the_calls_have_earned_native_code():
    compiled = mg.jit(mg.grad(lambda x: np.sum(np.tanh(x) ** 2)))
    x, slopes = np.linspace(0, 1, 10_000), []
    while "native" not in compiled.source:
        slopes.append(compiled(x)[-1])
    assert 100 < len(slopes) < 20_000
    assert_close(slopes, [2 * np.tanh(1) / np.cosh(1) ** 2] * len(slopes))


def test_a_long_wait_shows_on_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "_SILENT_SECONDS", 0)
    with progress.showing_progress("loss"):
        deadline = time.monotonic() + 20
        while "tracing loss" not in terminal.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert "jit: tracing loss" in terminal.getvalue()


CODE = "import minigrad as mg, numpy as np; print(mg.jit(mg.grad(lambda x: np.sum(x**3 + x)), 'numba')(np.ones(2)))"


def test_processes_share_the_cache_and_mend_it(tmp_path):
    command, env = (
        [sys.executable, "-c", CODE],
        os.environ | {"MINIGRAD_CACHE": str(tmp_path), "NUMBA_DISABLE_JIT": "1"},
    )
    both = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [process.communicate()[0] for process in both] == ["[4. 4.]\n"] * 2
    (path,) = tmp_path.iterdir()
    whole, written = path.read_bytes(), path.stat().st_mtime_ns
    assert subprocess.check_output(command, env=env, text=True) == "[4. 4.]\n" and path.stat().st_mtime_ns == written
    for damaged in (b"", whole[: len(whole) // 2], whole[:200] + bytes(200) + whole[400:]):
        path.write_bytes(damaged)
        assert subprocess.check_output(command, env=env, text=True) == "[4. 4.]\n" and path.read_bytes() == whole


def test_the_cache_keeps_to_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIGRAD_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 5000)
    assert [cache.cached(str(i), lambda: bytes(1000)) for i in range(9)] == [bytes(1000)] * 9
    assert 3000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 5000


def check_random_entries(seed):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    keys = ["t", "t - 1", "t, 0", "t - 2, -1", "t, :", ":, t % 2", "..., 1", "t : t + 1", "t, t % 2"]
    lines = []
    for _ in range(rng.randint(2, 5)):
        target, source = (f"{rng.choice('AB')}[{rng.choice(keys[: rng.choice([2, 5, 9])])}]" for _ in range(2))
        value = f"np.tanh(np.sum({source}) + x[{rng.choice(keys[:4])}].sum())"
        lines.append(rng.choice([f"{target} = {value}", f"{target} += {value}", f"{target} = 0.5", f"s = s + {value}"]))
    body = "".join(f"\n        {line}" for line in lines)
    start, scope = "A, B, s = x * 2, mg.tensor(np.ones(x.shape)), 0", {"np": np, "mg": mg}
    exec(f"def f(x):\n    {start}\n    for t in range(len(x)):{body}\n    return s + A.sum() + (B * x).sum()", scope)
    both, x = mg.value_and_grad(scope["f"]), data.normal(size=(70, 2)) / 9
    with compiled_calls():
        (value, slope), (expected, expected_slope) = mg.jit(both, ["numpy", "numba"][seed % 2])(x), both(x)
    np.testing.assert_allclose([value, *slope.ravel()], [expected, *expected_slope.ravel()], 1e-7, 1e-9, err_msg=body)


@pytest.mark.parametrize("seed", range(20))
def test_random_loops_over_entries(seed):
    check_random_entries(seed)
