"""Each op's signed logarithm: how to get the sign and the logarithm of its result without going through the result.

A number that is kept that way neither overflows nor underflows. Like a rule, these functions are made of ops and never
branch on a value, so their gradients and their compiled code follow by themselves.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core.op import Function, Op, Shape, Value
from . import (
    activations,
    arithmetic,
    copies,
    elementary,
    indexing,
    joining,
    linalg,
    reductions,
    selection,
    shapes,
    special,
    statistics,
)
from .activations import difference, log_sigmoid, softplus
from .base import shape_of
from .copies import detach
from .discrete import equal, greater, isfinite, less, logical_and, logical_not, logical_or, not_equal, sign
from .elementary import LN2, exp, expm1, log, log1p
from .indexing import gather
from .products import matmul
from .reductions import count, largest, summed
from .selection import absolute, choose, gate, minimum
from .shapes import broadcast, reshaped

_LARGEST_EXPONENT = 700.0
MOST_TERMS = 1 << 22  # A matrix product with more terms than this is scaled by rows and columns, not term by term.


class SignedLog(NamedTuple):
    """The number `sign * exp(log)`. The sign of a zero is that zero itself, which so keeps its gradient."""

    sign: Value
    log: Value


def signed_log(x: Value) -> SignedLog:
    is_zero = equal(x, 0)
    return SignedLog(choose(is_zero, x, sign(x)), log(absolute(choose(is_zero, 1.0, x))))


def _positive(logarithm: Value) -> SignedLog:
    return SignedLog(np.ones(shape_of(logarithm))[()], logarithm)


def exponent_of(x: SignedLog, unit: Value = 0.0) -> Value:
    """The logarithm of `x` in units of exp(unit). A zero's is limited, so that 0 * exp(it) is 0."""
    exponent = difference(x.log, unit)
    return choose(equal(x.sign, 0), minimum(exponent, _LARGEST_EXPONENT), exponent)


def _in_units(x: SignedLog, unit: Value) -> Value:
    return x.sign * exp(exponent_of(x, unit))


def _size(x: SignedLog) -> Value:
    return choose(equal(x.sign, 0), -math.inf, x.log)


def _unit(x: SignedLog, axis: Shape) -> Value:
    """The logarithm of the largest entry along some axes, as a constant. If all are 0, it is of the largest slope."""
    top = largest(detach(_size(x)), axis, True)
    top = choose(isfinite(top), top, largest(detach(x.log), axis, True))
    return gate(top, isfinite(top))


def _both(op: Op, x: SignedLog, *settings: Value) -> SignedLog:
    return SignedLog(op(x.sign, *settings), op(x.log, *settings))


def _chosen(condition: Value, x: SignedLog, y: SignedLog) -> SignedLog:
    return SignedLog(choose(condition, x.sign, y.sign), choose(condition, x.log, y.log))


def _of[F: Function](op: Op, logs: slice = slice(1)) -> Callable[[F], F]:
    """Give an op its signed logarithm. The operands at `logs` come as `SignedLog`s, and the others as they are."""

    def register(function: F) -> F:
        op.signed_log, op.takes_logs = function, logs
        return function

    return register


NONE, FIRST_TWO, AFTER_THE_FIRST = slice(0), slice(2), slice(1, None)

# Sums


@_of(arithmetic.add, FIRST_TWO)
def plus(x: SignedLog, y: SignedLog) -> SignedLog:
    """In units of the larger term. `expm1` keeps the digits where they cancel, and `log1p` where one is tiny."""
    is_smaller = less(_size(x), _size(y))
    large, small = _chosen(is_smaller, y, x), _chosen(is_smaller, x, y)
    exponent = exponent_of(small, large.log)
    term = small.sign * exp(exponent)
    is_close = logical_and(greater(exponent, -1), not_equal(small.sign, 0))
    close = (large.sign + small.sign) + small.sign * expm1(gate(exponent, is_close))
    total = signed_log(choose(is_close, close, large.sign + term))
    is_slight = logical_and(logical_not(is_close), not_equal(large.sign, 0))
    slight = log1p(gate(term * large.sign, is_slight))
    return SignedLog(total.sign, choose(is_slight, slight, total.log) + large.log)


@_of(arithmetic.negative)
def _negative(x: SignedLog) -> SignedLog:
    return SignedLog(-x.sign, x.log)


@_of(arithmetic.subtract, FIRST_TWO)
def _minus(x: SignedLog, y: SignedLog) -> SignedLog:
    return plus(x, _negative(y))


@_of(reductions.summed)
def _sum(x: SignedLog, axis: Shape, keepdims: bool) -> SignedLog:
    unit = _unit(x, axis)
    total = signed_log(summed(_in_units(x, unit), axis, keepdims))
    return SignedLog(total.sign, total.log + reshaped(unit, total.log.shape))


@_of(reductions.averaged)
def _mean(x: SignedLog, axis: Shape, keepdims: bool) -> SignedLog:
    total = _sum(x, axis, keepdims)
    return SignedLog(total.sign, total.log - math.log(count(x.log.shape, axis)))


@_of(reductions.running_sum)
def _running_sum(x: SignedLog) -> SignedLog:
    stride = 1
    while stride < x.log.shape[-1]:
        done = _both(gather, x, (..., slice(stride)))
        rest = plus(_both(gather, x, (..., slice(stride, None))), _both(gather, x, (..., slice(-stride))))
        x = _joined(joining.joined, len(x.log.shape) - 1, done, rest)
        stride *= 2
    return x


# Products


@_of(arithmetic.multiply, FIRST_TWO)
def _times(x: SignedLog, y: SignedLog) -> SignedLog:
    return SignedLog(x.sign * y.sign, x.log + y.log)


@_of(arithmetic.divide, FIRST_TWO)
def _over(x: SignedLog, y: SignedLog) -> SignedLog:
    return SignedLog(x.sign / y.sign, x.log - y.log)


@_of(arithmetic.power)
def _power(x: SignedLog, y: Value) -> SignedLog:
    return SignedLog(x.sign**y, y * gate(x.log, logical_or(not_equal(y, 0), isfinite(x.log))))


_of(arithmetic.square)(lambda x: _times(x, x))
_of(elementary.sqrt)(lambda x: SignedLog(elementary.sqrt(x.sign), x.log / 2))
_of(elementary.cbrt)(lambda x: SignedLog(elementary.cbrt(x.sign), x.log / 3))
_of(absolute)(lambda x: SignedLog(absolute(x.sign), x.log))
_of(reductions.product)(lambda x, *where: SignedLog(reductions.product(x.sign, *where), summed(x.log, *where)))
_of(reductions.running_product)(lambda x: SignedLog(reductions.running_product(x.sign), reductions.running_sum(x.log)))


@_of(elementary.root_of_squares)
def _root(x: SignedLog) -> SignedLog:
    return SignedLog(elementary.root_of_squares(x.sign), x.log / 2)


@_of(reductions.euclidean_norm)
def _norm(x: SignedLog, axis: Shape, keepdims: bool) -> SignedLog:
    return _root(_sum(_times(x, x), axis, keepdims))


@_of(matmul, FIRST_TWO)
def _matmul(x: SignedLog, y: SignedLog) -> SignedLog:
    left, right = x.log.shape, y.log.shape
    x = x if len(left) > 1 else _both(reshaped, x, (1, *left))
    y = y if len(right) > 1 else _both(reshaped, y, (*right, 1))
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    if math.prod((*batch, *x.log.shape[-2:], y.log.shape[-1])) <= MOST_TERMS:
        rows, columns = _both(gather, x, (..., None)), _both(gather, y, (..., None, slice(None), slice(None)))
        result = _sum(_times(rows, columns), (len(batch) + 1,), False)
    else:
        by_row, by_column = _unit(x, (len(x.log.shape) - 1,)), _unit(y, (len(y.log.shape) - 2,))
        total = signed_log(matmul(_in_units(x, by_row), _in_units(y, by_column)))
        result = SignedLog(total.sign, total.log + by_row + by_column)
    return _both(reshaped, result, (*batch, *left[-2:-1], *right[1:][-1:]))


@_of(linalg.det, NONE)
def _determinant(a: Value) -> SignedLog:
    is_singular = equal(linalg.det_sign(a), 0)
    mask, eye = gather(is_singular, (..., None, None)), np.eye(a.shape[-1])
    singular, regular = choose(mask, a, eye), choose(mask, eye, a)
    return SignedLog(linalg.det(singular) * linalg.det_sign(regular), linalg.logabsdet(regular))


# Choices


def _rank(x: SignedLog, best_sign: Value) -> Value:
    """A number that puts the entries that have the best sign in order, and the others last."""
    return choose(equal(x.sign, best_sign), gate(x.log, not_equal(best_sign, 0)) * best_sign, -math.inf)


@_of(selection.maximum, FIRST_TWO)
def _maximum(x: SignedLog, y: SignedLog) -> SignedLog:
    best_sign = selection.maximum(x.sign, y.sign)
    direction = detach(best_sign)
    return SignedLog(best_sign, selection.maximum(_rank(x, direction), _rank(y, direction)) * direction)


@_of(largest)
def _largest(x: SignedLog, axis: Shape, keepdims: bool) -> SignedLog:
    best_sign = largest(x.sign, axis, keepdims)
    ranks = _rank(x, largest(detach(x.sign), axis, True))
    return SignedLog(best_sign, largest(ranks, axis, keepdims) * detach(best_sign))


@_of(minimum, FIRST_TWO)
def _minimum(x: SignedLog, y: SignedLog) -> SignedLog:
    return _negative(_maximum(_negative(x), _negative(y)))


_of(reductions.smallest)(lambda x, *where: _negative(_largest(_negative(x), *where)))
_of(selection.clamp, slice(3))(lambda x, low, high: _minimum(_maximum(x, low), high))
_of(selection.relu)(lambda x: _both(gate, x, greater(x.sign, 0)))
_of(statistics.centred)(lambda x, axis: _minus(x, _mean(x, axis, True)))
_of(elementary.hypot, FIRST_TWO)(lambda x, y: _root(plus(_times(x, x), _times(y, y))))

# Moves


def _joined(op: Op, axis: int, *parts: SignedLog) -> SignedLog:
    return SignedLog(op(axis, *[part.sign for part in parts]), op(axis, *[part.log for part in parts]))


@_of(indexing.overwrite, FIRST_TWO)
def _overwritten(x: SignedLog, value: SignedLog, *where: Value) -> SignedLog:
    return SignedLog(indexing.overwrite(x.sign, value.sign, *where), indexing.overwrite(x.log, value.log, *where))


MOVES = (
    gather,
    reshaped,
    shapes.permuted,
    broadcast,
    copies.identity,
    copies.stored,
    indexing.diagonal_of,
    indexing.writable_diagonal,
)
for _op in MOVES:
    _of(_op)(partial(_both, _op))
for _op in (joining.joined, joining.stacked):
    _of(_op, AFTER_THE_FIRST)(partial(_joined, _op))
_of(choose, AFTER_THE_FIRST)(_chosen)
_of(copies.astype)(lambda x, dtype: x)
_of(copies.stored_like)(lambda x, like: x)
_of(gate)(lambda x, mask: _both(gate, x, mask))

# Exponentials. They take their argument as it is.


def _exponential(op: Op, function: Function) -> None:
    _of(op, NONE)(function)


def _near_zero_or_else(op: Op, x: Value, far: Function) -> SignedLog:
    """For an odd function, or one like it, whose own value serves between -1 and 1. `far` gives the logarithm."""
    is_near = less(absolute(x), 1)
    return _chosen(is_near, signed_log(op(gate(x, is_near))), SignedLog(sign(x), far(choose(is_near, 1.0, x))))


def _log_cosh(x: Value) -> Value:
    return activations.logaddexp(x, -x) - LN2


def _log_sinh(x: Value) -> Value:
    return absolute(x) + log1p(-exp(-2 * absolute(x))) - LN2


def _log_tanh(x: Value) -> Value:
    return log1p(-2 * activations.sigmoid(-2 * absolute(x)))


def _log_expm1(x: Value) -> Value:
    return gate(x, greater(x, 0)) + log1p(-exp(-absolute(x)))


def _softplus(x: Value) -> SignedLog:
    is_exponential = less(x, -40)
    return _positive(choose(is_exponential, x, log(softplus(gate(x, logical_not(is_exponential))))))


def _erfc(x: Value) -> SignedLog:
    return _positive(special.log_ndtr(x * -math.sqrt(2)) + LN2)


def _softmax(x: Value, axis: Shape) -> SignedLog:
    """The largest share is taken from the others, so that its derivatives keep their digits in every direction."""
    logs = activations.log_softmax(x, axis)
    is_most = greater(logs, -0.25)
    others = summed(gate(exp(logs), logical_not(is_most)), axis, True)
    return _positive(choose(is_most, log1p(-gate(others, is_most)), logs))


_exponential(exp, _positive)
_exponential(elementary.exp2, lambda x: _positive(x * LN2))
_exponential(expm1, lambda x: _near_zero_or_else(expm1, x, _log_expm1))
_exponential(elementary.cosh, lambda x: _positive(_log_cosh(x)))
_exponential(elementary.sinh, lambda x: _near_zero_or_else(elementary.sinh, x, _log_sinh))
_exponential(elementary.tanh, lambda x: _near_zero_or_else(elementary.tanh, x, _log_tanh))
_exponential(activations.sigmoid, lambda x: _positive(log_sigmoid(x)))
_exponential(activations.softmax, _softmax)
_exponential(softplus, _softplus)
_exponential(log_sigmoid, lambda x: _negative(_softplus(-x)))
_exponential(activations.log1m_sigmoid, lambda x: _negative(_softplus(x)))
_exponential(special.ndtr, lambda x: _positive(special.log_ndtr(x)))
_exponential(special.erfc, _erfc)

# One minus a result that is near 1. Its logarithm is too small to tell that from, far enough out.


def _softmax_complement(x: Value, axis: Shape) -> SignedLog:
    shares = activations.softmax(x, axis)
    is_most = greater(shares, 0.75)
    others = activations.logsumexp(choose(is_most, -math.inf, x), axis, True) - activations.logsumexp(x, axis, True)
    return _positive(choose(is_most, others, log1p(-gate(shares, logical_not(is_most)))))


def _tanh_complement(x: Value) -> SignedLog:
    return _positive(LN2 + log_sigmoid(-2 * x))


def difference_of_shares(p: SignedLog, q: SignedLog, not_p: SignedLog, not_q: SignedLog) -> SignedLog:
    """p - q for two probabilities. Where they are nearer to 1 than to 0, it is (1 - q) - (1 - p)."""
    is_high = logical_and(greater(p.sign, 0), less(not_p.log, p.log))
    return _minus(_chosen(is_high, not_q, p), _chosen(is_high, not_p, q))


def tanh_squared_complement(x: Value) -> SignedLog:
    return _positive(-2 * _log_cosh(x))


COMPLEMENTS: dict[Op, Function] = {
    activations.sigmoid: lambda x: _positive(activations.log1m_sigmoid(x)),
    activations.softmax: _softmax_complement,
    elementary.tanh: _tanh_complement,
    special.ndtr: lambda x: _positive(special.log_ndtr(-x)),
    special.erf: _erfc,
}
