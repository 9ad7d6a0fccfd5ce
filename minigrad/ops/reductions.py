"""Sums, products and extremes along axes. In the ops, `axis` is a sorted tuple."""

import math
from functools import lru_cache, partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import backward
from ..core.op import NUMPY, Function, Op, Shape, Value, define
from .arithmetic import square
from .base import as_array, as_real, implements, is_recorded, refuse
from .copies import astype
from .elementary import sqrt
from .selection import gate
from .shapes import reshaped, stretched
from .short_axes import extreme_along, kept_shape, sum_along, sum_in_any_order


def axes_of(axis: Value, ndim: int) -> Shape:
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return () if ndim == 0 and axis in (0, -1) else (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


@lru_cache(1024)
def count(shape: Shape, axis: Shape) -> int:
    return math.prod([shape[i] for i in axis])


def keep(reduced: Value, x: Value, axis: Shape) -> Value:
    """A reduction's result, shaped so that it broadcasts against the argument `x`."""
    if not reduced.shape or len(reduced.shape) == len(x.shape) or axis[-1] == len(axis) - 1:
        return reduced
    return reshaped(reduced, kept_shape(x.shape, axis))


def total(x: Value, axis: Shape, keepdims: bool) -> Value:
    """`summed`, where the order of the additions is ours to choose."""
    return sum_in_any_order(x, axis, keepdims) if type(x) is np.ndarray else summed(x, axis, keepdims)


def _mean(x: Value, axis: Shape, keepdims: Value) -> Value:
    if x.dtype.char not in "fd":
        return np.mean(x, axis, keepdims=keepdims)
    return sum_along(x, axis, keepdims) / count(x.shape, axis)


def share_of_mean(g: Value, x: Value, axis: Shape) -> Value:
    return keep(g / count(x.shape, axis), x, axis)


def _extreme_rule(g: Value, out: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    chosen = x == keep(out, x, axis)
    return gate(keep(g, x, axis) / total(astype(chosen, g.dtype), axis, True), chosen)


def _is_ordinary(products: Value) -> bool:
    """Whether each is far from 0 and from infinity, so that none of its factors is either."""
    sizes, limit = np.abs(products), np.finfo(products.dtype).max ** 0.5
    return bool(np.all((sizes > 1 / limit) & (sizes < limit)))


def _prod_rule(g: Value, out: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    """The product of the other entries. Any of them may be 0, so in general it is found without dividing."""
    if not is_recorded(x) and _is_ordinary(out):
        return keep(g, x, axis) * (keep(out, x, axis) / x)
    last = tuple(range(-len(axis), 0))
    moved = np.moveaxis(x, axis, last)
    rows = moved.reshape((*moved.shape[: x.ndim - len(axis)], count(x.shape, axis)))
    others = _product_before(rows) * _product_before(rows[..., ::-1])[..., ::-1]
    return keep(g, x, axis) * np.moveaxis(others.reshape(moved.shape), last, axis)


def _product_before(x: Value) -> Value:
    return np.concatenate([np.ones_like(x[..., :1]), running_product(x[..., :-1])], -1)


def carried_back(g: Value, carry: Value) -> Value:
    """Solves s[i] = g[i] + carry[i] * s[i + 1] along the last axis, by doubling the stride."""
    stride = 1
    while stride < g.shape[-1]:
        g = np.concatenate([g[..., :-stride] + carry * g[..., stride:], g[..., -stride:]], -1)
        carry = carry[..., :-stride] * carry[..., stride:]
        stride *= 2
    return g


summed = define("sum", sum_along, lambda g, out, x, axis, _: stretched(keep(g, x, axis), x.shape), kind="reduction")
averaged = define(
    "mean",
    _mean,
    lambda g, out, x, axis, _: stretched(share_of_mean(g, x, axis), x.shape),
    kind="reduction",
)
largest = define("max", partial(extreme_along, np.maximum), _extreme_rule, kind="reduction")
smallest = define("min", partial(extreme_along, np.minimum), _extreme_rule, kind="reduction")
product = define(
    "prod", lambda x, axis, keepdims: np.multiply.reduce(x, axis, keepdims=keepdims), _prod_rule, kind="reduction"
)
euclidean_norm = define(
    "norm",
    lambda x, axis, keepdims: np.sqrt(sum_along(x * x, axis, keepdims)),
    lambda g, out, x, axis, _: keep(g / (out + (out == 0)), x, axis) * x,
    kind="reduction",
    expansion=lambda x, axis, keepdims: sqrt(summed(square(x), axis, keepdims)),
)
running_sum: Op = define(
    "cumsum",
    lambda x: x.cumsum(-1),
    lambda g, out, x: running_sum(g[..., ::-1])[..., ::-1],
    takes_stacks=True,
)
running_product = define(
    "cumprod",
    lambda x: x.cumprod(-1),
    lambda g, out, x: carried_back(g, x[..., 1:]) * _product_before(x),
    takes_stacks=True,
)


def unbroadcast(g: Value, shape: Shape) -> Value:
    return backward.unbroadcast(g, shape, total)


def checked_mask(where: Value) -> Value:
    mask = as_array(where)
    if mask.dtype != np.bool_:
        raise TypeError(f"where= takes booleans, not {mask.dtype}")
    return mask


def as_floats(a: Value, dtype: Value) -> Value:
    if np.dtype(dtype).kind != "f":
        raise refuse("dtype", dtype)
    return as_array(a).astype(dtype)


def _accumulation(op: Op, neutral: int, join: np.ufunc) -> Function:
    def reduce(
        a: Value,
        axis: Value = None,
        dtype: Value = None,
        *,
        keepdims: bool = False,
        initial: Value = None,
        where: Value = True,
    ) -> Value:
        a = as_array(a) if dtype is None else as_array(a).astype(dtype, copy=False)
        if where is not True:
            a = np.where(checked_mask(where), a, neutral)
        out = op(a, axes_of(axis, a.ndim), keepdims)
        out = out if dtype is None else out.astype(dtype, copy=False)
        return out if initial is None else join(out, as_array(initial).astype(out.dtype))

    return reduce


def _choice(op: Op, join: np.ufunc) -> Function:
    def reduce(
        a: Value, axis: Value = None, *, keepdims: bool = False, initial: Value = None, where: Value = True
    ) -> Value:
        if where is not True and initial is None:
            raise ValueError("where= needs initial=, the result for a row with nothing selected")
        a = as_array(a)
        initial = None if initial is None else as_array(initial).astype(a.dtype)
        a = a if where is True else np.where(checked_mask(where), a, initial)
        out = op(a, axes_of(axis, a.ndim), keepdims)
        return out if initial is None else join(out, initial)

    return reduce


def _running(op: Op) -> Function:
    def accumulate(a: Value, axis: int | None = None, dtype: Value = None) -> Value:
        a = as_array(a) if dtype is None else as_array(a).astype(dtype)
        if axis is None or a.ndim == 0:
            a, axis = a.reshape(-1), -1
        out = op(a) if axis in (-1, a.ndim - 1) else op(a.swapaxes(axis, -1)).swapaxes(axis, -1)
        return out if dtype is None else out.astype(dtype, copy=False)

    return accumulate


NUMPY[np.sum], NUMPY[np.prod] = _accumulation(summed, 0, np.add), _accumulation(product, 1, np.multiply)
NUMPY[np.max] = NUMPY[np.amax] = _choice(largest, np.maximum)
NUMPY[np.min] = NUMPY[np.amin] = _choice(smallest, np.minimum)
NUMPY[np.cumsum], NUMPY[np.cumprod] = _running(running_sum), _running(running_product)


@implements(np.mean)
def mean(a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False, where: Value = True) -> Value:
    a = as_array(a) if dtype is None else as_floats(a, dtype)
    if where is True:
        return averaged(a, axes_of(axis, a.ndim), keepdims)
    sums = np.sum(as_real(a), axis, keepdims=keepdims, where=where)
    return (sums / np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)).astype(sums.dtype, copy=False)
