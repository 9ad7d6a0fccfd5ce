"""Models for the tests of pictures. Each gives its drawing, and some of what that must say."""

import inspect
import re

import numpy as np

import minigrad as mg


def chain():
    x = mg.parameter(0.5)
    s1 = np.sin(x * 0.9) + 1
    s2 = np.tanh(s1) * 2
    s3 = np.exp(-s2) + 1
    s4 = s3**2 - 1
    s5 = np.log(s4 + 2)
    s6 = 3 * s5 + 1
    s7 = np.sqrt(s6) / 2
    s8 = np.cos(s7) + 2
    s9 = 1 / (s8 + 1)
    s10 = s9 * s9 + 4
    s11 = np.sin(s10 * 0.3)
    s12 = np.tanh(s11) * 3
    s13 = np.exp(-s12) + 2
    s14 = s13**3 - 5
    s15 = np.log(s14 + 1)
    s16 = 2 * s15 - 1
    s17 = np.sqrt(s16) / 3
    s18 = np.cos(s17) + 1
    s19 = 4 / (s18 + 1)
    s20 = s19 * s19 + 7
    return mg.draw(s20), ["s4 = s3² − 1", "s19 = 4 / (s18 + 1)", "∂s20/∂x"]


def network(layers):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(4, 20)), rng.integers(2, size=(1, 20))
    sizes, parameters = [4, *[5] * (layers - 1), 1], {}
    for l in range(1, layers + 1):
        parameters[f"W{l}"] = mg.parameter(rng.normal(size=(sizes[l], sizes[l - 1])) * 0.6)
        parameters[f"b{l}"] = mg.parameter(np.zeros((sizes[l], 1)))
    A = X
    for l in range(1, layers):
        Z = parameters[f"W{l}"] @ A + parameters[f"b{l}"]
        A = mg.relu(Z)
    AL = mg.sigmoid(parameters[f"W{layers}"] @ A + parameters[f"b{layers}"])
    cost = -np.mean(Y * np.log(AL) + (1 - Y) * np.log(1 - AL))
    return mg.draw(cost), [f"W{layers - 1} @ A{layers - 2} + b{layers - 1}", "(AL − Y) / m"]


class Neuron:
    def __init__(self, inputs, rng):
        self.w, self.b = [mg.parameter(rng.uniform(-1, 1)) for _ in range(inputs)], mg.parameter(0)

    def __call__(self, x):
        return np.tanh(sum((wi * xi for wi, xi in zip(self.w, x)), self.b))


def scalar_network(samples):
    rng = np.random.default_rng(0)
    layers = [[Neuron(inputs, rng) for _ in range(outputs)] for inputs, outputs in ((3, 4), (4, 4), (4, 1))]
    predictions = []
    for x in rng.normal(size=(samples, 3)).round(1).tolist():
        for layer in layers:
            x = [neuron(x) for neuron in layer]
        predictions.append(x[0])
    loss = sum((p - 1) ** 2 for p in predictions)
    return mg.draw(loss), ["h5 = tanh(", "· h4)"] if samples == 1 else ["41 parameters"]


def layer_norm(x):
    mu = x.mean(-1, keepdims=True)
    var = ((x - mu) ** 2).mean(-1, keepdims=True)
    return (x - mu) / np.sqrt(var + 1e-5)


def attention(x, Wq, Wk, Wv):
    Q, K, V = x @ Wq, x @ Wk, x @ Wv
    weights = mg.softmax(Q @ K.T / np.sqrt(8))
    return weights @ V


def transformer():
    rng = np.random.default_rng(0)
    x = mg.parameter(rng.normal(size=(6, 8)))
    Wq, Wk, Wv, Wo, W1, W2 = (mg.parameter(rng.normal(size=(8, 8)) / 3) for _ in range(6))
    h = x + attention(layer_norm(x), Wq, Wk, Wv) @ Wo
    out = h + mg.relu(layer_norm(h) @ W1) @ W2
    L = np.mean(out**2)
    return mg.draw(L), ["h = x + ", "out = h + ", "layer_norm(…)"]


def gated_recurrence():
    rng = np.random.default_rng(0)
    X, h, loss = rng.normal(size=(30, 3)), np.zeros(4), 0
    Wf, Wc = mg.parameter(rng.normal(size=(7, 4))), mg.parameter(rng.normal(size=(7, 4)))
    for t in range(30):
        z = np.concatenate([X[t], h])
        f = mg.sigmoid(z @ Wf)
        h = f * h + (1 - f) * np.tanh(z @ Wc)
        loss = loss + np.sum(h**2)
    return mg.draw(loss), ["30 rounds", "f[t] = σ(z[t] @ Wf)", "30 × 3"]


MODELS = {
    "a chain of twenty steps": chain,
    "three layers": lambda: network(3),
    "eight layers": lambda: network(8),
    "fifty layers": lambda: network(50),
    "a scalar network": lambda: scalar_network(1),
    "a scalar network on ten samples": lambda: scalar_network(10),
    "a transformer block": transformer,
    "a gated recurrence": gated_recurrence,
}
_CODE = "".join(inspect.getsource(x) for x in (chain, network, Neuron, scalar_network, transformer, gated_recurrence))
WORDS = set(re.findall(r"(\w+)(?=,| =|\{)", _CODE))  # The users' own names.
