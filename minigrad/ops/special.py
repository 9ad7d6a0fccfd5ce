"""`scipy.special` on tensors. SciPy is looked up only once the user has called one of its functions."""

import math
from importlib import import_module
from typing import Unpack

import numpy as np

from ..core.op import Function, Knowledge, Op, Value, define
from .activations import log_sigmoid, sigmoid
from .base import as_real, in_c
from .elementary import exp
from .selection import gate

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


def _from_scipy(name: str, *rules: Function | None, **knowledge: Unpack[Knowledge]) -> Op:
    knowledge["kind"] = "elementwise"
    return define(name, lambda *args: getattr(import_module("scipy.special"), name)(*args), *rules, **knowledge)


erf = _from_scipy("erf", lambda g, out, x: g * (2 / _ROOT_PI) * np.exp(-(x**2)), scalar=in_c("erf"))
erfc = _from_scipy("erfc", lambda g, out, x: g * (-2 / _ROOT_PI) * np.exp(-(x**2)), scalar=in_c("erfc"))


def _density(x: Value) -> Value:
    return exp(x * x * -0.5) / (_ROOT_2 * _ROOT_PI)


density = define(
    "normal_density",
    _density,
    lambda g, out, x: -g * x * out,
    kind="elementwise",
    expansion=_density,
    symbol="φ",
    latex=r"\varphi ",
)
ndtr = _from_scipy(
    "ndtr",
    lambda g, out, x: g * density(x),
    expansion=lambda x: erfc(x * -(0.5**0.5)) * 0.5,
    symbol="Φ",
    latex=r"\Phi ",
)
log_ndtr = _from_scipy("log_ndtr", lambda g, out, x: g * hazard(x))
# The normal density over its CDF. Both underflow far to the left, where their ratio is about -x.
hazard: Op = define(
    "normal_hazard",
    lambda x: (_ROOT_2 / _ROOT_PI) / import_module("scipy.special").erfcx(-x / _ROOT_2),
    lambda g, out, x: -g * out * (x + out),
    kind="elementwise",
)
logit = _from_scipy("logit", lambda g, out, x: g / (x * (1 - x)))
gammaln = _from_scipy("gammaln", lambda g, out, x: g * digamma(x), scalar=in_c("lgamma"))
digamma: Op = _from_scipy("psi", lambda g, out, x: g * polygamma(x, 1))
polygamma: Op = define(
    "polygamma",
    lambda x, n: import_module("scipy.special").polygamma(n, x).astype(x.dtype),
    lambda g, out, x, n: g * polygamma(x, n + 1),
    kind="elementwise",
)


def _xlogy_rule(g: Value, out: Value, x: Value, y: Value) -> Value:
    defined = (x != 0) | (y != 0)
    return gate(g * x / np.where(defined, y, 1), defined)


xlogy = _from_scipy("xlogy", lambda g, out, x, y: g * np.log(y + 0.0), _xlogy_rule)

SCIPY: dict[str, Function] = {
    "expit": lambda x: sigmoid(as_real(x)),
    "log_expit": lambda x: log_sigmoid(as_real(x)),
    **{op.name: op for op in (erf, erfc, ndtr, log_ndtr, logit, gammaln, digamma, xlogy)},
}
