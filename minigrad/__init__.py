"""Automatic differentiation that shows its work."""

from typing import Any

import numpy as _np

from .core.op import NUMPY as _NUMPY
from .eager.broadcasting import BroadcastWarning
from .eager.creation import array, asarray, empty, eye, full, ones, zeros  # noqa: F401
from .eager.functions import (
    abs,
    clip,
    concatenate,
    cos,
    dot,
    einsum,
    exp,
    expm1,
    from_numpy,
    log,
    log1p,
    log_sigmoid,
    log_softmax,
    logaddexp,
    logsumexp,
    matmul,
    max,
    maximum,
    mean,
    min,
    minimum,
    power,
    prod,
    relu,
    reshape,
    sigmoid,
    sin,
    softmax,
    softplus,
    sqrt,
    square,
    stack,
    std,
    sum,
    tan,
    tanh,
    transpose,
    var,
    where,
)  # fmt: skip
from .eager.interpreter import no_grad
from .eager.non_finite import NonFiniteWarning
from .eager.primitive import primitive
from .eager.tensor import Tensor, parameter, tensor
from .transforms import grad, gradients, hessian, hvp, jacobian, jvp, value_and_grad, vjp, vmap

# These load on first use, which keeps `import minigrad` quick.
lazy from . import nn, numpy, optim, scipy  # noqa: F401
lazy from .compiler import jit
lazy from .explain.check import Report, gradcheck
lazy from .explain.formula import Formula, formula
lazy from .explain.picture import Drawing, draw
lazy from .nn import one_hot
lazy from .training import History, batches, fit, load, save

__version__ = "0.2.0"
__all__ = [
    "BroadcastWarning", "Drawing", "Formula", "History", "NonFiniteWarning", "Report", "Tensor", "abs", "batches",
    "clip", "concatenate", "cos", "dot", "draw", "einsum", "exp", "expm1", "fit", "formula", "grad", "gradcheck",
    "gradients", "hessian", "hvp", "jacobian", "jit", "jvp", "load", "log", "log1p", "log_sigmoid", "log_softmax",
    "logaddexp", "logsumexp", "matmul", "max", "maximum", "mean", "min", "minimum", "nn", "no_grad", "one_hot",
    "optim", "parameter", "power", "primitive", "prod", "relu", "reshape", "save", "sigmoid", "sin", "softmax",
    "softplus", "sqrt", "square", "stack", "std", "sum", "tan", "tanh", "tensor", "transpose", "value_and_grad",
    "var", "vjp", "vmap", "where",
]  # fmt: skip
_CREATION = ["array", "asarray", "empty", "eye", "full", "ones", "zeros"]  # A star import would hide NumPy's own.


def __getattr__(name: str) -> Any:
    function = vars(_np).get(name)
    if not callable(function) or function not in _NUMPY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = from_numpy(function)
    return found


def __dir__() -> list[str]:
    return __all__ + _CREATION
