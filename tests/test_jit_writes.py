"""Seeded programs of writes, and of passes and steps, give the same outcome compiled as they do eagerly."""

import random

import numpy as np
import pytest
from helpers import assert_close

import minigrad as mg

VIEWS = ["{a}[::-1]", "{a}.T", "{a}[:, ::-1]", "{a}.reshape(-1).reshape({a}.shape)", "{a}.copy()", "{a} * 0.5", "{a}"]
WRITES = [
    "{a} += {b}", "{a} *= 0.5", "{a}[0] = {b}[1]", "{a}[1][0] = {b}[0, 1]", "{a}[:, 1] -= {b}[0] * {b}[1]",
    "{a}[[0, 0], [1, 1]] = {b}[0, :2]", "{a}.ravel()[1::2] *= 2", "{a}[...] = np.tanh({b})",
]  # fmt: skip


def writing_program(seed):
    rng, names, lines = random.Random(seed), ["u"], ["def f(x):", "u = x * 1"]
    for i in range(10):
        a, b = rng.choice(names), rng.choice(names)
        if rng.random() < 0.5:
            lines.append(rng.choice(WRITES).format(a=a, b=f"(+{b})"))
        else:
            lines.append(f"v{i} = " + rng.choice(VIEWS).format(a=a))
            names.append(f"v{i}")
    lines.append("return " + " + ".join(f"np.sum(np.sin({name}) * x)" for name in names))
    scope = {"np": np}
    exec("\n    ".join(lines), scope)
    return scope["f"]


@pytest.mark.parametrize("size", [3, 20, 150])
@pytest.mark.parametrize("seed", range(15))
def test_writes(seed, size):
    f, rng = writing_program(seed), np.random.default_rng(seed)
    compiled = mg.jit(mg.value_and_grad(f), "numpy")
    for _ in range(2):
        x, direction = rng.uniform(-1, 1, (2, size, size))
        expected = f(x + 1e-30j * direction)
        for value, gradient in (compiled(x), mg.value_and_grad(f)(x)):
            assert_close([value, np.sum(gradient * direction)], [expected.real, expected.imag * 1e30], 1e-9)


ACTIONS = [
    "(a * b).backward()", "(b * c).backward()", "(a * a).backward()", "(c * c).backward()", "first.step()",
    "second.step()", "first.zero_grad()", "second.zero_grad(False)", "mg.optim.clip_grad_norm_([a, b], 0.5)",
    "if c.grad is not None: c.data -= 0.1 * c.grad", "if b.grad is not None: b.grad = b.grad / 2",
]  # fmt: skip


def outcomes(seed, wrap):
    rng, scope = random.Random(seed), {"mg": mg}
    a, b, c = parameters = [mg.parameter(x) for x in (1.0, 0.5, 0.25)]
    scope |= {"a": a, "b": b, "c": c, "first": mg.optim.SGD([a, b], 0.1), "second": mg.optim.SGD([b, c], 0.1)}
    functions = []
    for _ in range(3):
        exec("\n    ".join(["def f():", *rng.choices(ACTIONS, k=rng.randint(1, 4))]), scope)
        functions.append(wrap(scope.pop("f")))
    for _ in range(15):
        try:
            rng.choice(functions)()
        except RuntimeError as error:
            assert "zero_grad" in str(error)
            yield np.inf
        yield from (p.item() for p in parameters)


@pytest.mark.parametrize("seed", range(60))
def test_passes_and_steps(seed):
    compiled = outcomes(seed, lambda f: mg.jit(f, "numpy"))
    np.testing.assert_allclose(list(compiled), list(outcomes(seed, lambda f: f)), rtol=1e-12)
