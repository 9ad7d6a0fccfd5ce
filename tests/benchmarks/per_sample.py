"""Per-sample gradients by `vmap(grad(loss))`: python tests/benchmarks/per_sample.py [part of a row's name ...]"""

from functools import partial

import harness
import libraries
import numpy as np


def logistic(xp, p, x, y):
    a = xp.sigmoid(x @ p[0] + p[1])
    return -(y * xp.log(a) + (1 - y) * xp.log(1 - a))


def network(xp, p, x, y):
    return -xp.sum(y * xp.log_softmax(xp.tanh(x @ p[0] + p[1]) @ p[2] + p[3]))


def row(loss, count, *sizes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(count, sizes[0]))
    if loss is logistic:
        return loss, [rng.normal(size=sizes) / sizes[0], np.array(0.1)], X, rng.integers(2, size=count) * 1.0
    params = [rng.normal(size=shape) / m for m, n in zip(sizes, sizes[1:]) for shape in ((m, n), (n,))]
    return loss, params, X, np.eye(sizes[-1])[rng.integers(sizes[-1], size=count)]


ROWS = {
    "Logistic 16×4": partial(row, logistic, 16, 4),
    "Logistic 569×30": partial(row, logistic, 569, 30),
    "Logistic 100,000×20": partial(row, logistic, 100_000, 20),
    "Network 8-16-3, 32 examples": partial(row, network, 32, 8, 16, 3),
    "Network 64-32-10, 256 examples": partial(row, network, 256, 64, 32, 10),
    "Network 784-64-10, 64 examples": partial(row, network, 64, 784, 64, 10),
}


def minigrad(backend, model):
    import minigrad as mg

    loss, *args = model
    each = mg.vmap(mg.grad(partial(loss, libraries.minigrad())), (None, 0, 0))
    return partial(mg.jit(each, backend) if backend else each, *args)


def torch_func(model):
    import torch

    loss, params, *data = model
    each = torch.func.vmap(torch.func.grad(partial(loss, libraries.torch())), (None, 0, 0))
    return partial(each, list(map(torch.tensor, params)), *map(torch.tensor, data))


def jax_jit(model):
    import jax

    loss, *args = model
    each = jax.jit(jax.vmap(jax.grad(partial(loss, libraries.jax())), (None, 0, 0)))
    args = jax.tree.map(jax.numpy.asarray, args)
    return lambda: jax.block_until_ready(each(*args))


if __name__ == "__main__":
    ours = {"vmap": partial(minigrad, None), "jit": partial(minigrad, "numba")}
    peers = {"torch.func": torch_func, "JAX": jax_jit}
    harness.main({"Per-sample gradients": ROWS}, ours | peers, {"vmap": ["torch.func"], "jit": ["JAX"]})
