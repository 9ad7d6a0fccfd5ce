"""Ops that rearrange an array without changing its entries."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core.op import NUMPY, Function, Handle, Op, Shape, Value, define
from .axes import Flow, broadcast_flow
from .base import as_array, implements, refuse


def _inverse(order: Shape) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _reshape_flow(x: Value, shape: Shape) -> Flow:
    """An axis survives if the result has one of its length, with as many entries before it."""
    result = np.broadcast_to(0, x.shape).reshape(shape).shape
    places = {(math.prod(result[:axis]), length): axis for axis, length in enumerate(result)}
    return Flow(result, [[places.get((math.prod(x.shape[:axis]), length)) for axis, length in enumerate(x.shape)]])


reshaped: Op = define(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, out, x, shape: reshaped(g, x.shape),
    axes=_reshape_flow,
    views=True,
)
permuted: Op = define(
    "transpose",
    lambda x, order: x.transpose(order),
    lambda g, out, x, order: permuted(g, _inverse(order)),
    axes=lambda x, order: Flow(tuple(x.shape[axis] for axis in order), [list(_inverse(order))]),
    views=True,
)
broadcast = define(
    "broadcast_to",
    np.broadcast_to,
    lambda g, out, x, shape: g,
    axes=lambda x, shape: broadcast_flow(shape, x),
    views=True,
)


def stretched(g: Value, shape: Shape) -> Value:
    """`broadcast` for a rule. Filling a small array takes a fifth of the time that NumPy needs to make a view."""
    if isinstance(g, Handle) or math.prod(shape) > 4096:
        return broadcast(g, shape)
    out = np.empty(shape, g.dtype)
    out[...] = g
    return out


def _shape(shape: Value) -> Shape:
    return tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)


@implements(np.reshape)
def reshape(a: Value, shape: Value, order: str = "C", *, copy: Value = None) -> Value:
    a, shape = as_array(a), _shape(shape)
    if order not in ("C", "F"):
        raise refuse("order", order)
    if copy:
        a = a.copy(order)
    return reshaped(a, shape) if order == "C" else reshaped(a.T, shape[::-1]).T


@implements(np.transpose)
def transpose(a: Value, axes: Sequence[int] | None = None) -> Value:
    a = as_array(a)
    return permuted(a, tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim))


@implements(np.swapaxes)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    order = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[first], order[second] = second, first
    return permuted(a, tuple(order))


@implements(np.moveaxis)
def moveaxis(a: Value, source: Value, destination: Value) -> Value:
    # Each axis of the probe has its own length, so the moved probe spells out the new order.
    probe = np.broadcast_to(0, range(a.ndim))
    return permuted(a, np.moveaxis(probe, source, destination).shape)


@implements(np.rollaxis)
def rollaxis(a: Value, axis: int, start: int = 0) -> Value:
    return permuted(a, np.rollaxis(np.broadcast_to(0, range(a.ndim)), axis, start).shape)


@implements(np.broadcast_to)
def broadcast_to(array: Value, shape: Value) -> Value:
    array = as_array(array)
    return broadcast(array, np.broadcast_to(np.broadcast_to(0, array.shape), shape).shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Value) -> tuple[Value, ...]:
    shape = np.broadcast_shapes(*(as_array(a).shape for a in args))
    return tuple(a if np.shape(a) == shape and isinstance(a, Handle) else broadcast_to(a, shape) for a in args)


@implements(np.full_like)
def full_like(a: Value, fill_value: Value, dtype: Value = None, shape: Value = None) -> Value:
    filling = as_array(fill_value).astype(dtype or as_array(a).dtype)
    return broadcast_to(filling, np.shape(a) if shape is None else shape).copy()


@implements(np.meshgrid)
def meshgrid(*xi: Value, indexing: str = "xy", sparse: bool = False) -> tuple[Value, ...]:
    probes = np.meshgrid(*(np.empty(as_array(x).size) for x in xi), indexing=indexing, sparse=True)  # type: ignore[call-overload]
    axes = tuple(reshape(x, probe.shape) for x, probe in zip(xi, probes))
    return tuple(grid.copy() for grid in (axes if sparse else broadcast_arrays(*axes)))


def _reshape_like(function: Function) -> Function:
    """The tensor form of a NumPy function that only adds or drops axes of length 1."""

    def composition(a: Value, *args: Value, **keywords: Value) -> Value:
        a = as_array(a)
        return reshaped(a, function(np.broadcast_to(0, a.shape), *args, **keywords).shape)

    return composition


def _for_each(function: Function) -> Function:
    return lambda *arrays: function(*arrays) if len(arrays) == 1 else tuple(map(function, arrays))


NUMPY[np.squeeze], NUMPY[np.expand_dims] = _reshape_like(np.squeeze), _reshape_like(np.expand_dims)
NUMPY[np.matrix_transpose] = NUMPY[np.linalg.matrix_transpose] = lambda x: swapaxes(x, -1, -2)
for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    NUMPY[_function] = _for_each(_reshape_like(_function))
