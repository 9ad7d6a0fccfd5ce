"""The table of identities that keeps typed mathematics finite: log(sigmoid(z)) runs as log_sigmoid(z).

Exponentials mark their results as *watched*, and the ops in `CARRIERS` pass the mark on. Only an op with a
watched argument consults the table. The node that comes back computes the stable form, and its note keeps the
op as it was typed, for pictures and for the gradients of the nodes that the stable form goes around.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from .node import Node, Note, clock, is_finite, own, record
from .ops.activations import (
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
from .ops.arithmetic import add, astype, divide, identity, multiply, negative, power, square, subtract
from .ops.base import OPS, Op, Value, shape_of
from .ops.elementary import LN2, LN10, exp, log, log1p, log2, log10, sqrt
from .ops.indexing import gather
from .ops.joining import joined, stacked
from .ops.products import matmul
from .ops.reductions import averaged, count, kept_shape, largest, length, product, running_sum, summed
from .ops.selection import absolute, choose, gate, relu
from .ops.shapes import permuted, reshaped, spread
from .ops.special import log_ndtr, ndtr

MOVES = (gather, reshaped, permuted, spread, identity, astype)
CARRIERS = (*MOVES, add, multiply, divide, power, square, sqrt, negative, summed, averaged, product)
CARRIERS += (running_sum, choose, joined, stacked)  # type: ignore[assignment]
LOGARITHMS = (log, log1mexp, log2, log10, log1p, log_softmax)
LOG_OF_CDF = {sigmoid: log_sigmoid, ndtr: log_ndtr}  # Both have 1 - cdf(z) = cdf(-z).
_REACH = 200  # How many nodes one identity may look through, products that have underflowed aside.


def _value(x: Value) -> Value:
    return x.value if type(x) is Node else x


def _is(x: Value, *ops: Op) -> bool:
    return type(x) is Node and x.op in ops and bool(x.parents)


def _equals(x: Value, number: float, like: Value) -> bool:
    """Whether `x` is this number as typed, or an array of it that does not broadcast `like` any wider."""
    if isinstance(x, int | float):
        return x == number
    if type(x) is Node and (x.needs or x.note and x.note.varies or x.op is not None):
        return False
    return shape_of(_value(x)) in ((), _value(like).shape) and bool(np.all(_value(x) == number))


def _same(x: Value, y: Value, depth: int = 5) -> bool:
    """Whether two operands are one expression, typed twice."""
    if x is y:
        return True
    if type(x) is not Node or type(y) is not Node:
        return type(x) is type(y) and (np.array_equal(x, y) if type(x) is np.ndarray else bool(x == y))
    if not x.parents and not y.parents:
        return x.value is y.value and not x.needs and not y.needs and x.note is y.note
    alike = depth > 0 and x.op is y.op and len(x.parents) == len(y.parents) and x.needs == y.needs
    return alike and all(_same(a, b, depth - 1) for a, b in zip(x.operands, y.operands))


def _healthy(x: Node) -> bool:
    return is_finite(x.value) and bool(np.all(abs(x.value) >= np.finfo(x.value.dtype).tiny))


class Search(Note):
    """One attempt at a stable form. If it succeeds, it becomes the note of the new node."""

    def __init__(self) -> None:
        self.skipped: list[Node] = []

    def open(self, node: Node) -> list[Value]:
        """Look through a node: the stable form will use its operands in its place."""
        self.skipped.append(node)
        if node.note is not None:
            self.skipped += node.note.skipped
        return node.operands

    def skip_twin(self, twin: Value, kept: Value) -> None:
        if twin is not kept and type(twin) is Node and twin.parents:
            for a, b in zip(self.open(twin), self.open(kept)):
                self.skip_twin(a, b)

    def negated(self, x: Node) -> Node:
        return self.open(x)[0] if _is(x, negative) else record(negative, x)

    def cdf(self, x: Value) -> tuple[Op, Node] | None:
        """(cdf, z) such that x = cdf(z), for a sigmoid or a normal CDF that may be moved or taken from 1."""
        if type(x) is not Node or not x.parents or len(self.skipped) > _REACH:
            return None
        if x.op in LOG_OF_CDF:
            return x.op, self.open(x)[0]
        if x.op in MOVES and (found := self.cdf(x.parents[0])):
            return found[0], record(x.op, found[1], *self.open(x)[1:])
        if (taken := self.taken_from_one(x)) and (found := self.cdf(taken)):
            self.open(x)
            return found[0], self.negated(found[1])
        return None

    def taken_from_one(self, x: Node) -> Value:
        """p such that x = 1 - p."""
        if x.op is subtract:
            one, p = x.operands
            return p if _equals(one, 1, p) else None
        minus = x.op is add and self.added_to_one(x)
        return self.open(minus)[0] if _is(minus, negative) else None  # type: ignore[arg-type]

    def added_to_one(self, x: Value) -> Value:
        if not _is(x, add):
            return None
        a, b = x.operands
        return b if _equals(a, 1, b) else a if _equals(b, 1, a) else None

    def log1p(self, x: Value) -> Node | None:
        if _is(x, exp):
            u = self.open(x)[0]
            if _is(u, negative) and _is(u.parents[0], absolute):
                return record(softplus_tail, *self.open(*self.open(u)))
            return record(softplus, u)
        return self.log_complement(self.open(x)[0]) if _is(x, negative) else None

    def log_complement(self, p: Value) -> Node | None:
        if found := self.cdf(p):
            cdf, z = found
            return record(log1m_sigmoid, z) if cdf is sigmoid else record(log_ndtr, self.negated(z))
        logs = self.log(p)
        return logs and record(log1mexp, logs)

    def log(self, x: Value) -> Value:
        """log(x) without going through x, or None if there is nothing to gain."""
        if type(x) is not Node or not x.watched or not x.parents or len(self.skipped) > _REACH:
            return None
        mark, op, operands = len(self.skipped), x.op, self.open(x)
        if op in LOG_OF_CDF:
            return record(LOG_OF_CDF[op], *operands)
        if op is softmax:
            return record(log_softmax, *operands)
        if op is exp:
            return operands[0]
        if p := self.taken_from_one(x):
            found = self.log_complement(p)
        elif op is add and _is(e := self.added_to_one(x), exp):
            found = self.log1p(e)
        elif op in _OF_SEVERAL:
            found = _OF_SEVERAL[op](self, x, *operands)
        else:
            inner = self.log(operands[0]) if op in MOVES or op in _OF_ONE else None
            found = inner and (record(op, inner, *operands[1:]) if op in MOVES else _OF_ONE[op](inner, *operands[1:]))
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
                is_node = type(factor) is Node
                if not np.all(_value(factor) > 0 if is_node and factor.needs else _value(factor) >= 0):
                    return None
                logs[i] = record(log, factor) if is_node else log(factor)
                if isinstance(factor, int | float):
                    logs[i] = float(logs[i])
        return logs

    def log_product(self, x: Node, left: Value, right: Value) -> Value:
        if not (_is(left, multiply) or _is(right, multiply)) or _healthy(x):
            return (logs := self.logs(left, right)) and record(add, *logs)
        # A running product is as deep as the data is long, so it is unrolled by a loop, one search per factor.
        factors, pending, seen = [], [left, right], set()
        while pending:
            factor = pending.pop()
            if _is(factor, multiply) and factor.watched and factor not in seen:
                seen.add(factor)
                pending += factor.operands
            else:
                factors.append(factor)
        searches = [Search() for _ in factors]
        terms = [search.log(factor) for search, factor in zip(searches, factors)]
        plain = [factor for factor, term in zip(factors, terms) if term is None]
        if len(plain) == len(factors) or not all(np.all(_value(factor) > 0) for factor in plain):
            return None
        self.skipped += [*seen, *(node for search in searches for node in search.skipped)]
        terms = [term for term in terms if term] + [
            record(log, f) if type(f) is Node else math.log(f) if np.ndim(f) == 0 else log(f) for f in plain
        ]
        return reduce(lambda a, b: record(add, a, b), terms)

    def log_sum(self, x: Node, left: Value, right: Value) -> Value:
        if any(type(a) is not Node and _is(b, sigmoid, softmax, subtract) for a, b in ((left, right), (right, left))):
            return None  # An epsilon already keeps a probability from 0.
        return (logs := self.logs(left, right)) and record(logaddexp, *logs)

    def log_parts(self, x: Node, setting: Value, *parts: Value) -> Value:
        return (logs := self.logs(*parts)) and record(x.op, setting, *logs)

    def quotient(self, top: Value, bottom: Value) -> Value:
        if type(bottom) is not Node or not bottom.watched or not bottom.parents:
            return None
        if _is(e := self.added_to_one(bottom), exp):
            if _same(top, e):
                self.open(bottom)
                self.skip_twin(top, e)
                return record(sigmoid, *self.open(e))
            if not _is(top, exp):
                self.open(bottom)
                logistic = record(sigmoid, self.negated(*self.open(e)))
                return logistic if _equals(top, 1, bottom) else record(multiply, top, logistic)
        if found := self.softmax(top, bottom):
            return found
        return None if _healthy(bottom) else self.quotient_by_logs(top, bottom)

    def quotient_by_logs(self, top: Value, bottom: Node) -> Value:
        if _is(top, subtract):
            halves = [self.quotient_by_logs(half, bottom) for half in self.open(top)]
            return record(subtract, *halves) if all(halves) else None
        logs = self.logs(top, bottom)
        return logs and record(exp, record(subtract, *logs))

    def softmax(self, top: Value, bottom: Node) -> Node | None:
        total, between = _unwrapped(bottom)
        if not (_is(top, exp) and _is(total, summed) and _same(top, total.parents[0])):
            return None
        axis = total.args[1]
        if not _lines_up(bottom, top, axis):
            return None
        self.skipped += between
        self.skip_twin(self.open(total)[0], top)
        z = self.open(top)[0]
        if _is(z, subtract) and type(z.parents[0]) is Node and z.args[0].shape == z.value.shape:
            shift, between = _unwrapped(z.parents[1])
            if _is(shift, largest) and (not z.args[1].shape or _lines_up(z.parents[1], top, axis)):
                self.skipped += [shift, *between]
                z = self.open(z)[0]
        return record(softmax, z, axis)

    def power(self, base: Value, exponent: Value = 2) -> Value:
        if _equals(exponent, 2, base) and _is(base, length):
            x, *settings = self.open(base)
            return record(summed, record(square, x), *settings)
        return self.quotient(1, base) if _equals(exponent, -1, base) else None

    def product(self, left: Value, right: Value) -> Value:
        if _is(left, length) and _same(left, right):
            self.skip_twin(right, left)
            return self.power(left)
        for weight, logarithm, order in ((left, right, 1), (right, left, -1)):
            if _weighs(weight, logarithm):
                return record(multiply, *[weight, record(gate, logarithm, _nonzero(weight))][::order])
        return None

    def matrix_product(self, left: Value, right: Value) -> Value:
        if not (_weighs(left, right) or _weighs(right, left)):
            return None
        a, b = (np.ndim(_value(x)) for x in (left, right))
        rows = _indexed(left, (..., None)) if b > 1 else left
        columns = _indexed(right, (..., None, slice(None), slice(None))) if a > 1 and b > 1 else right
        terms = record(multiply, rows, columns)
        return record(summed, terms, (terms.value.ndim - min(b, 2),), False)

    def sum(self, left: Value, right: Value) -> Node | None:
        for ramp, tail in ((left, right), (right, left)):
            if _is(tail, softplus_tail) and _is(ramp, relu) and _same(ramp.parents[0], tail.parents[0]):
                self.skip_twin(self.open(ramp)[0], tail.parents[0])
                return record(softplus, *self.open(tail))
        return None


def _indexed(x: Value, key: Any) -> Value:
    return record(gather, x, key) if type(x) is Node else x[key]


def _nonzero(x: Value) -> Value:
    return record(OPS["not_equal"], x, 0) if type(x) is Node else np.not_equal(x, 0)


def _weighs(weight: Value, logarithm: Value) -> bool:
    """Whether a constant multiplies a logarithm that has met a 0."""
    if type(weight) is Node and weight.needs or type(logarithm) is not Node or not logarithm.watched:
        return False
    source = logarithm
    for _ in range(8):
        if not _is(source, *MOVES, negative, multiply, divide, add):
            break
        source = next((parent for parent in source.parents if parent and parent.watched), None)  # type: ignore[assignment]
    return _is(source, *LOGARITHMS) and not is_finite(logarithm.value)


def _unwrapped(x: Value) -> tuple[Value, list[Node]]:
    """What is left of `x` without the ops that only add axes of length 1, and those ops."""
    between = []
    while _is(x, reshaped) or _is(x, gather) and all(part in (None, ..., slice(None)) for part in x.args[1]):
        between.append(x)
        x = x.parents[0]
    return x, between


def _lines_up(reduced: Node, whole: Node, axis: tuple[int, ...]) -> bool:
    shape, full = reduced.value.shape, whole.value.shape
    return bool((1,) * (len(full) - len(shape)) + shape == kept_shape(full, axis))


def _log_mean(logs: Node, axis: tuple[int, ...], keepdims: bool) -> Node:
    return record(subtract, record(logsumexp, logs, axis, keepdims), math.log(count(logs.value.shape, axis) or 1))


# log(op(x, ...)), given log(x).
_OF_ONE: dict[Op, Any] = {
    summed: lambda logs, *settings: record(logsumexp, logs, *settings),
    averaged: _log_mean,
    running_sum: lambda logs: record(logcumsumexp, logs),
    product: lambda logs, *settings: record(summed, logs, *settings),
    power: lambda logs, exponent: record(
        multiply, exponent, logs if is_finite(logs.value) else record(gate, logs, _nonzero(exponent))
    ),
    square: lambda logs: record(multiply, 2, logs),
    sqrt: lambda logs: record(multiply, 0.5, logs),
}
_OF_SEVERAL: dict[Op, Callable[..., Value]] = {
    multiply: Search.log_product,
    divide: lambda search, x, top, bottom: (logs := search.logs(top, bottom)) and record(subtract, *logs),
    add: Search.log_sum,
    **dict.fromkeys((choose, joined, stacked), Search.log_parts),
}
IDENTITIES: dict[Op, Callable[..., Value]] = {
    log: Search.log,
    log1p: Search.log1p,
    log2: lambda search, x: (found := search.log(x)) and record(divide, found, LN2),
    log10: lambda search, x: (found := search.log(x)) and record(divide, found, LN10),
    divide: Search.quotient,
    power: Search.power,
    square: Search.power,
    multiply: Search.product,
    matmul: Search.matrix_product,
    add: Search.sum,
}


def _stabilise(op: Op, operands: tuple[Value, ...]) -> Node | None:
    search, start = Search(), clock()
    node = IDENTITIES[op](search, *operands)
    if node is None:
        return None
    if node.serial < start or node.note is not None:
        node = record(identity, node)
    search.written = op, operands if len(operands) == 1 else [own(x) if type(x) is np.ndarray else x for x in operands]
    node.note = search
    return node  # type: ignore[no-any-return]


def _watch_difference(watched: bool, value: Value, args: list[Value]) -> bool:
    """1 - p and an overflowed difference matter. A residual does not, and would keep its history alive."""
    first = args[0]
    return watched and (not shape_of(first) or first.flat[:1].tolist() == [1] or not is_finite(value))


for _op in IDENTITIES:
    _op.identity = _stabilise
for _op in (exp, softmax, length, softplus_tail, *LOG_OF_CDF):
    _op.watch = lambda watched, value, args: True
for _op in CARRIERS:
    _op.watch = lambda watched, value, args: watched
for _op in LOGARITHMS:
    _op.watch = lambda watched, value, args: not is_finite(value)
subtract.watch = _watch_difference
