"""Any number of layers, in a loop and through helpers. The samples are rows, and 1 / n comes first."""

import numpy as np

rng = np.random.default_rng(2)
X, labels, decay = rng.normal(size=(6, 3)), np.array([0, 2, 1, 1, 0, 2]), 0.3
SIZES = (3, 4, 4, 5, 3)
ARGS = (
    {f"W{i}": rng.normal(size=SIZES[i - 1 : i + 1]) for i in range(1, 5)}
    | {f"b{i}": rng.normal(size=SIZES[i]) for i in range(1, 5)},
)


def forward(params):
    inputs, h = {}, X
    for layer in range(1, 5):
        inputs[layer] = h
        s = h @ params["W" + str(layer)] + params["b" + str(layer)]
        h = np.tanh(s) if layer < 4 else s
    e = np.exp(h - h.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True), inputs


def loss(params):
    probs, _ = forward(params)
    penalty = sum(np.sum(params["W" + str(layer)] ** 2) for layer in range(1, 5))
    return -np.mean(np.log(probs[np.arange(len(X)), labels])) + 0.5 * decay * penalty


def backward_through_tanh(upstream, out):
    slope = 1 - out**2
    return upstream * slope


def backward_through_affine(upstream, x, w):
    to_x = upstream @ w.T
    to_w = x.T @ upstream
    to_b = upstream.sum(axis=0)
    return to_x, to_w, to_b


def backward(params):
    n, grads = len(X), {}
    probs, inputs = forward(params)
    delta = probs.copy()
    delta[np.arange(n), labels] -= 1
    delta = delta / n
    for layer in range(4, 0, -1):
        w = params["W" + str(layer)]
        below, to_w, to_b = backward_through_affine(delta, inputs[layer], w)
        grads["W" + str(layer)] = to_w + decay * w
        grads["b" + str(layer)] = to_b
        delta = backward_through_tanh(below, inputs[layer])
    return grads
