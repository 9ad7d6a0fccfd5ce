import copy
import pickle

import numpy as np
import pytest
from helpers import assert_close
from scipy.special import log_softmax

import minigrad as mg
from minigrad import nn

LOGITS, LABELS = np.random.default_rng(0).normal(size=(4, 3)), np.array([0, 2, 1, 2])


class Tied(nn.Module):
    def __init__(self):
        self.first = nn.Linear(3, 3, seed=0)
        self.rest = [nn.Dropout(seed=0), {"again": self.first, "norm": nn.LayerNorm(3)}]
        self.scale = mg.tensor(2.0)


def test_a_module_finds_each_parameter_once():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == [
        "first.weight",
        "first.bias",
        "rest.1.norm.weight",
        "rest.1.norm.bias",
    ]
    assert "scale" in model.state_dict() and not model.eval().rest[0].training
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.first is twin.rest[1]["again"] and len(twin.parameters()) == 4


def test_a_state_that_does_not_fit_changes_nothing():
    model = nn.Linear(2, 2, seed=0)
    before = model.state_dict()
    with pytest.raises(ValueError, match=r"bias has shape \(2,\)"):
        model.load_state_dict({"weight": np.zeros((2, 2)), "bias": np.zeros(3)})
    assert_close(model.weight.data, before["weight"])


def test_layers():
    assert_close(
        nn.LayerNorm(3, eps=0)(LOGITS).numpy(), (LOGITS - LOGITS.mean(1, keepdims=True)) / LOGITS.std(1, keepdims=True)
    )
    table = nn.Embedding(4, 2, seed=0)
    table([[1, 1], [3, 1]]).sum().backward()
    assert table.weight.grad[:, 0].tolist() == [0, 3, 0, 1]
    dropped = nn.Dropout(0.25, seed=0)(np.ones(10_000, np.float32))
    assert set(dropped) == {0, np.float32(4 / 3)} and dropped.mean() == pytest.approx(1, abs=0.03)
    assert nn.Dropout().eval()(LOGITS) is LOGITS


def test_cross_entropy():
    picked, weight = -log_softmax(LOGITS, 1)[range(4), LABELS], np.array([1, 2, 5])
    for labels in (LABELS, LABELS * 1.0, mg.one_hot(LABELS), mg.tensor(LABELS)):
        assert nn.cross_entropy(mg.parameter(LOGITS), labels).item() == pytest.approx(picked.mean())
        assert nn.cross_entropy(LOGITS, labels, weight).item() == pytest.approx(
            np.average(picked, weights=weight[LABELS])
        )
    assert nn.cross_entropy(mg.parameter([[0, -np.inf]]), [[1, 0]]).item() == 0


def test_binary_cross_entropy_is_exact_when_saturated():
    for loss in (lambda z, y: nn.binary_cross_entropy(nn.Sigmoid()(z), y), nn.binary_cross_entropy_with_logits):
        value, slope = mg.value_and_grad(loss)(np.float32([800, -800]), [0, 1])
        assert (value, value.dtype, slope.tolist()) == (800, np.float32, [0.5, -0.5])
    assert nn.binary_cross_entropy([0, 1], [0, 1]) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mg.one_hot([0, -1], 3), "-1"),
        (lambda: mg.one_hot([3], 3), "label 3"),
        (lambda: mg.one_hot([1.5]), "1.5"),
        (lambda: nn.cross_entropy(LOGITS, [0, 1, 2, 3]), "label 3"),
        (lambda: nn.Embedding(3, 2)([-1]), "index -1"),
        (lambda: nn.cross_entropy(LOGITS, LABELS[:, None]), r"\(4, 3\).*\(4, 1\)"),
        (lambda: nn.binary_cross_entropy([0.5], [2]), "target 2"),
        (lambda: nn.binary_cross_entropy([1.5], [1]), "with_logits"),
        (lambda: nn.mse(np.ones((3, 1)), np.ones(3)), r"\(3, 1\).*\(3,\)"),
    ],
)
def test_bad_labels_and_shapes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_pictures_and_formulas_use_the_models_names():
    X = LOGITS
    model = nn.Sequential(nn.Linear(3, 5, seed=0), nn.Tanh(), nn.Linear(5, 3, seed=1))
    L = nn.cross_entropy(model(X), LABELS)
    assert mg.draw(L, "right").source.count(">Linear<") == 2 and "model[2].bias" in str(mg.draw(L))
    assert "dZ2 = (softmax(Z2) - Y) / m" in str(mg.formula(L, model[0].weight))


def test_the_methods_that_micrograd_has():
    x = mg.parameter(4)
    (x.exp() + x.log() + x.sqrt() + x.tanh() + x.relu() + (-x).relu() + (x - 4).sigmoid()).backward()
    assert x.grad == pytest.approx(np.exp(4) + 1 / 4 + 1 / 4 + np.cosh(4) ** -2 + 1 + 0 + 1 / 4)
