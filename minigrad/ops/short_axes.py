"""NumPy is several times slower than it could be where its innermost loop is short. These go round that."""

import math
from functools import lru_cache

import numpy as np

from ..core.op import Array, Shape, Value
from .parallel import LARGE, SHORT_DOT, tall_product

SHORT = 32
_PAIRWISE = 128  # Along a longer last axis, NumPy's own sum is the more accurate.
_ROWS = 2048  # A block of this many short rows stays in the cache.


@lru_cache(1024)
def kept_shape(shape: Shape, axis: Shape) -> Shape:
    return tuple(1 if i in axis else n for i, n in enumerate(shape))


@lru_cache(1024)
def _grouped(shape: Shape, axis: Shape, keepdims: bool) -> tuple[int, int, int, Shape] | None:
    """If the axes are neighbours: how many entries lie before, along and after them, and the shape of the result."""
    if not axis or axis[-1] - axis[0] != len(axis) - 1 or 0 in shape:
        return None
    before, along, after = shape[: axis[0]], shape[axis[0] : axis[-1] + 1], shape[axis[-1] + 1 :]
    result = kept_shape(shape, axis) if keepdims else before + after
    return math.prod(before), math.prod(along), math.prod(after), result


@lru_cache(64)
def _ones(length: int, dtype: np.dtype[np.generic]) -> Array:
    return np.ones(length, dtype)


def _row_sums(x: Array) -> Value:
    ones = _ones(x.shape[1], x.dtype)
    return x.dot(ones) if x.size < LARGE or len(x) < x.shape[1] else tall_product(x, ones)


def sum_along(x: Value, axis: Shape, keepdims: Value) -> Value:
    """`x.sum(...)`, as accurate as NumPy's."""
    if len(axis) == x.ndim and not keepdims:
        return np.add.reduce(x, None)
    groups = _grouped(x.shape, axis, keepdims) if x.size >= 256 else None
    if groups is None or x.dtype.char not in "fd" or not x.flags.c_contiguous:
        return np.add.reduce(x, axis, keepdims=keepdims)
    before, along, after, shape = groups
    if after == 1 and before > 1 and along <= _PAIRWISE:
        return _row_sums(x.reshape(before, along)).reshape(shape)
    if 1 < after <= SHORT:
        return np.einsum("ijk->ik", x.reshape(before, along, after)).reshape(shape)
    return np.add.reduce(x, axis, keepdims=keepdims)


def sum_in_any_order(x: Array, axis: Shape, keepdims: bool) -> Value:
    """`sum_along`, for a gradient. A product with ones is the quickest, and rounds differently."""
    if x.ndim == 1 and axis and not keepdims and len(x) <= SHORT_DOT and x.dtype.kind == "f":
        return x.dot(_ones(len(x), x.dtype))
    groups = _grouped(x.shape, axis, keepdims)
    if groups is None or x.ndim == 1 or groups[1] > 1 << 16 or x.dtype.char not in "fd" or not x.flags.c_contiguous:
        return sum_along(x, axis, keepdims)
    before, along, after, shape = groups
    ones = _ones(along, x.dtype)
    if x.ndim == 2 and axis == (0,):
        return ones.dot(x)[None] if keepdims else ones.dot(x)
    if after == 1:
        sums = _row_sums(x.reshape(before, along))
    elif before == 1 or along * after >= 64:
        sums = ones @ x.reshape(before, along, after)
    else:
        return sum_along(x, axis, keepdims)
    return sums.reshape(shape) if shape else sums.ravel()[0]


def extreme_along(pick: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    """`pick.reduce(x, ...)` for the maximum or the minimum."""
    groups = _grouped(x.shape, axis, keepdims) if x.size >= 64 else None
    if groups is None or groups[2] > 1 or groups[1] > SHORT or groups[0] < SHORT or not x.flags.c_contiguous:
        return pick.reduce(x, axis, keepdims=keepdims)
    before, along, _, shape = groups
    rows = x.reshape(before, along)
    if before <= _ROWS:
        return pick.reduce(rows.T.copy()).reshape(shape)
    return np.concatenate([pick.reduce(rows[i : i + _ROWS].T.copy()) for i in range(0, before, _ROWS)]).reshape(shape)


def all_pairs(function: Value, x: Value, y: Value) -> Value:
    """The ufunc `function` of an operand such as x[:, None] and another. That one is repeated along the last axis but
    one first, so that the last two axes run as one."""
    if x.shape[-2] == 1:
        repeated = x.repeat(y.shape[-2], -2)
        return function(repeated, y, repeated)
    repeated = y.repeat(x.shape[-2], -2)
    return function(x, repeated, repeated)


def may_be_all_pairs(x: Shape, y: Shape) -> bool:
    if len(x) < 2 or len(y) < 2 or math.prod(x) * math.prod(y) < 4096:
        return False
    single, many = (x, y) if x[-2] == 1 else (y, x)
    is_shared = 2 < len(single) >= len(many) and all(length == 1 for length in many[:-2])
    return is_shared and single[-2] == 1 < many[-2] and 1 < x[-1] == y[-1] <= SHORT


def are_all_pairs(x: Array, y: Array) -> bool:
    is_real = x.dtype == y.dtype and x.dtype.char in "fd"
    return is_real and may_be_all_pairs(x.shape, y.shape) and x.flags.c_contiguous and y.flags.c_contiguous
