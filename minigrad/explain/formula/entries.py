"""The way to write one entry of a name or a call, with the indexing that its positions ask for."""

import math

import numpy as np

from ...core.op import Value
from ...graph.expression import Step
from ...ops import discrete
from ...ops.arithmetic import add, multiply, subtract
from ...ops.copies import identity
from ...ops.indexing import ARRAY, gather
from ..names.name import Name
from ..notation import DIAG, EYE, LOOP_SUM, NONZERO, ONES, RANGE, Text, is_a, ndim_of, step, symbol
from . import bases
from .arrays import TooTangled
from .axes import Layout, converted, layout_of, shape_for
from .bases import ARANGE, DELTA, Array, Call, LoopSum, Symbol, Whole, axes_of, table_of
from .contractions import Writer
from .entrywise import NUMBER
from .polynomial import Base, Entry, Index, Pick, Polynomial, Position, Round, indexes_in

_LARGEST_ONE_HOT = 10**8


class Entries:
    def __init__(self, writer: Writer) -> None:
        self.writer, self.algebra = writer, writer.algebra
        self.counter = Name("t")
        self._one_hots: dict[object, Base] = {}

    def write(self, entry: Entry, layout: Layout) -> Value:
        base, positions = entry.base, entry.positions
        if base is bases.ONES:
            shape = shape_for(layout)
            return step(ONES, shape if len(shape) > 1 else shape[0], shape=shape)
        if base is DELTA:
            return self._delta(positions[0], positions[1], layout)
        if base is ARANGE:
            return self._position(positions[0], layout)
        if isinstance(base, Call):
            args = [self.algebra.filled(base, positions, arg) for arg in base.args]
            written = [self.writer.loose(arg, layout) if isinstance(arg, Polynomial) else arg for arg in args]
            return written[0] if base.op in (NUMBER, identity) else step(base.op, *written)
        if isinstance(base, LoopSum):
            body = self.writer.exact(self.algebra.filled(base, positions, base.body), layout)
            return step(LOOP_SUM, body, symbol(self.counter), base.rounds, shape=shape_for(layout))
        orders = [positions, *[tuple(positions[i] for i in swap) for swap in base.swaps]]
        return self.writer.cheapest([self._indexed(*self._array(base, order), layout) for order in orders])

    def _array(self, base: Base, positions: tuple[Position, ...]) -> tuple[Step, tuple[Position, ...]]:
        """The whole array, and the positions along its axes."""
        if isinstance(base, Whole):
            args = [self.algebra.filled(base, positions, arg) for arg in base.args]
            written = [self.writer.full(a.entry, layout_of(a.shape)) if isinstance(a, Array) else a for a in args]
            return step(base.op, *written, shape=base.shape), positions[len(base.slots) :]
        assert isinstance(base, Symbol)
        if not base.name.is_family:
            return symbol(base.name), positions
        member = step(gather, symbol(base.name), (ARRAY,), self._position(positions[0], ()), shape=base.name.shape)
        return member, positions[1:]

    def _indexed(self, x: Step, positions: tuple[Position, ...], layout: Layout) -> Value:
        remaining = iter(positions)
        along = [None if length == 1 else next(remaining) for length in x.shape]
        used = [index for position in positions for index in indexes_in(position)]
        if all(isinstance(position, Index) for position in positions) and len(set(used)) == len(used):
            return converted(x, tuple(p if isinstance(p, Index) else None for p in along), layout)
        if len(along) == 2 and along[0] == along[1] and isinstance(along[0], Index):
            return converted(step(DIAG, x, shape=x.shape[:1]), (along[0],), layout)
        tables = [table_of(position) for position in positions]
        if (
            all(isinstance(table, Whole) and table.op is NONZERO for table in tables)
            and all(along)
            and used[:1] == used[-1:]
        ):
            mask = self._position(positions[0], tuple(used[:1]))
            if is_a(mask, NONZERO) and mask.args[0].shape == x.shape:
                return converted(step(gather, x, (ARRAY,), mask.args[0], shape=mask.shape), tuple(used[:1]), layout)
        if len(set(used)) == len(used) and (simple := self._simply_indexed(x, along)):
            return converted(*simple, layout)
        own = tuple(filter(None, layout))
        arrays = [0 if position is None else self._position(position, own) for position in along]
        return converted(step(gather, x, (ARRAY,) * len(arrays), *arrays, shape=shape_for(own)), own, layout)

    def _simply_indexed(self, x: Step, along: list[Position | None]) -> tuple[Step, Layout] | None:
        """With slices and numbers, or with slices and one index array."""
        key: list[Value] = []
        arrays: list[Value] = []
        axes: list[Index | None] = []
        for position, length in zip(along, x.shape):
            own = () if position is None else tuple(indexes_in(position))
            axes += own if position else [None]
            if not isinstance(position, Pick):
                key.append(slice(None))
            elif isinstance(position.table, range) and isinstance(position.args[0], Index):
                key.append(_as_slice(position.table, length))
            else:
                key.append(ARRAY)
                arrays.append(self._position(position, own))
        if len(arrays) > 1 and any(map(ndim_of, arrays)):
            return None
        while key and key[-1] == slice(None):
            key.pop()
        if not key:
            return x, tuple(axes)
        return step(gather, x, tuple(key), *arrays, shape=shape_for(tuple(axes))), tuple(axes)

    def _position(self, position: Position, layout: Layout) -> Value:
        """A position as an array of integers that broadcasts to these axes."""
        if isinstance(position, Index):
            axes = tuple(index if index == position else None for index in layout[layout.index(position) :])
            return converted(
                step(RANGE, self.writer.exact(self.algebra.count(position.length), ()), shape=(position.length,)),
                (position,),
                axes,
            )
        table = position.table
        if isinstance(table, Base):
            return self.writer.loose(Entry(table, position.args), layout)
        if isinstance(table, int):
            return table
        if isinstance(table, Round):
            return table.offset if table.is_fixed else _plus(symbol(self.counter), table.offset)
        inner = self._position(position.args[0], layout)
        return _plus(inner if table.step == 1 else step(multiply, table.step, inner), table.start)

    # δ

    def _delta(self, first: Position, second: Position, layout: Layout) -> Value:
        if isinstance(first, Index) and isinstance(second, Index):
            axes = tuple(filter(None, layout))
            return converted(step(EYE, first.length, shape=shape_for(axes)), axes, layout)
        if not isinstance(first, Index) or not isinstance(second, Pick):
            return step(discrete.equal, self._position(first, layout), self._position(second, layout))
        if isinstance(second.table, Round) and second.table.is_fixed:
            second = Pick(second.table.offset)
        if isinstance(second.table, Round):
            identity_matrix = step(EYE, first.length, shape=(first.length, first.length))
            return self._indexed(identity_matrix, (second, first), layout)
        if isinstance(second.table, Base) and not isinstance(second.table, Symbol):
            return step(discrete.equal, self._position(first, layout), self._position(second, layout))
        one_hot = self._one_hot(second, first.length)
        return self.writer.penalised(
            self.write(Entry(one_hot, (*second.args, first)), layout), 8 if second.args else 30
        )

    def _one_hot(self, picked: Pick, length: int) -> Base:
        table = picked.table
        if (table, length) not in self._one_hots:
            letters = self.algebra.letters
            if isinstance(table, Symbol):
                labels = table.name
                shown = labels.note or labels.text + (f"[{self.counter.text}]" if labels.is_family else "")
                shape = (*[index.length for index in axes_of(labels.shape)], length)
                is_word = labels.text.isidentifier()
                text = (
                    letters.fresh(*([labels.text.upper()] if len(labels.text) == 1 else []), "Y", "E")
                    if shape[1:]
                    else letters.fresh(f"e_{labels.text}" if is_word else "e")
                )
                name = Name(text, shape, note=f"the one-hot form of {shown}", is_family=labels.is_family)
                values = labels.value if labels.is_family else {0: labels.value}
                made = {t: _one_hot(np.squeeze(x), length) for t, x in values.items()}
                name.value = made if labels.is_family else made[0]
            elif isinstance(table, range):
                value = _one_hot(np.array(table), length)
                where = Text().key((_as_slice(table, length),), ())
                name = Name(
                    letters.fresh("E", "S"),
                    value.shape,
                    value,
                    f"eye({length}){where}, a one-hot row for each entry of that slice",
                )
            else:
                note = f"the one-hot vector with 1 at {table}"
                name = Name(letters.fresh(f"e_{table}"), (length,), _one_hot(np.asarray(table), length), note)
            self._one_hots[table, length] = self.algebra.symbol(name, is_plain=True)
        return self._one_hots[table, length]


def _one_hot(labels: Value, length: int) -> Value:
    if math.prod((*labels.shape, length)) > _LARGEST_ONE_HOT:
        raise TooTangled
    rows = np.zeros((*labels.shape, length))
    np.put_along_axis(rows, labels.astype(int)[..., None], 1, -1)
    return rows


def _as_slice(entries: range, length: int) -> slice:
    start, stop = entries.start, entries[-1] + (1 if entries.step > 0 else -1)
    for candidate in (
        slice(None),
        slice(start, None),
        slice(None, stop - length if 0 < length - stop < min(stop, 3) else stop),
    ):
        candidate = slice(candidate.start, candidate.stop, entries.step if entries.step != 1 else None)
        if range(length)[candidate] == entries:
            return candidate
    return slice(start, stop, entries.step if entries.step != 1 else None)


def _plus(x: Value, offset: int) -> Value:
    return step(add if offset > 0 else subtract, x, abs(offset)) if offset else x
