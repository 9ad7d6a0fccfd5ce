"""Automatic differentiation that shows its work."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as _np

from .core.op import NUMPY as _NUMPY
from .eager.broadcasting import BroadcastWarning
from .eager.creation import array, asarray, empty, eye, full, ones, zeros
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

if TYPE_CHECKING:
    from . import nn, optim
    from .compiler import jit
    from .explain.check import Report, gradcheck
    from .explain.formula import Formula, formula
    from .explain.picture import Drawing, draw
    from .nn import one_hot
    from .training import History, batches, fit, load, save

__version__ = "0.2.0"
__all__ = [
    "BroadcastWarning", "Drawing", "Formula", "History", "NonFiniteWarning", "Report", "Tensor", "abs", "batches",
    "clip", "concatenate", "cos", "dot", "draw", "einsum", "exp", "expm1", "fit", "formula", "grad", "gradcheck",
    "gradients", "hessian", "hvp", "jacobian", "jit", "jvp", "load", "log", "log1p", "log_sigmoid", "log_softmax",
    "logaddexp", "logsumexp", "matmul", "max", "maximum", "mean", "min", "minimum", "nn", "no_grad", "one_hot",
    "optim", "parameter", "power", "primitive", "prod", "relu", "reshape", "save", "sigmoid", "sin", "softmax",
    "softplus", "sqrt", "square", "stack", "std", "sum", "tan", "tanh", "tensor", "transpose", "value_and_grad",
    "var", "vjp", "vmap", "where",
    "array", "asarray", "empty", "eye", "full", "ones", "zeros",
]  # fmt: skip

# These load on first use, which keeps `import minigrad` quick.
_HOMES = {
    "compiler": ("jit",),
    "explain.picture": ("draw", "Drawing"),
    "explain.formula": ("formula", "Formula"),
    "explain.check": ("gradcheck", "Report"),
    "nn": ("one_hot",),
    "training": ("batches", "fit", "History", "load", "save"),
}


def __getattr__(name: str) -> Any:
    home = next((home for home, names in _HOMES.items() if name in names), None)
    if home is not None:
        found = getattr(import_module(f"{__name__}.{home}"), name)
    elif name in ("nn", "optim", "numpy", "scipy"):
        found = import_module(f"{__name__}.{name}")
    elif callable(function := vars(_np).get(name)) and function in _NUMPY:
        found = from_numpy(function)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return __all__
