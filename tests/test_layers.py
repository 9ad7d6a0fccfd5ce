"""The layers for images, batch normalisation and GELU, against PyTorch's."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close

import minigrad as mg
from minigrad import nn

RECORDED = Path(__file__).parent / "fixtures" / "pytorch_layers.json"
MODES = (True, True, False)  # Two steps of training, and one of evaluation.
IMAGES = (3, 4, 7, 8)
CASES = [
    ("Conv2d", (4, 2, 3), {}, IMAGES),
    ("Conv2d", (4, 6, (2, 3), (2, 1), (1, 2)), {"groups": 2, "bias": False}, IMAGES),
    ("Conv2d", (4, 2, (3, 2)), {"padding": "same", "dilation": (2, 1)}, IMAGES[1:]),
    ("Conv2d", (4, 2, (7, 1), 3), {"padding": "valid"}, (1, 4, 7, 8)),
    ("MaxPool2d", (2,), {}, IMAGES),
    ("MaxPool2d", (3, (2, 1), 1), {"ceil_mode": True}, IMAGES),
    ("MaxPool2d", (2, 3, 1, 2), {"ceil_mode": True}, IMAGES[1:]),
    ("AvgPool2d", ((2, 3),), {}, IMAGES),
    ("AvgPool2d", (3, 2, 1, True), {}, IMAGES),
    ("AvgPool2d", (3, 2, 1, True, False), {}, IMAGES),
    ("BatchNorm1d", (4,), {}, (5, 4)),
    ("BatchNorm1d", (4,), {"momentum": None, "affine": False}, (5, 4, 4)),
    ("BatchNorm2d", (4,), {"momentum": 0.3}, IMAGES),
    ("BatchNorm2d", (4,), {"track_running_stats": False}, IMAGES),
    ("Flatten", (), {}, IMAGES),
    ("Flatten", (0, -2), {}, IMAGES),
    ("GELU", (), {}, (20,)),
    ("GELU", ("tanh",), {}, (20,)),
]


def summary(array):
    """The shape, and two sums that every entry has a part in."""
    places = np.arange(array.size)
    return [*array.shape, float(array.ravel() @ np.cos(places)), float(array.ravel() @ np.sin(places**2 + 1))]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_layer_has_pytorchs_numbers(case, run):
    name, args, settings, shape = case
    layer, rng = getattr(nn, name)(*args, **settings), np.random.default_rng(0)
    for p in layer.parameters():
        p.assign(rng.normal(size=p.shape))
    x = mg.parameter(np.zeros(shape))

    @run
    def step():
        out = layer(x)
        return out.detach(), mg.gradients(np.sum(np.sin(out + 1)), [x, *layer.parameters()])

    for training, expected in zip(MODES, json.loads(RECORDED.read_text())[str(case)], strict=True):
        x.assign(rng.integers(-3, 4, shape))  # With ties.
        layer.train(training)
        out, found = step()
        for ours, theirs in zip([out.numpy(), *found], expected, strict=True):
            np.testing.assert_allclose(summary(ours), theirs, rtol=1e-10, atol=1e-10)


def test_per_sample_gradients_of_a_convolution():
    net = nn.Sequential(nn.Conv2d(4, 2, 3, seed=0, dtype=np.float32), nn.GELU(), nn.MaxPool2d(2))
    X = np.random.default_rng(0).normal(size=IMAGES).astype(np.float32)

    def slope(x):
        return mg.gradients(net(x).sum(), net[0].weight)

    assert net(X).dtype == np.float32
    assert_close(mg.vmap(slope)(X), list(map(slope, X)), 1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.Conv2d(3, 2, 3)(x), r"\(2, 3, 3, 3\) does not fit"),
        (lambda x: nn.Conv2d(4, 2, 9)(x), r"\(9, 9\) does not fit"),
        (lambda x: nn.Conv2d(4, 2, 3, 2, "same")(x), "padding"),
        (lambda x: nn.Conv2d(4, 2, 3)(x[0, 0]), "batch, channels"),
        (lambda x: nn.MaxPool2d(8)(x), "side of 7"),
        (lambda x: nn.AvgPool2d(2, 0)(x), "stride"),
        (lambda x: nn.BatchNorm1d(4)(x), "2 or 3 axes"),
        (lambda x: nn.BatchNorm1d(8)(x[0, 0, :1]), "eval"),
    ],
)
def test_what_does_not_fit_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones(IMAGES))


@pytest.mark.parametrize("seed", range(6))
def test_large_images_compile_to_the_same_gradients(seed):
    """From some size on, compiled code reads through windows, reshapes and transposes without copying."""
    rng = np.random.default_rng(seed)
    count, channels, side, kernel, stride = rng.integers([1, 2, 12, 2, 1], [70, 6, 30, 5, 3]).tolist()
    layers = [nn.Conv2d(channels, 5, kernel, 1, 1, seed=0), nn.BatchNorm2d(5), nn.Tanh(), nn.MaxPool2d(2)]
    net = nn.Sequential(*layers, nn.Conv2d(5, 3, 3, stride, seed=1), nn.GELU(), nn.Flatten())
    X = mg.parameter(rng.normal(size=(count, channels, side, side + 1)))

    def slopes():
        return mg.gradients(np.sum(net(X) ** 2), [X, net[0].weight, net[1].weight, net[4].weight])

    for found, expected in zip(mg.jit(slopes, "numba")(), slopes()):
        assert_close(found, expected, 1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_running_averages_outlive_a_bad_batch_and_stay_still_in_eval_mode():
    net, X = nn.Sequential(nn.BatchNorm1d(1), nn.Linear(1, 1)), np.array([[1.0], [3.0]])
    net(X * np.nan), net(X)
    assert_close(net[0].running_mean.numpy(), [0.2])
    net[0].eval()
    mg.fit(net, X, X, loss=nn.mse, optimizer=mg.optim.SGD(net.parameters()))
    assert_close(net[0].running_mean.numpy(), [0.2])
