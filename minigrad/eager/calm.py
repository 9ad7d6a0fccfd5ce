"""The part of the short cut that knows of stable forms: the commonest ops, where one look shows that none is needed."""

import math
from collections.abc import Callable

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
from .interpreter import RECORDING, Eager
from .labels import LABELS
from .notes import Note
from .routes import ROUTE, Route
from .stable.identities import LITERAL_GRADIENTS_FROM, LOG_OF, literal_logarithm
from .stable.marks import CANCELLED, CARRIERS, EXTREME, ONLY_WATCHED, WATCHED, is_one, is_steep
from .stable.nodes import NOTES
from .stable.ranges import RANGES, is_within

type Settings = tuple[Value, ...]
type Marks = dict[object, Value]
type Parents = tuple[Value, Value]  # A node, or None for plain data.

is_calm = (NOTES - {WATCHED} | {LABELS}).isdisjoint
_float64 = np.float64
_LOW, _HIGH = RANGES[np.dtype(np.float64)][:2]

# On a probability that is far from 0 and 1, and so needs no other look: the op that its logarithm amounts to.
MODERATE: Note[Op] = Note()
_MODERATE: dict[Op, Marks] = {op: {WATCHED: True, MODERATE: LOG_OF[op]} for op in (sigmoid, softmax)}
_MODERATE_COMPLEMENT: Marks = {WATCHED: True, MODERATE: log1m_sigmoid}
_ONLY_MODERATE = frozenset(_MODERATE_COMPLEMENT)
_EXTREME: Marks = {WATCHED: True, EXTREME: True}


# Ops on one tensor. Each of these functions gives the node that `Eager.node_for` would.


def ordinary_node(host: Eager, op: Op, source: Node, settings: Settings) -> Node:
    return host.node_for(op, (source, *settings))


def _literal(host: Eager, op: Op, source: Node, settings: Settings, marks: Marks | None) -> Node:
    args = (source.value,) + settings
    node = Node(op, args, (source, None, None)[: len(args)], op.forward(*args), True)
    node.notes = marks
    if not source.requires_grad or host is not RECORDING:
        node.requires_grad = False
        host.keep_constant(node)
    return node


def _exponential(host: Eager, op: Op, source: Node, settings: Settings) -> Node:
    x = source.value
    limits = RANGES.get(x.dtype)
    if limits is None or source.notes and not is_calm(source.notes):
        return ordinary_node(host, op, source, settings)
    if settings:
        node = Node(op, (x, *settings), (source, None), op.forward(x, *settings), True)
    else:
        node = Node(op, (x,), (source,), op.forward(x), True)
    if op in _MODERATE and is_within(node.value, rough := ROUGH[x.dtype.char], 1 - rough):
        node.notes = _MODERATE[op]
    else:
        node.notes = ONLY_WATCHED if op is tanh or is_within(node.value, limits.low, limits.large) else _EXTREME
    if not source.requires_grad or host is not RECORDING:
        node.requires_grad = False
        host.keep_constant(node)
    return node


def _is_safe(x: Value) -> bool:
    if type(x) is _float64:
        return _LOW < math.fabs(x) < _HIGH
    limits = RANGES.get(x.dtype)
    return limits is not None and is_within(x, limits.low, limits.high)


def _log(host: Eager, op: Op, source: Node, settings: Settings) -> Node:
    x, notes = source.value, source.notes
    if notes and WATCHED in notes:
        if source.requires_grad and host is RECORDING:
            if MODERATE in notes and notes.keys() <= _ONLY_MODERATE:
                return _log_of_probability(source, notes[MODERATE], np.log(x))
            if EXTREME not in notes and LABELS not in notes and ROUTE not in notes:
                identity = log1m_sigmoid if _is_complement(source) else LOG_OF.get(source.op)
                if identity is not None:
                    return _log_of_probability(source, identity, literal_logarithm(identity, x))
        inner = source.parents[0] if source.op is summed and source.parents else source
        if inner is None or inner.op is not multiply:
            return ordinary_node(host, op, source, settings)
    if notes and not is_calm(notes) or not _is_safe(x):
        return ordinary_node(host, op, source, settings)
    return _literal(host, op, source, settings, None)


def _is_complement(node: Value) -> bool:
    """Whether it is 1 minus a sigmoid."""
    is_from_one = node.op is subtract and type(node.args[0]) in (int, float) and node.args[0] == 1
    return is_from_one and node.parents[1].op is sigmoid


def _log_of_probability(source: Node, identity: Op, value: Value) -> Node:
    """`value` is the literal logarithm, where that is right."""
    inner: Value = source.parents[1] if identity is log1m_sigmoid else source
    is_literal = value is not None and value.size >= LITERAL_GRADIENTS_FROM
    if value is None:
        value = identity.forward(*inner.args)
    route = Route(Node(identity, inner.args, inner.parents, value, True), (source, inner), True, is_literal)
    node = Node(log, (source.value,), (source,), value, True)
    node.notes = {ROUTE: route}
    return node


def _if_routine(is_routine: Callable[[Value, bool], bool]) -> Callable[[Eager, Op, Node, Settings], Node]:
    """For an op that needs no stable form if `is_routine(x, is_watched)`."""

    def make(host: Eager, op: Op, source: Node, settings: Settings) -> Node:
        notes = source.notes or ()
        if not is_calm(notes) or not is_routine(source.value, WATCHED in notes):
            return ordinary_node(host, op, source, settings)
        return _literal(host, op, source, settings, ONLY_WATCHED if WATCHED in notes and op in CARRIERS else None)

    return make


UNARY = {
    **dict.fromkeys((*MOVES, negative, summed, averaged), _if_routine(lambda x, is_watched: True)),
    **dict.fromkeys((exp, sigmoid, softmax, softplus, tanh), _exponential),
    log: _log,
    log_softmax: _if_routine(lambda x, is_watched: is_finite(x)),
    sqrt: _if_routine(lambda x, is_watched: _is_safe(x)),
    square: _if_routine(lambda x, is_watched: not is_watched),
}


# The operators. They need no stable form if `IS_ROUTINE[op](x, y, parents, is_watched)`.


def _is_routine_sum(x: Value, y: Value, parents: Parents, is_watched: bool) -> bool:
    left, right = parents
    are_both_computed = left and right and left.parents and right.parents
    return bool(are_both_computed) or not (is_one(left or x) or is_one(right or y))


def _is_routine_difference(x: Value, y: Value, parents: Parents, is_watched: bool) -> bool:
    left, right = parents
    if left is None:
        return x != 1 and x != -1 if type(x) is int else not is_one(x)
    may_be_probabilities = right and WATCHED.of(left) and WATCHED.of(right)
    return not may_be_probabilities and _is_routine_sum(x, y, parents, is_watched)


def _is_routine_product(x: Value, y: Value, parents: Parents, is_watched: bool) -> bool:
    """It is not the square of a norm."""
    left, right = parents
    return not (left and right and left.op is right.op and (left is right or left.op.kind == "reduction"))


def _is_routine_quotient(x: Value, y: Value, parents: Parents, is_watched: bool) -> bool:
    top, bottom = parents
    if bottom is None:
        return True
    may_be_a_sigmoid_or_softmax = is_watched and (bottom.op is add or top and top.op is exp and WATCHED.of(bottom))
    return not may_be_a_sigmoid_or_softmax and _is_safe(y)


def _is_routine_power(x: Value, y: Value, parents: Parents, is_watched: bool) -> bool:
    may_be_a_norm = is_watched and parents[0] is not None and parents[0].op is not tanh
    return not may_be_a_norm and not is_steep(y) and y >= 1


IS_ROUTINE: dict[Op, Callable[[Value, Value, Parents, bool], bool]] = {
    add: _is_routine_sum,
    subtract: _is_routine_difference,
    multiply: _is_routine_product,
    divide: _is_routine_quotient,
    power: _is_routine_power,
    matmul: lambda x, y, parents, is_watched: True,
}


def binary_node(host: Eager, op: Op, x: Value, y: Value, parents: Parents) -> Node:
    """The node for an operator that is not routine. The commonest is 1 minus a probability."""
    left, right = parents
    if op is subtract and type(x) in (int, float) and x == 1 and right.requires_grad and host is RECORDING:
        notes = right.notes
        if notes is _MODERATE[sigmoid]:
            node = Node(subtract, (x, y), parents, x - y, True)
            node.notes = _MODERATE_COMPLEMENT
            return node
        if ROUTE not in notes and is_calm(notes):
            node = Node(subtract, (x, y), parents, x - y, True)
            is_whole = is_within(node.value, RANGES[y.dtype].cancelled, math.inf)
            node.notes = ONLY_WATCHED if is_whole else {WATCHED: True, CANCELLED: True}
            return node
    return host.node_for(op, (left or x, right or y))
