"""Recognising what was typed: a square, a number plus 1, a probability that was moved about, or 1 minus one."""

from collections.abc import Sequence

import numpy as np

from ...core.node import LEAF, Node
from ...core.op import Op, Value
from ...ops.arithmetic import add, multiply, negative, power, square, subtract
from ...ops.base import shape_of
from ...ops.elementary import tanh
from ...ops.logarithms import COMPLEMENTS, MOVES, SignedLog, tanh_squared_complement
from ...ops.special import erf
from ..routes import as_identified
from .forms import Host, part_for, value_of


def is_made_by(x: Value, *ops: Op) -> bool:
    return isinstance(x, Node) and (as_identified(x) if x.notes else x).op in ops and bool(x.parents)


def operands_of(node: Node) -> list[Value]:
    return as_identified(node).operands


def equals(x: Value, number: float, like: Value) -> bool:
    """Whether `x` is this number as typed, or an array of it that does not broadcast `like` any wider."""
    if isinstance(x, int | float):
        return x == number
    if isinstance(x, Node) and (x.requires_grad or x.op is not LEAF):
        return False
    return shape_of(x) in ((), shape_of(like)) and bool(np.all(value_of(x) == number))


def is_same(x: Value, y: Value, depth: int = 5) -> bool:
    """Whether two operands are one expression, typed twice."""
    if x is y:
        return True
    if not isinstance(x, Node) or not isinstance(y, Node):
        return type(x) is type(y) and (np.array_equal(x, y) if type(x) is np.ndarray else bool(x == y))
    x, y = as_identified(x), as_identified(y)
    if not x.parents and not y.parents:
        return x.value is y.value and not x.requires_grad and not y.requires_grad and x.op is y.op is LEAF
    alike = depth > 0 and x.op is y.op and len(x.parents) == len(y.parents) and x.requires_grad == y.requires_grad
    return alike and all(is_same(a, b, depth - 1) for a, b in zip(x.operands, y.operands))


def squared_in(x: Value) -> Value:
    """u such that x = u * u, however that was typed."""
    if not is_made_by(x, square, power, multiply):
        return None
    op, (u, *other) = as_identified(x).op, operands_of(x)
    is_square = op is square or (equals(other[0], 2, u) if op is power else is_same(u, other[0]))
    return u if is_square else None


def added_to_one(op: Op, operands: Sequence[Value]) -> Value:
    """p such that op(*operands) = 1 + p."""
    if op is not add:
        return None
    a, b = operands
    if equals(a, 1, b):
        return b
    return a if equals(b, 1, a) else None


def taken_from_one(op: Op, operands: Sequence[Value]) -> Value:
    """p such that op(*operands) = 1 - p."""
    if op is subtract:
        return operands[1] if equals(operands[0], 1, operands[1]) else None
    added = added_to_one(op, operands)
    return operands_of(added)[0] if is_made_by(added, negative) else None


def unmoved(x: Value) -> tuple[Value, list[Node]]:
    """What `x` is a slice, reshape or transpose of, and those moves in the order in which they were made."""
    moves = []
    while is_made_by(x, *MOVES):
        moves.append(x)
        x = operands_of(x)[0]
    return x, moves[::-1]


def complement_in(host: Host, op: Op, operands: Sequence[Value]) -> SignedLog | None:
    """The signed logarithm of op(*operands), if that is 1 - p for a p that knows its own complement."""
    p, moves = unmoved(added_to_one(op, operands))
    is_odd = is_made_by(p, tanh, erf)  # 1 + tanh(x) is 1 - tanh(-x).
    if not is_odd:
        p, moves = unmoved(taken_from_one(op, operands))
    if is_odd:
        form: SignedLog = COMPLEMENTS[p.op](-part_for(host, p.operands[0]))
    elif is_made_by(p, *COMPLEMENTS):
        form = COMPLEMENTS[as_identified(p).op](*[part_for(host, x) for x in operands_of(p)])
    elif is_made_by(squared_in(p), tanh):
        form = tanh_squared_complement(part_for(host, operands_of(squared_in(p))[0]))
    else:
        return None
    for move in moves:
        settings = [part_for(host, x) for x in move.operands[1:]]
        form = SignedLog(*[move.op(part, *settings) for part in form])
    return form
