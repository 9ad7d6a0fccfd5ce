"""The part of the short cut that knows of stable forms: the commonest ops, where one look shows that none is needed."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..core.node import Node
from ..core.op import Op, Value
from ..ops.activations import log1m_sigmoid, log_softmax, sigmoid, softmax, softplus
from ..ops.arithmetic import add, divide, multiply, negative, power, square, subtract
from ..ops.elementary import exp, log, sqrt, tanh
from ..ops.logarithms import MOVES
from ..ops.near_one import ROUGH
from ..ops.products import matmul
from ..ops.reductions import averaged, summed
from .finite import is_finite
from .interpreter import Eager
from .labels import LABELS
from .routes import ROUTE, Route
from .stable.identities import LITERAL_GRADIENTS_FROM, LOG_OF, literal_logarithm
from .stable.marks import CANCELLED, CARRIERS, EXTREME, ONLY_WATCHED, WATCHED, is_one, is_steep
from .stable.nodes import NOTES
from .stable.ranges import RANGES, is_within

Operands: TypeAlias = Sequence[Value]  # The arguments of an op, or their parents.

is_calm = (NOTES - {WATCHED} | {LABELS}).isdisjoint
_float64 = np.float64
_LOW, _HIGH = RANGES[np.dtype(np.float64)][:2]
# The marks of a probability that is far from 0 and 1. This very dict spares 1 - p and their logarithms another look.
_MODERATE: dict[object, bool] = {WATCHED: True}
_EXPONENTIALS = (exp, sigmoid, softmax, softplus)


def calm_node(
    host: Eager, op: Op, args: Operands, parents: Operands, requires_grad: bool, notes: dict[object, Value] | None
) -> Node:
    """The node that `Eager.node_for` would make, for operands that have these notes among them."""
    is_watched = False
    if notes:
        is_watched = WATCHED in notes
        if is_watched and requires_grad and op in _SPECIAL and LABELS not in notes and ROUTE not in notes:
            node = _SPECIAL[op](args, parents, notes)
            if node is not None:
                return node
    is_routine = IS_ROUTINE.get(op)
    if is_routine is None or notes and not is_calm(notes) or not is_routine(args, parents, is_watched):
        return host.node_for(op, [parent or arg for arg, parent in zip(args, parents)])
    node = Node(op, args, parents, op.forward(*args), requires_grad)
    if op in _EXPONENTIALS:
        node.notes = _marks_of_exponential(op, node.value)
    elif is_watched and op in CARRIERS or op is tanh:
        node.notes = ONLY_WATCHED
    if not requires_grad:
        host.keep_constant(node)
    return node


def _marks_of_exponential(op: Op, value: Value) -> dict[object, bool]:
    limits, rough = RANGES[value.dtype], ROUGH[value.dtype.char]
    if op is not exp and is_within(value, rough, 1 - rough):
        return _MODERATE
    return ONLY_WATCHED if is_within(value, limits.low, limits.large) else {WATCHED: True, EXTREME: True}


def _is_safe(x: Value) -> bool:
    if type(x) is _float64:
        return _LOW < math.fabs(x) < _HIGH
    limits = RANGES.get(x.dtype)
    return limits is not None and is_within(x, limits.low, limits.high)


def _always(args: Operands, parents: Operands, is_watched: bool) -> bool:
    return True


def _is_real(args: Operands, parents: Operands, is_watched: bool) -> bool:
    return args[0].dtype in RANGES


def _is_routine_log(args: Operands, parents: Operands, is_watched: bool) -> bool:
    inner = parents[0].parents[0] if parents[0].op is summed and parents[0].parents else parents[0]
    return (not is_watched or inner.op is multiply) and _is_safe(args[0])


def _is_routine_sum(args: Operands, parents: Operands, is_watched: bool) -> bool:
    left, right = parents
    return not (is_one(left or args[0]) or is_one(right or args[1]))


def _is_routine_difference(args: Operands, parents: Operands, is_watched: bool) -> bool:
    left, right = parents
    if left is None:
        return not is_one(args[0])
    may_be_probabilities = right and WATCHED.of(left) and WATCHED.of(right)
    return not may_be_probabilities and _is_routine_sum(args, parents, is_watched)


def _is_routine_product(args: Operands, parents: Operands, is_watched: bool) -> bool:
    """It is not the square of a norm."""
    left, right = parents
    return not (left and right and left.op is right.op and (left is right or left.op.kind == "reduction"))


def _is_routine_quotient(args: Operands, parents: Operands, is_watched: bool) -> bool:
    top, bottom = parents
    if bottom is None:
        return True
    may_be_a_sigmoid_or_softmax = is_watched and (bottom.op is add or top and top.op is exp and WATCHED.of(bottom))
    return not may_be_a_sigmoid_or_softmax and _is_safe(args[1])


def _is_routine_power(args: Operands, parents: Operands, is_watched: bool) -> bool:
    may_be_a_norm = is_watched and parents[0] is not None and parents[0].op is not tanh
    return not may_be_a_norm and not is_steep(args[1]) and args[1] >= 1


IS_ROUTINE: dict[Op, Callable[[Operands, Operands, bool], bool]] = {
    **dict.fromkeys((*MOVES, negative, summed, averaged, matmul), _always),
    **dict.fromkeys((*_EXPONENTIALS, tanh), _is_real),
    log: _is_routine_log,
    log_softmax: lambda args, parents, is_watched: is_finite(args[0]),
    sqrt: lambda args, parents, is_watched: _is_safe(args[0]),
    square: lambda args, parents, is_watched: not is_watched,
    add: _is_routine_sum,
    subtract: _is_routine_difference,
    multiply: _is_routine_product,
    divide: _is_routine_quotient,
    power: _is_routine_power,
}


def _one_minus(args: Operands, parents: Operands, notes: dict[object, Value]) -> Node | None:
    if type(args[0]) not in (int, float) or args[0] != 1 or not is_calm(notes):
        return None
    node = Node(subtract, args, parents, 1 - args[1], True)
    if notes is _MODERATE:
        node.notes = _MODERATE
    elif is_within(node.value, RANGES[node.value.dtype].cancelled, math.inf):
        node.notes = ONLY_WATCHED
    else:
        node.notes = {WATCHED: True, CANCELLED: True}
    return node


def _log_of_probability(args: Operands, parents: Operands, notes: dict[object, Value]) -> Node | None:
    inner = parents[0]
    op, skipped = LOG_OF.get(inner.op), [inner]
    if inner.op is subtract and type(inner.args[0]) in (int, float) and inner.args[0] == 1:
        inner = inner.parents[1]
        op = log1m_sigmoid if inner.op is sigmoid else None
        skipped.append(inner)
    if op is None or EXTREME in notes:
        return None
    value = np.log(args[0]) if notes is _MODERATE else literal_logarithm(op, args[0])
    route = Node(op, inner.args, inner.parents, op.forward(*inner.args) if value is None else value, True)
    is_literal = value is not None and value.size >= LITERAL_GRADIENTS_FROM
    node = Node(log, args, parents, route.value, True)
    node.notes = {ROUTE: Route(route, skipped, is_only_shown=is_literal)}
    return node


_SPECIAL = {subtract: _one_minus, log: _log_of_probability}
