"""Backpropagation through time."""

import numpy as np

rng = np.random.default_rng(4)
T = 5
xs, ys = rng.normal(size=(T, 2)), rng.normal(size=(T, 3))
ARGS = rng.normal(size=(4, 2)), rng.normal(size=(4, 4)) / 2, rng.normal(size=(3, 4)), rng.normal(size=4)


def forward(Wxh, Whh, Why, bh):
    hs, outputs = {-1: np.full(4, 0.1)}, {}
    for t in range(T):
        hs[t] = np.tanh(Wxh @ xs[t] + Whh @ hs[t - 1] + bh)
        outputs[t] = Why @ hs[t]
    return hs, outputs


def loss(Wxh, Whh, Why, bh):
    _, outputs = forward(Wxh, Whh, Why, bh)
    return sum(0.5 * np.sum((outputs[t] - ys[t]) ** 2) for t in range(T))


def backward(Wxh, Whh, Why, bh):
    hs, outputs = forward(Wxh, Whh, Why, bh)
    dWxh, dWhh, dWhy, dbh, dhnext = map(np.zeros_like, (Wxh, Whh, Why, bh, bh))
    for t in reversed(range(T)):
        dy = outputs[t] - ys[t]
        dWhy += np.outer(dy, hs[t])
        dh = Why.T @ dy + dhnext
        dhraw = (1 - hs[t] ** 2) * dh
        dbh += dhraw
        dWxh += np.outer(dhraw, xs[t])
        dWhh += np.outer(dhraw, hs[t - 1])
        dhnext = Whh.T @ dhraw
    return dWxh, dWhh, dWhy, dbh
