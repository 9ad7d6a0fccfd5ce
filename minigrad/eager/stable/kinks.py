"""In relu(z) + log(1 + exp(-|z|)) the two kinks cancel. Each has slope 0 there, but their sum has slope 1/2."""

from collections.abc import Sequence

from ...core.node import Node
from ...core.op import Op, Value
from ...ops.activations import softplus_tail
from ...ops.arithmetic import add, negative, subtract
from ...ops.discrete import equal
from ...ops.selection import clamp, gate, relu
from ..notes import Note
from ..routes import Route, as_identified
from .forms import Host, node_in, part_for
from .patterns import equals, is_made_by, is_same, operands_of

_MOST_WAITING = 8  # A long sum of tails with no ramps must not look for each again at every term.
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
    return None if total is None else Route(node_in(total), (), is_identity=False), waiting[-_MOST_WAITING:]


def first_tail(node: Node) -> list[tuple[int, Node]]:
    form = as_identified(node)
    return [(1, operands_of(node)[0])] if form.op is softplus_tail and node.requires_grad else []
