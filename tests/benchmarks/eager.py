"""Eager value and gradient beside the peers: python tests/benchmarks/eager.py [part of a row's name ...]"""

from functools import partial

import harness
import libraries
import models
import science

REGRESSIONS = models.CORE | {
    "Hessian, Rosenbrock 50": lambda: models.rosenbrock(50, "hessian"),
    "Jacobian 500×10": lambda: models.residuals(500, 10),
}
GROUPS = {"Regressions and networks": REGRESSIONS, "Other array programs": science.ARRAYS, "Loops": science.LOOPS}


def by_backward(xp, model, params, data):
    def call():
        for p in params:
            p.grad = None
        loss = model.loss(xp, *params, *data)
        loss.backward()
        return loss, [p.grad for p in params]

    return call


def minigrad(model, plain_data=False):
    import minigrad as mg

    xp, data = libraries.minigrad(), model.data if plain_data else [mg.tensor(d) for d in model.data]
    if model.task == "gradient":
        return by_backward(xp, model, [mg.parameter(p) for p in model.params], data)
    derivative = getattr(mg, model.task)(lambda x: model.loss(xp, x, *data))
    return lambda: derivative(*model.params)


def pytorch(model):
    import torch

    xp, data = libraries.torch(), [torch.tensor(d) for d in model.data]
    params = [torch.tensor(p, requires_grad=model.task == "gradient") for p in model.params]
    if model.task == "gradient":
        return by_backward(xp, model, params, data)
    transform = {"hessian": lambda f: torch.func.jacrev(torch.func.grad(f)), "jacobian": torch.func.jacfwd}[model.task]
    derivative = transform(lambda x: model.loss(xp, x, *data))
    return lambda: derivative(*params)


def hips_autograd(model):
    import autograd

    xp = libraries.autograd()
    if model.task != "gradient":
        derivative = getattr(autograd, model.task)(lambda x: model.loss(xp, x, *model.data))
        return lambda: derivative(*model.params)
    both = autograd.value_and_grad(
        lambda *params: model.loss(xp, *params, *model.data), tuple(range(len(model.params)))
    )
    return lambda: both(*model.params)


def mygrad(model):
    import mygrad

    xp, data = libraries.mygrad(), [mygrad.tensor(d, constant=True) for d in model.data]
    params = [mygrad.tensor(p) for p in model.params]

    def call():
        loss = model.loss(xp, *params, *data)
        loss.backward()
        return loss.data, [p.grad for p in params]

    # It has no logsumexp and no factorisations.
    return call if model.task == "gradient" and model.loss.__module__ == "models" else None


def micrograd(model):
    from micrograd.engine import Value

    def call():
        x = Value(float(model.params[0]))
        loss = model.loss(None, x)
        loss.backward()
        return loss.data, [x.grad]

    return call if model.params[0].ndim == 0 and not model.data else None  # It has scalars only, and no exp or log.


if __name__ == "__main__":
    peers = {"PyTorch": pytorch, "autograd": hips_autograd, "MyGrad": mygrad, "micrograd": micrograd}
    ours = {"minigrad": minigrad, "Plain data": partial(minigrad, plain_data=True)}
    harness.main(GROUPS, ours | peers, {"minigrad": peers})
