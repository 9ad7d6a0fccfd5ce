"""`mg.jit` beside the compiling peers: python tests/benchmarks/compiled.py [part of a row's name ...]

minigrad gets the textbook's loss; each peer gets the best form of it.
"""

from functools import partial

import gradbench
import harness
import libraries
import models
import numpy as np
import science

REGRESSIONS = models.CORE | {
    "Poisson 50,000×12": lambda: models.poisson(50_000, 12),
    "Curve fit, 300 points": lambda: models.curve_fit(300),
    "Curve fit, 500,000 points": lambda: models.curve_fit(500_000),
    "Factorisation 2,000×300, rank 8": lambda: models.factorisation(2000, 300, 8),
    "Recurrent, 30 steps of 8×16": lambda: models.recurrent(30, 8, 16),
    "Network 2-8-2, batch 16": lambda: models.network(16, 2, 8, 2, float),
    "Adam step, 64-32-10, batch 32": lambda: models.network(32, 64, 32, 10, float, "adam"),
}
GROUPS = {
    "Regressions and networks": REGRESSIONS,
    "Other array programs": science.ARRAYS,
    "Loops": science.LONG_LOOPS,
    "GradBench": gradbench.ROWS,
}


def adam(params, grads, means, squares, t, sqrt):
    means = [0.9 * m + 0.1 * g for m, g in zip(means, grads)]
    squares = [0.999 * v + 0.001 * g * g for v, g in zip(squares, grads)]
    rate, root = 1e-3 / (1 - 0.9**t), (1 - 0.999**t) ** 0.5
    return [p - rate * m / (sqrt(v) / root + 1e-8) for p, m, v in zip(params, means, squares)], means, squares


def stepping(step, params, zeros, t):
    """A call that carries a pure Adam step's state from one time to the next."""
    state = [params, [zeros(p) for p in params], [zeros(p) for p in params], t]

    def call():
        loss, state[:] = step(*state)
        return loss

    return call


def minigrad(backend, model):
    import minigrad as mg

    if model.task == "adam":
        params = [mg.parameter(p) for p in model.params]
        optimizer, objective = mg.optim.Adam(params), model.loss

        def step(*data):
            loss = objective(mg, *params, *data)
            loss.backward()
            optimizer.step()
            return loss

        return partial(mg.jit(step, backend), *model.data)
    xp = mg if model.loss.__module__ == "models" else libraries.minigrad()
    both = mg.value_and_grad(partial(model.loss, xp), tuple(range(len(model.params))))
    return partial(mg.jit(both, backend), *model.params, *model.data)


def jax_jit(model):
    import jax

    both = jax.value_and_grad(partial(model.best or model.loss, libraries.jax()), tuple(range(len(model.params))))
    params, data = ([jax.numpy.asarray(a) for a in arrays] for arrays in (model.params, model.data))
    if model.task == "adam":

        @jax.jit
        def step(data, params, means, squares, t):
            loss, grads = both(*params, *data)
            return loss, (*adam(params, grads, means, squares, t, jax.numpy.sqrt), t + 1)

        call = stepping(partial(step, data), params, jax.numpy.zeros_like, jax.numpy.asarray(1.0))
        return lambda: call().block_until_ready()
    compiled = jax.jit(both)

    def call():
        result = compiled(*params, *data)
        result[0].block_until_ready()
        return result

    return call


def torch_compile(model):
    import torch

    if model.unrolled or model.task == "adam":
        return None  # It takes minutes to compile a long loop, and its call alone costs more than a small step.
    both = torch.func.grad_and_value(
        partial(model.best or model.loss, libraries.torch()), tuple(range(len(model.params)))
    )
    compiled, args = torch.compile(both, dynamic=False), [torch.tensor(a) for a in model.params + model.data]
    torch._dynamo.reset()
    return lambda: compiled(*args)[::-1]


def pytensor_function(model):
    import pytensor
    import pytensor.tensor as pt

    data = [pt.tensor(dtype=a.dtype, shape=a.shape) for a in model.data]
    stepped = model.task == "adam"
    params = [
        pytensor.shared(a, shape=a.shape) if stepped else pt.tensor(dtype=a.dtype, shape=a.shape) for a in model.params
    ]
    loss = (model.best or model.loss)(libraries.pytensor(), *params, *data)
    grads = pytensor.grad(loss, params)
    if not stepped:
        return partial(pytensor.function(params + data, [loss, *grads], trust_input=True), *model.params, *model.data)
    means, squares = ([pytensor.shared(np.zeros_like(a), shape=a.shape) for a in model.params] for _ in range(2))
    t = pytensor.shared(1.0)
    new = [x for group in adam(params, grads, means, squares, t, pt.sqrt) for x in group]
    updates = [*zip(params + means + squares, new), (t, t + 1)]
    return partial(pytensor.function(data, loss, updates=updates, trust_input=True), *model.data)


def by_hand(model):
    if model.by_hand is None:
        return None

    def step(params, means, squares, t):
        loss, grads = model.by_hand(*params, *model.data)
        return loss, (*adam(params, grads, means, squares, t, np.sqrt), t + 1)

    return (
        stepping(step, model.params, np.zeros_like, 1)
        if model.task == "adam"
        else partial(model.by_hand, *model.params, *model.data)
    )


if __name__ == "__main__":
    peers = {"JAX": jax_jit, "torch.compile": torch_compile, "PyTensor": pytensor_function, "By hand": by_hand}
    ours = {"jit, Numba": partial(minigrad, "numba"), "jit, NumPy": partial(minigrad, "numpy")}
    harness.main(GROUPS, ours | peers, {"jit, Numba": peers})
