"""One nest of loops over a shape: load, compute, and store or reduce. One of its axes runs across the lanes."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...core.op import Op, Shape
from ...ops.arithmetic import add, multiply
from ...ops.reductions import largest, product, smallest, summed
from ...ops.selection import maximum, minimum
from ..rows import Block
from .code import Code, Index, Lanes, Variable
from .machine import registers
from .places import Place

type Compute = Callable[[list[Lanes]], Sequence[Lanes]]

_TINY = 48  # Instructions up to which loops are written out.
_IN_CACHE = 1 << 15  # Entries up to which the order of the loops hardly matters to the memory.


class Reduction(NamedTuple):
    op: Op
    neutral: float

    def combine(self, x: Lanes, y: Lanes) -> Lanes:
        assert self.op.scalar is not None
        combined: Lanes = self.op.scalar(x, y)
        return combined

    def padded(self, x: Lanes, width: int) -> Lanes:
        return x if x.width == width else x.pick([min(i, x.width) for i in range(width)], self.neutral)

    def across(self, x: Lanes) -> Lanes:
        """All the lanes as one."""
        while x.width > 1:
            half = (x.width + 1) // 2
            x = self.combine(x.pick(list(range(half))), self.padded(x.pick(list(range(half, x.width))), half))
        return x


SUM = Reduction(add, -0.0)  # Unlike 0, it changes nothing that it is added to, so LLVM leaves it out.
REDUCTIONS = {
    summed: SUM,
    product: Reduction(multiply, 1),
    largest: Reduction(maximum, -math.inf),
    smallest: Reduction(minimum, math.inf),
}


class Store(NamedTuple):
    """Where a result goes. With a reduction, the entries that share a place are combined."""

    place: Place
    reduction: Reduction | None = None
    keeps_old: bool = False  # What is there already is combined with them.


class _Axis(NamedTuple):
    length: int
    per_row: int  # If its length follows the rows of a block, how long it is for each row. Otherwise 0.
    strides: list[int]  # For each load, and then each store.


def _merged_axes(shape: Shape, places: list[Place]) -> list[_Axis]:
    """The axes from the widest stride to the narrowest. Neighbours that every place runs straight through are one."""
    axes: list[_Axis] = []
    kept = [i for i, n in enumerate(shape) if n != 1]
    for i in sorted(kept, key=lambda i: -sum(abs(place.strides[i]) for place in places)):
        length, strides = shape[i], [place.strides[i] for place in places]
        if type(length) is not Block and axes and axes[-1].strides == [stride * length for stride in strides]:
            axes[-1] = _Axis(axes[-1].length * length, axes[-1].per_row * length, strides)
        else:
            axes.append(_Axis(int(length), int(type(length) is Block), strides))
    return axes


def lanes_for(places: Sequence[Place]) -> int:
    return max(registers()[1], 32) // max(4, *[place.dtype.itemsize for place in places])


def vector_cost(length: int, strides: Sequence[int], work: int, reductions: int, lanes: int) -> float:
    """About how many instructions an entry takes if this axis runs across the lanes."""
    jumps = sum(stride not in (0, 1) for stride in strides)
    return (work + len(strides)) * -(-length // lanes) / length + 1.5 * jumps + 6 * reductions / length


class _Nest:
    def __init__(
        self, code: Code, shape: Shape, loads: list[Place], compute: Compute, stores: list[Store], work: int
    ) -> None:
        self.code, self.compute, self.stores, self.first_store = code, compute, stores, len(loads)
        self.places = loads + [store.place for store in stores]
        self.lanes = lanes_for(self.places)
        self.reduced = [k for k, store in enumerate(stores, len(loads)) if store.reduction]
        axes = _merged_axes(shape, self.places) or [_Axis(1, 0, [0] * len(self.places))]
        self.vector = min(reversed(axes), key=lambda axis: self._cost(axis, work))
        if work <= 8 and self.vector.length >= 8 * self.lanes and self.reduced:
            self.lanes *= 2  # A total then waits less for its last addition.

        entries = math.prod(axis.length for axis in axes)
        others = [axis for axis in axes if axis is not self.vector]
        inner = [axis for axis in others if (entries <= _IN_CACHE or axis.length <= 16) and self._is_best_inside(axis)]
        self.axes = [axis for axis in others if not any(axis is x for x in inner)] + [self.vector] + inner
        self.is_tiny = entries / min(self.vector.length, self.lanes) * work <= _TINY
        self.unrolls_inner = work * math.prod(axis.length for axis in inner) <= _TINY
        self.vector_level = len(self.axes) - len(inner) - 1
        # A reduction's total is kept in registers while the loops inside this level run.
        self.levels = {
            k: max([level + 1 for level, axis in enumerate(self.axes) if axis.strides[k]], default=0)
            for k in self.reduced
        }

    def _cost(self, axis: _Axis, work: int) -> float:
        reductions = sum(not axis.strides[k] for k in self.reduced)
        return vector_cost(axis.length, axis.strides, work, reductions, self.lanes)

    def _is_best_inside(self, axis: _Axis) -> bool:
        """Inside the vector loop, an axis is reduced in registers. But no total across the lanes may follow it."""
        is_reduced = any(self.vector.strides[k] and not axis.strides[k] for k in self.reduced)
        return is_reduced and not any(axis.strides[k] and not self.vector.strides[k] for k in self.reduced)

    def is_written_once(self, k: int) -> bool:
        return all(axis.strides[k] or axis.length == 1 for axis in self.axes[: self.levels[k]])

    def write(self, level: int, places: list[Place], width: int, totals: dict[int, Variable]) -> None:
        starting = [k for k in self.reduced if self.levels[k] == level]
        for k in starting:
            reduction = self.stores[k - self.first_store].reduction
            assert reduction is not None
            lanes = width if level > self.vector_level else min(self.lanes, self.vector.length)
            totals[k] = Variable(self.code.constant(reduction.neutral, places[k].dtype).spread(lanes))
        if level == len(self.axes):
            self._body(places, width, totals)
        else:
            axis, is_vector = self.axes[level], level == self.vector_level
            unrolls = self.is_tiny or level > self.vector_level and self.unrolls_inner
            size = min(self.lanes, axis.length) if is_vector else 1
            for start, taken in self.code.strips(self._length(axis), size, unrolls=unrolls):
                moved = [place.moved(start, stride) for place, stride in zip(places, axis.strides)]
                self.write(level + 1, moved, taken if is_vector else width, totals)
        for k in starting:
            self._finish(k, places[k], totals[k].get())

    def _length(self, axis: _Axis) -> Index:
        return self.code.rows * axis.per_row if axis.per_row and self.code.rows is not None else axis.length

    def _body(self, places: list[Place], width: int, totals: dict[int, Variable]) -> None:
        strides = self.vector.strides
        loaded = [place.load(self.code, width, stride) for place, stride in zip(places[: self.first_store], strides)]
        for k, (store, value) in enumerate(zip(self.stores, self.compute(loaded)), self.first_store):
            if store.reduction is None:
                places[k].store(value, width, strides[k])
            else:
                entries = store.reduction.padded(value.astype(store.place.dtype).spread(width), totals[k].width)
                totals[k].set(store.reduction.combine(totals[k].get(), entries))

    def _finish(self, k: int, place: Place, total: Lanes) -> None:
        store, stride = self.stores[k - self.first_store], self.vector.strides[k]
        assert store.reduction is not None
        if not stride:
            total = store.reduction.across(total)
        if store.keeps_old or not self.is_written_once(k):
            total = store.reduction.combine(place.load(self.code, total.width, stride), total)
        place.store(total, total.width, stride)


def nest(code: Code, shape: Shape, loads: list[Place], compute: Compute, stores: list[Store], work: int = 1) -> None:
    """Write the loops. Each place has a stride for each axis. `compute` takes about `work` instructions."""
    loops = _Nest(code, shape, loads, compute, stores, work)
    for k, (place, reduction, keeps_old) in enumerate(stores, len(loads)):
        if reduction and not keeps_old and not loops.is_written_once(k):
            fill(code, tuple(n if stride else 1 for n, stride in zip(shape, place.strides)), place, reduction.neutral)
    loops.write(0, loops.places, 1, {})


def fill(code: Code, shape: Shape, place: Place, value: float) -> None:
    nest(code, shape, [], lambda _: [code.constant(value, place.dtype)], [Store(place)])


def copy(code: Code, shape: Shape, source: Place, target: Place, adds: bool = False) -> None:
    nest(code, shape, [source], lambda loaded: loaded, [Store(target, SUM, True) if adds else Store(target)])
