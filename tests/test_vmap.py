"""`vmap` against a Python loop."""

import pickle
import sys
import types
from unittest import mock

import numpy as np
import pytest
from helpers import assert_close, bce
from programs import program
from samples import SAMPLES
from scipy.special import expit

import minigrad as mg
from minigrad import nn
from minigrad.graph import stacks
from minigrad.transforms import mapping

pytestmark = pytest.mark.filterwarnings("ignore::minigrad.BroadcastWarning")
rng = np.random.default_rng(0)
X, Y, W = rng.normal(size=(5, 3)), np.array([0, 1, 1, 0, 1]), rng.normal(size=3)


@pytest.fixture
def no_loops(monkeypatch):
    monkeypatch.setattr(stacks, "one_by_one", mock.Mock(side_effect=AssertionError("an op ran in a loop")))
    monkeypatch.setattr(mapping._Call, "one_by_one", mock.Mock(side_effect=AssertionError("it ran in a loop")))


def loss(w, x, y):
    return bce(1 / (1 + np.exp(-x @ w)), y)


# Their shapes depend on the values, or they search in an array that differs from example to example.
LOOPING = ("x[x > 0]", "written(x, x > 0", "lstsq", "np.interp", "solve_banded", "np.quantile(x, y")


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda s: s.text)
def test_every_op_and_its_gradient(sample, request):
    if not any(text in sample.text for text in LOOPING):
        request.getfixturevalue("no_loops")
    f, arrays = sample.function(), sample.arrays()
    places = tuple(range(len(arrays)))
    both = mg.value_and_grad(lambda *args: np.sum(np.sin(f(*args) + 0.3)), places)
    for mapped in {places, places[:1], places[-1:]}:
        examples = [[a * (1 - k / 50) if i in mapped else a for i, a in enumerate(arrays)] for k in range(3)]
        args = [np.stack(column) if i in mapped else column[0] for i, column in enumerate(zip(*examples))]
        value, slopes = mg.vmap(both, [0 if i in mapped else None for i in places])(*args)
        for k, example in enumerate(examples):
            expected, gradients = both(*example)
            assert_close(value[k], expected, 1e-10)
            for slope, gradient in zip(slopes, gradients):
                np.testing.assert_allclose(slope[k], gradient, 1e-8, 1e-11)


@pytest.mark.parametrize("seed", range(150))
def test_generated_keys(seed, no_loops):
    rng, shape = np.random.default_rng(seed), (3, 4, 3, 4)
    parts = [1, slice(1, None), slice(None), None, "vector", "matrix", "number", "shared", "mask"]
    kinds = [parts[i] for i in rng.integers(len(parts), size=rng.integers(1, 4))]
    if rng.random() < 0.4:
        kinds.insert(rng.integers(len(kinds) + 1), ...)

    def key_for(i):
        made = {"vector": i[0], "matrix": i, "number": i[1, 1], "shared": [2, 0]}
        key, after = [], sum(kind not in (None, ...) for kind in kinds)
        axis = 0
        for kind in kinds:
            axis = len(shape) - after if kind is ... else axis
            made["mask"] = np.arange(shape[axis % 4]) < 2
            key.append(made[kind] if type(kind) is str else kind)
            axis, after = axis + (kind not in (None, ...)), after - (kind not in (None, ...))
        return tuple(key)

    def f(x, i):
        key, y = key_for(i), mg.tensor(x)
        y[key] = np.cumsum(np.cos(y[key]), 0)
        y[key] += y.ravel()[5]
        return y[key], mg.grad(lambda x: np.sum(np.sin(np.cumsum(x[key]))))(x), y

    xs, indexes = rng.normal(size=(2, *shape)), rng.integers(-3, 3, (2, 2, 2))
    for axes in ((0, 0), (0, None), (None, 0)):
        found = mg.vmap(f, axes)(*[a if axis == 0 else a[0] for a, axis in zip((xs, indexes), axes)])
        for k in range(2):
            for part, expected in zip(found, f(*[a[k if axis == 0 else 0] for a, axis in zip((xs, indexes), axes)])):
                assert_close(part[k], expected)


def test_the_logistic_gradients_are_rows(run, no_loops):
    each = run(mg.vmap(mg.grad(loss), (None, 0, 0)))
    for scale in (1, 0.5, 200):  # At the last the sigmoid saturates.
        assert_close(each(W * scale, X, Y), (expit(X @ W * scale) - Y)[:, None] * X, 1e-10)


@pytest.mark.parametrize("seed", range(20))
def test_it_nests_with_the_other_transforms(seed, no_loops):
    _, f, (x, v) = program(seed)
    xs, vs = np.stack([x, -x / 2]), np.stack([v, v**2, -v])
    table = mg.vmap(mg.vmap(f, (None, 0)), (0, None))
    assert_close(table(xs, vs), [[f(a, b) for b in vs] for a in xs])
    total = mg.grad(lambda vs: np.sum(table(xs, vs)))
    expected = [sum(mg.grad(f, 1)(a, b) for a in xs) for b in vs]
    assert_close(total(vs), expected, 1e-10)
    assert_close(mg.jit(total)(vs), expected, 1e-10)
    hessians = mg.vmap(mg.hessian(f, 1), (None, 0))
    assert_close(hessians(x, vs), [mg.hessian(f, 1)(x, b) for b in vs], 1e-9)
    penalty = mg.grad(lambda v: np.sum(mg.vmap(mg.grad(f), (0, None))(xs, v) ** 2))
    assert_close(penalty(v), mg.grad(lambda v: sum(np.sum(mg.grad(f)(a, v) ** 2) for a in xs))(v), 1e-9)
    tangents = mg.vmap(lambda d: mg.jvp(lambda v: f(x, v), v, d)[1])(np.eye(3))
    assert_close(tangents, mg.grad(f, 1)(x, v), 1e-9)


def test_axes_and_trees(no_loops):
    def f(p, x, *, shift):
        return {"y": p["w"] * x + p["b"] + shift, "fixed": (p["w"] ** 2, None)}

    mapped = mg.vmap(f, ({"w": None, "b": 0}, -1), {"y": 1, "fixed": None})
    out = mapped({"w": W, "b": Y}, X.T, shift=[1, 2, 3, 4, 5])
    assert_close(out["y"], (W * X + Y[:, None] + np.arange(1, 6)[:, None]).T)
    assert_close(out["fixed"][0], W**2)
    assert mg.vmap(lambda x: 2.0)(X).tolist() == [2] * 5
    assert_close(pickle.loads(pickle.dumps(mg.vmap(np.sum)))(X), X.sum(1))
    assert not np.shares_memory(mg.vmap(lambda x: x)(X), X)


def test_a_models_parameters(run, no_loops):
    model = nn.Sequential(nn.Linear(3, 4, seed=0), nn.Tanh(), nn.Linear(4, 2, seed=1))

    def slopes(x, y):
        return mg.gradients(nn.cross_entropy(model(x), y), model.parameters())

    for found, *expected in zip(run(mg.vmap(slopes))(X, Y), *map(slopes, X, Y)):
        assert_close(found, expected, 1e-10)
    run(lambda: nn.cross_entropy(mg.vmap(model)(X), Y).backward())()
    assert_close(model[0].weight.grad, slopes(X, Y)[0], 1e-10)


def test_what_holds_for_the_first_example_is_not_assumed_of_the_others(no_loops):
    assert_close(mg.vmap(lambda k, z: k / (k + np.exp(z)))(np.array([1.0, 3]), np.zeros(2)), [0.5, 0.75])
    assert_close(mg.vmap(lambda p: -p @ np.log(p))(np.array([[0.5, 0.5], [1, 0]])), [np.log(2), 0])


def test_examples_that_overflow_get_their_stable_forms(run):
    each = run(mg.vmap(mg.value_and_grad(lambda x: np.log(np.exp(x) + 2 * np.exp(2 * x)))))
    for x in (np.arange(40.0), np.append(np.arange(38.0), [800, -900])):
        value, slope = each(x)
        assert_close(value, np.logaddexp(x, 2 * x + np.log(2)))
        assert_close(slope, 1 + expit(x + np.log(2)))


def test_float32_is_kept(run):
    assert run(mg.vmap(mg.grad(lambda x, k: np.sum(k * x * x)), (0, None)))(np.float32(X), 0.5).dtype == np.float32


def test_what_one_graph_cannot_do_runs_as_a_loop():
    assert_close(mg.vmap(lambda x: x[0] if x[1] > 0 else -x[2])(X), np.where(X[:, 1] > 0, X[:, 0], -X[:, 2]))
    assert mg.vmap(lambda x: len(x[x > 0]))(X).tolist() == (X > 0).sum(1).tolist()
    assert mg.vmap(lambda x: len(np.flatnonzero(x > 0)))(X).tolist() == (X > 0).sum(1).tolist()
    assert_close(mg.vmap(lambda i: W[i])(Y), W[Y])
    assert mg.vmap(np.outer)(X[:0], X[:0]).shape == (0, 3, 3)
    assert len(np.unique(mg.vmap(nn.Dropout(seed=0))(np.ones((5, 40))), axis=0)) == 5
    total, w = mg.tensor(np.zeros(3)), mg.parameter(W)
    mg.vmap(lambda x: (total.assign(total + x), (w @ x).backward()))(X)
    assert_close([total.data, w.grad], [X.sum(0)] * 2)
    slope = mg.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x) @ np.eye(1), 0)))
    with np.errstate(invalid="ignore"):
        assert mg.vmap(slope)(np.array([[4.0], [-1]])).tolist() == [[0.25], [0]]


def test_an_index_into_a_tensor_that_was_filled(no_loops):
    table = mg.tensor(np.zeros(1000))
    table[1] = 7
    assert mg.vmap(lambda i: table[i])(Y).tolist() == (7 * Y).tolist()


def test_a_primitive_sees_one_example_at_a_time():
    length = mg.primitive(lambda x: np.sqrt(x @ x), lambda g, out, x: g * x / out)
    units = X / np.linalg.norm(X, axis=1, keepdims=True)
    assert_close(mg.vmap(mg.grad(length))(X), units)
    assert_close(mg.grad(lambda X: mg.vmap(length)(X).sum())(X), units)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mg.vmap(np.add)(X, W), r"\[5, 3\]"),
        (lambda: mg.vmap(np.add)(X, 2), "None in in_axes"),
        (lambda: mg.vmap(np.add, (0,))(X, X), "does not fit 2 items"),
        (lambda: mg.vmap(np.sum, None)(X), "one or more"),
        (lambda: mg.vmap(np.sum, out_axes=None)(X), "depends on the mapped"),
        (lambda: mg.vmap(lambda x: x[x > 0])(X), "different shapes"),
        (lambda: mg.vmap(nn.cross_entropy)(X, Y * 7), "label 7"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_each_example_gets_its_own_random_draws(make):
    def noisy(x):
        return x * source.normal() + np.random.rand()

    X, source = np.arange(40.0), make(0)
    np.random.seed(0)
    expected = [noisy(x) for x in X]
    source = make(0)
    np.random.seed(0)
    assert_close(mg.vmap(noisy)(X), expected)


def test_a_generator_that_the_function_makes_is_new_for_each_example():
    assert len(set(mg.vmap(lambda x: x + np.random.default_rng().normal())(np.zeros(5)))) == 5


def test_plain_arrays_are_written_as_in_a_loop():
    def halving(h, x):
        h *= 0.5
        out = np.zeros(1)
        out[0] = x
        return h + out

    assert_close(mg.vmap(halving, (None, 0))(np.ones(1), np.arange(3.0)), [[0.5], [1.25], [2.125]])


@pytest.mark.filterwarnings("ignore:overflow")
def test_an_example_is_a_tensor_however_it_is_run():
    assert_close(mg.vmap(lambda x: x.exp().sum().log())(np.full((2, 2), 1000.0)), [1000 + np.log(2)] * 2)
    assert_close(mg.vmap(lambda x: x.relu() if x > 0 else x.exp())(np.array([2.0, 0.0])), [2, 1])


def test_a_name_stays_with_its_value():
    def loss(w, x):
        a = mg.sigmoid(x @ w)
        return -np.log(a)

    w = mg.parameter([1, 2])
    assert "sigmoid(a)" not in str(mg.formula(np.mean(mg.vmap(loss, (None, 0))(w, np.eye(2))), w))


@pytest.mark.parametrize("program", ["lazy from noise import rng\ndef f(x):", "def f(x):\n    from noise import rng"])
def test_a_generator_that_is_imported_late_is_found(program, monkeypatch):
    monkeypatch.setitem(sys.modules, "noise", module := types.ModuleType("noise"))
    module.rng = np.random.default_rng(0)
    exec(program + "\n    return x + rng.normal()", scope := {})
    assert_close(mg.vmap(scope["f"])(np.zeros(3)), np.random.default_rng(0).normal(size=3))
