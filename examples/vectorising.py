"""A loop over the samples beside the vectorised form: the same gradient, in a fraction of the time."""

import time

import numpy as np

import minigrad as mg

rng = np.random.default_rng(0)
X, y, w = rng.normal(size=(2000, 10)), rng.integers(2, size=2000), rng.normal(size=10)


def looped(w):
    J = 0
    for x_i, y_i in zip(X, y):
        a = mg.sigmoid(w @ x_i)
        J += -(y_i * np.log(a) + (1 - y_i) * np.log(1 - a))
    return J / len(X)


def vectorised(w):
    a = mg.sigmoid(X @ w)
    return -np.mean(y * np.log(a) + (1 - y) * np.log(1 - a))


for loss in (looped, vectorised):
    start = time.perf_counter()
    dw = mg.grad(loss)(w)
    print(f"{loss.__name__:11}{1000 * (time.perf_counter() - start):7.2f} ms")
    assert np.allclose(dw, X.T @ (mg.sigmoid(X @ w) - y) / len(X))
