"""The sigmoid and softmax families, accurate however large the argument."""

import math

import numpy as np

from ..core.op import NUMPY, Op, Shape, Value, define, ufunc
from .copies import astype
from .discrete import equal, greater
from .elementary import LN2, exp, log1p
from .reductions import carried_back, keep, largest, summed, total
from .selection import absolute, choose, maximum, minimum

_SMALL = 64  # Below this size, the number of NumPy calls matters more than their speed per entry.


@np.errstate(over="ignore")
def _sigmoid(x: Value) -> Value:
    denominator = np.exp(-x)
    denominator += 1.0
    return np.reciprocal(denominator, denominator) if denominator.ndim else 1 / denominator


@np.errstate(over="raise")
def _literal_softplus(x: Value) -> Value:
    out = np.exp(x)
    return np.log1p(out, out)


def _softplus(x: Value) -> Value:
    if x.size < _SMALL:
        return np.logaddexp(0.0, x)
    try:
        return _literal_softplus(x)
    except FloatingPointError:
        return np.logaddexp(0.0, x)


# The expansions of this family are all built on exp(-|x|), which compiled code then computes once.


def logistic_expansion(x: Value, is_positive: Value) -> Value:
    """sigmoid(|x|) where the condition holds, and sigmoid(-|x|) elsewhere."""
    decay = exp(-absolute(x))
    top = 1.0 / (decay + 1.0)
    return choose(is_positive, top, decay * top)


sigmoid: Op = define(
    "sigmoid",
    _sigmoid,
    lambda g, out, x: g * out * sigmoid(-x),
    kind="elementwise",
    expansion=lambda x: logistic_expansion(x, greater(x, 0)),
    symbol="σ",
    latex=r"\sigma ",
)
# log(1 + exp(-|x|)). Its kink at 0 cancels that of maximum(x, 0), to every order.
softplus_tail = define(
    "softplus_tail",
    lambda x: _softplus(-abs(x)),
    lambda g, out, x: g * np.where(x > 0, -sigmoid(-x), np.where(x == 0, sigmoid(x) - 0.5, sigmoid(x))),
    kind="elementwise",
    expansion=lambda x: log1p(exp(-absolute(x))),
)
softplus = define(
    "softplus",
    _softplus,
    lambda g, out, x: g * -np.expm1(-out),
    kind="elementwise",
    expansion=lambda x: maximum(x, 0) + softplus_tail(x),
)
log_sigmoid = define(
    "log_sigmoid",
    lambda x: -_softplus(-x),
    lambda g, out, x: g * -np.expm1(out),
    kind="elementwise",
    expansion=lambda x: minimum(x, 0) - softplus_tail(x),
)
log1m_sigmoid = define(
    "log1m_sigmoid",
    lambda x: -_softplus(x),
    lambda g, out, x: g * np.expm1(out),
    kind="elementwise",
    expansion=lambda x: -softplus(x),
)
logaddexp = ufunc(
    np.logaddexp,
    lambda g, out, x, y: g * sigmoid(x - y),
    lambda g, out, x, y: g * sigmoid(y - x),
    expansion=lambda x, y: maximum(x, y) + softplus_tail(x - y),
)
NUMPY[np.logaddexp2] = lambda x, y: logaddexp(x * LN2, y * LN2) / LN2


def _softmax(x: Value, axis: Shape) -> Value:
    weights = np.exp(x - largest.forward(x, axis, True))
    weights /= total(weights, axis, True)
    return weights


def _log_total(shifted: Value, axis: Shape) -> Value:
    """log(sum(exp(shifted))), where the largest entry is 0.

    That entry's 1 is kept out of the sum, or it would swallow the others in a confident prediction.
    """
    top = shifted == 0
    others = np.exp(shifted)
    others -= top
    rest = total(others, axis, True)
    if np.count_nonzero(top) != rest.size or math.isnan(np.vdot(rest, rest)):
        rest += summed.forward(top, axis, True) - 1
    return np.log1p(rest)


def _log_softmax(x: Value, axis: Shape) -> Value:
    shifted = x - largest.forward(x, axis, True)
    shifted -= _log_total(shifted, axis)
    return shifted


@np.errstate(invalid="ignore")
def _logsumexp(x: Value, axis: Shape, keepdims: bool) -> Value:
    top = largest.forward(x, axis, True)
    out = np.where(np.isinf(top), top, top + _log_total(x - top, axis))
    return out if keepdims else out.squeeze(axis)[()]


def _log_softmax_rule(g: Value, out: Value, x: Value, axis: Shape) -> Value:
    # g - softmax * sum(g), arranged so that nothing cancels where the softmax is nearly 1.
    return np.exp(out) * (g - total(g, axis, True)) - g * np.expm1(out)


class _Shifted:
    """What the expansions of the softmax family share."""

    def __init__(self, x: Value, axis: Shape) -> None:
        self.top = largest(x, axis, True)
        self.shifted = x - self.top
        self.is_top = equal(self.shifted, 0)
        ties = summed(astype(self.is_top, x.dtype), axis, True) - 1.0
        self.others = summed(choose(self.is_top, 0.0, exp(self.shifted)), axis, True) + ties  # All but the top's 1.
        self.share = 1.0 / (self.others + 1.0)

    def softmax(self) -> Value:
        return exp(self.shifted) * self.share

    def log_softmax(self) -> Value:
        return self.shifted - log1p(self.others)

    def logsumexp(self) -> Value:
        return self.top + log1p(self.others)


def softmax_less_one_expansion(x: Value, axis: Shape) -> Value:
    parts = _Shifted(x, axis)
    return choose(parts.is_top, -(parts.others * parts.share), parts.softmax() - 1.0)


softmax = define(
    "softmax",
    _softmax,
    lambda g, out, x, axis: out * (g - total(g * out, axis, True)),
    kind="along",
    expansion=lambda x, axis: _Shifted(x, axis).softmax(),
)
log_softmax = define(
    "log_softmax",
    _log_softmax,
    _log_softmax_rule,
    kind="along",
    expansion=lambda x, axis: _Shifted(x, axis).log_softmax(),
)
logsumexp = define(
    "logsumexp",
    _logsumexp,
    lambda g, out, x, axis, _: keep(g, x, axis) * softmax(x, axis),
    kind="reduction",
    expansion=lambda x, axis, keepdims: _Shifted(x, axis).logsumexp(),
)
logcumsumexp = define(
    "logcumsumexp",
    lambda x: np.logaddexp.accumulate(x, -1),
    lambda g, out, x: np.exp(x - out) * carried_back(g, np.exp(out[..., :-1] - out[..., 1:])),
)


@np.errstate(divide="ignore")
def _log1mexp(x: Value) -> Value:
    return np.where(x > -LN2, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))[()]


log1mexp = define("log1mexp", _log1mexp, lambda g, out, x: -g * np.exp(x - out), kind="elementwise")
