"""`scipy.special` on tensors. SciPy is looked up only once the user has called one of its functions."""

import math
from functools import partial
from typing import Unpack

import numpy as np
lazy import scipy.special

from ..core.op import Function, Knowledge, Op, Value, define
from .activations import log_sigmoid, sigmoid
from .base import as_real, in_c, is_recorded
from .discrete import equal, logical_and
from .elementary import exp, expm1, log, log1p
from .selection import choose, gate

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)
SCIPY: dict[str, Function] = {}  # What runs in place of each of its ufuncs.


def from_scipy(name: str, *rules: Function | None, **knowledge: Unpack[Knowledge]) -> Op:
    knowledge["kind"] = "elementwise"
    op = SCIPY[name] = define(name, lambda *args: getattr(scipy.special, name)(*args), *rules, **knowledge)
    return op


def no_rule(function: str, argument: str) -> Function:
    def refuse(*args: Value) -> Value:
        raise TypeError(f"the derivative of {function} for {argument} has no closed form; keep that a constant")

    return refuse


erf = from_scipy("erf", lambda g, out, x: g * (2 / _ROOT_PI) * np.exp(-(x**2)), scalar=in_c("erf"))
erfc = from_scipy("erfc", lambda g, out, x: g * (-2 / _ROOT_PI) * np.exp(-(x**2)), scalar=in_c("erfc"))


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
ndtr = from_scipy(
    "ndtr",
    lambda g, out, x: g * density(x),
    expansion=lambda x: erfc(x * -(0.5**0.5)) * 0.5,
    symbol="Φ",
    latex=r"\Phi ",
)
log_ndtr = from_scipy("log_ndtr", lambda g, out, x: g * hazard(x))
# The normal density over its CDF. Both underflow far to the left, where their ratio is about -x.
hazard: Op = define(
    "normal_hazard",
    lambda x: (_ROOT_2 / _ROOT_PI) / scipy.special.erfcx(-x / _ROOT_2),
    lambda g, out, x: -g * out * (x + out),
    kind="elementwise",
)
logit = from_scipy("logit", lambda g, out, x: g / (x * (1 - x)))
erfcx = from_scipy("erfcx", lambda g, out, x: g * (2 * x * out - 2 / _ROOT_PI))
erfi = from_scipy("erfi", lambda g, out, x: g * (2 / _ROOT_PI) * np.exp(x**2))
dawsn = from_scipy("dawsn", lambda g, out, x: g * (1 - 2 * x * out))
erfinv = from_scipy("erfinv", lambda g, out, x: g * (_ROOT_PI / 2) * np.exp(out**2))
erfcinv = from_scipy("erfcinv", lambda g, out, x: g * (-_ROOT_PI / 2) * np.exp(out**2))
ndtri = from_scipy("ndtri", lambda g, out, x: g / density(out))
ndtri_exp = from_scipy("ndtri_exp", lambda g, out, x: g / hazard(out))


def _over(g: Value, x: Value, y: Value) -> Value:
    """g x / y, which is 0 where x is, as x log y is."""
    defined = (x != 0) | (y != 0)
    return gate(g * x / np.where(defined, y, 1), defined)


def _times(logarithm: Op, x: Value, y: Value) -> Value:
    """The expansion of `xlogy` or `xlog1py`."""
    if is_recorded(x) and is_recorded(y):
        return choose(logical_and(equal(x, 0), equal(y, y)), 0.0, x * logarithm(y))
    return x * logarithm(y) if is_recorded(y) and x != 0 else None


xlogy = from_scipy(
    "xlogy",
    lambda g, out, x, y: g * np.log(y + 0.0),
    lambda g, out, x, y: _over(g, x, y),
    expansion=partial(_times, log),
)
xlog1py = from_scipy(
    "xlog1py",
    lambda g, out, x, y: g * np.log1p(y + 0.0),
    lambda g, out, x, y: _over(g, x, 1 + y),
    expansion=partial(_times, log1p),
)
entr = from_scipy("entr", lambda g, out, x: -g * (np.log(x) + 1))
rel_entr = from_scipy("rel_entr", lambda g, out, x, y: g * (np.log(x / y) + 1), lambda g, out, x, y: -_over(g, x, y))


def _huber(delta: Value, r: Value) -> Value:
    loss = np.where(abs(r) <= delta, r**2 / 2, delta * (abs(r) - delta / 2))
    return np.where(delta < 0, math.inf, loss)[()]


def _exprel(x: Value) -> Value:
    """Near 0 the quotient's derivatives would cancel, and the series does not."""
    is_near = abs(x) < 0.1
    near, far = np.where(is_near, x, 0), np.where(is_near, 1, x)
    series = 1.0
    for n in range(12, 1, -1):
        series = 1 + near / n * series
    divisor = np.minimum(far, np.finfo(x.dtype).max)  # Infinity over infinity would be NaN.
    return np.where(is_near, series, expm1(far) / divisor)[()]


SCIPY |= {
    "exprel": lambda x: _exprel(as_real(x)),
    "expit": lambda x: sigmoid(as_real(x)),
    "log_expit": lambda x: log_sigmoid(as_real(x)),
    "kl_div": lambda x, y: rel_entr(x, y) - x + y,
    "huber": _huber,
    "log1p": log1p,
    "expm1": expm1,
}
