"""A large gradient that is computed only when it is needed, a block of rows at a time.

A run of elementwise rules then passes each block along while it is in the cache, and what is only going to be summed
is never stored at all.
"""

import math
from collections.abc import Callable

import numpy as np

from ..core.node import Node
from ..core.op import Array, Function, Shape, Value
from ..ops.buffers import recycled
from ..ops.parallel import block_rows, goes_by_rows, rows_of
from ..ops.reductions import unbroadcast
from ..ops.threads import for_each
from .private import Private, Unevaluated, widened

_LONGEST = 12  # The most rules in one run.


class Deferred(Unevaluated):
    __slots__ = ("block", "shape", "length", "_array")
    __array_ufunc__ = None  # An array on the left of + hands over to this.

    def __init__(self, block: Callable[[slice], Value], shape: Shape, dtype: Value, length: int) -> None:
        self.block, self.shape, self.dtype, self.length = block, shape, dtype, length
        self._array: Array | None = None

    def _for_each_block(self, use: Callable[[int, slice, Value], object]) -> int:
        step = block_rows(self.shape)

        def task(i: int) -> None:
            rows = slice(i * step, min((i + 1) * step, self.shape[0]))
            use(i, rows, widened(self.block(rows), (rows.stop - rows.start, *self.shape[1:])))

        count = -(-self.shape[0] // step)
        for_each(task, count)
        return count

    def array(self) -> Array:
        if self._array is None:
            out = recycled(self.shape, self.dtype)
            self._for_each_block(lambda i, rows, block: out.__setitem__(rows, block))
            self._array, self.block, self.length = out, out.__getitem__, 0
        return self._array

    def add_to(self, total: Array) -> None:
        self._for_each_block(lambda i, rows, block: np.add(total[rows], block, total[rows]))

    def summed_to(self, shape: Shape) -> Value:
        has_rows = len(shape) == len(self.shape) and shape[0] > 1
        has_many_sums = not has_rows and 8 * math.prod(shape) > math.prod(self.shape[1:]) * block_rows(self.shape)
        if self._array is not None or has_many_sums:
            return unbroadcast(self.array(), shape)
        sums: dict[int, Value] = {}

        def add_up(i: int, rows: slice, block: Value) -> None:
            sums[i] = unbroadcast(block, (len(block), *shape[1:]) if has_rows else shape)

        parts = [sums[i] for i in range(self._for_each_block(add_up))]
        return np.concatenate(parts) if has_rows else np.sum(parts, 0)

    def __add__(self, other: Value) -> Value:
        if type(other) is Private:
            return other + self.array()
        length = self.length + 1 + (other.length if type(other) is Deferred else 0)
        dtype = np.result_type(self.dtype, other.dtype)
        total = Deferred(lambda rows: self.block(rows) + _block(other, rows, self.shape), self.shape, dtype, length)
        return total if length < _LONGEST else Private(total.array())

    __radd__ = __add__


def _block(x: Value, rows: slice, shape: Shape) -> Value:
    return x.block(rows) if type(x) is Deferred else rows_of(x, rows, shape)


def for_use_in(step: Node, g: Value) -> Value:
    """`g`, computed now if more than one of the step's rules will need it."""
    is_shared = sum(parent is not None and parent.requires_grad for parent in step.parents) > 1
    return g.array() if type(g) is Deferred and is_shared else g


def defer(step: Node, rule: Function, g: Value) -> Value:
    """`rule(g, ...)` for a large elementwise step."""
    shape, operands = step.shape, (step.value, *step.args)
    g = for_use_in(step, g)
    if type(g) is Deferred and (g.length >= _LONGEST or not goes_by_rows(shape, operands)):
        g = g.array()
    if type(g) is not Deferred and not goes_by_rows(shape, (g, *operands)):
        return rule(g, *operands)

    def block(rows: slice) -> Value:
        return rule(_block(g, rows, shape), *[rows_of(x, rows, shape) for x in operands])

    sample = block(slice(2))
    if type(g) is not Deferred and (sample.shape != (2, *shape[1:]) or np.may_share_memory(sample, g)):
        return rule(g, *operands)  # It stays narrow, or is `g` itself.
    return Deferred(block, shape, sample.dtype, g.length + 1 if type(g) is Deferred else 1)
