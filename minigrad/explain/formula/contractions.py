"""The ways to write a sum over indexes: a matrix product, a sum along axes, a trace, or at worst an `einsum`."""

import string
from collections.abc import Iterator
from itertools import islice, permutations
from itertools import product as choices
from typing import Protocol

from ...core.op import Value
from ...ops.linalg import inv, solved
from ...ops.reductions import summed
from ...ops.shapes import permuted
from ..notation import DIAG, EINSUM, PAD, TRACE, is_a, ndim_of, step
from .algebra import Algebra, connected
from .axes import Layout, converted, matrix_product, shape_for
from .bases import DELTA
from .lowering import Lowering
from .polynomial import Entry, Factor, Index, Pick, Polynomial, as_product, indexes_in, product


class Writer(Protocol):
    """As much of `layout.Arranger` as the parts of a contraction or an entry need."""

    algebra: Algebra
    lowering: Lowering

    def exact(self, x: Factor, layout: Layout, sign: int = 1) -> Value: ...
    def loose(self, x: Factor, layout: Layout, sign: int = 1, least: int = 0) -> Value: ...
    def full(self, p: Polynomial, layout: Layout) -> Value: ...
    def penalised(self, expression: Value, by: float) -> Value: ...
    def cheapest(self, expressions: list[Value]) -> Value: ...


class Contractions:
    def __init__(self, writer: Writer) -> None:
        self.writer, self.algebra = writer, writer.algebra

    def write(self, entry: Entry, layout: Layout, sign: int) -> Value:
        body, indexes = self.algebra.opened(entry, filter(None, layout))
        body = body.scaled(sign)
        if not body.indexes.issuperset(indexes):
            return self.writer.full(self.algebra.contract(body, indexes), layout)
        if (padded := self._padded(body, indexes, layout)) is not None:
            return padded
        found = [x for index in indexes for x in self._products(body, index, frozenset(indexes), layout)]
        found += self._traces(body, indexes, layout)
        found += self._sums(body, indexes, layout, has_better=bool(found))
        for index in indexes if len(indexes) > 1 and len(entry.indexes) < 2 else ():
            inner = self.algebra.contract(body, set(indexes) - {index})
            found += self._sums(inner, [index], layout, has_better=True) if index in inner.indexes else []
        return self.writer.cheapest(found or [self._einsum(body, layout)])

    def _padded(self, body: Polynomial, indexes: list[Index], layout: Layout) -> Value:
        """What was read from a slice goes back with zeros on either side."""
        coefficient, factors = as_product(body)
        for factor in factors:
            if isinstance(factor, Entry) and factor.base is DELTA and isinstance(picked := factor.positions[1], Pick):
                place, entries, index = factor.positions[0], picked.table, picked.args and picked.args[0]
                rest = product([pair for pair in factors.items() if pair[0] != factor], coefficient)
                is_slice = isinstance(entries, range) and abs(entries.step) == 1 and index in indexes
                if is_slice and place in layout and place not in rest.indexes:
                    assert isinstance(entries, range) and isinstance(place, Index) and isinstance(index, Index)
                    inner = self.algebra.contract(rest, set(indexes) - {index})
                    if entries.step < 0:
                        inner = self.algebra.substituted(inner, {index: Pick(range(len(entries))[::-1], (index,))})
                    ends = (min(entries[0], entries[-1]), place.length - 1 - max(entries[0], entries[-1]))
                    written = self.writer.full(inner, tuple(index if axis == place else axis for axis in layout))
                    widths = tuple(ends if axis == place else (0, 0) for axis in layout)
                    padded = step(PAD, written, widths if len(widths) > 1 else ends, shape=shape_for(layout))
                    return padded if any(ends) else written
        return None

    def _products(self, body: Polynomial, index: Index, indexes: frozenset[Index], layout: Layout) -> Iterator[Value]:
        """Matrix products that sum over this index last."""
        coefficient, factors = as_product(body)
        groups = [
            self.algebra.contract(product(group), own) for group, own in connected(factors.items(), indexes - {index})
        ]
        ends: list[tuple[Layout, Layout]] = [((index,), (index,))] if not layout else []
        if len(layout) == 1 and layout[0]:
            ends = [((*layout, index), (index,)), ((index,), (index, *layout))]
        elif len(layout) > 1:
            ends = [((*layout[:-1], index), (*layout[:-2], index, layout[-1]))]
        for left_axes, right_axes in ends:
            sides = [
                [side for side, axes in enumerate((left_axes, right_axes)) if group.indexes <= set(axes)]
                for group in groups
            ]
            is_row = len(left_axes) < len(right_axes) and "vector on the left" not in self.writer.lowering.typed
            for choice in islice(choices(*sides), 16):
                left, right = (product((g, 1) for g, at in zip(groups, choice) if at == side) for side in (0, 1))
                if index in left.indexes and index in right.indexes:
                    # Vectors belong together, and not spread over a matrix.
                    spread = sum(group.indexes != (left, right)[at].indexes for group, at in zip(groups, choice))
                    for written in self._pairs(left.scaled(coefficient), left_axes, right, right_axes):
                        yield self.writer.penalised(written, 8 * spread + (5 if is_row else 0))
            weights = [group for group, options in zip(groups, sides) if len(options) == 2]
            if len(layout) == 2 and all(layout) and all(sides) and weights:
                left, right = (product((g, 1) for g, at in zip(groups, sides) if at == [side]) for side in (0, 1))
                vector = product([(group, 1) for group in weights], coefficient)
                diagonal = step(DIAG, self.writer.exact(vector, (index,)), shape=(index.length, index.length))
                weighted = matrix_product(self.writer.exact(left, left_axes), diagonal)
                yield self.writer.penalised(matrix_product(weighted, self.writer.exact(right, right_axes)), -8)

    def _pairs(self, left: Polynomial, left_axes: Layout, right: Polynomial, right_axes: Layout) -> Iterator[Value]:
        for sign in (1, -1):
            x = self.writer.loose(left, left_axes, sign, min(len(left_axes), 2))
            y = self.writer.loose(right, right_axes, sign, min(len(right_axes), 2))
            yield matrix_product(x, y)
            inverse = x.args[0] if is_a(x, permuted) else x
            if is_a(inverse, inv) and ndim_of(x) == 2 and ndim_of(y) <= 2:
                matrix = inverse.args[0] if inverse is x else step(permuted, inverse.args[0], (1, 0), shape=x.shape)
                solution = step(solved, matrix, y, shape=y.shape)
                yield self.writer.penalised(
                    solution, -3 if solved in self.writer.lowering.typed else 0 if ndim_of(y) == 1 else 3
                )

    def _traces(self, body: Polynomial, indexes: list[Index], layout: Layout) -> Iterator[Value]:
        """A chain of matrices whose ends meet is cut open at one index."""
        coefficient, factors = as_product(body)
        for index in indexes if not layout else ():
            users = [factor for factor in factors if index in factor.indexes]
            other, last = Index(max(indexes).number + 1, index.length), users[-1]
            if (
                len(users) == 1
                and isinstance(last, Entry)
                and last.positions[-2:] == (index, index)
                and factors[last] == 1
            ):
                cut = self.algebra.entry(last.base, (*last.positions[:-1], other))
            elif len(users) == 2 and all(len(factor.indexes) == 2 for factor in factors) and len(indexes) > 1:
                cut = self.algebra.substituted(product([(last, factors[last])]), {index: other})
            else:
                continue
            chain = product([(cut, 1), *[pair for pair in factors.items() if pair[0] != last]], coefficient)
            matrix = self.algebra.contract(chain, set(indexes) - {index})
            for axes in permutations((index, other)) if matrix.indexes == {index, other} else ():
                yield step(TRACE, self.writer.exact(matrix, axes), shape=())

    def _sums(self, body: Polynomial, indexes: list[Index], layout: Layout, has_better: bool) -> Iterator[Value]:
        everything = (*filter(None, layout), *indexes)
        is_entrywise = any(factor.indexes == body.indexes for factor in as_product(body)[1])
        if not is_entrywise and (has_better or len(everything) > 3):
            return
        orders: list[Layout] = (
            list(permutations(everything)) if len(everything) <= 3 else [everything, (*indexes, *filter(None, layout))]
        )
        if len(everything) == 1:
            orders += [(*everything, None), (None, *everything)]
        for order in orders:
            axis = tuple(i for i, index in enumerate(order) if index is None or index in indexes)
            kept = tuple(None if i in axis else index for i, index in enumerate(order))
            result = kept if kept == layout else tuple(filter(None, kept))
            written = step(summed, self.writer.exact(body, order), axis, kept == layout, shape=shape_for(result))
            yield self.writer.penalised(converted(written, result, layout), 0 if is_entrywise else 10)

    def _einsum(self, body: Polynomial, layout: Layout) -> Value:
        coefficient, factors = as_product(body)
        letters = dict(zip(sorted(body.indexes), string.ascii_lowercase[8:] + string.ascii_uppercase))
        parts = [product([pair], coefficient if i == 0 else 1) for i, pair in enumerate(factors.items())]
        orders = [
            tuple(dict.fromkeys(i for e in part.entries() for p in e.positions for i in indexes_in(p)))
            for part in parts
        ]
        result = tuple(filter(None, layout))
        subscripts = ",".join("".join(map(letters.__getitem__, order)) for order in orders)
        subscripts += "->" + "".join(map(letters.__getitem__, result))
        written = step(EINSUM, subscripts, *map(self.writer.exact, parts, orders), shape=shape_for(result))
        return converted(written, result, layout)
