"""Three places where a zero has a conventional meaning: 0 * log(0), the root of a sum of squares, and a kink."""

import math
from collections.abc import Sequence

from ..core.node import Node
from ..core.op import Op, Value
from ..ops.activations import softplus_tail
from ..ops.arithmetic import add, divide, multiply, negative, subtract
from ..ops.base import shape_of
from ..ops.copies import astype
from ..ops.discrete import equal, not_equal
from ..ops.elementary import root_of_squares
from ..ops.indexing import gather
from ..ops.logarithms import MOVES
from ..ops.products import matmul
from ..ops.reductions import averaged, running_sum, summed
from ..ops.selection import absolute, clamp, gate, maximum, relu
from ..ops.shapes import permuted
from .complements import equals, is_made_by, is_same, operands_of, squared_in, unmoved
from .forms import Host, node_in, part_for
from .marks import LOG_OF_ZERO
from .notes import Note
from .ranges import RANGES
from .routes import Route, as_identified

# 0 * log(0) is 0


def _weighs(weight: Value, logarithm: Value) -> bool:
    is_constant = not (isinstance(weight, Node) and weight.requires_grad)
    return is_constant and isinstance(logarithm, Node) and bool(LOG_OF_ZERO.of(logarithm))


def weighted_logarithm(host: Host, op: Op, left: Value, right: Value) -> Route | None:
    """A product or a matrix product of a constant and a logarithm that has met a 0."""
    if not (_weighs(left, right) or _weighs(right, left)):
        return None
    is_left_the_weight = _weighs(left, right)
    x, y = part_for(host, left), part_for(host, right)
    rank_x, rank_y = len(shape_of(x)), len(shape_of(y))
    if op is matmul and rank_y > 1:
        x, y = gather(x, (..., None)), gather(y, (..., None, slice(None), slice(None))) if rank_x > 1 else y
    terms = x * gate(y, not_equal(x, 0)) if is_left_the_weight else gate(x, not_equal(y, 0)) * y
    if op is matmul:
        terms = summed(terms, (len(terms.shape) - min(rank_y, 2),), False)
    return Route(node_in(terms), (), is_identity=False)


# The root of a sum of squares is a norm, with slope 0 at 0

_KEEP_SQUARES = (*MOVES, astype, summed, averaged, running_sum, relu, absolute)


def _terms_of_squares(node: Node) -> list[Value] | None:
    """The operands that must be sums of squares for a node to be one. None if it is not, whatever they are."""
    if squared_in(node) is not None or node.op is matmul and _is_gram(*node.operands):
        return []
    if is_made_by(node, *_KEEP_SQUARES):
        return node.operands[:1]
    if is_made_by(node, add):
        return [x for x in node.operands if not equals(x, 0, node)]
    if is_made_by(node, multiply, divide, maximum):
        left, right = node.operands
        if node.op is divide or not (isinstance(right, Node) and right.requires_grad):
            return [left]
        return [right] if node.op is maximum or squared_in(left) is None else []
    return None


def _is_gram(left: Value, right: Value) -> bool:
    """Whether a matrix product pairs each row with itself, as `v @ v` and `einsum("ij,ij->i", d, d)` do."""
    (x, moves), (y, other_moves) = unmoved(left), unmoved(right)
    is_entrywise = shape_of(left)[-2:-1] in ((), (1,)) and shape_of(right)[1:][-1:] in ((), (1,))
    is_in_order = not any(move.op is gather for move in (*moves, *other_moves))
    orders = [[move.args[1] for move in chain if move.op is permuted] for chain in (moves, other_moves)]
    return is_entrywise and is_in_order and orders[0] == orders[1] and is_same(x, y)


def _is_sum_of_squares(x: Value) -> bool:
    pending, seen = [x], set()
    while pending:
        node = pending.pop()
        terms = _terms_of_squares(node) if isinstance(node, Node) else None
        if terms is None:
            return False
        seen.add(node)
        pending += [term for term in terms if not (isinstance(term, Node) and term in seen)]
    return True


def norm_as_typed(host: Host, x: Value) -> Route | None:
    if not isinstance(x, Node) or not x.requires_grad or x.value.dtype not in RANGES:
        return None
    if host.may_leave(x, RANGES[x.value.dtype].low, math.inf) and _is_sum_of_squares(x):
        return Route(host.literal(root_of_squares, (x,)), (), is_identity=False)
    return None


# In relu(z) + log(1 + exp(-|z|)) the two kinks cancel. Each has slope 0 there, but their sum has slope 1/2.

TAILS: Note[list[tuple[int, Node]]] = Note()  # The terms log(1 + exp(-|z|)) of a sum that await a ramp: signs and z.


def _tails(x: Value, sign: int) -> list[tuple[int, Node]]:
    return [(sign * own, z) for own, z in (TAILS.of(x) or ())] if isinstance(x, Node) else []


def _signed(op: Op, operands: Sequence[Value]) -> list[tuple[int, Value]]:
    return list(zip({add: (1, 1), subtract: (1, -1), negative: (-1,)}[op], operands))


def _ramps(op: Op, operands: Sequence[Value], since: int) -> list[tuple[int, Node]]:
    """The terms relu(u) of a sum that are newer than some node: their signs, and each u."""
    ramps, pending, seen = [], _signed(op, operands), set()
    while pending:
        sign, term = pending.pop()
        if not isinstance(term, Node) or term.serial < since or term in seen:
            continue
        seen.add(term)
        if is_made_by(term, add, subtract, negative):
            pending += [(sign * own, x) for own, x in _signed(term.op, term.operands)]
        elif is_made_by(term, relu) or is_made_by(term, clamp) and equals(term.operands[1], 0, term):
            ramps.append((sign, term.operands[0]))
    return ramps


def _first_node(z: Node, depth: int = 5) -> int:
    """The serial of the oldest node that a twin of z could be made from."""
    parents = [parent for parent in z.parents if parent] if depth else []
    return min([_first_node(parent, depth - 1) for parent in parents], default=z.serial)


def smoothed_kinks(host: Host, op: Op, operands: Sequence[Value]) -> tuple[Route | None, list[tuple[int, Node]]]:
    """For a sum with such terms: a route that adds the missing slopes, and the terms that still await their ramp."""
    waiting, total = [], None
    for sign, z in [tail for own, x in _signed(op, operands) for tail in _tails(x, own)]:
        ramps = [u for own, u in _ramps(op, operands, _first_node(z)) if own == sign]
        u = next((u for u in ramps if is_same(u, z) or is_made_by(u, negative) and is_same(u.operands[0], z)), None)
        if u is None:
            waiting.append((sign, z))
            continue
        total = part_for(host, host.literal(op, operands)) if total is None else total
        total = total + gate(part_for(host, u), equal(part_for(host, u), 0)) * (sign / 2)
    return None if total is None else Route(node_in(total), (), is_identity=False), waiting[-8:]


def first_tail(node: Node) -> list[tuple[int, Node]]:
    form = as_identified(node)
    return [(1, operands_of(node)[0])] if form.op is softplus_tail and node.requires_grad else []
