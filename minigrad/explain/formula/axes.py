"""Layouts, and the transposes and new axes that lead from one to another."""

from ...core.op import Shape, Value
from ...graph.expression import Step
from ...ops.arithmetic import multiply
from ...ops.indexing import gather
from ...ops.products import matmul
from ...ops.shapes import permuted, reshaped
from ..notation import ONES, is_a, ndim_of, step
from .polynomial import Index

type Layout = tuple[Index | None, ...]


def layout_of(shape: Shape) -> Layout:
    return tuple(None if length == 1 else Index(axis - len(shape), length) for axis, length in enumerate(shape))


def shape_for(layout: Layout) -> Shape:
    return tuple(index.length if index else 1 for index in layout)


def converted(x: Value, have: Layout, want: Layout) -> Value:
    """Both layouts have the same indexes."""
    if have == want:
        return x
    if len(have) == len(want) > 1 and have == (*want[:-2], want[-1], want[-2]):
        return _transposed(x, (*range(len(have) - 2), len(have) - 1, len(have) - 2))
    old, new = (tuple(index for index in layout if index) for layout in (have, want))
    if type(x) is not Step:
        return step(multiply, x, step(ONES, shape_for(want), shape=shape_for(want)))
    if len(old) < len(have):
        x = step(reshaped, x, shape_for(old), shape=shape_for(old))
    if old != new:
        x = _transposed(x, tuple(map(old.index, new)))
    if len(new) < len(want):
        key = [slice(None) if index else None for index in want]
        while key[-1] is not None:
            key.pop()
        x = (
            step(gather, x, tuple(key), shape=shape_for(want))
            if new
            else step(reshaped, x, shape_for(want), shape=shape_for(want))
        )
    return x


def _transposed(x: Step, order: Shape) -> Step:
    if x.op is permuted and x.args[1] == order == (1, 0):
        inner: Step = x.args[0]
        return inner
    return step(permuted, x, order, shape=tuple(x.shape[axis] for axis in order))


def matrix_product(x: Step, y: Step) -> Step:
    """`x @ y`, with no brackets round a product on the right."""
    if is_a(y, matmul) and ndim_of(y.args[0]) == 2 and max(ndim_of(x), ndim_of(y)) <= 2:
        return matrix_product(matrix_product(x, y.args[0]), y.args[1])
    batch = max(x.shape[:-2], y.shape[:-2], key=lambda shape: (len(shape), shape))
    return step(matmul, x, y, shape=batch + x.shape[-2:-1] + (y.shape[-1:] if len(y.shape) > 1 else ()))
