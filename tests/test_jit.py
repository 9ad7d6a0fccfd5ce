"""The traps: a compiled function never gives a different answer from an eager one."""

import math
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, bce
from scipy import special

import minigrad as mg
from minigrad import nn, optim
from minigrad.compiler.function import MAX_CASES

rng = np.random.default_rng(0)
X, y = rng.normal(size=(22, 3)), np.arange(22) % 2
SCALE, SHIFT = 2.0, np.ones(3)


@pytest.fixture(params=["numpy", "numba"])
def jit(request):
    return lambda f: mg.jit(f, request.param)


def logistic(w, X, y):
    return np.mean(bce(mg.sigmoid(X @ w), y))


def test_shapes_dtypes_layouts_and_aliases(jit):
    def f(a, b):
        return np.sum(a * b**2 + a, axis=0)

    compiled = jit(f)
    for a, b in [
        (X, X),
        (X, 2 * X),
        (X[:5], X[5:10]),
        (X.astype("f"), 0.5),
        (np.asfortranarray(X), X[::-1]),
        (y, y),
        (X, np.int64(2)),
    ]:
        assert compiled(a, b).dtype == f(a, b).dtype
        assert_close(compiled(a, b), f(a, b), 1e-6)


def test_it_traces_once_for_each_case_and_the_cache_is_bounded():
    traces = []
    compiled = mg.jit(lambda x: traces.append(x.shape) or x.sum(), "numpy")
    for n in [1, 2, 1, 2]:
        assert compiled(np.ones(n)) == n
    assert traces == [(1,), (2,)]
    for n in range(3, 50):
        compiled(np.ones(n))
    assert len(compiled._cases[True]) == MAX_CASES


def test_what_the_function_names_is_seen(jit, monkeypatch):
    offset, power, settings, table = np.zeros(3), 1, SimpleNamespace(gain=1.0, bias=np.zeros(3)), {"k": np.ones(3)}

    def helper(x):
        return x * SCALE + (1 - SHIFT)

    def f(x):
        return helper(x) ** power + offset.sum() + settings.gain * (2 * settings.bias) + 3 * table["k"]

    compiled = jit(f)
    changes = [lambda: None, lambda: offset.fill(2), lambda: monkeypatch.setitem(globals(), "SCALE", 3.0)]
    changes += [
        lambda: monkeypatch.setitem(globals(), "SHIFT", np.zeros(3)),
        lambda: SHIFT.fill(5),
        lambda: settings.bias.fill(1),
    ]
    changes += [lambda: setattr(settings, "gain", 4.0), lambda: table["k"].fill(2), lambda: table.update(k=np.zeros(3))]
    for change in changes:
        change()
        assert_close(compiled(X[0]), f(X[0]))
    power = 2
    assert_close(compiled(X[0]), f(X[0]))


def test_a_named_number_may_be_branched_on(jit):
    penalty = 0.0
    compiled = jit(lambda x: x + np.eye(2)[y[:2]] * penalty if penalty > 0 else x)
    assert compiled(np.zeros((2, 2))).sum() == 0
    penalty = 1.5
    assert compiled(np.zeros((2, 2))).sum() == 3


class Scaled(nn.Module):
    def __init__(self):
        self.layers, self.gain = (
            nn.Sequential(nn.Linear(3, 4, seed=0), nn.Dropout(seed=0), nn.LayerNorm(4), nn.Linear(4, 2, seed=1)),
            1.0,
        )

    def forward(self, x):
        return self.gain * self.layers(x)


def make_step(wrap, clip=None):
    model = Scaled()
    optimizer = optim.AdamW(model.parameters(), 0.05)

    def step(X, y):
        loss = nn.cross_entropy(model(X), y)
        loss.backward()
        if clip:
            optim.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        return loss

    return model, optimizer, wrap(step)


def test_a_training_step_follows_every_change(jit):
    runs = []
    for model, optimizer, step in (make_step(lambda f: f, 0.5), make_step(jit, 0.5)):
        losses = []
        for i in range(12):
            optimizer.lr, model.gain = 0.1 / (i + 1), 1.0 + (i > 6)
            model.train(i % 5 != 3)
            if i == 9:
                nn.cross_entropy(model(X), y).backward()
            losses.append(float(step(X, y)))
        runs.append([*losses, *model.layers[0].weight.grad.ravel(), *model.layers[0].weight.data.ravel()])
    assert_close(*runs, 1e-9)


@pytest.mark.filterwarnings("ignore::minigrad.NonFiniteWarning")
def test_a_step_that_fails_changes_nothing(jit):
    model, optimizer, step = make_step(jit)
    step(X, y)
    before = pickle.dumps((model.state_dict(), optimizer.state_dict()))
    with pytest.raises(ValueError, match="label 2"):
        step(X, y + 1)
    with pytest.raises(FloatingPointError):
        step(X * np.nan, y)
    assert pickle.dumps((model.state_dict(), optimizer.state_dict())) == before


def test_fit_gives_the_same_history():
    histories = []
    for compiled in (False, True):
        model = Scaled()
        optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
        options = {
            "epochs": 3,
            "batch_size": 8,
            "seed": 0,
            "schedule": optim.ExponentialLR(optimizer, 0.5),
            "validation": (X, y),
        }
        histories.append(
            list(mg.fit(model, X, y, loss=nn.cross_entropy, optimizer=optimizer, jit=compiled, **options).values())
        )
    assert_close(*histories, 1e-10)


def test_updates_by_hand(jit):
    w, plain, total = mg.parameter(np.zeros(3)), np.zeros(3), mg.tensor(0.0)

    @jit
    def step(plain, lr):
        nonlocal w, total
        loss = logistic(w, X, y)
        loss.backward()
        w -= lr * w.grad
        total += loss.detach()
        plain -= lr * mg.grad(logistic)(plain, X, y)

    expected, losses = np.zeros(3), 0
    for lr in (0.5, 0.4, 0.3):
        step(plain, lr)
        losses += logistic(expected, X, y)
        expected -= lr * X.T @ (special.expit(X @ expected) - y) / len(y)
    assert_close([*w.data, *plain, total.item()], [*expected, *expected, losses])


def test_indices_behave_as_in_eager_mode(jit):
    pick, rows = jit(lambda x, i: x[np.arange(22), i].sum()), jit(lambda x, i: x[i].sum())
    for i in (y, -y):
        assert_close([pick(X, i), rows(X, i)], [X[range(22), i].sum(), X[i].sum()])
    for f in (pick, rows):
        with pytest.raises(IndexError):
            f(X, y + 30)


@pytest.mark.parametrize(
    "draw", [lambda: np.random.rand(3), lambda: rng.normal(size=3), lambda: np.random.default_rng().random(3)]
)
def test_a_random_draw_is_never_frozen(draw):
    compiled = mg.jit(lambda x: x + draw())
    with pytest.warns(RuntimeWarning, match="random"):
        first = compiled(X[0])
    assert not np.array_equal(first, compiled(X[0]))


def test_python_side_effects_are_not_lost():
    log, count = [], 0

    def counted(x):
        nonlocal count
        count += 1
        return x * count

    for f in (counted, lambda x: log.append(2 * x) or x * len(log)):
        compiled = mg.jit(f)
        with pytest.warns(RuntimeWarning, match="eagerly"):
            assert [compiled(1.0) for _ in range(3)] == [1, 2, 3]


def test_a_gradient_is_not_cut(jit):
    w = mg.parameter(3.0)
    with pytest.warns(RuntimeWarning, match="value_and_grad"):
        jit(lambda: w * w)().backward()
    assert w.grad == 6 and mg.grad(jit(np.sin))(0.0) == 1


def test_results_are_never_overwritten_or_shared(jit):
    compiled = jit(lambda x: (x, x.T, x + 1, x + 1, np.zeros(2) + 1))
    first = compiled(X)
    for part in compiled(X):
        part.fill(7)
    first[2].fill(7)
    assert_close(first[3], X + 1)
    assert not any(np.shares_memory(X, part) for part in first) and first[4].tolist() == [1, 1]


def test_threads_may_call_at_once(jit):
    compiled, points = jit(mg.grad(logistic)), rng.normal(size=(200, 3))
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda w: compiled(w, X, y), points)), (special.expit(points @ X.T) - y) @ X / 22)


def test_compiled_functions_pickle_and_show_their_source(jit):
    compiled = jit(mg.grad(logistic))
    assert_close(pickle.loads(pickle.dumps(compiled))(X[0], X, y), compiled(X[0], X, y))
    assert "def run(" in compiled.source


def test_a_method_and_a_primitive(jit):
    cube = mg.primitive(lambda x: x**3, lambda g, out, x: 3 * g * x**2)

    class Model:
        factor = 2

        @jit
        def slope(self, x):
            return mg.grad(lambda x: np.sum(np.tanh(cube(x + 1) * self.factor) + x))(x)

    assert_close(Model().slope(X[0] / 9), 6 * (X[0] / 9 + 1) ** 2 / np.cosh(2 * (X[0] / 9 + 1) ** 3) ** 2 + 1)


TALL = {
    "logistic": lambda w, X, y: logistic(w[:, 0], X, y),
    "in columns": lambda w, X, y: np.mean(bce(mg.sigmoid(w.T @ X.T), y)),
    "labels": lambda w, X, y: nn.cross_entropy(np.tanh(X @ w) * 3, y, weight=[1, 2, 3]),
    "two passes": lambda w, X, y: np.std(X @ w[:, 1] - y) + np.sum(w**2),
    "probit": lambda w, X, y: np.mean(bce(special.ndtr(X @ w[:, 0]), y)),
    "maximum": lambda w, X, y: mg.logsumexp(X @ w),
}


@pytest.mark.parametrize("loss", TALL.values(), ids=TALL)
@pytest.mark.parametrize("order", "CF")
def test_tall_jobs_equal_eager_and_repeat_to_the_bit(loss, order, jit):
    args = rng.normal(size=(8, 3)), np.array(rng.normal(size=(100_003, 8)), order=order), rng.integers(2, size=100_003)
    compiled, (value, slope) = jit(mg.value_and_grad(loss)), mg.value_and_grad(loss)(*args)
    assert_close([compiled(*args)[0], *compiled(*args)[1].ravel()], [value, *slope.ravel()], 1e-10)
    assert compiled(*args)[1].tobytes() == compiled(*args)[1].tobytes()


@pytest.mark.parametrize("shape", [(300_001,), (100_001, 3)])
def test_neighbouring_rows(shape, jit):
    both = mg.value_and_grad(lambda x: np.sum((x[3:] - x[1:-2] ** 2) ** 2 * np.tanh(x[:-3])))
    x = rng.normal(size=shape)
    for actual, expected in zip(jit(both)(x), both(x)):
        assert_close(actual, expected, 1e-10)


def test_a_memory_mapped_file_streams(jit, tmp_path):
    np.save(tmp_path / "X.npy", rng.normal(size=(4_000_000, 2)))
    data, compiled = np.load(tmp_path / "X.npy", mmap_mode="r"), jit(mg.grad(lambda w, X: logistic(w, X, X[:, 0] > 0)))
    for _ in range(2):
        tracemalloc.start()
        compiled(np.ones(2), data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < data.nbytes / 5


def test_a_counter_that_steers_the_function_is_not_frozen():
    state = {"t": 0}

    def every_fourth(x):
        state["t"] += 1
        return x * (state["t"] % 4 == 0)

    compiled = mg.jit(every_fourth)
    with pytest.warns(RuntimeWarning, match="counter"):
        assert [compiled(1.0) for _ in range(4)] == [0, 0, 0, 1]


def test_a_counter_that_is_only_counted_does_not_stop_compilation():
    traces = 0

    def f(x):
        nonlocal traces
        traces += 1
        return 2 * x

    compiled = mg.jit(f)
    assert [compiled(1.0), compiled(2.0), traces] == [2, 4, 1]


def test_iterators_and_frames_run_eagerly():
    items = iter([1, 2])
    for f, arg, expected in (
        (lambda x: x * next(items), 1.0, [1, 2]),
        (lambda s: s.std(), pd.Series([1, 2, 3]), [1, 1]),
    ):
        compiled = mg.jit(f)
        with pytest.warns(RuntimeWarning, match="eagerly"):
            assert [compiled(arg), compiled(arg)] == expected


def test_new_attributes_are_seen(jit):
    class Tempered(nn.Module):
        temperature = 1.0

        def forward(self, x):
            return x / self.temperature + len(self.parameters())

    model = Tempered()
    compiled = jit(model)
    assert compiled(4.0) == 4
    model.temperature = 2.0
    assert compiled(4.0) == 2
    model.extra = mg.parameter(0)
    assert compiled(4.0) == 3


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.floor(x / 49) + x * x, np.full(3, 49.0)),
        (lambda x: (x / 49).astype(int), np.full(3, 49.0)),
        (lambda x: (np.mean(x) == 1) * 2.0 + x, np.ones(49)),
        (lambda x: np.asarray(x) * isinstance(x, np.ndarray), X),
        (lambda s: math.exp(s) * np.isscalar(s), 2.0),
        (lambda numbers: len(numbers + numbers), [1.0, 2.0]),
        (mg.grad(lambda x: np.sum(x**2)), [1.0, 2.0]),
    ],
)
def test_plain_python_keeps_its_meaning(f, x, jit):
    assert np.array_equal(jit(f)(x), f(x))


def test_a_view_of_a_plain_array_follows_it():
    def f(x):
        head = x[:1]
        x += 1
        return 2 * head

    assert mg.jit(f)(np.zeros(2)).tolist() == [2]
