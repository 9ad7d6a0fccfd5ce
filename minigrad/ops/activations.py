"""The sigmoid and softmax families, accurate however large the argument."""

from contextlib import suppress

import numpy as np

from .base import NUMPY, Op, Shape, Value, define, ufunc
from .elementary import LN2
from .reductions import carried_back, keep, largest, summed

_SMALL = 64  # Below this size, the number of NumPy calls matters more than their speed per entry.


@np.errstate(over="ignore")
def _sigmoid(x: Value) -> Value:
    denominator = np.exp(-x)
    denominator += 1.0
    return np.reciprocal(denominator, denominator) if denominator.ndim else 1 / denominator


def _softplus(x: Value) -> Value:
    if x.size >= _SMALL:
        with suppress(FloatingPointError), np.errstate(over="raise"):
            out = np.exp(x)
            return np.log1p(out, out)
    return np.logaddexp(0.0, x)


sigmoid: Op = define("sigmoid", _sigmoid, lambda g, out, x: g * out * sigmoid(-x), kind="elementwise")
softplus = define("softplus", _softplus, lambda g, out, x: g * -np.expm1(-out), kind="elementwise")
log_sigmoid = define("log_sigmoid", lambda x: -_softplus(-x), lambda g, out, x: g * -np.expm1(out), kind="elementwise")
log1m_sigmoid = define(
    "log1m_sigmoid", lambda x: -_softplus(x), lambda g, out, x: g * np.expm1(out), kind="elementwise"
)
# log(1 + exp(-|x|)). Its kink at 0 cancels that of maximum(x, 0), to every order.
softplus_tail = define(
    "softplus_tail",
    lambda x: _softplus(-abs(x)),
    lambda g, out, x: g * np.where(x > 0, -sigmoid(-x), np.where(x == 0, sigmoid(x) - 0.5, sigmoid(x))),
    kind="elementwise",
)
logaddexp = ufunc(np.logaddexp, lambda g, out, x, y: g * sigmoid(x - y), lambda g, out, x, y: g * sigmoid(y - x))
NUMPY[np.logaddexp2] = lambda x, y: logaddexp(x * LN2, y * LN2) / LN2


def _softmax(x: Value, axis: Shape) -> Value:
    weights = np.exp(x - largest.forward(x, axis, True))
    weights /= summed.forward(weights, axis, True)
    return weights


def _log_total(shifted: Value, axis: Shape) -> Value:
    """log(sum(exp(shifted))), where the largest entry is 0.

    That entry's 1 is kept out of the sum, or it would swallow the others in a confident prediction.
    """
    top = shifted == 0
    others = np.exp(shifted)
    others -= top
    total = summed.forward(others, axis, True)
    if np.count_nonzero(top) != total.size or np.isnan(total.sum()):
        total += summed.forward(top, axis, True) - 1
    return np.log1p(total)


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
    return np.exp(out) * (g - summed(g, axis, True)) - g * np.expm1(out)


softmax = define("softmax", _softmax, lambda g, out, x, axis: out * (g - summed(g * out, axis, True)), kind="along")
log_softmax = define("log_softmax", _log_softmax, _log_softmax_rule, kind="along")
logsumexp = define(
    "logsumexp", _logsumexp, lambda g, out, x, axis, _: keep(g, x, axis) * softmax(x, axis), kind="reduction"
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
