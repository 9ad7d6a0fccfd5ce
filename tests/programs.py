"""Seeded random compositions of ops, as functions of a matrix `x` and a vector `v`."""

import random

import numpy as np

import minigrad as mg

STEPS = [
    "{a} + {b}", "{a} - 2 * {b}", "{a} * {b}", "{a} / (1 + {b} ** 2)", "np.tanh({a})", "mg.sigmoid({a})",
    "np.log(mg.sigmoid({a}))", "np.log(1 - mg.sigmoid({a}))", "np.exp(-{a} ** 2)", "np.log(1 + np.exp({a}))",
    "mg.softmax({a})", "np.log(mg.softmax({a}, axis=0))", "np.sin({a}) * v", "{a} + v", "{a} @ ({b}.T @ {a}) / 4",
    "{a} - {a}.mean(axis=0)", "{a} * {b}.sum(axis=1, keepdims=True)", "{a}[::-1]", "{a}[[0, 0, 3, 1]]",
    "np.sqrt(1 + {a} ** 2)", "np.where({b} > 0.123, {a}, -{b})", "np.maximum({a}, 0.3 + 2 * {b})", "np.cumsum({a}, 0)",
    "{a}.reshape(3, 4).T", "({a} @ v)[:, None] * {b}", "np.concatenate([{a}[:, 1:], {b}[:, :1]], 1)",
    "{a} - {b}.max(axis=1, keepdims=True)", "np.exp({a}) / np.exp({a}).sum(0)", "np.log(np.exp({a}) + np.exp({b}))",
]  # fmt: skip


def program(seed, length=6):
    """The source of a function that returns its loss, the function, and its arguments."""
    rng, names, lines = random.Random(seed), ["x"], ["def f(x, v):"]
    for i in range(length):
        lines.append(f"    h{i} = " + rng.choice(STEPS).format(a=names[-1], b=rng.choice(names)))
        names.append(f"h{i}")
    lines.append(f"    return np.mean(np.sin({names[-1]} + v))")
    scope, data = {"np": np, "mg": mg}, np.random.default_rng(seed)
    exec(source := "\n".join(lines), scope)
    return source, scope["f"], (data.uniform(-1, 1, (4, 3)), data.uniform(-1, 1, 3))
