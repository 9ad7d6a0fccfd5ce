"""Each library's functions under common names, imported only in the process that times it."""

from types import SimpleNamespace

_COMMON = "exp log sum mean tanh sqrt stack swapaxes diag amin"


def _names(module, **own):
    names = {name: getattr(module, name, None) for name in _COMMON.split()}
    names |= {name: getattr(module.linalg, name, None) for name in ("cholesky", "solve", "slogdet")}
    return SimpleNamespace(**names | own)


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
    return _names(
        jax.numpy, **{n: getattr(jax.nn, n) for n in ("sigmoid", "relu", "softplus", "softmax", "log_softmax")}
    )


def pytensor():
    import pytensor.tensor as pt

    return _names(
        pt, softplus=pt.softplus, relu=lambda z: pt.maximum(z, 0), log_softmax=lambda z: pt.special.log_softmax(z, -1)
    )
