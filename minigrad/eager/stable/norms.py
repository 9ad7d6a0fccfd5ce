"""The root of a sum of squares is a norm, and has slope 0 at 0."""

import math

import numpy as np

from ...core.node import Node
from ...core.op import Value
from ...ops.arithmetic import add, divide, multiply
from ...ops.base import shape_of
from ...ops.copies import astype
from ...ops.elementary import root_of_squares
from ...ops.indexing import gather
from ...ops.logarithms import MOVES
from ...ops.products import matmul
from ...ops.reductions import averaged, running_sum, summed
from ...ops.selection import absolute, maximum, relu
from ...ops.shapes import permuted
from ..routes import Route
from .forms import Host
from .patterns import equals, is_made_by, is_same, squared_in, unmoved
from .ranges import RANGES

_KEEP_SQUARES = (*MOVES, astype, summed, averaged, running_sum, relu, absolute)


def _terms_of_squares(node: Node, weights: list[Node]) -> list[Value] | None:
    """The operands that must be sums of squares for a node to be one. None if it is not, whatever they are.

    A factor that has a gradient is added to `weights`: the slope of sqrt(w * d**2) at w = 0 is infinite.
    """
    if squared_in(node) is not None or node.op is matmul and _is_gram(*node.operands):
        return []
    if is_made_by(node, maximum) and any(equals(x, 0, node) for x in node.operands):
        return []  # As in |a|**2 + |b|**2 - 2ab, with the rounding below 0 cut off.
    if is_made_by(node, *_KEEP_SQUARES):
        return node.operands[:1]
    if is_made_by(node, add):
        return [x for x in node.operands if not equals(x, 0, node)]
    if is_made_by(node, multiply, divide):
        left, right = node.operands
        if node.op is divide or not (isinstance(right, Node) and right.requires_grad):
            return [left]
        factor, terms = (left, [right]) if squared_in(left) is None else (right, [])
        if isinstance(factor, Node) and factor.requires_grad and squared_in(factor) is None:
            weights.append(factor)
        return terms
    return None


def _is_gram(left: Value, right: Value) -> bool:
    """Whether a matrix product pairs each row with itself, as `v @ v` and `einsum("ij,ij->i", d, d)` do."""
    (x, moves), (y, other_moves) = unmoved(left), unmoved(right)
    is_entrywise = shape_of(left)[-2:-1] in ((), (1,)) and shape_of(right)[1:][-1:] in ((), (1,))
    is_in_order = not any(move.op is gather for move in (*moves, *other_moves))
    orders = [[move.args[1] for move in chain if move.op is permuted] for chain in (moves, other_moves)]
    return is_entrywise and is_in_order and orders[0] == orders[1] and is_same(x, y)


def is_sum_of_squares(host: Host, x: Value) -> bool:
    pending, seen = [x], set()
    weights: list[Node] = []
    while pending:
        node = pending.pop()
        terms = _terms_of_squares(node, weights) if isinstance(node, Node) else None
        if terms is None:
            return False
        seen.add(node)
        pending += [term for term in terms if not (isinstance(term, Node) and term in seen)]
    tiniest = [float(np.finfo(weight.value.dtype).smallest_subnormal) for weight in weights]
    if not all(host.is_within(weight, low, math.inf) for weight, low in zip(weights, tiniest)):
        return False
    for weight, low in zip(weights, tiniest):
        host.assume_within(weight, low, math.inf, False)
    return True


def norm_as_typed(host: Host, x: Value) -> Route | None:
    if not isinstance(x, Node) or not x.requires_grad or x.value.dtype not in RANGES:
        return None
    if host.may_leave(x, RANGES[x.value.dtype].low, math.inf) and is_sum_of_squares(host, x):
        return Route(host.literal(root_of_squares, (x,)), (), is_identity=False)
    return None
