"""The benchmark's models. `loss(xp, *params, *data)` is the textbook's spelling, over any library `xp`.

`best` is the form that an expert would give a compiler, and `by_hand` returns the value and the gradients.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class Model:
    loss: Callable
    params: tuple
    data: tuple = ()
    best: Callable | None = None
    by_hand: Callable | None = None
    task: str = "gradient"
    unrolled: bool = False


def chain():
    def loss(xp, x):
        for _ in range(50):
            x = x * 0.999 + x * x * 0.0001
        return x

    def by_hand(x):
        x, slope = float(x), 1.0
        for _ in range(50):
            x, slope = x * 0.999 + x * x * 0.0001, slope * (0.999 + 0.0002 * x)
        return x, (slope,)

    return Model(loss, (np.array(0.5),), by_hand=by_hand, unrolled=True)


def logistic(m, n):
    rng = np.random.default_rng(0)

    def loss(xp, w, b, X, y):
        a = xp.sigmoid(X @ w + b)
        return -xp.mean(y * xp.log(a) + (1 - y) * xp.log(1 - a))

    def best(xp, w, b, X, y):
        z = X @ w + b
        return xp.mean(xp.softplus(z) - y * z)

    def by_hand(w, b, X, y):
        z = X @ w + b
        e = np.exp(-np.abs(z))
        dz = (np.where(z > 0, 1, e) / (1 + e) - y) / m
        return (np.maximum(z, 0).sum() + np.log1p(e).sum() - y @ z) / m, (dz @ X, dz.sum())

    data = rng.normal(size=(m, n)), rng.integers(2, size=m) * 1.0
    return Model(loss, (rng.normal(size=n) / n**0.5, np.array(0.1)), data, best, by_hand)


def _softmax_by_hand(Z, Y):
    Z = Z - Z.max(1, keepdims=True)
    E = np.exp(Z)
    total = E.sum(1, keepdims=True)
    return (np.log(total).sum() - np.vdot(Y, Z)) / len(Y), (E / total - Y) / len(Y)


def softmax(m, n, classes):
    rng = np.random.default_rng(0)

    def by_hand(W, b, X, Y):
        value, dZ = _softmax_by_hand(X @ W + b, Y)
        return value, (X.T @ dZ, dZ.sum(0))

    return Model(
        lambda xp, W, b, X, Y: -xp.sum(Y * xp.log(xp.softmax(X @ W + b))) / m,
        (rng.normal(size=(n, classes)) / n**0.5, np.zeros(classes)),
        (rng.normal(size=(m, n)), np.eye(classes)[rng.integers(classes, size=m)]),
        lambda xp, W, b, X, Y: -xp.sum(Y * xp.log_softmax(X @ W + b)) / m,
        by_hand,
    )


def network(m, n, hidden, classes, dtype=np.float32, task="gradient"):
    rng = np.random.default_rng(0)

    def by_hand(W1, b1, W2, b2, X, Y):
        H = np.maximum(X @ W1 + b1, 0)
        value, dZ = _softmax_by_hand(H @ W2 + b2, Y)
        dH = (dZ @ W2.T) * (H > 0)
        return value, (X.T @ dH, dH.sum(0), H.T @ dZ, dZ.sum(0))

    params = (
        rng.normal(size=(n, hidden)) / n**0.5,
        np.zeros(hidden),
        rng.normal(size=(hidden, classes)) / hidden**0.5,
        np.zeros(classes),
    )
    data = rng.normal(size=(m, n)), np.eye(classes)[rng.integers(classes, size=m)]
    return Model(
        lambda xp, W1, b1, W2, b2, X, Y: -xp.sum(Y * xp.log(xp.softmax(xp.relu(X @ W1 + b1) @ W2 + b2))) / m,
        tuple(p.astype(dtype) for p in params),
        tuple(d.astype(dtype) for d in data),
        lambda xp, W1, b1, W2, b2, X, Y: -xp.sum(Y * xp.log_softmax(xp.relu(X @ W1 + b1) @ W2 + b2)) / m,
        by_hand,
        task,
    )


def rosenbrock(n, task="gradient"):
    def by_hand(x):
        bend, gap, slope = x[1:] - x[:-1] ** 2, 1 - x[:-1], np.zeros(n)
        slope[:-1] = -400 * x[:-1] * bend - 2 * gap
        slope[1:] += 200 * bend
        return 100 * (bend @ bend) + gap @ gap, (slope,)

    def loss(xp, x):
        return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return Model(loss, (np.random.default_rng(0).normal(size=n),), by_hand=by_hand, task=task)


def residuals(m, n):
    rng = np.random.default_rng(0)
    return Model(
        lambda xp, w, X: xp.tanh(X @ w), (rng.normal(size=n) / n,), (rng.normal(size=(m, n)),), task="jacobian"
    )


def poisson(m, n):
    rng = np.random.default_rng(0)

    def loss(xp, w, X, y):
        z = X @ w
        return xp.mean(xp.exp(z) - y * z)

    def by_hand(w, X, y):
        z = X @ w
        rate = np.exp(z)
        return (rate.sum() - y @ z) / m, ((rate - y) @ X / m,)

    return Model(loss, (rng.normal(size=n) / n,), (rng.normal(size=(m, n)), rng.poisson(2, m) * 1.0), by_hand=by_hand)


def curve_fit(m):
    rng = np.random.default_rng(0)

    def loss(xp, p, t, y):
        return xp.mean((p[0] * xp.exp(-((t - p[1]) ** 2) / p[2]) + p[3] - y) ** 2)

    def by_hand(p, t, y):
        d = t - p[1]
        bump = np.exp(-(d * d) / p[2])
        r = p[0] * bump + p[3] - y
        s = r * bump * d
        return r @ r / m, (
            np.array([r @ bump, 2 * p[0] / p[2] * s.sum(), p[0] / p[2] ** 2 * (s @ d), r.sum()]) * 2 / m,
        )

    return Model(loss, (np.array([1.0, 0.2, 0.7, 0.1]),), (rng.normal(size=m), rng.normal(size=m)), by_hand=by_hand)


def factorisation(m, n, rank):
    rng = np.random.default_rng(0)

    def by_hand(U, V, R):
        E = U @ V.T - R
        return np.vdot(E, E), (2 * (E @ V), 2 * (E.T @ U))

    params = rng.normal(size=(m, rank)), rng.normal(size=(n, rank))
    return Model(lambda xp, U, V, R: xp.sum((U @ V.T - R) ** 2), params, (rng.normal(size=(m, n)),), by_hand=by_hand)


def recurrent(steps, batch, hidden):
    rng = np.random.default_rng(0)

    def loss(xp, W, X):
        h = xp.tanh(X[0])
        for t in range(1, steps):
            h = xp.tanh(h @ W + X[t])
        return xp.sum(h**2)

    def by_hand(W, X):
        hs = [np.tanh(X[0])]
        for t in range(1, steps):
            hs.append(np.tanh(hs[-1] @ W + X[t]))
        g, dW = 2 * hs[-1], np.zeros_like(W)
        for t in range(steps - 1, 0, -1):
            g = g * (1 - hs[t] ** 2)
            dW += hs[t - 1].T @ g
            g = g @ W.T
        return np.vdot(hs[-1], hs[-1]), (dW,)

    params, data = (rng.normal(size=(hidden, hidden)) / hidden**0.5,), (rng.normal(size=(steps, batch, hidden)),)
    return Model(loss, params, data, by_hand=by_hand, unrolled=True)


CORE = {
    "Scalar chain, 200 ops": chain,
    "Logistic 4×2": lambda: logistic(4, 2),
    "Logistic 569×30": lambda: logistic(569, 30),
    "Softmax 105×4×3": lambda: softmax(105, 4, 3),
    "Logistic 209×12,288": lambda: logistic(209, 12_288),
    "Logistic 1,000,000×20": lambda: logistic(1_000_000, 20),
    "Softmax 200,000×54×7": lambda: softmax(200_000, 54, 7),
    "Network 784-256-10, batch 128, float32": lambda: network(128, 784, 256, 10),
    "Rosenbrock 1,000,000": lambda: rosenbrock(1_000_000),
}
