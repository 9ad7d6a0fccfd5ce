"""Writing the native code for a list of steps."""

import math
from collections import defaultdict
from collections.abc import Container

import numpy as np

from ...core.op import Shape
from ...graph.expression import COPY, SCATTER_ALL, Step
from ...ops.copies import astype
from ...ops.discrete import LOGIC
from ...ops.indexing import gather, overwrite, scatter
from ...ops.joining import joined
from ...ops.linalg import inv, lower_root, solved
from ...ops.products import matmul
from ...ops.selection import choose, gate
from ...ops.shapes import reshaped
from ..rows import ROWS, work_of
from . import triangles
from .code import BOOL, INT, Code, DType, Index, Lanes
from .fusion import Fusion, Group, holder_of, innermost_axes
from .loops import REDUCTIONS, Store, copy, fill, nest
from .places import Place, dense, length_in
from .products import Product, multiply

_ON_THE_STACK = 256  # Bytes up to which LLVM is left to keep an array in registers.


def _operand_dtypes(step: Step) -> list[DType]:
    """The types that an elementwise step computes in."""
    if step.op is astype:
        return [step.dtype]
    dtype = step.dtype
    if dtype.kind == "b" and step.op not in (choose, gate, COPY):
        dtype = np.result_type(*[x.dtype if type(x) is Step else x for x in step.args])
        dtype = dtype if dtype.kind == "f" or step.op in LOGIC else INT
    dtypes = [dtype] * len(step.args)
    if step.op in (choose, gate):
        dtypes[0 if step.op is choose else 1] = BOOL
    return dtypes


class Kernel:
    """`places` has the inputs, and gets the rest. In a job, `row` is the first row of the current block."""

    def __init__(self, code: Code, places: dict[Step, Place], row: Index = 0) -> None:
        self.code, self.places, self.row = code, places, row
        self.scratch_bytes = 0
        self._spare: dict[int, list[Place]] = defaultdict(list)  # Scratch that is free again, by its bytes.
        self._innermost: dict[Shape, int] = {}
        self._adding: Container[Step] = ()
        self._temporary: list[tuple[Shape, Place]] = []

    def write(self, steps: list[Step], targets: list[tuple[Step, Place]], adding: Container[Step] = ()) -> None:
        """Compute the steps, and put some at their targets. Those that are `adding` add to what is there."""
        self._innermost, self._adding = innermost_axes(steps), adding
        inside, used = set(steps), {x for step in steps for x in step.operands}
        for step, target in targets:
            is_misplaced = step.shape in self._innermost and step in used and step not in adding
            if step not in inside or step.is_view or step.op is ROWS or step in self.places or is_misplaced:
                step = Step(COPY, (step,), step.shape, step.dtype)
                steps = [*steps, step]
            self.places[step] = target
        fusion, outside = Fusion(steps, self.places), set(self.places)
        for group in fusion.groups:
            if group.shape is None:
                self._alone(group.steps[0])
            else:
                self._fused(group, group.shape, fusion)
            for x in dict.fromkeys(map(holder_of, fusion.read_by(group.steps))):
                if fusion.last_use[x] is group and x in self.places and x not in outside:
                    self._temporary.append((x.shape, self.places[x]))
            self._free_temporaries()

    # Memory

    def _room(self, shape: Shape, dtype: DType) -> Place:
        size = _bytes(shape, dtype)
        if size <= _ON_THE_STACK:
            return Place(self.code.on_stack(f"[{math.prod(shape) * dtype.itemsize} x i8], align 8"), 0, (), dtype)
        if self._spare[size]:
            spare = self._spare[size].pop()
            return Place(spare.base, spare.offset * spare.dtype.itemsize // dtype.itemsize, (), dtype)
        self.scratch_bytes += size
        return Place("%scratch", (self.scratch_bytes - size) // dtype.itemsize, (), dtype)

    def _temporary_room(self, shape: Shape, like: Place) -> Place:
        self._temporary.append((shape, self._room(shape, like.dtype)))
        return self._temporary[-1][1]

    def _free_temporaries(self) -> None:
        for shape, place in self._temporary:
            if place.base == "%scratch":
                self._spare[_bytes(shape, place.dtype)].append(place)
        self._temporary.clear()

    def place(self, step: Step) -> Place:
        if step in self.places:
            return self.places[step]
        if step.is_view:
            return self.place(step.args[0]).viewed(step)
        if step.op is ROWS:
            whole = self.place(step.args[0])
            return whole.moved(self.row, whole.strides[step.args[1]])
        strides = dense(step.shape, -1 if step.op is reshaped else self._innermost.get(step.shape, -1))
        self.places[step] = self._room(step.shape, step.dtype).with_strides(strides)
        return self.places[step]

    # Steps that share a loop

    def _load(self, x: Step, shape: Shape) -> Place:
        """Where a loop finds an operand. One that it reads many times is first laid out along the loop's lanes."""
        place = self.place(x)
        axis = self._innermost.get(shape, len(shape) - 1) - (len(shape) - len(x.shape))
        jumps = axis >= 0 and x.shape[axis] >= 16 and place.strides[axis] not in (0, 1)
        if jumps and 3 * x.size <= math.prod(shape):
            room = self._temporary_room(x.shape, place).with_strides(dense(x.shape, axis))
            copy(self.code, x.shape, place, room)
            place = room
        return place.stretched(x.shape, shape)

    def _store(self, step: Step, shape: Shape) -> Store:
        place = self.place(step)
        if step.op not in REDUCTIONS:
            return Store(place.stretched(step.shape, shape))
        _, axes, keepdims = step.args
        own = iter(stride for axis, stride in enumerate(place.strides) if not keepdims or axis not in axes)
        strides = [0 if axis in axes else next(own) for axis in range(len(shape))]
        return Store(place.with_strides(strides), REDUCTIONS[step.op], step in self._adding)

    def _fused(self, group: Group, shape: Shape, fusion: Fusion) -> None:
        members = set(group.steps)
        read = [x for x in dict.fromkeys(fusion.read_by(group.steps)) if x not in members]
        stored = [step for step in group.steps if step in fusion.shared or step in self.places]

        def compute(loaded: list[Lanes]) -> list[Lanes]:
            values = dict(zip(read, loaded))
            for step in group.steps:
                self._evaluate(step, values)
            return [values[step] for step in stored]

        loads, stores = [self._load(x, shape) for x in read], [self._store(step, shape) for step in stored]
        nest(self.code, shape, loads, compute, stores, sum(work_of(step) for step in group.steps))

    def _evaluate(self, step: Step, values: dict[Step, Lanes]) -> Lanes:
        if step in values:
            return values[step]
        if step.op in REDUCTIONS:
            values[step] = self._evaluate(step.args[0], values)
            return values[step]
        operands = [
            self._evaluate(x, values).astype(dtype) if type(x) is Step else self.code.constant(x, dtype)
            for x, dtype in zip(step.args, _operand_dtypes(step))
        ]
        assert step.op.scalar is not None
        with self.code.rounding_each_op(step.exact):
            values[step] = step.op.scalar(*operands)
        return values[step]

    # Steps that have loops of their own

    def _alone(self, step: Step) -> None:
        op, out = step.op, self.place(step)
        if op is matmul:
            self._product(step, out)
        elif op in (lower_root, inv, solved):
            self._triangular(step, out)
        elif op is reshaped:
            source = step.args[0]
            copy(self.code, source.shape, self.place(source), out.with_strides(dense(source.shape)))
        elif op is gather or op is scatter:
            self._rows(step, out)
        elif op is overwrite:
            self._overwrite(step, out)
        elif op is SCATTER_ALL:
            if step not in self._adding:
                fill(self.code, step.shape, out, 0)
            for key, part in zip(step.args[1], step.args[2:]):
                copy(self.code, part.shape, self.place(part), out.indexed(step.shape, key), adds=True)
        else:
            axis, start = step.args[0], 0
            for part in step.operands:
                length = part.shape[axis] if op is joined else 1
                key = (*[slice(None)] * axis, slice(start, start + length) if op is joined else start)
                copy(self.code, part.shape, self.place(part), out.indexed(step.shape, key))
                start += length

    def _triangular(self, step: Step, out: Place) -> None:
        code, a, size = self.code, self.place(step.args[0]), step.shape[0]
        if step.op is lower_root:
            upper = self._temporary_room(step.shape, out).with_strides(dense(step.shape))
            copy(code, step.shape, a.with_strides(a.strides[::-1]), upper)
            triangles.factorise(code, size, upper)
            copy(code, step.shape, upper.with_strides(upper.strides[::-1]), out)
            return
        is_lower = triangles.is_lower(step.args[0])
        if step.op is solved:
            copy(code, step.shape, self.place(step.args[1]), out)
        else:
            fill(code, step.shape, out, 0)
            fill(code, (size,), out.with_strides([sum(out.strides)]), 1)
        if not is_lower:  # From the last row up, an upper triangle is a lower one.
            backwards = slice(None, None, -1)
            a, out = a.indexed((size, size), (backwards, backwards)), out.indexed(step.shape, (backwards,))
        triangles.substitute(code, size, step.shape[1], a, out, is_identity=step.op is inv and bool(is_lower))

    def _overwrite(self, step: Step, out: Place) -> None:
        old, value, key, *arrays = step.args
        copy(self.code, step.shape, self.place(old), out)
        if arrays:
            shape, target = step.shape[1:], self._row(step, self.place(arrays[0]))
        else:
            shape, target = np.broadcast_to(0, step.shape)[key].shape, out.indexed(step.shape, key)
        if 0 in shape:
            return
        if type(value) is Step:
            source = self.place(value).stretched(value.shape, shape)
            copy(self.code, shape, source.with_strides(source.strides[len(source.strides) - len(shape) :]), target)
        else:
            fill(self.code, shape, target, value)

    def _row(self, table: Step, position: Place) -> Place:
        """The plan checks an index, so here it is only kept from leaving the array."""
        row, count = position.load(self.code).astype(INT), table.shape[0]
        row = (row < 0).select(row + count, row)
        return self.place(table).row(((row >= 0) & (row < count)).select(row, 0))

    def _rows(self, step: Step, out: Place) -> None:
        """`x[index]`, or its gradient."""
        x, index = step.args[0], step.args[-1]
        table, picked = (x, step) if step.op is gather else (step, x)
        if step.op is scatter and step not in self._adding:
            fill(self.code, step.shape, out, 0)
        rows, positions = self.place(picked), self.place(index)
        for i, _ in self.code.strips(length_in(self.code, index.shape[0]) if index.shape else 1, 1):
            there = self._row(table, positions.row(i) if index.shape else positions)
            here = rows.row(i) if index.shape else rows
            if step.op is gather:
                copy(self.code, table.shape[1:], there, here)
            else:
                copy(self.code, table.shape[1:], here, there, adds=True)

    def _product(self, step: Step, out: Place) -> None:
        x, y = step.args
        a, b, strides = self.place(x), self.place(y), list(out.strides)
        left, right = x.shape, y.shape
        if len(right) == 1:
            b, right = b.with_strides((*b.strides, 0)), (*right, 1)
            strides.append(0)
        if len(left) == 1:
            a, left = a.with_strides((0, *a.strides)), (1, *left)
            strides.insert(-1, 0)
        batch = step.shape[: len(strides) - 2]
        a, b = a.stretched(left, batch + left[-2:]), b.stretched(right, batch + right[-2:])
        product = Product(left[-2], left[-1], right[-1], a, b, out.with_strides(strides), step in self._adding)
        self._for_each_matrix(batch, product)

    def _for_each_matrix(self, batch: Shape, p: Product) -> None:
        if not batch:
            return multiply(self.code, p, self._temporary_room)
        for i, _ in self.code.strips(length_in(self.code, batch[0]), 1):
            a, b, out = (x.row(i) for x in (p.a, p.b, p.out))
            self._for_each_matrix(batch[1:], p._replace(a=a, b=b, out=out))


def _bytes(shape: Shape, dtype: DType) -> int:
    return (math.prod(shape) * dtype.itemsize + 63) // 64 * 64
