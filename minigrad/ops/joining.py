"""Joining, splitting and padding."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core.op import NUMPY, Function, Value, define
from .axes import Flow
from .base import as_array, holds_tensor, implements, refuse
from .discrete import of_values
from .indexing import along, rearranged

# Every rule is handed all the arguments, so one join of n parts would cost n². More parts join as a tree.
FAN_IN = 32


def _slice_of(position: int, g: Value, out: Value, axis: int, *parts: Value) -> Value:
    start = sum([part.shape[axis] for part in parts[:position]])
    return g[along(axis, slice(start, start + parts[position].shape[axis]))]


def _layer_of(position: int, g: Value, out: Value, axis: int, *parts: Value) -> Value:
    return g[along(axis, position) if axis else position]


def _stack(axis: int, *parts: Value) -> Value:
    return np.stack(parts, axis) if axis or parts[0].ndim else np.array(parts)


def _joined_flow(axis: int, *parts: Value) -> Flow | None:
    shape = list(parts[0].shape)
    if any(len(part.shape) != len(shape) for part in parts):
        return None
    shape[axis] = sum(part.shape[axis] for part in parts)
    return Flow(tuple(shape), [[], *[[None if i == axis else i for i in range(len(shape))]] * len(parts)])


def _stacked_flow(axis: int, *parts: Value) -> Flow:
    own = parts[0].shape
    targets: list[int | None] = [i if i < axis else i + 1 for i in range(len(own))]
    return Flow((*own[:axis], len(parts), *own[axis:]), [[], *[targets] * len(parts)])


joined = define(
    "concatenate",
    lambda axis, *parts: np.concatenate(parts, axis),
    None,
    *[partial(_slice_of, i) for i in range(FAN_IN)],
    reads=False,
    axes=_joined_flow,
)
stacked = define(
    "stack", _stack, None, *[partial(_layer_of, i) for i in range(FAN_IN)], reads=False, axes=_stacked_flow
)


def _join(op: Function, axis: int, parts: list[Value]) -> Value:
    if len(parts) <= FAN_IN:
        return op(axis, *parts)
    groups = [op(axis, *parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN)]
    return _join(joined, axis, groups)


def _parts(arrays: Iterable[Value], dtype: Value) -> list[Value]:
    parts = [as_array(a) if dtype is None else as_array(a).astype(dtype) for a in arrays]
    if not parts:
        raise ValueError("there is nothing to join: give at least one array")
    return parts


@implements(np.concatenate)
def concatenate(arrays: Iterable[Value], axis: int | None = 0, *, dtype: Value = None) -> Value:
    parts = _parts(arrays, dtype)
    if axis is None:
        return _join(joined, 0, [part.reshape(-1) for part in parts])
    return _join(joined, normalize_axis_index(axis, parts[0].ndim), parts)


@implements(np.stack)
def stack(arrays: Iterable[Value], axis: int = 0, *, dtype: Value = None) -> Value:
    parts = _parts(arrays, dtype)
    return _join(stacked, normalize_axis_index(axis, parts[0].ndim + 1), parts)


@implements(np.hstack)
def hstack(tup: Iterable[Value]) -> Value:
    parts = [np.atleast_1d(a) for a in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@implements(np.block)
def block(arrays: Value) -> Value:
    def depth(item: Value) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    def rank(item: Value) -> int:
        return max(map(rank, item)) if isinstance(item, list) else np.ndim(item)

    def build(item: Value) -> Value:
        if isinstance(item, list):
            return concatenate([build(part) for part in item], -depth(item))
        return as_array(item)[(None,) * (ndim - np.ndim(item))]

    ndim = max(depth(arrays), rank(arrays))
    return build(arrays) if isinstance(arrays, list) else arrays.copy()


NUMPY[np.vstack] = lambda tup: concatenate([np.atleast_2d(a) for a in tup], 0)
NUMPY[np.dstack] = lambda tup: concatenate([np.atleast_3d(a) for a in tup], 2)
NUMPY[np.column_stack] = lambda tup: concatenate([a if np.ndim(a) > 1 else np.reshape(a, (-1, 1)) for a in tup], 1)
NUMPY[np.append] = lambda arr, values, axis=None: concatenate([arr, values], axis)
NUMPY[np.unstack] = lambda x, axis=0: tuple(np.moveaxis(x, axis, 0))


@implements(np.insert)
def insert(arr: Value, obj: Value, values: Value, axis: int | None = None) -> Value:
    arr = as_array(arr)
    if arr.dtype.kind != "f" and getattr(as_array(values), "requires_grad", False):
        raise TypeError(f"an array of {arr.dtype} cannot hold gradients; insert into one of floats")
    values = as_array(values).astype(arr.dtype)
    old, new = np.arange(arr.size).reshape(arr.shape), arr.size + np.arange(values.size).reshape(values.shape)
    sources = np.insert(old, np.asarray(obj) if holds_tensor(obj) else obj, new, axis)
    return concatenate([arr, values], None)[sources]


@implements(np.choose)
def choose(a: Value, choices: Value, *, mode: str = "raise") -> Value:
    a, *choices = np.broadcast_arrays(a, *choices)
    picked = of_values(np.choose)(a, np.arange(len(choices)), mode=mode)
    return np.take_along_axis(stack(choices), picked[None], 0)[0]


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Function, axis: int, arr: Value, *args: Value, **keywords: Value) -> Value:
    axis = normalize_axis_index(axis, arr.ndim)
    rows = np.moveaxis(arr, axis, -1)
    results = stack([func1d(rows[index], *args, **keywords) for index in np.ndindex(rows.shape[:-1])])
    results = results.reshape(rows.shape[:-1] + results.shape[1:])
    return np.moveaxis(results, range(arr.ndim - 1, results.ndim), range(axis, axis + results.ndim - arr.ndim + 1))


def _splitter(function: Function) -> Function:
    def split(ary: Value, indices_or_sections: Value, axis: int = 0) -> list[Value]:
        axis = normalize_axis_index(axis, ary.ndim)
        pieces = function(np.arange(ary.shape[axis]), indices_or_sections)
        return [ary[along(axis, slice(p[0], p[-1] + 1) if len(p) else slice(0))] for p in pieces]

    return split


NUMPY[np.array_split] = _splitter(np.array_split)
NUMPY[np.split] = split = _splitter(np.split)
NUMPY[np.vsplit] = lambda ary, indices_or_sections: split(ary, indices_or_sections, 0)
NUMPY[np.hsplit] = lambda ary, indices_or_sections: split(ary, indices_or_sections, min(ary.ndim - 1, 1))
NUMPY[np.dsplit] = lambda ary, indices_or_sections: split(ary, indices_or_sections, 2)


@implements(np.pad)
def pad(array: Value, pad_width: Value, mode: str = "constant", *, constant_values: Value = 0) -> Value:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return rearranged(np.pad)(array, pad_width, mode)
    if mode != "constant":
        raise refuse("mode", mode)
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    fillings = np.broadcast_to(as_array(constant_values).astype(array.dtype), (array.ndim, 2))
    for axis in range(array.ndim):
        before, after = (
            np.broadcast_to(fillings[axis, side], (*array.shape[:axis], widths[axis, side], *array.shape[axis + 1 :]))
            for side in (0, 1)
        )
        array = concatenate([before, array, after], axis) if widths[axis].any() else array
    return array if widths.any() else array.copy()
