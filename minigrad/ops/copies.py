"""Ops that keep the entries, and change only how they are stored. Whether a later reshape is a view depends on that."""

import numpy as np

from ..core.op import NUMPY, Array, Op, Shape, Value, define, ufunc
from .axes import broadcast_flow
from .base import NO_COMPLEX, as_array, implements, refuse


def storage_order(x: Array) -> Shape:
    """The axes of an array, from the one with the longest stride to the one with the shortest."""
    return tuple(sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])))


def is_stored_in(x: Array, order: Shape) -> bool:
    return x.transpose(order).flags.c_contiguous


def compact(x: Array) -> Value:
    """`x` without gaps in its memory, as a new array is. Values never change, so one that has none needs no copy."""
    if not x.ndim:
        return x[()]
    return x if x.flags.forc or is_stored_in(x, storage_order(x)) else x.copy("K")


def _stored(x: Array, order: Shape) -> Array:
    return x if is_stored_in(x, order) else x.transpose(order).copy().transpose(np.argsort(order).tolist())


identity = ufunc(np.positive, lambda g, out, x: g, forward=compact)
identity.ufunc = None
# An argument of a function that is being differentiated. No stable form looks through it.
argument = define("argument", compact, *identity.rules, kind="elementwise")
stored = define("stored", _stored, lambda g, out, x, order: g, axes=lambda x, order: broadcast_flow(x.shape, x))
stored_like = define(
    "stored_like",
    lambda x, like: _stored(x, storage_order(np.empty_like(like))),
    lambda g, out, x, like: g,
    None,
    axes=lambda x, like: broadcast_flow(x.shape, x, like),
)
detach = define("detach", compact, kind="elementwise")
astype: Op = define(
    "astype",
    lambda x, dtype: x.astype(dtype),
    lambda g, out, x, dtype: astype(g, x.dtype),
    kind="elementwise",
    scalar=lambda x: x,
)


def copy(a: Value, order: str = "K") -> Value:
    if order not in ("C", "F", "K"):
        raise refuse("order", order)
    if order == "K" or a.ndim < 2:
        return identity(a)
    axes = tuple(range(a.ndim))
    return stored(a, axes if order == "C" else axes[::-1])


@implements(np.astype)
def cast(x: Value, dtype: Value, copy: bool = True) -> Value:
    x, dtype = as_array(x), np.dtype(dtype)
    if dtype.kind == "c":
        raise TypeError(NO_COMPLEX)
    if not copy and dtype == x.dtype:
        return x
    return astype(x if dtype.kind == "f" else detach(x), dtype)


NUMPY[np.float_power] = lambda x, y: as_array(x).astype(np.float64) ** y
NUMPY[np.conjugate] = identity
NUMPY[np.imag] = lambda val: np.zeros_like(val)
NUMPY[np.real] = lambda val: val
NUMPY[np.real_if_close] = lambda a, tol=100: a
