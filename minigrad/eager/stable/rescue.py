"""An op that is in trouble goes by signed logarithms.

A number that overflowed, underflowed or lost its digits does no harm until some op *magnifies* it: a logarithm, a
division, a root, or a product with something large. So only those ops look at their operands, and if all is well the
result is NumPy's own.
"""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from ...core.node import Node
from ...core.op import Op, Value
from ...ops.arithmetic import add, divide, multiply, power, square, subtract
from ...ops.base import shape_of
from ...ops.copies import astype
from ...ops.elementary import LN2, LN10, cbrt, exp, log, log1p, log2, log10, sqrt
from ...ops.logarithms import SignedLog, exponent_of
from ...ops.products import matmul
from ...ops.reductions import averaged, product, running_product, running_sum, summed
from ..routes import Route, as_identified
from ..versions import dtype_of
from .forms import Host, Part, node_in, routed, value_of
from .logarithms import Opened, apply_to_logs, find_signed_log, is_a_number, log_form
from .marks import CANCELLED, EXTREME, WATCHED
from .norms import is_sum_of_squares
from .ranges import RANGES, is_outside

_LOG_OF_BASE = {log: 1.0, log2: LN2, log10: LN10}
_ERROR_OF_LOGS = 1e-12  # A literal value that is this close to theirs is the better of the two.
_MAGNIFIES_ROUNDING = 1e6  # A factor above this makes the digits that a difference lost matter.
_PRODUCTS = (multiply, matmul, product, running_product)
_SUMS = (add, subtract, summed, averaged, running_sum)


class Limit(NamedTuple):
    """The sizes between which an operand is safe."""

    operand: Node
    low: float
    high: float
    may_be_zero: bool = True  # A 0 there is a true one, or else makes the result infinite and so is noticed.


def _is_real(x: Value) -> bool:
    return isinstance(x, Node) and dtype_of(x) in RANGES


def _magnified(x: Node) -> Limit:
    limits = RANGES[dtype_of(x)]
    return Limit(x, limits.cancelled if CANCELLED.of(x) else limits.low, limits.high)


def _has_signed_log(x: Node) -> bool:
    return bool(x.parents and as_identified(x).op.signed_log)


def _may_have_underflowed(x: Value) -> bool:
    """Whether it is a product or a power that has no mark. The limits of a marked one are set already."""
    return _is_real(x) and x.op in (*_PRODUCTS, divide, power, square) and _has_signed_log(x) and not EXTREME.of(x)


def _limits(host: Host, op: Op, operands: Sequence[Value], marks: Container[object]) -> list[Limit]:
    """What must hold of an op's operands for its literal result, and its gradient, to be right."""
    real = [x for x in operands if _is_real(x)]
    if not any(map(_has_signed_log, real)):
        return []  # There is no other way to know their values.
    first, limits = operands[0], RANGES[dtype_of(real[0])]
    if op in _LOG_OF_BASE:
        return [_magnified(first)]
    if _is_real(first) and _is_magnifying_power(op, operands):
        return [_magnified(first)._replace(may_be_zero=is_sum_of_squares(host, first))]
    if op is divide:
        found = [_magnified(operands[1])] if _is_real(operands[1]) else []
        if _is_real(first) and EXTREME.of(first):
            found += [Limit(first, 0, limits.largest), *_beside(first, operands[1], 1 / limits.large, math.inf)]
        return found
    if op in _PRODUCTS and (EXTREME in marks or CANCELLED in marks):
        large = min(limits.large, _MAGNIFIES_ROUNDING) if CANCELLED in marks else limits.large
        factors = operands[op.takes_logs]
        found = []
        for x, other in zip(factors, reversed(factors)):
            if _is_real(x) and _is_small_and_moderate(host, x, other):
                found.append(Limit(x, limits.low, limits.large, False))
            elif _is_real(x) and (EXTREME.of(x) or CANCELLED.of(x)):
                found += _beside(x, other, 0, large)
                if EXTREME.of(x):
                    found += _of_extreme_factor(host, x, other)
        return found
    if EXTREME in marks and op in _SUMS:
        return [Limit(x, 0, limits.largest) for x in real if EXTREME.of(x)]
    return []


def _is_small_and_moderate(host: Host, x: Node, other: Value) -> bool:
    """Tracing marks all that may become extreme. To check that it has not is cheaper than to check a larger factor."""
    if not EXTREME.of(x) or CANCELLED.of(x) or 4 * math.prod(x.shape) > math.prod(shape_of(other)):
        return False
    return host.is_within(x, RANGES[dtype_of(x)].low, RANGES[dtype_of(x)].large)


def _of_extreme_factor(host: Host, x: Node, other: Value) -> list[Limit]:
    limits = RANGES[dtype_of(x)]
    if not _may_have_underflowed(other):
        return [Limit(x, 0, limits.largest)]
    if host.is_within(x, 0, limits.large):
        return [Limit(x, 0, limits.large)]
    return [Limit(x, 0, limits.largest), Limit(other, limits.low, math.inf, False)]


def _is_magnifying_power(op: Op, operands: Sequence[Value]) -> bool:
    """A negative power is a division. A root looks only at a marked base, since it so often meets a true 0."""
    if op not in (power, sqrt, cbrt):
        return False
    if op is power and isinstance(operands[1], int | float) and not 0 <= operands[1] < 1:
        return operands[1] < 0
    return bool(EXTREME.of(operands[0]) or CANCELLED.of(operands[0]))


def _beside(extreme: Node, factor: Value, low: float, high: float) -> list[Limit]:
    """The limit on a factor of an extreme value. If that is plain data and breaks it, the value must be in range."""
    if isinstance(factor, Node):
        return [Limit(factor, low, high)] if _is_real(factor) else []
    return [_magnified(extreme)] if np.any(is_outside(factor, low, high)) else []


def _gains(host: Host, operands: Sequence[Value]) -> bool:
    """Whether signed logarithms know of a number where some operand's value is in doubt."""
    forms = [(x, find_signed_log(host, x)) for x in operands if _is_real(x)]
    for x, form in forms:
        _, low, high, _ = _magnified(x)
        if form and np.any(is_a_number(form) & is_outside(x.value, low, high)):
            return True
        if form and np.any(np.isinf(value_of(form.log)) & (value_of(form.sign) != 0) & np.isinf(x.value)):
            return True
    return False


def _by_logarithms(host: Host, op: Op, operands: Sequence[Value]) -> tuple[Value, Value]:
    """An op's result, and the logarithm that it came from."""
    if op not in _LOG_OF_BASE:
        form = apply_to_logs(host, op, operands)
        return _value(form), form.log
    form = log_form(host, operands[0])
    logarithm = log(form.sign) + form.log
    return logarithm if op is log else logarithm / _LOG_OF_BASE[op], form.log


def _value(form: SignedLog) -> Value:
    exponent = exponent_of(form)
    if isinstance(exponent, Part):
        EXTREME.put(exponent.node, True)
    return form.sign * exp(exponent)


def _assume(host: Host, limits: list[Limit]) -> None:
    for limit in limits:
        if limit.low or limit.high < RANGES[dtype_of(limit.operand)].largest:  # An infinity shows in the results.
            host.assume_within(*limit)


def rescued(host: Host, op: Op, operands: Sequence[Value], marks: Container[object]) -> Node | None:
    """The node for an op that is in trouble, if it is, and if signed logarithms can help."""
    inner, magnified = op, operands
    if op is log1p and any(mark in marks for mark in (WATCHED, EXTREME)):
        total = host.node_for(add, (1, operands[0]))
        inner, magnified = log, [total]
    limits = _limits(host, inner, magnified, marks)
    is_safe = all(host.is_within(x, low, high) for x, low, high, _ in limits)
    if not is_safe:
        host.before_reading_values()
    if is_safe or not _gains(host, magnified if inner in _LOG_OF_BASE else magnified[op.takes_logs]):
        _assume(host, limits)
        return None
    with np.errstate(all="ignore"):
        literal = op.forward(*map(value_of, operands))
        result, logarithm = _by_logarithms(host, inner, magnified)
        route = node_in(result if value_of(result).dtype == literal.dtype else astype(result, literal.dtype))
        tolerance = max(_ERROR_OF_LOGS, 4 * np.finfo(literal.dtype).eps)
        is_right = np.isclose(literal, route.value, tolerance, 0) | np.isnan(route.value)
        is_right |= ~np.isfinite(value_of(logarithm)) & np.isnan(literal)  # An infinity that no logarithm explains.
    if op in (*_SUMS, *_PRODUCTS) and is_right.all() and (host.has_values or not np.isfinite(literal).all()):
        _assume(host, limits)  # Their rules are right wherever their values are, even if some are infinite.
        return None
    value = np.where(is_right, literal, route.value)[()]
    return routed(host, op, operands, Route(route, Opened(magnified), is_identity=False), value)
