"""The layers for images, batch normalisation and GELU, against PyTorch's."""

import numpy as np
import pytest
from helpers import assert_close

import minigrad as mg
from minigrad import nn

torch = pytest.importorskip("torch")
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


@pytest.mark.parametrize(("name", "args", "settings", "shape"), CASES, ids=str)
@pytest.mark.filterwarnings("ignore:Using padding")
def test_a_layer_has_pytorchs_numbers(name, args, settings, shape, run):
    ours, theirs = getattr(nn, name)(*args, **settings), getattr(torch.nn, name)(*args, **settings).double()
    rng = np.random.default_rng(0)
    for p in theirs.parameters():
        p.data += torch.tensor(rng.normal(size=p.shape))
    ours.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})
    x = mg.parameter(np.zeros(shape))

    @run
    def step():
        out = ours(x)
        return out.detach(), mg.gradients(np.sum(np.sin(out + 1)), [x, *ours.parameters()])

    for training in (True, True, False):
        x.assign(rng.integers(-3, 4, shape))  # With ties.
        given = torch.tensor(x.numpy(), requires_grad=True)
        expected = theirs.train(training)(given)
        slopes = torch.autograd.grad(torch.sin(expected + 1).sum(), [given, *theirs.parameters()])
        ours.train(training)
        out, found = step()
        for mine, other in zip([out.numpy(), *found], [expected.detach(), *slopes], strict=True):
            assert_close(mine, other.numpy(), 1e-10)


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
