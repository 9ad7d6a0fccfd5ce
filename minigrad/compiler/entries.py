"""Arrays that a long loop reads and writes one entry or row at a time.

As ops, `x[t] = v` and the gradient of `x[t]` each make a whole array, so a loop of them would be quadratic. Here the
rows are kept apart, and are put together only when the whole array is used.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import product, takewhile
from typing import NamedTuple

import numpy as np

from ..core.op import Op, Shape, Value
from ..graph.expression import Step
from ..ops.arithmetic import add
from ..ops.indexing import Key, gather, overwrite, scatter, spelled_out
from ..ops.joining import FAN_IN, joined, stacked
from ..ops.shapes import broadcast, permuted, reshaped

_WHOLE = slice(None)


@dataclass
class _Rows:
    """`base`, or zeros, with some rows replaced. A row is what is left when the `axes` are given positions."""

    base: Step | None
    axes: Shape
    rows: dict[Shape, Step]


class _Where(NamedTuple):
    """The axes that a key fixes, and where."""

    axes: Shape
    position: Shape

    def within(self, axes: Shape) -> tuple[Shape, Key]:
        """For some of its axes: their position, and the key that picks the rest out of that row."""
        fixed = dict(zip(self.axes, self.position))
        inner = [fixed.get(axis, _WHOLE) for axis in range(self.axes[-1] + 1) if axis not in axes]
        return tuple(fixed[axis] for axis in axes), tuple(inner) if self.axes != axes else ()


def _where(key: Key, shape: Shape) -> _Where | None:
    """None unless the key is whole numbers and whole axes."""
    if len(key) == 1 and type(key[0]) is int:
        return _Where((0,), (key[0] % shape[0],))
    if not all(part is ... or part == _WHOLE or type(part) is int or isinstance(part, np.integer) for part in key):
        return None
    fixed = {axis: int(part) % shape[axis] for axis, part in enumerate(spelled_out(key, len(shape))) if part != _WHOLE}
    return _Where(tuple(fixed), tuple(fixed.values())) if fixed else None


def _key(axes: Shape, position: Shape) -> Key:
    given = dict(zip(axes, position))
    return tuple(given.get(axis, _WHOLE) for axis in range(axes[-1] + 1))


def _row_shape(shape: Shape, axes: Shape) -> Shape:
    return tuple(length for axis, length in enumerate(shape) if axis not in axes)


def _filled(value: Value, shape: Shape, dtype: np.dtype[np.generic]) -> Step:
    step = value if type(value) is Step else Step.constant(dtype.type(value))
    return step if step.shape == shape else Step(broadcast, (step, shape), shape, dtype)


def _stack(op: Op, parts: list[Step]) -> Step:
    if len(parts) > FAN_IN:
        return _stack(joined, [_stack(op, parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN)])
    first = parts[0].shape
    shape = (len(parts), *first) if op is stacked else (sum(part.shape[0] for part in parts), *first[1:])
    return Step(op, (0, *parts), shape, parts[0].dtype)


class _Rewriter:
    def __init__(self, steps: list[Step], results: list[Step]) -> None:
        self.whole: dict[Step, Step] = {}
        self.apart: dict[Step, _Rows] = {}
        self.results = set(results)
        self.users: dict[Step, list[Step]] = defaultdict(list)
        for step in steps:
            for x in step.operands:
                self.users[x].append(step)

    def visit(self, step: Step) -> None:
        op, args = step.op, step.args
        is_done = False
        if step in self.whole:
            return
        if op is gather and len(args) == 2 and args[0] in self.apart:
            is_done = self._read(step, *args)
        elif op is scatter and len(args) == 3 and (where := _where(args[2], step.shape)):
            self.apart[step], is_done = _Rows(None, where.axes, {where.position: self.together(args[0])}), True
        elif op is overwrite and len(args) == 3:
            is_done = self._write(step, *args)
        elif op is add and (args[0] in self.apart or args[1] in self.apart):
            is_done = self._add(step, *args) or self._add(step, *args[::-1])
        if not is_done and not step.is_leaf:
            args = tuple([self.together(x) if type(x) is Step else x for x in args])
            self.whole[step] = Step(op, args, step.shape, step.dtype, exact=step.exact)

    def _row(self, rows: _Rows, like: Step, position: Shape) -> Step:
        shape = _row_shape(like.shape, rows.axes)
        if position in rows.rows:
            return rows.rows[position]
        if rows.base is None:
            return _filled(0, shape, like.dtype)
        return Step(gather, (rows.base, _key(rows.axes, position)), shape, like.dtype)

    def _read(self, step: Step, x: Step, key: Key) -> bool:
        where, rows = _where(key, x.shape), self.apart[x]
        if where is None or not set(rows.axes) <= set(where.axes):
            return False
        position, inner = where.within(rows.axes)
        row = self._row(rows, x, position)
        self.whole[step] = Step(gather, (row, inner), step.shape, step.dtype) if inner else row
        return True

    def _to_change(self, x: Step, axes: Shape, user: Step) -> _Rows:
        """The rows of x, along these axes or some of them. If its later users only read rows, they do so now."""
        rows = self.apart.get(x)
        if rows is None or not set(rows.axes) <= set(axes):
            return _Rows(self.together(x), axes, {})
        later = takewhile(lambda other: other is not user, reversed(self.users[x]))
        are_all_read = all(
            other.op is gather and len(other.args) == 2 and self._read(other, *other.args) for other in later
        )
        return rows if are_all_read and x not in self.results else _Rows(rows.base, rows.axes, dict(rows.rows))

    def _write(self, step: Step, x: Step, value: Value, key: Key) -> bool:
        where = _where(key, x.shape)
        if where is None or value is x:
            return False
        if type(value) is Step:
            if value.dtype != x.dtype or len(value.shape) > len(x.shape) - len(where.axes):
                return False
            value = self.together(value)
        self.apart[step] = rows = self._to_change(x, where.axes, step)
        position, inner = where.within(rows.axes)
        shape = _row_shape(x.shape, rows.axes)
        if inner:
            rows.rows[position] = Step(overwrite, (self._row(rows, x, position), value, inner), shape, x.dtype)
        else:
            rows.rows[position] = _filled(value, shape, x.dtype)
        return True

    def _add(self, step: Step, x: Value, y: Value) -> bool:
        """x + y, where y is zeros but for some rows."""
        extra = self.apart.get(y)
        if extra is None or extra.base is not None or type(x) is not Step or x is y:
            return False
        if not x.shape == y.shape == step.shape or not x.dtype == y.dtype == step.dtype:
            return False
        own = self.apart.get(x)
        if (
            own is not None
            and own.base is None
            and (len(own.axes), -len(own.rows)) > (len(extra.axes), -len(extra.rows))
        ):
            return False  # The other way round is less work.
        self.apart[step] = total = self._to_change(x, extra.axes, step)
        for fixed, row in extra.rows.items():
            position, inner = _Where(extra.axes, fixed).within(total.axes)
            if inner:
                shape = _row_shape(x.shape, total.axes)
                row = Step(scatter, (row, shape, inner), shape, row.dtype)
            if position in total.rows or total.base is not None:
                row = Step(add, (self._row(total, x, position), row), row.shape, row.dtype, exact=step.exact)
            total.rows[position] = row
        return True

    def together(self, step: Step) -> Step:
        if step in self.apart and step not in self.whole:
            self.whole[step] = self._assembled(self.apart[step], step)
            if self.apart[step].base is not None or len(self.apart[step].rows) > 1:
                self.apart[step] = _Rows(self.whole[step], self.apart[step].axes, {})
        return self.whole.get(step, step)

    def _assembled(self, rows: _Rows, like: Step) -> Step:
        shape, dtype = like.shape, like.dtype
        lengths = [shape[axis] for axis in rows.axes]
        if len(rows.rows) <= 2 or 16 * len(rows.rows) < math.prod(lengths):
            whole = rows.base or _filled(0, shape, dtype)
            for position, row in rows.rows.items():
                whole = Step(overwrite, (whole, row, _key(rows.axes, position)), shape, dtype)
            return whole
        parts = [self._row(rows, like, position) for position in product(*map(range, lengths))]
        order = [*rows.axes, *[axis for axis in range(len(shape)) if axis not in rows.axes]]
        turned = tuple(shape[axis] for axis in order)
        whole = Step(reshaped, (_stack(stacked, parts), turned), turned, dtype)
        return Step(permuted, (whole, tuple(np.argsort(order).tolist())), shape, dtype)


def with_rows_apart(steps: list[Step], results: list[Step]) -> list[Step]:
    if not any(step.op is scatter or step.op is overwrite for step in steps):
        return results
    rewriter = _Rewriter(steps, results)
    for step in steps:
        rewriter.visit(step)
    return [rewriter.together(result) for result in results]
