"""Each library's functions under common names, imported only in the process that times it."""

from types import SimpleNamespace

_COMMON = "exp log sum mean tanh sqrt sin cos stack concatenate swapaxes diag amin"


def _python_loop(advance, state, *sequences):
    for t in range(len(sequences[0])):
        state = advance(state, *[sequence[t] for sequence in sequences])
    return state


def _names(module, **own):
    names = {name: getattr(module, name, None) for name in _COMMON.split()}
    names |= {name: getattr(module.linalg, name, None) for name in ("cholesky", "solve", "slogdet")}
    return SimpleNamespace(**names | {"scan": _python_loop, "solve_lower": names["solve"]} | own)


def minigrad():
    import numpy as np

    import minigrad as mg

    own = ("sigmoid", "relu", "softplus", "softmax", "log_softmax", "logsumexp")
    return _names(np, **{name: getattr(mg, name) for name in own})


def torch():
    import torch

    return _names(
        torch,
        sigmoid=torch.sigmoid,
        relu=torch.relu,
        logsumexp=torch.logsumexp,
        solve_lower=lambda L, y: torch.linalg.solve_triangular(L, y[:, None], upper=False),
        softplus=torch.nn.functional.softplus,
        softmax=lambda z: torch.softmax(z, -1),
        log_softmax=lambda z: torch.log_softmax(z, -1),
    )


def autograd():
    import autograd.numpy as anp
    from autograd.scipy.special import expit, logsumexp

    def softmax(z):
        e = anp.exp(z - anp.max(z, axis=-1, keepdims=True))
        return e / anp.sum(e, axis=-1, keepdims=True)

    return _names(anp, sigmoid=expit, softmax=softmax, logsumexp=logsumexp, relu=lambda z: anp.maximum(z, 0))


def mygrad():
    import mygrad
    from mygrad.nnet import activations

    mygrad.turn_memory_guarding_off()
    return _names(mygrad, sigmoid=activations.sigmoid, softmax=activations.softmax, relu=activations.relu)


def jax():
    import jax

    jax.config.update("jax_enable_x64", True)

    def scan(advance, state, *sequences):
        return jax.lax.scan(lambda state, items: (advance(state, *items), None), state, sequences)[0]

    own = ("sigmoid", "relu", "softplus", "softmax", "log_softmax", "logsumexp")
    return _names(
        jax.numpy,
        scan=scan,
        solve_lower=lambda L, y: jax.scipy.linalg.solve_triangular(L, y, lower=True),
        **{name: getattr(jax.nn, name) for name in own},
    )


def pytensor():
    import pytensor
    import pytensor.tensor as pt

    def scan(advance, state, *sequences):
        def step(*args):
            return list(advance(args[len(sequences) :], *args[: len(sequences)]))

        first = [pt.as_tensor(x, dtype="float64") if isinstance(x, float) else x for x in state]
        states = pytensor.scan(step, sequences=list(sequences), outputs_info=first, return_updates=False)
        return [history[-1] for history in (states if len(state) > 1 else [states])]

    return _names(
        pt,
        scan=scan,
        sigmoid=pt.sigmoid,
        softplus=pt.softplus,
        relu=lambda z: pt.maximum(z, 0),
        softmax=lambda z: pt.special.softmax(z, -1),
        log_softmax=lambda z: pt.special.log_softmax(z, -1),
        logsumexp=pt.logsumexp,
        amin=pt.min,
        solve=lambda A, b: pt.linalg.solve(A, b, b_ndim=b.ndim),
        solve_lower=lambda L, y: pt.linalg.solve_triangular(L, y, lower=True),
    )
