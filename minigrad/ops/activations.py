"""The sigmoid and softmax families, accurate however large the argument."""

import math

import numpy as np

from ..core.op import NUMPY, Joint, Op, Shape, Value, define, ufunc
from .arithmetic import subtract
from .base import is_recorded
from .copies import astype
from .discrete import equal, greater, less
from .elementary import LN2, exp, log1p
from .near_one import ROUGH, mended
from .parallel import entrywise
from .reductions import keep, largest, summed, total
from .selection import absolute, choose, maximum, minimum

_MODERATE = {"d": 200.0, "f": 25.0}
_LONG = 2048  # From this size it pays to go round expm1 and log1p, which many processors have no vector code for.
_SMALL = 64  # Below this size, the number of NumPy calls matters more than their speed per entry.


def _literal_sigmoid(x: Value) -> Value:
    denominator = np.exp(-x)
    if not denominator.ndim:
        return 1 / (denominator + 1)
    denominator += 1.0
    return np.reciprocal(denominator, denominator)


_quiet_sigmoid = np.errstate(over="ignore")(_literal_sigmoid)


def _sigmoid(x: Value) -> Value:
    """For a small array, to see that nothing can overflow is quicker than to silence the warning."""
    is_safe = 0 < x.size < _SMALL and x.item(x.argmin()) > -10
    return _literal_sigmoid(x) if is_safe else _quiet_sigmoid(x)


@np.errstate(over="raise")
def _literal_softplus(x: Value) -> Value:
    grown = np.exp(x)
    return np.log1p(grown, grown) if x.size < _LONG else mended(np.log(1 + grown), np.log1p, grown)


def _less_one(logarithm: Value) -> Value:
    """expm1 of a logarithm of a probability."""
    if type(logarithm) is not np.ndarray or logarithm.size < _LONG:
        return np.expm1(logarithm)
    return -mended(1 - np.exp(logarithm), lambda x: -np.expm1(x), logarithm)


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


def _complement(x: Value, out: Value) -> Value:
    """1 - sigmoid(x), given sigmoid(x)."""
    return sigmoid(-x) if is_recorded(x) else mended(1 - out, lambda x: _sigmoid(-x), x)


sigmoid: Op = define(
    "sigmoid",
    _sigmoid,
    lambda g, out, x: g * out * _complement(x, out),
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
    lambda g, out, x: g * -_less_one(-out),
    kind="elementwise",
    expansion=lambda x: maximum(x, 0) + softplus_tail(x),
)
log_sigmoid = define(
    "log_sigmoid",
    lambda x: -_softplus(-x),
    lambda g, out, x: g * -_less_one(out),
    kind="elementwise",
    expansion=lambda x: minimum(x, 0) - softplus_tail(x),
)
log1m_sigmoid = define(
    "log1m_sigmoid",
    lambda x: -_softplus(x),
    lambda g, out, x: g * _less_one(out),
    kind="elementwise",
    expansion=lambda x: -softplus(x),
)


@np.errstate(invalid="ignore")
def _difference(x: Value, y: Value) -> Value:
    gap = np.subtract(x, y)
    return np.where(x == y, 0, gap)[()] if math.isnan(np.vdot(gap, gap)) else gap


# x - y for two logarithms. Those of two zeros differ by 0, and not by NaN.
difference = define(
    "difference",
    _difference,
    *subtract.rules,
    kind="elementwise",
    expansion=lambda x, y: choose(equal(x, y), 0.0, x - y),
)
logaddexp = ufunc(
    np.logaddexp,
    lambda g, out, x, y: g * sigmoid(difference(x, y)),
    lambda g, out, x, y: g * sigmoid(difference(y, x)),
    expansion=lambda x, y: maximum(x, y) + softplus_tail(difference(x, y)),
)
NUMPY[np.logaddexp2] = lambda x, y: logaddexp(x * LN2, y * LN2) / LN2


def _unshifted(x: Value, axis: Shape) -> tuple[Value, Value] | None:
    """The exponentials and their totals, if those stay in range without the shift by the maximum."""
    limit = _MODERATE.get(x.dtype.char)
    if limit is None or not x.size or not x.flags.c_contiguous:
        return None
    if x.size < _LONG:
        if not (-limit < x.item(x.argmin()) and x.item(x.argmax()) < limit):
            return None
        weights = np.exp(x)
        return weights, summed.forward(weights, axis, True)
    if not abs(x.item(0)) < limit:
        return None
    try:  # To try costs less than to look at each entry first.
        with np.errstate(over="raise", under="raise"):
            weights = entrywise(np.exp, x)
            totals = summed.forward(weights, axis, True)
    except FloatingPointError:
        return None
    return (weights, totals) if math.exp(-limit) < totals.min() and totals.max() < math.exp(limit) else None


def _softmax(x: Value, axis: Shape) -> Value:
    if (found := _unshifted(x, axis)) is None:
        weights = entrywise(np.exp, x - largest.forward(x, axis, True))
        found = weights, summed.forward(weights, axis, True)
    weights, totals = found
    weights /= totals
    return weights


def _log_total(weights: Value, totals: Value, axis: Shape) -> Value:
    """log(totals), for weights of which the largest is 1.

    In a confident prediction that 1 would swallow the others, so there it is kept out of the sum.
    """
    if not totals.size or totals.item(totals.argmin()) > 1 + ROUGH.get(totals.dtype.char, 1.0):
        return np.log(totals)
    ones = np.floor(weights)
    return np.log1p(summed.forward(weights - ones, axis, True) + (summed.forward(ones, axis, True) - 1))


def _log_softmax(x: Value, axis: Shape) -> Value:
    shifted = x - largest.forward(x, axis, True)
    weights = entrywise(np.exp, shifted)
    shifted -= _log_total(weights, summed.forward(weights, axis, True), axis)
    return shifted


def _logsumexp(x: Value, axis: Shape, keepdims: bool) -> tuple[Value, Value, Value]:
    """The result, and the softmax's numerators and denominators."""
    if (found := _unshifted(x, axis)) is not None:
        weights, totals = found
        out = np.log(totals)
        size = abs(out)
        if size.item(size.argmin()) > ROUGH[x.dtype.char]:  # A result near 0 has more digits the other way.
            return out if keepdims else out.squeeze(axis)[()], weights, totals
    top = largest.forward(x, axis, True)
    weights = entrywise(np.exp, x - top if np.isfinite(top).all() else _difference(x, top))
    totals = summed.forward(weights, axis, True)
    out = top + _log_total(weights, totals, axis)
    return out if keepdims else out.squeeze(axis)[()], weights, totals


def _logsumexp_rule(g: Value, results: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    """g times the softmax, which the forward pass has left as a fraction."""
    out, weights, totals = results
    if is_recorded(x):
        weights, totals = softmax(choose(equal(keep(out, x, axis), -math.inf), 0.0, x), axis), 1
    return keep(g, x, axis) / totals * weights


def _log_softmax_rule(g: Value, out: Value, x: Value, axis: Shape) -> Value:
    """g - softmax * sum(g). Where the softmax is nearly 1, it is arranged so that nothing cancels."""
    shares, totals = np.exp(out), total(g, axis, True)
    if not is_recorded(out) and out.size and out.item(out.argmax()) < -ROUGH.get(out.dtype.char, 1.0):
        return g - shares * totals
    return shares * (g - totals) - g * np.expm1(out)


def _without_minus_infinity(x: Value) -> Value:
    lowest = float(np.finfo(x.dtype).min)
    return choose(less(x, lowest), lowest, x)


class _Shifted:
    """What the expansions of the softmax family share."""

    def __init__(self, x: Value, axis: Shape, may_be_empty: bool = False) -> None:
        """A row that `may_be_empty` may be all -inf. Its entries then count as equal."""
        self.top = largest(x, axis, True)
        self.shifted = _without_minus_infinity(x) - _without_minus_infinity(self.top) if may_be_empty else x - self.top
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


def shares_expansion(x: Value, axis: Shape) -> Value:
    """The softmax, from the parts of logsumexp."""
    return _Shifted(x, axis, may_be_empty=True).softmax()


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
    lambda x, axis, keepdims: _logsumexp(x, axis, keepdims)[0],
    _logsumexp_rule,
    kind="reduction",
    expansion=lambda x, axis, keepdims: _Shifted(x, axis, may_be_empty=True).logsumexp(),
)
Joint(
    _logsumexp,
    logsumexp,
    Op("weights", lambda *args: _logsumexp(*args)[1]),
    Op("totals", lambda *args: _logsumexp(*args)[2]),
)
