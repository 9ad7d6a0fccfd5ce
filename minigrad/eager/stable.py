"""Keeping typed mathematics finite. An identity applies if one can; else an op in trouble goes by signed logarithms.

A number that overflowed, underflowed or lost its digits does no harm until some op *magnifies* it: a logarithm, a
division, a root, or a product with something large. So only those ops look at their operands, and if all is well the
result is NumPy's own.
"""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from ..core.node import Node
from ..core.op import Op, Value
from ..ops.arithmetic import add, divide, multiply, negative, power, subtract
from ..ops.copies import astype
from ..ops.elementary import LN2, LN10, cbrt, exp, log, log1p, log2, log10, sqrt
from ..ops.logarithms import SignedLog, exponent_of
from ..ops.products import matmul
from ..ops.reductions import averaged, product, running_product, running_sum, summed
from .forms import Host, Part, node_in, routed, value_of
from .identities import IDENTITIES, identity_route
from .logarithms import Opened, apply_to_logs, find_signed_log, is_a_number, log_form
from .marks import CANCELLED, EXTREME, LOG_OF_ZERO, LOGARITHMS, MARKS, SOURCES, WATCHED, marks_for
from .ranges import RANGES, Range, is_outside
from .routes import Route, as_identified
from .versions import dtype_of
from .zeros import TAILS, first_tail, norm_as_typed, smoothed_kinks, weighted_logarithm

_LOG_OF_BASE = {log: 1.0, log2: LN2, log10: LN10}
_PRODUCTS = (multiply, matmul, product, running_product)
_SUMS = (add, subtract, summed, averaged, running_sum)
ALWAYS_LOOKED_AT = frozenset({*SOURCES, *LOGARITHMS, divide, power, sqrt})
NOTES = MARKS | {TAILS}  # Any other op is looked at only if an operand has one of these.


class Limit(NamedTuple):
    """The sizes between which an operand is safe."""

    operand: Node
    low: float
    high: float


def _is_real(x: Value) -> bool:
    return isinstance(x, Node) and dtype_of(x) in RANGES


def _magnified(x: Node, limits: Range) -> Limit:
    return Limit(x, limits.cancelled if CANCELLED.of(x) else limits.low, limits.high)


def _limits(op: Op, operands: Sequence[Value], marks: Container[object]) -> list[Limit]:
    """What must hold of an op's operands for its literal result, and its gradient, to be right."""
    real = [x for x in operands if _is_real(x)]
    if not any(x.parents and as_identified(x).op.signed_log for x in real):
        return []
    first, limits = operands[0], RANGES[dtype_of(real[0])]
    if op in _LOG_OF_BASE:
        return [_magnified(first, limits)]
    if op in (sqrt, cbrt) or op is power and not (isinstance(operands[1], int | float) and operands[1] >= 1):
        is_doubtful = _is_real(first) and (EXTREME.of(first) or CANCELLED.of(first))
        is_quotient = _is_real(first) and op is power and isinstance(operands[1], int | float) and operands[1] < 0
        return [_magnified(first, limits)] if is_doubtful or is_quotient else []
    if op is divide:
        found = [_magnified(operands[1], limits)] if _is_real(operands[1]) else []
        if _is_real(first) and EXTREME.of(first):
            found += [Limit(first, 0, limits.largest), *_beside(operands[1], first, 1 / limits.large, math.inf, limits)]
        return found
    if EXTREME in marks and op in _PRODUCTS:
        factors = operands[op.takes_logs]
        return [limit for x in factors for limit in _beside(x, real[0], 0, limits.large, limits)]
    if EXTREME in marks and op in _SUMS:
        return [Limit(x, 0, limits.largest) for x in real if EXTREME.of(x)]
    return []


def _beside(x: Value, other: Node, low: float, high: float, limits: Range) -> list[Limit]:
    """The limit on `x`. If that is plain data and breaks it, the `other` operand must be in range."""
    if isinstance(x, Node):
        return [Limit(x, low, high)] if _is_real(x) else []
    return [_magnified(other, limits)] if np.any(is_outside(x, low, high)) else []


def _gains(host: Host, operands: Sequence[Value]) -> bool:
    """Whether signed logarithms know of a number where some operand's value is in doubt."""
    forms = [(x, find_signed_log(host, x)) for x in operands if _is_real(x)]
    for x, form in forms:
        _, low, high = _magnified(x, RANGES[dtype_of(x)])
        if form and np.any(is_a_number(form) & is_outside(x.value, low, high)):
            return True
        if form and np.any(np.isinf(value_of(form.log)) & (value_of(form.sign) != 0) & np.isinf(x.value)):
            return True
    return False


def _by_logarithms(host: Host, op: Op, operands: Sequence[Value]) -> Value:
    if op in _LOG_OF_BASE:
        form = log_form(host, operands[0])
        logarithm = log(form.sign) + form.log
        return logarithm if op is log else logarithm / _LOG_OF_BASE[op]
    return _value(apply_to_logs(host, op, operands))


def _value(form: SignedLog) -> Value:
    exponent = exponent_of(form)
    if isinstance(exponent, Part):
        EXTREME.put(exponent.node, True)
    return form.sign * exp(exponent)


def _rescued(host: Host, op: Op, operands: Sequence[Value], marks: Container[object]) -> Node | None:
    """The node for an op that is in trouble, if it is, and if signed logarithms can help."""
    inner, magnified = op, operands
    if op is log1p and any(mark in marks for mark in (WATCHED, EXTREME)):
        total = host.node_for(add, (1, operands[0]))
        inner, magnified = log, [total]
    limits = _limits(inner, magnified, marks)
    is_safe = all(host.is_within(*limit) for limit in limits)
    if is_safe or not _gains(host, magnified if inner in _LOG_OF_BASE else magnified[op.takes_logs]):
        for limit in limits:
            host.assume_within(*limit)
        return None
    with np.errstate(all="ignore"):
        literal = op.forward(*map(value_of, operands))
        result = _by_logarithms(host, inner, magnified)
        route = node_in(astype(result, literal.dtype))
        tolerance = 4096 * np.finfo(literal.dtype).eps if literal.dtype == np.float64 else 2e-7
        is_right = np.isclose(literal, route.value, tolerance, 0) | np.isnan(route.value)
    value = np.where(is_right, literal, route.value)[()]
    return routed(host, op, operands, Route(route, Opened(magnified), is_identity=False), value)


def _route(host: Host, op: Op, operands: Sequence[Value], marks: Container[object]) -> Route | None:
    route = identity_route(host, op, operands) if WATCHED in marks and op in IDENTITIES else None
    if route is None and LOG_OF_ZERO in marks and op in (multiply, matmul):
        route = weighted_logarithm(host, op, *operands)
    return route


def stable_node(host: Host, op: Op, operands: Sequence[Value], marks: Container[object]) -> Node:
    """The node for `op(*operands)`, where the operands have these marks among them."""
    route = _route(host, op, operands, marks)
    tails: list[tuple[int, Node]] = []
    found: dict[object, bool]
    if TAILS in marks and op in (add, subtract, negative):
        route, tails = smoothed_kinks(host, op, operands)
    node = _rescued(host, op, operands, marks) if route is None else routed(host, op, operands, route)
    if node is None and (op is sqrt or op is power and isinstance(operands[1], float) and operands[1] == 0.5):
        route = norm_as_typed(host, operands[0])
        node = None if route is None else routed(host, op, operands, route)
    if node is None and op in LOGARITHMS:
        with np.errstate(divide="ignore"):  # log(0) is often multiplied by a constant 0, or left unselected.
            node = host.computed(op, operands)
    node = node or host.computed(op, operands)

    if route is not None and route.is_identity:
        found = {mark: True for mark in MARKS if mark.of(route.node)}
        tails = first_tail(node)
    elif route is not None and route.node.op in SOURCES:
        found = {WATCHED: True}
    else:
        found = marks_for(host, node, marks)
    if found:
        node.notes = node.notes | found if node.notes else found
    if tails:
        TAILS.put(node, tails)
    return node
