"""A training step of convolutional networks: python tests/benchmarks/convolution.py [part of a row's name ...]"""

from functools import partial

import harness
import numpy as np


def lenet(nn, **kind):
    conv, linear = partial(nn.Conv2d, **kind), partial(nn.Linear, **kind)
    features = [conv(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2), conv(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return [*features, nn.Flatten(), linear(400, 120), nn.ReLU(), linear(120, 84), nn.ReLU(), linear(84, 10)]


def normalised(nn, **kind):
    layers = []
    for before, after, stride in ((3, 16, 1), (16, 32, 2), (32, 32, 2)):
        layers += [nn.Conv2d(before, after, 3, stride, 1, **kind), nn.BatchNorm2d(after, **kind), nn.ReLU()]
    return [*layers, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(512, 10, **kind)]


def row(layers, shape, dtype):
    rng = np.random.default_rng(0)
    return layers, rng.random(shape).astype(dtype), rng.integers(10, size=shape[0])


ROWS = {
    "LeNet, batch 64, float32": partial(row, lenet, (64, 1, 28, 28), "float32"),
    "LeNet, batch 64": partial(row, lenet, (64, 1, 28, 28), "float64"),
    "LeNet, batch 16, float32": partial(row, lenet, (16, 1, 28, 28), "float32"),
    "Three layers with batch normalisation, 32×3×32×32, float32": partial(row, normalised, (32, 3, 32, 32), "float32"),
}


def first_values(shape):
    """The same in both libraries, whose `Linear` weights are each other's transposes."""
    return np.random.default_rng(0).normal(size=shape) / np.sqrt(np.prod(shape[1:]))


def minigrad(backend, model):
    import minigrad as mg

    layers, X, y = model
    net = mg.nn.Sequential(*layers(mg.nn, dtype=X.dtype))
    for p in net.parameters():
        p.assign(first_values(p.shape[::-1]).T if p.ndim == 2 else first_values(p.shape))
    optimizer = mg.optim.SGD(net.parameters(), 1e-3, momentum=0.9)

    def step(X, y):
        loss = mg.nn.cross_entropy(net(X), y)
        loss.backward()
        optimizer.step()
        return loss

    return partial(mg.jit(step, backend) if backend else step, X, y)


def pytorch(model):
    import torch

    layers, X, y = model[0], *map(torch.tensor, model[1:])
    net = torch.nn.Sequential(*layers(torch.nn, dtype=X.dtype))
    for p in net.parameters():
        p.data[...] = torch.tensor(first_values(tuple(p.shape)))
    optimizer = torch.optim.SGD(net.parameters(), 1e-3, momentum=0.9)

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(X), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


if __name__ == "__main__":
    ours = {"minigrad": partial(minigrad, None), "jit": partial(minigrad, "numba")}
    harness.main({"Training step": ROWS}, ours | {"PyTorch": pytorch}, dict.fromkeys(ours, ["PyTorch"]))
