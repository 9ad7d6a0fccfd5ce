"""The marks that say which nodes may need a stable form. An op with no marked operand is left alone, nearly always."""

import math
from collections.abc import Container

import numpy as np

from ...core.node import Node
from ...core.op import Op, Value
from ...ops import activations, elementary, joining, linalg, reductions, special
from ...ops.arithmetic import add, divide, multiply, negative, power, square, subtract
from ...ops.copies import astype
from ...ops.logarithms import COMPLEMENTS, MOVES
from ...ops.selection import choose
from ..notes import Note
from ..routes import computed
from .forms import Host
from .ranges import RANGES

WATCHED: Note[bool] = Note()  # An exponential or its like, or a product of them: an identity may apply.
EXTREME: Note[bool] = Note()  # It comes from one of those, and has entries that are very large or small.
CANCELLED: Note[bool] = Note()  # It comes from 1 minus one of those, and has entries that lost digits there.
LOG_OF_ZERO: Note[bool] = Note()  # A logarithm that has met a 0.
MAY_BE_ONE: Note[bool] = Note()  # A number that a compiled function reads anew at each call.
MARKS = frozenset({WATCHED, EXTREME, CANCELLED, LOG_OF_ZERO})
ONLY_WATCHED: dict[object, bool] = {WATCHED: True}

# The ops whose result may leave the range although their argument is ordinary.
EXPONENTIALS = frozenset(
    {
        *(elementary.exp, elementary.exp2, elementary.expm1, elementary.cosh, elementary.sinh),
        *(activations.sigmoid, activations.softmax, activations.softplus, special.ndtr, special.erfc),
        *(reductions.product, reductions.running_product, linalg.det),
    }
)
SOURCES = EXPONENTIALS | {*COMPLEMENTS, reductions.euclidean_norm, elementary.root_of_squares}
CARRIERS = frozenset(
    {
        *(*MOVES, astype, choose, joining.joined, joining.stacked),
        *(negative, multiply, divide, power, square, elementary.sqrt, reductions.summed),
    }
)
LOGARITHMS = frozenset({elementary.log, elementary.log2, elementary.log10, elementary.log1p, activations.log_softmax})
_LINEAR = frozenset({*MOVES, astype, negative, multiply, divide, add, subtract})


def is_steep(exponent: Value) -> bool:
    """Whether a power may leave the range although its base is ordinary."""
    return not isinstance(exponent, (int, float)) or abs(exponent) > 3


def is_one(x: Value) -> bool:
    """Whether an operand is the constant 1 or -1, going by its first entry."""
    if isinstance(x, Node):
        return not x.requires_grad and not x.parents and (is_one(x.value) or bool(MAY_BE_ONE.of(x)))
    if isinstance(x, (int, float)):
        return abs(x) == 1
    return isinstance(x, np.ndarray | np.generic) and x.size > 0 and abs(x.item(0)) == 1


def _is_probability(x: Value) -> bool:
    """Whether an operand is made of the entries of a sigmoid or its kin."""
    pending = [x]
    while pending:
        node = pending.pop()
        if isinstance(node, Node) and WATCHED.of(node):
            form = computed(node)
            if form.op in COMPLEMENTS:
                return True
            if form.op in (*MOVES, joining.joined, joining.stacked):
                pending += form.parents
    return False


def _is_near_one(node: Node) -> bool:
    """Whether a sum or a difference is of the one kind whose digits a logarithm can save: its terms are near 1."""
    left, right = node.operands
    return is_one(left) or is_one(right) or node.op is subtract and _is_probability(left) and _is_probability(right)


def marks_for(host: Host, node: Node, inherited: Container[object]) -> dict[object, bool]:
    """The marks of a new node, given those of its operands."""
    op: Op = node.op
    limits = RANGES.get(node.value.dtype) if hasattr(node.value, "dtype") else None  # np.allclose gives a bool.
    if limits is None:
        return {}
    marks: dict[object, bool] = {}
    may_cancel = WATCHED in inherited and op in (add, subtract) and _is_near_one(node)
    is_source = op in SOURCES and node.args[0].dtype.kind == "f" or op is power and node.parents[1] is not None
    if is_source or may_cancel or WATCHED in inherited and op in CARRIERS:
        marks[WATCHED] = True
    is_carried = op.takes_logs.stop != 0 and op.signed_log is not None
    may_be_extreme = op in EXPONENTIALS or op is power and is_steep(node.args[1]) or is_carried and EXTREME in inherited
    if may_be_extreme and host.may_leave(node, limits.low, limits.large):
        marks[EXTREME] = True
    if (may_cancel or is_carried and CANCELLED in inherited) and host.may_leave(node, limits.cancelled, math.inf):
        marks[CANCELLED] = True
    if (op in LOGARITHMS or LOG_OF_ZERO in inherited and op in _LINEAR) and not host.is_finite(node):
        marks[LOG_OF_ZERO] = True
    return ONLY_WATCHED if marks == ONLY_WATCHED else marks
