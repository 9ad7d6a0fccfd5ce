"""Reading and writing entries by position, and the functions that amount to that.

The index arrays in a key travel as arguments of the op, with `ARRAY` marking their places in the key.
"""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core.op import NUMPY, Array, Function, Op, Shape, Value, define
from .axes import REDUCED, Flow
from .base import as_array, implements, refuse, shape_of
from .copies import stored_like
from .reductions import axes_of
from .selection import gate

ARRAY = "array"
Key = tuple[Any, ...]


def filled(key: Key, arrays: tuple[Value, ...]) -> Key:
    remaining = iter(arrays)
    return tuple(next(remaining) if part == ARRAY else part for part in key)


def split_key(key: Value) -> tuple[Value, ...]:
    parts, arrays = [], []
    for part in key if type(key) is tuple else (key,):
        if type(part) is slice:
            part = slice(*[end if end is None else operator.index(end) for end in (part.start, part.stop, part.step)])
        elif not (part is None or part is ... or isinstance(part, int | np.integer)):
            is_empty_list = isinstance(part, list | tuple | range) and not np.size(part)
            arrays.append(np.asarray(part, int) if is_empty_list else as_array(part))
            part = ARRAY
        parts.append(part)
    return tuple(parts), *arrays


def _gather(x: Value, key: Key, *arrays: Value) -> Value:
    return x[filled(key, arrays) if arrays else key]


def add_at(total: Value, g: Value, key: Key, *arrays: Value) -> Value:
    """total[key] += g, in place, counting a position as often as the key names it."""
    if not arrays:
        total[key] += g
    elif not total.size:
        pass
    elif key == (ARRAY,) * len(key) and total.flags.c_contiguous and all(a.dtype.kind != "b" for a in arrays):
        # np.add.at is fast in one dimension only, so the positions are spelled out, unless the rows are long.
        rows = np.ravel_multi_index([a.astype(np.intp) for a in arrays], total.shape[: len(key)], "wrap").reshape(-1)
        width = math.prod(total.shape[len(key) :])
        if width < 256:
            np.add.at(total.reshape(-1), (rows[:, None] * width + np.arange(width)).reshape(-1), np.reshape(g, -1))
        else:
            for row, part in zip(rows.tolist(), np.reshape(g, (-1, width))):
                total.reshape(-1, width)[row] += part
    else:
        np.add.at(total, filled(key, arrays), g)
    return total


def _scatter(g: Value, shape: Shape, key: Key, *arrays: Value) -> Value:
    out = np.zeros(shape, g.dtype)
    if arrays:
        return add_at(out, g, key, *arrays)
    out[key] = g
    return out


def write_at(array: Array, key: Key, value: Value) -> None:
    """`array[key] = value`. If a position is named twice the last value stays, which NumPy leaves to the strides."""
    if any(isinstance(part, np.ndarray) for part in key):
        key = tuple(np.asarray(part, order="C") if isinstance(part, np.ndarray) else part for part in key)
        value = np.asarray(value, order="C") if isinstance(value, np.ndarray) else value
    array[key] = value


def _overwrite(x: Value, value: Value, key: Key, *arrays: Value) -> Value:
    out = np.array(x)
    write_at(out, filled(key, arrays), value)
    return out


def _last_writes(shape: Shape, key: Key, *arrays: Value) -> Value:
    """For each position that a key names, whether this is the last time that it does."""
    latest, where = np.empty(shape, np.intp), filled(key, arrays)
    named = np.shape(latest[where])
    turns = np.arange(math.prod(named)).reshape(named)
    write_at(latest, where, turns)
    return latest[where] == turns


def written_rule(g: Value, out: Value, x: Value, value: Value, key: Key, *arrays: Value) -> Value:
    g = gather(g, key, *arrays)
    if arrays:
        g = gate(g, last_writes(x.shape, key, *arrays))
    missing = len(shape_of(value)) - g.ndim
    return g[(None,) * missing] if missing > 0 else g


def _takes_rows(key: Key, arrays: tuple[Value, ...]) -> bool:
    return key == (ARRAY,) and len(arrays[0].shape) == 1 and arrays[0].dtype.kind in "iu"


def _scatter_flow(g: Value, shape: Shape, key: Key, *arrays: Value) -> Flow:
    return Flow(shape, [[REDUCED, *[None] * (len(shape) - 1)], [], [], [REDUCED]] if _takes_rows(key, arrays) else [])


def _gather_flow(x: Value, key: Key, *arrays: Value) -> Flow | None:
    """An axis survives a key of numbers and slices if it is taken whole."""
    if _takes_rows(key, arrays):
        return Flow(arrays[0].shape + x.shape[1:], [[None, *range(1, len(x.shape))], [], [0]])
    if arrays or any(isinstance(part, bool) for part in key):
        return None
    shape: list[int] = []
    targets: list[int | None] = []
    for part in spelled_out(key, len(x.shape)):
        if part is None:
            shape.append(1)
            continue
        whole = range(x.shape[len(targets)])
        targets.append(len(shape) if part == slice(None) else None)
        if isinstance(part, slice):
            shape.append(len(whole[part]))
    return Flow(tuple(shape), [targets])


def spelled_out(key: Key, ndim: int) -> Key:
    """A key of numbers, slices and None, with a whole slice for each axis that it leaves out."""
    used = sum(part is not None and part is not ... for part in key)
    at = next((i for i, part in enumerate(key) if part is ...), len(key))
    return (*key[:at], *[slice(None)] * (ndim - used), *key[at + 1 :])


def gather_rule(g: Value, out: Value, x: Value, *where: Value) -> Value:
    return scatter(g, x.shape, *where)


gather: Op = define("index", _gather, gather_rule, axes=_gather_flow, views=True)
scatter: Op = define(
    "scatter",
    _scatter,
    lambda g, out, x, shape, *where: gather(g, *where),
    axes=_scatter_flow,
)
overwrite: Op = define(
    "overwrite", _overwrite, lambda g, out, x, value, *where: overwrite(g, 0, *where), written_rule, reads=False
)
last_writes = define("last_writes", _last_writes)


def getitem(x: Value, key: Value) -> Value:
    return gather(x, (key,)) if type(key) is int else gather(x, *split_key(key))


def along(axis: int, part: Value) -> Key:
    """The key that applies `part` to one axis, counted from the front."""
    return (*[slice(None)] * axis, part)


def _flat_unless(a: Value, axis: int | None) -> tuple[Value, int]:
    a = as_array(a)
    return (a.reshape(-1), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


@implements(np.take)
def take(a: Value, indices: Value, axis: int | None = None, *, mode: str = "raise") -> Value:
    a, axis = _flat_unless(a, axis)
    indices = as_array(indices) if np.size(indices) else np.zeros(np.shape(indices), int)
    if mode not in ("raise", "wrap", "clip"):
        raise refuse("mode", mode)
    if mode != "raise":
        indices = indices % a.shape[axis] if mode == "wrap" else np.clip(indices, 0, a.shape[axis] - 1)
    return getitem(a, along(axis, indices.astype(int) if indices.dtype == np.bool_ else indices))


@implements(np.take_along_axis)
def take_along_axis(arr: Value, indices: Value, axis: int | None = -1) -> Value:
    arr, axis = _flat_unless(arr, axis)
    if np.ndim(indices) != arr.ndim:
        raise ValueError(f"indices of shape {np.shape(indices)} need as many axes as the array, {arr.shape}")
    grid = np.indices(arr.shape, sparse=True)
    return getitem(arr, (*grid[:axis], indices, *grid[axis + 1 :]))


@implements(np.sort)
def sort(a: Value, axis: int | None = -1, kind: Value = None, *, stable: Value = None) -> Value:
    return take_along_axis(a, np.argsort(a, axis, kind="stable"), axis)


@implements(np.partition)
def partition(a: Value, kth: Value, axis: int | None = -1) -> Value:
    return take_along_axis(a, np.argpartition(a, kth, axis), axis)


@implements(np.flip)
def flip(m: Value, axis: Value = None) -> Value:
    m = as_array(m)
    flipped = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in flipped else 1) for i in range(m.ndim))]


@implements(np.repeat)
def repeat(a: Value, repeats: Value, axis: int | None = None) -> Value:
    a, axis = _flat_unless(a, axis)
    return take(a, np.arange(a.shape[axis]).repeat(repeats), axis)


@implements(np.tile)
def tile(A: Value, reps: Value) -> Value:
    A, reps = as_array(A), np.atleast_1d(reps).tolist()
    shape, reps = (1,) * (len(reps) - A.ndim) + A.shape, [1] * (A.ndim - len(reps)) + reps
    stretched: Shape = tuple(n for pair in zip(reps, shape) for n in pair)
    copies = np.broadcast_to(A.reshape([n for size in shape for n in (1, size)]), stretched)
    return copies.copy().reshape([r * n for r, n in zip(reps, shape)])


def rearranged(function: Function) -> Function:
    """The tensor form of a NumPy function that picks entries: run it on their positions, then fetch them."""

    def composition(a: Value, *args: Value, **keywords: Value) -> Value:
        a = as_array(a)
        return a.reshape(-1)[function(np.arange(a.size).reshape(a.shape), *args, **keywords)]

    return composition


def _diagonal_rule(g: Value, out: Value, x: Value, offset: int = 0) -> Value:
    steps = np.arange(g.shape[-1])
    return scatter(g, x.shape, (..., ARRAY, ARRAY), steps + max(-offset, 0), steps + max(offset, 0))


# The diagonal of the last two axes. NumPy gives it as a read-only view, except from `einsum`.
diagonal_of = define(
    "diagonal", lambda x, offset: x.diagonal(offset, -2, -1), _diagonal_rule, views=True, takes_stacks=True
)
writable_diagonal = define("diag", lambda x: np.einsum("...ii->...i", x), _diagonal_rule, views=True, takes_stacks=True)


@implements(np.diagonal)
def diagonal(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return diagonal_of(np.moveaxis(as_array(a), (axis1, axis2), (-2, -1)), operator.index(offset))


@implements(np.rot90)
def rot90(m: Value, k: int = 1, axes: Value = (0, 1)) -> Value:
    first, second = normalize_axis_tuple(axes, m.ndim, "axes")
    flipped = flip(m, [(), second, (first, second), first][k % 4])
    return flipped.swapaxes(first, second) if k % 2 else flipped


@implements(np.diag)
def diag(v: Value, k: int = 0) -> Value:
    v, k = as_array(v), operator.index(k)
    if v.ndim not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, not shape {v.shape}")
    if v.ndim == 2:
        return diagonal(v, k)
    steps, size = np.arange(len(v)), len(v) + abs(k)
    return scatter(v, (size, size), (ARRAY, ARRAY), steps + max(-k, 0), steps + max(k, 0))


NUMPY[np.diagflat] = lambda v, k=0: diag(np.ravel(v), k)
NUMPY[np.trace] = lambda a, offset=0, axis1=0, axis2=1: diagonal(a, offset, axis1, axis2).sum(-1)
NUMPY[np.tril] = lambda m, k=0: gate(m, np.tril(np.ones(m.shape[-2:], bool), k))
NUMPY[np.triu] = lambda m, k=0: gate(m, np.triu(np.ones(m.shape[-2:], bool), k))
NUMPY[np.fliplr], NUMPY[np.flipud] = lambda m: flip(m, 1), lambda m: flip(m, 0)
NUMPY[np.compress] = lambda condition, a, axis=None: take(a, np.flatnonzero(condition), axis)
NUMPY[np.delete] = rearranged(np.delete)


@implements(np.roll)
def roll(a: Value, shift: Value, axis: Value = None) -> Value:
    rolled = rearranged(np.roll)(a, shift, axis)
    return rolled if axis is None or rolled.ndim < 2 else stored_like(rolled, a)
