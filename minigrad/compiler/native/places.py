"""Where an array lies in memory, and loading and storing its entries."""

import math
from typing import NamedTuple

import numpy as np

from ...core.op import Shape, Value
from ...graph.expression import Step, strides_only
from ...ops.indexing import Key, gather, spelled_out
from ...ops.shapes import broadcast, permuted
from ...ops.signals import windows
from ..rows import Block
from .code import Code, DType, Index, Lanes, side_by_side, type_name


def dense(shape: Shape, innermost: int = -1) -> Shape:
    """The strides of an array with no gaps: in C's order, except that one axis may come last."""
    if not shape:
        return ()
    order = [axis for axis in range(len(shape)) if axis != innermost % len(shape)] + [innermost % len(shape)]
    return tuple(math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape)))


def length_in(code: Code, length: int) -> Index:
    """The length of an axis. Only the running code knows that of a block's rows."""
    return code.rows if type(length) is Block and code.rows is not None else length


class Place(NamedTuple):
    """`offset` and `strides` count entries from the pointer `base`."""

    base: str
    offset: int
    strides: Shape
    dtype: DType

    def with_strides(self, strides: Value) -> Place:
        return Place(self.base, self.offset, tuple(strides), self.dtype)

    def stretched(self, own: Shape, shape: Shape) -> Place:
        strides = [0 if n == 1 and type(n) is not Block else stride for n, stride in zip(own, self.strides)]
        return self.with_strides([0] * (len(shape) - len(own)) + strides)

    def indexed(self, shape: Shape, key: Key) -> Place:
        axes, offset, strides = iter(zip(shape, self.strides)), self.offset, []
        for part in spelled_out(key, len(shape)):
            if part is None:
                strides.append(0)
                continue
            length, stride = next(axes)
            picked = range(length)[part]
            if isinstance(picked, range):
                offset += stride * picked.start
                strides.append(stride * picked.step)
            else:
                offset += stride * picked
        return Place(self.base, offset, tuple(strides), self.dtype)

    def viewed(self, view: Step) -> Place:
        """The place of a view, if this is the place of its operand."""
        before = view.args[0].shape
        if view.op is gather:
            return self.indexed(before, view.args[1])
        if view.op is permuted:
            return self.with_strides(self.strides[axis] for axis in view.args[1])
        if view.op is broadcast:
            return self.stretched(before, view.shape)
        if view.op is windows:
            return self.with_strides((*self.strides, self.strides[view.args[2]]))
        if [n for n in before if n != 1] != [n for n in view.shape if n != 1]:
            return self.with_strides(strides_only(before, self.strides).reshape(view.shape, copy=False).strides)
        kept = iter([stride for n, stride in zip(before, self.strides) if n != 1 or type(n) is Block])
        return self.with_strides(next(kept) if n != 1 or type(n) is Block else 0 for n in view.shape)

    def moved(self, steps: Index, stride: int) -> Place:
        if not isinstance(steps, Lanes):
            return Place(self.base, self.offset + steps * stride, self.strides, self.dtype)
        if not stride:
            return self
        base = steps.code.emit(f"getelementptr [{self.dtype.itemsize} x i8], ptr {self.base}, {steps * stride}")
        return Place(base, self.offset, self.strides, self.dtype)

    def row(self, i: Index) -> Place:
        return self.moved(i, self.strides[0]).with_strides(self.strides[1:])

    def at(self, row: Index, column: Index) -> Place:
        """Of a matrix, the part that begins at this entry."""
        return self.moved(row, self.strides[0]).moved(column, self.strides[1])

    def _address(self, code: Code) -> str:
        if not self.offset:
            return f"ptr {self.base}, align 1"
        return (
            f"ptr {code.emit(f'getelementptr i8, ptr {self.base}, i64 {self.offset * self.dtype.itemsize}')}, align 1"
        )

    @property
    def _stored_as(self) -> DType:
        return np.dtype(np.uint8) if self.dtype.kind == "b" else self.dtype

    def load(self, code: Code, width: int = 1, stride: int = 1) -> Lanes:
        """`width` entries that are `stride` apart. With a stride of 0 it is one entry, which any op will spread."""
        if stride == 0:
            width = 1
        if width > 1 and stride != 1:
            return side_by_side([self.moved(i, stride).load(code) for i in range(width)])
        name = code.emit(f"load {type_name(self._stored_as, width)}, {self._address(code)}")
        return Lanes(code, name, self._stored_as, width).astype(self.dtype)

    def load_padded(self, code: Code, width: int, room: int) -> Lanes:
        """`width` floats in a row, and then zeros up to `room` lanes."""
        if width == room:
            return self.load(code, width)
        kind, address = type_name(self.dtype, room), self._address(code).removesuffix(", align 1")
        mask = ", ".join(f"i1 {int(i < width)}" for i in range(room))
        name = f"llvm.masked.load.v{room}f{8 * self.dtype.itemsize}.p0"
        loaded = code.call(kind, name, address, "i32 1", f"<{room} x i1> <{mask}>", f"{kind} zeroinitializer")
        return Lanes(code, loaded, self.dtype, room)

    def store(self, value: Lanes, width: int = 1, stride: int = 1) -> None:
        if width > 1 and stride != 1:
            for i in range(width):
                self.moved(i, stride).store(value.lane(i))
        else:
            entries = value.astype(self.dtype).astype(self._stored_as).spread(width)
            value.code.do(f"store {entries}, {self._address(value.code)}")
