"""The tests that every row of `samples.SAMPLES` generates."""

import numpy as np
import pytest
from helpers import assert_close
from samples import SAMPLES

import minigrad as mg
from minigrad.core.op import OPS
from minigrad.eager.interpreter import node_of
from minigrad.transforms.unit_seeds import for_unit_seeds

each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda s: s.text)
pytestmark = pytest.mark.filterwarnings("ignore::minigrad.BroadcastWarning")
STEP = 1e-5


def as_loss(sample):
    """A scalar function of the sample whose second derivative is not 0 even where the op is linear."""
    f = sample.function()

    def loss(*args):
        out = f(*args)
        return np.sum(np.sin(out * 0.5 + np.arange(out.size, dtype=out.dtype).reshape(out.shape)))

    return loss, tuple(range(len(sample.inputs)))


def directions(arrays):
    rng = np.random.default_rng(0)
    return [rng.normal(size=a.shape) for a in arrays]


def slope(f, arrays, along):
    ahead, behind = (f(*[a + sign * STEP * v for a, v in zip(arrays, along)]) for sign in (1, -1))
    return (np.asarray(ahead) - behind) / (2 * STEP)


@each_sample
def test_value_equals_numpys(sample):
    arrays = sample.arrays()
    out = sample.function()(*map(mg.parameter, arrays))
    assert_close(out.numpy(), sample.function(sample.reference)(*arrays), 1e-11)


@each_sample
@pytest.mark.filterwarnings("ignore:jit runs this function eagerly, because the shape of")
def test_first_derivative(sample, run):
    (loss, argnums), arrays = as_loss(sample), sample.arrays()
    value, grads = run(mg.value_and_grad(loss, argnums))(*arrays)
    assert_close(value, loss(*arrays), 1e-10)
    for i, along in enumerate(directions(arrays)):
        only = [along if i == j else 0 for j in argnums]
        assert grads[i].shape == arrays[i].shape
        assert np.sum(grads[i] * along) == pytest.approx(slope(loss, arrays, only), rel=2e-5, abs=1e-8)


@each_sample
def test_second_derivative(sample):
    (loss, argnums), arrays = as_loss(sample), sample.arrays()
    along = directions(arrays)
    products = mg.hvp(lambda args: loss(*args), tuple(arrays), tuple(along))
    for i in argnums:
        expected = slope(mg.grad(loss, i), arrays, along)
        np.testing.assert_allclose(products[i], expected, rtol=1e-4, atol=1e-8 + 1e-5 * np.abs(expected).max(initial=0))


@each_sample
@pytest.mark.parametrize("order", [1, 2])
def test_many_seeds_at_once_equal_one_at_a_time(sample, order):
    (loss, _), arrays = as_loss(sample), [mg.parameter(a) for a in sample.arrays()]
    out = sample.function()(*arrays) if order == 1 else mg.gradients(loss(*arrays), arrays[0], create_graph=True)
    stacks = for_unit_seeds(node_of(out), [node_of(a) for a in arrays], widest=1 << 17)
    weights = np.random.default_rng(0).normal(size=out.shape)
    for stack, expected in zip(stacks, mg.gradients(np.sum(out * weights), arrays) if out.requires_grad else []):
        np.testing.assert_allclose(np.tensordot(weights.ravel(), stack, 1), expected, rtol=1e-9, atol=1e-11)


@each_sample
def test_float32_is_kept(sample):
    inputs = [mg.parameter(a) for a in sample.arrays(np.float32)]
    out = sample.function()(*inputs)
    assert sample.promotes or out.dtype == np.float32
    assert all(g.dtype == np.float32 for g in mg.gradients(out.sum(), inputs))


def test_every_op_has_a_sample(monkeypatch):
    used = set()
    for op in OPS.values():
        monkeypatch.setattr(op, "rules", tuple(rule and spy(rule, used, op) for rule in op.rules))
    for sample in SAMPLES:
        (loss, _), arrays = as_loss(sample), tuple(sample.arrays())
        mg.hvp(lambda args, loss=loss: loss(*args), arrays, arrays)
    assert {op.name for op in OPS.values() if op.rules and op not in used} <= {"unused"}


def spy(function, used, key):
    def wrapper(*args, **keywords):
        used.add(key)
        return function(*args, **keywords)

    return wrapper
