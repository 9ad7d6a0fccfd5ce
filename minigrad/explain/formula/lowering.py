"""Each op in index notation. An op that is not here stays a call, which is as right and no shorter."""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from ...core.op import Op, Shape, Value
from ...ops import indexing, linalg, reductions, shapes
from ...ops.products import matmul
from ...ops.signals import windows
from .algebra import Algebra
from .bases import Array, Contraction, Whole, all_axes_of, axes_of
from .entrywise import Entrywise
from .keys import Keys
from .polynomial import (
    ONE,
    Entry,
    Factor,
    Index,
    Key,
    Polynomial,
    Position,
    Rational,
    as_product,
    of_factor,
    product,
)
from .spelling import SPELLINGS, spelled

_INNER = 50  # The number of the index that a matrix product sums over.
_LINEAR = (shapes.reshaped, reductions.running_sum, windows)


class NotEntrywise(Exception):
    """A Jacobian's row index has met an op that mixes entries in a way of its own."""


class Lowering(Entrywise):
    def __init__(self, algebra: Algebra) -> None:
        super().__init__(algebra)
        self.keys = Keys(algebra)

    def apply(self, op: Op, args: Sequence[Value], shape: Shape) -> Array:
        """`op(*args)`, whose result has this shape."""
        if op in SPELLINGS:
            return Array(self.array(spelled(op, args, self.apply)).entry, shape)
        if op.kind == "elementwise":
            return Array(self.entrywise(op, [x if x is None else self.array(x).entry for x in args]), shape)
        is_operand = [rule is not None for rule in op.rules] + [False] * len(args)
        args = [
            self.array(x) if is_array and x is not None or type(x) is np.ndarray else x
            for x, is_array in zip(args, is_operand)
        ]
        found = _LOWERINGS[op](self, *args, shape) if op in _LOWERINGS else None
        return Array(self._whole(op, args, shape) if found is None else found, shape)

    def _whole(self, op: Op, args: Sequence[Value], shape: Shape) -> Polynomial:
        scale = ONE
        if op in _LINEAR:
            coefficient, factors = as_product(args[0].entry)
            is_scalar = {f: all(index.number > 0 for index in f.indexes) for f in factors}
            scale = product([(f, e) for f, e in factors.items() if is_scalar[f]], coefficient)
            args = [Array(product((f, e) for f, e in factors.items() if not is_scalar[f]), args[0].shape), *args[1:]]
        if any(index.number > 0 for arg in args if isinstance(arg, Array) for index in arg.entry.indexes):
            raise NotEntrywise
        return scale * self.algebra.whole(op, args, shape)

    def moved(self, x: Array, new: Sequence[Position | None]) -> Polynomial:
        """The entry of `x` with these positions along its axes."""
        old = all_axes_of(x.shape)
        return self.algebra.substituted(x.entry, {a: b for a, b in zip(old, new) if a.length != 1 and b is not None})

    def _transpose(self, x: Array, order: Shape, shape: Shape) -> Polynomial:
        return self.moved(x, [Index(order.index(axis) - len(order), n) for axis, n in enumerate(x.shape)])

    def _reshape(self, x: Array, _: Shape, shape: Shape) -> Polynomial | None:
        old, new = axes_of(x.shape), axes_of(shape)
        if [index.length for index in old] == [index.length for index in new] or x.entry.indexes.isdisjoint(old):
            return self.algebra.substituted(x.entry, dict(zip(old, new)))
        coefficient, factors = as_product(x.entry)
        inner = product((f, e) for f, e in factors.items() if f.indexes).entry
        if inner and isinstance(inner.base, Whole) and inner.base.op is shapes.reshaped and inner.positions == old:
            scale = product([(f, e) for f, e in factors.items() if not f.indexes], coefficient)
            return scale * self.apply(shapes.reshaped, (inner.base.args[0], shape), shape).entry
        return None

    def _sum(self, x: Array, axis: Shape, keepdims: bool, shape: Shape) -> Polynomial:
        summed = [index for index in axes_of(x.shape) if index.number + len(x.shape) in axis]
        kept = [index for index in axes_of(x.shape) if index not in summed]
        return self.algebra.substituted(self.algebra.contract(x.entry, summed), dict(zip(kept, axes_of(shape))))

    def _mean(self, x: Array, axis: Shape, keepdims: bool, shape: Shape) -> Polynomial | None:
        count = self.count(reductions.count(x.shape, axis))
        return self._sum(x, axis, keepdims, shape) / count if count else None

    def _matmul(self, x: Array, y: Array, shape: Shape) -> Polynomial:
        inner = Index(_INNER, x.shape[-1])
        out = all_axes_of(shape)
        column = [out.pop()] if len(y.shape) > 1 else []
        row = [out.pop()] if len(x.shape) > 1 else []
        self.typed |= {"vector on the left"} if column and not row else set()
        left = self.moved(x, [*out, *row, inner][-len(x.shape) :])
        right = self.moved(y, [*out, inner, *column][-len(y.shape) :])
        return self.algebra.contract(left * right, [inner] if inner.length != 1 else [])

    def _upright(self, a: Array) -> tuple[Array, Array]:
        """A matrix and its transpose, always in the same order."""
        *batch, rows, columns = range(len(a.shape))
        turned = Array(self._transpose(a, (*batch, columns, rows), a.shape), a.shape)

        def turns(matrix: Array) -> tuple[int, Key]:
            orders = [list(entry.positions) for entry in matrix.entry.entries()]
            return sum(order != sorted(order, key=repr, reverse=True) for order in orders), matrix.entry.key

        return (a, turned) if turns(a) <= turns(turned) else (turned, a)

    def _inv(self, a: Array, shape: Shape) -> Polynomial:
        if shape[-1] == 1:
            return ONE / a.entry
        upright, turned = self._upright(a)
        if any(index.number > 0 for index in a.entry.indexes):
            raise NotEntrywise
        inverse = Array(self.algebra.whole(linalg.inv, [upright], shape, is_symmetric=upright == turned), shape)
        *batch, rows, columns = range(len(shape))
        return inverse.entry if upright == a else self._transpose(inverse, (*batch, columns, rows), shape)

    def inverted_one_by_one(self, factor: Factor, exponent: Rational) -> Polynomial | None:
        """`inv(A @ B)` as `inv(B) @ inv(A)`, if they are square."""
        if not isinstance(factor, Entry) or not isinstance(base := factor.base, Whole):
            return None
        if base.op is not linalg.inv or len(base.shape) != 2:
            return None
        chain = self.algebra.filled(base, factor.positions, base.args[0]).entry.entry
        if chain is None or not isinstance(chain.base, Contraction):
            return None
        body, summed = self.algebra.opened(chain, factor.indexes)
        coefficient, remaining = as_product(body)
        first, last = axes_of(base.shape)
        inverses, at = [], first
        while len(links := [f for f in remaining if at in f.indexes]) == 1 and len(links[0].indexes) == 2:
            (following,) = links[0].indexes - {at}
            if following.length != at.length:
                return None
            matrix = self.algebra.substituted(
                of_factor(links[0], remaining.pop(links[0])), {at: first, following: last}
            )
            inverses.append(
                self.algebra.substituted(self._inv(Array(matrix, base.shape), base.shape), {first: following, last: at})
            )
            at = following
        if remaining or at != last:
            return None
        inverse = self.algebra.contract(product([(part, 1) for part in inverses], 1 / Fraction(coefficient)), summed)
        return self.algebra.substituted(inverse, dict(zip((last, first), factor.positions[-2:]))) ** exponent

    def _det(self, a: Array, shape: Shape) -> Polynomial:
        return self._whole(linalg.det, [self._upright(a)[0]], shape)

    def _solve(self, a: Array, b: Array, shape: Shape) -> Polynomial:
        self.typed.add(linalg.solved)
        return self._matmul(Array(self._inv(a, a.shape), a.shape), b, shape)

    def _diagonal(self, x: Array, *rest: Value) -> Polynomial | None:
        *offset, shape = rest
        if any(offset) or x.shape[-1] != x.shape[-2]:
            return None
        out = all_axes_of(shape)
        return self.moved(x, [*out, out[-1]])


_LOWERINGS: dict[Op, Callable[..., Polynomial | None]] = {
    shapes.permuted: Lowering._transpose,
    shapes.reshaped: Lowering._reshape,
    shapes.broadcast: lambda lowering, x, *shapes: x.entry,
    reductions.summed: Lowering._sum,
    reductions.averaged: Lowering._mean,
    matmul: Lowering._matmul,
    linalg.inv: Lowering._inv,
    linalg.det: Lowering._det,
    linalg.solved: Lowering._solve,
    indexing.diagonal_of: Lowering._diagonal,
    indexing.writable_diagonal: Lowering._diagonal,
    indexing.gather: lambda lowering, x, key, *rest: lowering.keys.gather(x, key, rest[:-1], rest[-1]),
    indexing.scatter: lambda lowering, g, shape, key, *rest: lowering.keys.scatter(g, shape, key, rest[:-1]),
    indexing.overwrite: lambda lowering, x, value, key, *rest: lowering.keys.overwrite(x, value, key, rest[:-1]),
}
