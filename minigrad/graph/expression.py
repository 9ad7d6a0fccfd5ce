"""The expression graph: steps that know their shape and dtype, and need no value."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from ..core.node import LEAF, clock
from ..core.op import Op, Shape, Value
from ..eager.ancestry import ancestors
from ..ops.indexing import Key, add_at, gather
from ..ops.shapes import broadcast, permuted, reshaped


def _scatter_all(shape: Shape, keys: tuple[Key, ...], *parts: Value) -> Value:
    total = np.zeros(shape, parts[0].dtype)
    for key, part in zip(keys, parts):
        add_at(total, part, key)
    return total


SCATTER_ALL = Op("scatter_all", _scatter_all)  # A sum of scatters by slices, in one array.
COPY = Op("copy", lambda x: np.array(x, order="C"), kind="elementwise", scalar="{0}")


class Step:
    """One value: `op` of steps and settings, or a leaf, which is a constant `value` or else an input."""

    __slots__ = ("op", "args", "shape", "dtype", "value", "strides", "serial", "exact")

    def __init__(self, op: Op, args: tuple[Value, ...], shape: Shape, dtype: DTypeLike, value: Value = None) -> None:
        self.op, self.args = op, args
        self.shape, self.dtype, self.value = shape, np.dtype(dtype), value
        self.strides: Shape | None = None  # In entries, for an input whose layout is known.
        self.exact = False  # It must round as typed.
        self.serial = clock()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def operands(self) -> list["Step"]:
        return [arg for arg in self.args if type(arg) is Step]

    @property
    def is_leaf(self) -> bool:
        return self.op is LEAF

    @property
    def is_view(self) -> bool:
        """Whether the step only changes how its operand's memory is read, whatever the layout of that."""
        if self.op is reshaped:
            return [n for n in self.shape if n != 1] == [n for n in self.args[0].shape if n != 1]
        if self.op is gather:
            return len(self.args) == 2 and bool not in map(type, self.args[1])
        return self.op in (permuted, broadcast)


def needed(results: Iterable[Step]) -> list[Step]:
    """The results and all that they need, in an order in which they can be computed."""
    return ancestors(results, lambda step: step.operands)


def base_of(step: Step) -> Step:
    while step.is_view:
        step = step.args[0]
    return step


def stand_in(shape: Shape, dtype: DTypeLike) -> Value:
    """An array of this shape that takes no memory."""
    entry = np.array(0.5).astype(dtype)[()]
    return np.broadcast_to(entry, shape) if shape else entry
