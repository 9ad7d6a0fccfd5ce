"""The few identities that always apply: log(sigmoid(z)) runs as log_sigmoid(z), whatever z is.

Each is as quick as what was typed, and gives the textbook's formula. The form that one finds becomes the route of the
node, which itself stays as typed.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ...core.node import Node
from ...core.op import Op, Value
from ...ops.activations import log1m_sigmoid, log_sigmoid, log_softmax, logsumexp, sigmoid, softmax, softplus
from ...ops.activations import softplus_tail as tail
from ...ops.arithmetic import divide, multiply, negative, power, square, subtract
from ...ops.elementary import LN2, LN10, exp, log, log1p, log2, log10, root_of_squares
from ...ops.indexing import gather
from ...ops.near_one import ROUGH
from ...ops.parallel import entrywise
from ...ops.reductions import euclidean_norm, largest, summed
from ...ops.selection import absolute
from ...ops.shapes import reshaped
from ...ops.short_axes import kept_shape
from ...ops.special import log_ndtr, ndtr
from ..routes import ROUTE, Route, as_identified
from .forms import Host
from .marks import WATCHED
from .patterns import added_to_one, equals, is_made_by, is_same, operands_of, taken_from_one, unmoved
from .ranges import RANGES, is_within

LOG_OF = {sigmoid: log_sigmoid, softmax: log_softmax, ndtr: log_ndtr}

# From this size, where the literal value is right, the literal gradient is quicker too: it needs no exponential.
LITERAL_GRADIENTS_FROM = 2048


def literal_logarithm(op: Op, p: Value) -> Value:
    """The value of one of those logarithms, from the probability itself, if that is far enough from 0 and 1."""
    if p.dtype not in RANGES:
        return None
    rough = ROUGH[p.dtype.char]
    if not is_within(p, rough if op is log1m_sigmoid else RANGES[p.dtype].low, 1 - rough):
        return None
    return entrywise(np.log, p)


class Match:
    """One attempt at an identity."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.skipped: list[Node] = []
        self.is_literal = False
        self.probability: Value = None  # The value whose logarithm is wanted.

    def run(self, op: Op, *operands: Value) -> Node:
        return self.host.node_for(op, operands)

    def open(self, node: Node) -> list[Value]:
        """Look through a node: the identity will use its operands in its place."""
        self.skipped.append(node)
        if as_identified(node) is not node:
            self.skipped += node.notes[ROUTE].skipped if node.notes else ()
        return operands_of(node)

    def skip_twin(self, twin: Value, kept: Value) -> None:
        if twin is not kept and isinstance(twin, Node) and twin.parents:
            for a, b in zip(self.open(twin), self.open(kept)):
                self.skip_twin(a, b)

    def negated(self, x: Node) -> Node:
        return self.open(x)[0] if is_made_by(x, negative) else self.run(negative, x)

    def moved(self, node: Node | None, moves: list[Node]) -> Node | None:
        for move in moves if node else ():
            node = self.run(move.op, node, *self.open(move)[1:])
        return node

    def log(self, x: Value) -> Node | None:
        self.probability = x.value if self.host.has_values else None
        x, moves = unmoved(x)
        if not isinstance(x, Node) or not x.parents:
            return None
        op, operands = as_identified(x).op, self.open(x)
        if op in LOG_OF:
            return self._log_of_moved(LOG_OF[op], operands, moves)
        if op is exp:
            return self.moved(operands[0], moves)
        if op is summed and is_made_by(operands[0], exp):
            return self.moved(self.run(logsumexp, *self.open(operands[0]), *operands[1:]), moves)
        if (p := taken_from_one(op, operands)) is not None:
            self.skipped += [x for x in operands if is_made_by(x, negative)]
            return self.moved(self._log_of_complement(p), moves)
        return self.moved(self._softplus(added_to_one(op, operands)), moves)

    def _log_of_moved(self, op: Op, operands: list[Value], moves: list[Node]) -> Node | None:
        """The moves go first where they can, so that a loop over the entries does not compute all at each turn."""
        if op.kind == "elementwise":
            operands, moves = [self.moved(operands[0], moves)], []
        value = None if moves or self.probability is None else literal_logarithm(op, self.probability)
        self.is_literal = value is not None and value.size >= LITERAL_GRADIENTS_FROM
        return self.moved(self.run(op, *operands) if value is None else self.host.literal(op, operands, value), moves)

    def _log_of_complement(self, p: Value) -> Node | None:
        p, moves = unmoved(p)
        if is_made_by(p, sigmoid):
            return self._log_of_moved(log1m_sigmoid, self.open(p), moves)
        if is_made_by(p, ndtr):
            return self.run(log_ndtr, self.run(negative, self.moved(self.open(p)[0], moves)))
        return None

    def _softplus(self, x: Value) -> Node | None:
        if not is_made_by(x, exp):
            return None
        u = self.open(x)[0]
        if is_made_by(u, negative) and is_made_by(operands_of(u)[0], absolute):
            return self.run(tail, *self.open(*self.open(u)))
        return self.run(softplus, u)

    def log1p(self, x: Value) -> Node | None:
        return self._log_of_complement(self.open(x)[0]) if is_made_by(x, negative) else self._softplus(x)

    def log_to_base(self, x: Value, log_of_base: float) -> Node | None:
        natural = self.log(x)
        return natural and self.run(divide, natural, log_of_base)

    def quotient(self, top: Value, bottom: Value) -> Node | None:
        if not isinstance(bottom, Node) or not bottom.parents:
            return None
        e = added_to_one(as_identified(bottom).op, operands_of(bottom))
        if not is_made_by(e, exp):
            return self._softmax(top, bottom)
        self.open(bottom)
        if is_same(top, e):
            self.skip_twin(top, e)
            return self.run(sigmoid, *self.open(e))
        if isinstance(top, Node) and WATCHED.of(top):
            return None
        logistic = self.run(sigmoid, self.negated(*self.open(e)))
        return logistic if equals(top, 1, bottom) else self.run(multiply, top, logistic)

    def _softmax(self, top: Value, bottom: Node) -> Node | None:
        total, between = _unwrapped(bottom)
        if not (is_made_by(top, exp) and is_made_by(total, summed) and is_same(top, operands_of(total)[0])):
            return None
        axis = operands_of(total)[1]
        if not _lines_up(bottom, top, axis):
            return None
        self.skipped += between
        self.skip_twin(self.open(total)[0], top)
        z = self.open(top)[0]
        if is_made_by(z, subtract):
            scores, taken = operands_of(z)
            shift, between = _unwrapped(taken)
            is_whole = isinstance(scores, Node) and scores.shape == z.shape
            if is_whole and is_made_by(shift, largest) and (not taken.shape or _lines_up(taken, top, axis)):
                self.skipped += [shift, *between]
                z = self.open(z)[0]
        return self.run(softmax, z, axis)

    def power(self, base: Value, exponent: Value = 2) -> Node | None:
        if equals(exponent, -1, base):
            return self.quotient(1, base)
        return self._squared_norm(base) if equals(exponent, 2, base) else None

    def _squared_norm(self, x: Value, depth: int = 3) -> Node | None:
        """x**2 without the root, if x is a norm or a multiple of one. The root would hide its curvature at 0."""
        if is_made_by(x, euclidean_norm):
            vector, *settings = self.open(x)
            return self.run(summed, self.run(square, vector), *settings)
        if isinstance(x, Node) and (route := ROUTE.of(x)) and route.node.op is root_of_squares:
            squares: Node = self.open(x)[0]
            return squares
        if not depth or not is_made_by(x, multiply, divide) or ROUTE.of(x):
            return None
        for i in (0, 1) if x.op is multiply else (0,):
            if norm := self._squared_norm(x.operands[i], depth - 1):
                scale = self.open(x)[1 - i]
                return self.run(x.op, self.run(x.op, norm, scale), scale)
        return None

    def product(self, left: Value, right: Value) -> Node | None:
        if not (left is right or is_made_by(left, euclidean_norm) and is_same(left, right)):
            return None
        self.skip_twin(right, left)
        return self.power(left)


def _unwrapped(x: Value) -> tuple[Value, list[Node]]:
    """What is left of `x` without the ops that only add axes of length 1, and those ops."""
    between = []
    while is_made_by(x, reshaped) or is_made_by(x, gather) and all(p in (None, ..., slice(None)) for p in x.args[1]):
        between.append(x)
        x = x.parents[0]
    return x, between


def _lines_up(reduced: Node, whole: Node, axis: tuple[int, ...]) -> bool:
    shape, full = reduced.shape, whole.shape
    return bool((1,) * (len(full) - len(shape)) + shape == kept_shape(full, axis))


IDENTITIES: dict[Op, Callable[..., Node | None]] = {
    log: Match.log,
    log1p: Match.log1p,
    log2: lambda match, x: match.log_to_base(x, LN2),
    log10: lambda match, x: match.log_to_base(x, LN10),
    divide: Match.quotient,
    power: Match.power,
    square: Match.power,
    multiply: Match.product,
}


def identity_route(host: Host, op: Op, operands: Sequence[Value]) -> Route | None:
    match = Match(host)
    node = IDENTITIES[op](match, *operands)
    return None if node is None else Route(node, match.skipped, is_only_shown=match.is_literal)
