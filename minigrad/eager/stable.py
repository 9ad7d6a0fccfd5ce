"""The table of identities that keeps typed mathematics finite: log(sigmoid(z)) runs as log_sigmoid(z).

Exponentials mark their results as *watched*, and the ops in `CARRIERS` pass the mark on. Only an op with a watched
argument consults the table. The form that it finds becomes the route of the node, which itself stays as typed.
Identities build on one another, so they look at each operand as it was `computed`.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ..core.node import LEAF, Node, record
from ..core.op import Op, Value
from ..ops.activations import (
    log1m_sigmoid,
    log1mexp,
    log_sigmoid,
    log_softmax,
    logaddexp,
    logcumsumexp,
    logsumexp,
    sigmoid,
    softmax,
    softplus,
    softplus_tail,
)
from ..ops.arithmetic import add, divide, multiply, negative, power, square, subtract
from ..ops.base import shape_of
from ..ops.copies import astype, identity, stored
from ..ops.discrete import not_equal
from ..ops.elementary import LN2, LN10, exp, log, log1p, log2, log10, sqrt
from ..ops.indexing import Key, gather
from ..ops.joining import joined, stacked
from ..ops.products import matmul
from ..ops.reductions import averaged, count, euclidean_norm, kept_shape, largest, product, running_sum, summed
from ..ops.selection import absolute, choose, gate, relu
from ..ops.shapes import broadcast, permuted, reshaped
from ..ops.special import log_ndtr, ndtr
from .finite import is_finite
from .notes import Note
from .routes import ROUTE, Route, computed, skipped_by

WATCHED: Note[bool] = Note()
ONLY_WATCHED: dict[object, bool] = {WATCHED: True}  # The notes of a new node that is watched.
MOVES = (gather, reshaped, permuted, broadcast, identity, stored, astype)
CARRIERS = (
    *MOVES,
    add,
    multiply,
    divide,
    power,
    square,
    sqrt,
    negative,
    summed,
    averaged,
    product,
    running_sum,
    choose,
    joined,
    stacked,
)
LOGARITHMS = (log, log1mexp, log2, log10, log1p, log_softmax)
LOG_OF_CDF = {sigmoid: log_sigmoid, ndtr: log_ndtr}  # Both have 1 - cdf(z) = cdf(-z).
LOG_OF = {**LOG_OF_CDF, softmax: log_softmax}
LOG_OF_ONE_MINUS = {sigmoid: log1m_sigmoid}
_REACH = 200  # How many nodes one identity may look through, products that have underflowed aside.


Run = Callable[[Op, Sequence[Value]], Node]


def _value(x: Value) -> Value:
    return x.value if isinstance(x, Node) else x


def _is(x: Value, *ops: Op) -> bool:
    return isinstance(x, Node) and (computed(x) if x.notes else x).op in ops and bool(x.parents)


def _equals(x: Value, number: float, like: Value) -> bool:
    """Whether `x` is this number as typed, or an array of it that does not broadcast `like` any wider."""
    if isinstance(x, int | float):
        return x == number
    if isinstance(x, Node) and (x.requires_grad or x.op is not LEAF):
        return False
    return shape_of(_value(x)) in ((), _value(like).shape) and bool(np.all(_value(x) == number))


def _same(x: Value, y: Value, depth: int = 5) -> bool:
    """Whether two operands are one expression, typed twice."""
    if x is y:
        return True
    if not isinstance(x, Node) or not isinstance(y, Node):
        return type(x) is type(y) and (np.array_equal(x, y) if type(x) is np.ndarray else bool(x == y))
    x, y = computed(x), computed(y)
    if not x.parents and not y.parents:
        return x.value is y.value and not x.requires_grad and not y.requires_grad and x.op is y.op is LEAF
    alike = depth > 0 and x.op is y.op and len(x.parents) == len(y.parents) and x.requires_grad == y.requires_grad
    return alike and all(_same(a, b, depth - 1) for a, b in zip(x.operands, y.operands))


def _healthy(x: Node) -> bool:
    return is_finite(x.value) and bool(np.all(abs(x.value) >= np.finfo(x.value.dtype).tiny))


class Search:
    """One attempt at a stable form. `run` is the interpreter's."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.latest = 0  # The serial of the last node that it made.
        self.skipped: list[Node] = []

    def run(self, op: Op, *operands: Value) -> Node:
        node = self._run(op, operands)
        self.latest = node.serial
        return node

    def open(self, node: Node) -> list[Value]:
        """Look through a node: the stable form will use its operands in its place."""
        self.skipped.append(node)
        if node.notes and ROUTE in node.notes:
            self.skipped += skipped_by(node)
            node = computed(node)
        return node.operands

    def skip_twin(self, twin: Value, kept: Value) -> None:
        if twin is not kept and isinstance(twin, Node) and twin.parents:
            for a, b in zip(self.open(twin), self.open(kept)):
                self.skip_twin(a, b)

    def negated(self, x: Node) -> Node:
        return self.open(x)[0] if _is(x, negative) else self.run(negative, x)

    def cdf(self, x: Value) -> tuple[Op, Node] | None:
        """(cdf, z) such that x = cdf(z), for a sigmoid or a normal CDF that may be moved or taken from 1."""
        if not isinstance(x, Node) or not x.parents or len(self.skipped) > _REACH:
            return None
        form = computed(x)
        if form.op in LOG_OF_CDF:
            return form.op, self.open(x)[0]
        if form.op in MOVES and (found := self.cdf(form.parents[0])):
            return found[0], self.run(form.op, found[1], *self.open(x)[1:])
        if (taken := self.taken_from_one(x)) and (found := self.cdf(taken)):
            self.open(x)
            return found[0], self.negated(found[1])
        return None

    def taken_from_one(self, x: Node) -> Value:
        """p such that x = 1 - p."""
        form = computed(x)
        if form.op is subtract:
            return form.parents[1] if _equals(form.parents[0] or form.args[0], 1, form.args[1]) else None
        minus = form.op is add and self.added_to_one(x)
        return self.open(minus)[0] if _is(minus, negative) else None  # type: ignore[arg-type]

    def added_to_one(self, x: Value) -> Value:
        if not _is(x, add):
            return None
        a, b = computed(x).operands
        return b if _equals(a, 1, b) else a if _equals(b, 1, a) else None

    def log1p(self, x: Value) -> Node | None:
        if _is(x, exp):
            u = self.open(x)[0]
            if _is(u, negative) and _is(computed(u).parents[0], absolute):
                return self.run(softplus_tail, *self.open(*self.open(u)))
            return self.run(softplus, u)
        return self.log_complement(self.open(x)[0]) if _is(x, negative) else None

    def log_complement(self, p: Value) -> Node | None:
        if found := self.cdf(p):
            cdf, z = found
            return (
                self.run(LOG_OF_ONE_MINUS[cdf], z)
                if cdf in LOG_OF_ONE_MINUS
                else self.run(LOG_OF[cdf], self.negated(z))
            )
        logs = self.log(p)
        return logs and self.run(log1mexp, logs)

    def log(self, x: Value) -> Value:
        """log(x) without going through x, or None if there is nothing to gain."""
        if not isinstance(x, Node) or not (x.notes and WATCHED in x.notes and x.parents) or len(self.skipped) > _REACH:
            return None
        mark, op, operands = len(self.skipped), computed(x).op, self.open(x)
        if op in LOG_OF:
            return self.run(LOG_OF[op], *operands)
        if op is exp:
            return operands[0]
        if op in (add, subtract) and (p := self.taken_from_one(x)):
            found = self.log_complement(p)
        elif op is add and _is(e := self.added_to_one(x), exp):
            found = self.log1p(e)
        elif op in _OF_SEVERAL:
            found = _OF_SEVERAL[op](self, x, *operands)
        else:
            inner = self.log(operands[0]) if op in MOVES or op in _OF_ONE else None
            found = inner and (
                self.run(op, inner, *operands[1:]) if op in MOVES else _OF_ONE[op](self, inner, *operands[1:])
            )
        if found is None:
            del self.skipped[mark:]
        return found

    def logs(self, *factors: Value) -> list[Value] | None:
        """The logarithm of each, if one of them gains by it and the others have one."""
        logs = [self.log(factor) for factor in factors]
        if all(found is None for found in logs):
            return None
        for i, factor in enumerate(factors):
            if logs[i] is None:
                is_node = isinstance(factor, Node)
                if not np.all(_value(factor) > 0 if is_node and factor.requires_grad else _value(factor) >= 0):
                    return None
                logs[i] = self.run(log, factor) if is_node else log(factor)
                if isinstance(factor, int | float):
                    logs[i] = float(logs[i])
        return logs

    def log_product(self, x: Node, left: Value, right: Value) -> Value:
        if not (_is(left, multiply) or _is(right, multiply)) or _healthy(x):
            return (logs := self.logs(left, right)) and self.run(add, *logs)
        # A running product is as deep as the data is long, so it is unrolled by a loop, one search per factor.
        factors, pending, seen = [], [left, right], set()
        while pending:
            factor = pending.pop()
            if _is(factor, multiply) and WATCHED.of(factor) and factor not in seen:
                seen.add(factor)
                pending += computed(factor).operands
            else:
                factors.append(factor)
        searches = [Search(self._run) for _ in factors]
        terms = [search.log(factor) for search, factor in zip(searches, factors)]
        plain = [factor for factor, term in zip(factors, terms) if term is None]
        if len(plain) == len(factors) or not all(np.all(_value(factor) > 0) for factor in plain):
            return None
        self.skipped += [*seen, *(node for search in searches for node in search.skipped)]
        terms = [term for term in terms if term] + [
            self.run(log, f) if isinstance(f, Node) else math.log(f) if np.ndim(f) == 0 else log(f) for f in plain
        ]
        return reduce(lambda a, b: self.run(add, a, b), terms)

    def log_sum(self, x: Node, left: Value, right: Value) -> Value:
        if any(
            not isinstance(a, Node) and _is(b, sigmoid, softmax, subtract) for a, b in ((left, right), (right, left))
        ):
            return None  # An epsilon already keeps a probability from 0.
        return (logs := self.logs(left, right)) and self.run(logaddexp, *logs)

    def log_parts(self, x: Node, setting: Value, *parts: Value) -> Value:
        return (logs := self.logs(*parts)) and self.run(computed(x).op, setting, *logs)

    def quotient(self, top: Value, bottom: Value) -> Value:
        if not isinstance(bottom, Node) or not WATCHED.of(bottom) or not bottom.parents:
            return None
        if _is(e := self.added_to_one(bottom), exp):
            if _same(top, e):
                self.open(bottom)
                self.skip_twin(top, e)
                return self.run(sigmoid, *self.open(e))
            if not _is(top, exp):
                self.open(bottom)
                logistic = self.run(sigmoid, self.negated(*self.open(e)))
                return logistic if _equals(top, 1, bottom) else self.run(multiply, top, logistic)
        if found := self.softmax(top, bottom):
            return found
        return None if _healthy(bottom) else self.quotient_by_logs(top, bottom)

    def quotient_by_logs(self, top: Value, bottom: Node) -> Value:
        if _is(top, subtract):
            halves = [self.quotient_by_logs(half, bottom) for half in self.open(top)]
            return self.run(subtract, *halves) if all(halves) else None
        logs = self.logs(top, bottom)
        return logs and self.run(exp, self.run(subtract, *logs))

    def softmax(self, top: Value, bottom: Node) -> Node | None:
        total, between = _unwrapped(bottom)
        if not (_is(top, exp) and _is(total, summed) and _same(top, computed(total).parents[0])):
            return None
        axis = computed(total).args[1]
        if not _lines_up(bottom, top, axis):
            return None
        self.skipped += between
        self.skip_twin(self.open(total)[0], top)
        z = self.open(top)[0]
        if _is(z, subtract) and computed(z).parents[0] is not None and computed(z).args[0].shape == z.value.shape:
            shift, between = _unwrapped(computed(z).parents[1])
            if _is(shift, largest) and (not computed(z).args[1].shape or _lines_up(computed(z).operands[1], top, axis)):
                self.skipped += [shift, *between]
                z = self.open(z)[0]
        return self.run(softmax, z, axis)

    def power(self, base: Value, exponent: Value = 2) -> Value:
        if _equals(exponent, 2, base) and _is(base, euclidean_norm):
            x, *settings = self.open(base)
            return self.run(summed, self.run(square, x), *settings)
        return self.quotient(1, base) if _equals(exponent, -1, base) else None

    def product(self, left: Value, right: Value) -> Value:
        if _is(left, euclidean_norm) and _same(left, right):
            self.skip_twin(right, left)
            return self.power(left)
        if _weighs(left, right):
            return self.run(multiply, left, self.run(gate, right, self.nonzero(left)))
        if _weighs(right, left):
            return self.run(multiply, self.run(gate, left, self.nonzero(right)), right)
        return None

    def matrix_product(self, left: Value, right: Value) -> Value:
        if not (_weighs(left, right) or _weighs(right, left)):
            return None
        a, b = (np.ndim(_value(x)) for x in (left, right))
        rows = self.indexed(left, (..., None)) if b > 1 else left
        columns = self.indexed(right, (..., None, slice(None), slice(None))) if a > 1 and b > 1 else right
        terms = self.run(multiply, rows, columns)
        return self.run(summed, terms, (terms.value.ndim - min(b, 2),), False)

    def sum(self, left: Value, right: Value) -> Node | None:
        for ramp, tail in ((left, right), (right, left)):
            if (
                _is(tail, softplus_tail)
                and _is(ramp, relu)
                and _same(computed(ramp).parents[0], computed(tail).parents[0])
            ):
                self.skip_twin(self.open(ramp)[0], computed(tail).parents[0])
                return self.run(softplus, *self.open(tail))
        return None

    def indexed(self, x: Value, key: Key) -> Value:
        return self.run(gather, x, key) if isinstance(x, Node) else x[key]

    def nonzero(self, x: Value) -> Value:
        return self.run(not_equal, x, 0) if isinstance(x, Node) else np.not_equal(x, 0)

    def log_mean(self, logs: Node, axis: tuple[int, ...], keepdims: bool) -> Node:
        return self.run(subtract, self.run(logsumexp, logs, axis, keepdims), math.log(count(logs.shape, axis) or 1))

    def log_power(self, logs: Node, exponent: Value) -> Node:
        if not is_finite(logs.value):
            logs = self.run(gate, logs, self.nonzero(exponent))
        return self.run(multiply, exponent, logs)


def _weighs(weight: Value, logarithm: Value) -> bool:
    """Whether a constant multiplies a logarithm that has met a 0."""
    if (
        isinstance(weight, Node)
        and weight.requires_grad
        or not isinstance(logarithm, Node)
        or not WATCHED.of(logarithm)
    ):
        return False
    source = logarithm
    for _ in range(8):
        if not _is(source, *MOVES, negative, multiply, divide, add):
            break
        source = next((parent for parent in computed(source).parents if parent and WATCHED.of(parent)), None)  # type: ignore[assignment]
    return _is(source, *LOGARITHMS) and not is_finite(logarithm.value)


def _unwrapped(x: Value) -> tuple[Value, list[Node]]:
    """What is left of `x` without the ops that only add axes of length 1, and those ops."""
    between = []
    while _is(x, reshaped) or _is(x, gather) and all(part in (None, ..., slice(None)) for part in computed(x).args[1]):
        between.append(x)
        x = computed(x).parents[0]
    return x, between


def _lines_up(reduced: Node, whole: Node, axis: tuple[int, ...]) -> bool:
    shape, full = reduced.value.shape, whole.value.shape
    return bool((1,) * (len(full) - len(shape)) + shape == kept_shape(full, axis))


# log(op(x, ...)), given log(x).
_OF_ONE: dict[Op, Callable[..., Node]] = {
    summed: lambda search, logs, *settings: search.run(logsumexp, logs, *settings),
    averaged: Search.log_mean,
    running_sum: lambda search, logs: search.run(logcumsumexp, logs),
    product: lambda search, logs, *settings: search.run(summed, logs, *settings),
    power: Search.log_power,
    square: lambda search, logs: search.run(multiply, 2, logs),
    sqrt: lambda search, logs: search.run(multiply, 0.5, logs),
}
_OF_SEVERAL: dict[Op, Callable[..., Value]] = {
    multiply: Search.log_product,
    divide: lambda search, x, top, bottom: (logs := search.logs(top, bottom)) and search.run(subtract, *logs),
    add: Search.log_sum,
    **dict.fromkeys((choose, joined, stacked), Search.log_parts),
}
IDENTITIES: dict[Op, Callable[..., Value]] = {
    log: Search.log,
    log1p: Search.log1p,
    log2: lambda search, x: (found := search.log(x)) and search.run(divide, found, LN2),
    log10: lambda search, x: (found := search.log(x)) and search.run(divide, found, LN10),
    divide: Search.quotient,
    power: Search.power,
    square: Search.power,
    multiply: Search.product,
    matmul: Search.matrix_product,
    add: Search.sum,
}


def stable_form(run: Run, op: Op, operands: Sequence[Value]) -> Node | None:
    """The node for an op that has `IDENTITIES`, with a route, if one of them applies."""
    search = Search(run)
    route = IDENTITIES[op](search, *operands)
    if route is None:
        return None
    if route.serial != search.latest or ROUTE.of(route) or route.op.views:
        route = run(identity, (route,))
    node = record(op, operands, lambda *args: route.value)
    node.requires_grad = route.requires_grad
    node.notes = {ROUTE: Route(route, search.skipped)}
    if route.notes and WATCHED in route.notes:
        WATCHED.put(node, True)
    return node


def _watch_difference(is_watched: bool, node: Node) -> bool:
    """1 - p and an overflowed difference matter. A residual does not, and would keep its history alive."""
    if not is_watched:
        return False
    first = node.args[0]
    return type(first) is not np.ndarray or first.flat[:1].tolist() == [1] or not is_finite(node.value)


# Whether an op's result is watched, given whether an operand is.
WATCHES: dict[Op, Callable[[bool, Node], bool]] = {
    **dict.fromkeys((exp, softmax, euclidean_norm, softplus_tail, *LOG_OF_CDF), lambda is_watched, node: True),
    **dict.fromkeys(CARRIERS, lambda is_watched, node: is_watched),
    **dict.fromkeys(LOGARITHMS, lambda is_watched, node: not is_finite(node.value)),
    subtract: _watch_difference,
}
