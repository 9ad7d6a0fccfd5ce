"""Indexing in index notation. To read `x[key]` is to look positions up, and to put entries back is to multiply by δ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.op import Shape, Value
from ...ops.copies import identity
from ...ops.indexing import ARRAY, Key
from ..notation import NONZERO
from .algebra import Algebra
from .bases import ARANGE, Array, axes_of, pick
from .polynomial import ONE, Index, Pick, Polynomial, Position, product

_FIRST_READ = 60  # The number of the first index of what is put back.


@dataclass(frozen=True)
class Mask:
    """An index array of booleans, and how many entries it picks."""

    array: Array
    count: int


@dataclass(frozen=True)
class Number:
    """A number in a key that has a name, or is a loop's counter."""

    entry: Polynomial


class Keys:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra

    def _parts(self, key: Key, arrays: Sequence[Array | Mask], ndim: int) -> list[Value]:
        """One part for each axis, with None for each new one. An Ellipsis stays, since it parts index arrays."""
        remaining = iter(arrays)
        parts: list[Value] = []
        for part in key:
            part = next(remaining) if part == ARRAY else part
            if isinstance(part, Mask):
                axes = range(len(part.array.shape))
                parts += [
                    Array(self.algebra.whole(NONZERO, [part.array, a], (part.count,)), (part.count,)) for a in axes
                ]
            else:
                parts.append(part)
        used = sum(part is not None and part is not ... for part in parts)
        at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
        return [*parts[:at], *[slice(None)] * (ndim - used), *parts[at:]]

    def _positions(self, whole: Shape, key: Key, arrays: Sequence[Array | Mask]) -> tuple[list[Position | None], Shape]:
        """Where each entry of `x[key]` is along each axis of `x`, and the shape of `x[key]`."""
        parts = self._parts(key, arrays, len(whole))
        picked = np.broadcast_shapes(*[part.shape for part in parts if isinstance(part, Array)])
        advanced = [i for i, part in enumerate(parts) if not (part is None or part is ... or isinstance(part, slice))]
        are_together = bool(advanced) and advanced[-1] - advanced[0] == len(advanced) - 1
        shape: list[int] = [] if are_together else list(picked)
        picked_end, reads, lengths = len(shape), [], iter(whole)
        for i, part in enumerate(parts):
            if are_together and i == advanced[0]:
                shape += picked
                picked_end = len(shape)
            if part is None:
                shape.append(1)
            elif part is not ...:
                length = next(lengths)
                reads.append((range(length)[part] if isinstance(part, slice) else part, length, len(shape)))
                shape += [len(reads[-1][0])] if isinstance(part, slice) else []

        positions: list[Position | None] = []
        for part, length, axis in reads:
            if isinstance(part, range):
                position: Position = _sliced(part, length, Index(axis - len(shape), len(part)))
            elif isinstance(part, Array):
                moved: dict[Position, Position] = {
                    index: Index(index.number + picked_end - len(shape), index.length) for index in axes_of(part.shape)
                }
                position = self._looked_up(self.algebra.substituted(part.entry, moved), length)
            else:
                position = self._looked_up(part.entry, length) if isinstance(part, Number) else Pick(int(part) % length)
            positions.append(None if length == 1 else position)
        return positions, tuple(shape)

    def _looked_up(self, table: Polynomial, length: int) -> Position:
        if table.number is not None:
            return Pick(int(table.number) % length)
        entry = table.entry or self.algebra.call(identity, table).entry
        assert entry is not None
        if entry.base is not ARANGE:
            self.algebra.axis_lengths.setdefault(entry.base, set()).add(length)
            return Pick(entry.base, entry.positions)
        (position,) = entry.positions
        return _sliced(range(position.length), length, position) if isinstance(position, Index) else position

    def gather(self, x: Array, key: Key, arrays: Sequence[Array | Mask], shape: Shape) -> Polynomial | None:
        if bool in map(type, key) or 0 in shape:
            return None
        positions, _ = self._positions(x.shape, key, arrays)
        return self.algebra.substituted(x.entry, dict(zip(axes_of(x.shape), filter(None, positions))))

    def scatter(self, g: Array, shape: Shape, key: Key, arrays: Sequence[Array | Mask]) -> Polynomial | None:
        positions, read = self._positions(shape, key, arrays)
        if bool in map(type, key) or 0 in read:
            return None
        summed: dict[Position, Position] = {
            index: Index(_FIRST_READ + index.number, index.length) for index in axes_of(read)
        }
        # The positions are in the axes of what was read, which have the same numbers as those of the result.
        marks = [Index(_FIRST_READ + i, index.length) for i, index in enumerate(axes_of(shape))]
        deltas = [self.algebra.delta(mark, position) for mark, position in zip(marks, filter(None, positions))]
        body = product((part, 1) for part in (g.entry, *deltas))
        body = self.algebra.substituted(body, summed | dict(zip(marks, axes_of(shape))))
        return self.algebra.contract(body, [index for index in summed.values() if isinstance(index, Index)])

    def overwrite(self, x: Array, value: Array, key: Key, arrays: Sequence[Array | Mask]) -> Polynomial | None:
        written, marks = (self.scatter(part, x.shape, key, arrays) for part in (value, Array(ONE, ())))
        return None if written is None or marks is None else x.entry * (ONE - marks) + written


def _sliced(entries: range, length: int, index: Index) -> Position:
    if len(entries) == 1:
        return Pick(entries[0])
    return index if entries == range(length) else pick(entries, (index,))
