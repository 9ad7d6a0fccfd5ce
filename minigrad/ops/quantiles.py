"""Medians and quantiles, with and without the missing entries."""

from functools import partial

import numpy as np

from ..core.op import NUMPY, Array, Shape, Value
from .base import as_array, as_real, refuse, scalar_if_0d
from .copies import detach
from .discrete import of_values
from .reductions import axes_of, count
from .short_axes import kept_shape

_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")  # These do not interpolate.


def positions_of_quantiles(counts: Value, q: Value, method: str) -> Array:
    """Where each quantile lies among that many sorted entries. NumPy tells, from the quantiles of 0, 1, 2, ..."""
    lengths, which = np.unique(counts, return_inverse=True)
    table = [np.quantile(np.arange(max(n, 1.0)), q, method=method) for n in lengths]  # type: ignore[call-overload]
    return np.reshape(table, (len(lengths), np.size(q)))[which.reshape(np.shape(counts))]


def _ranked(a: Value, axes: Shape) -> Value:
    """The entries along some axes, in order along the last one. NaNs come last, and one stands in for no entries."""
    moved = np.moveaxis(a, axes, range(-len(axes), 0))
    rest, n = moved.shape[: a.ndim - len(axes)], count(a.shape, axes)
    return np.sort(moved.reshape(*rest, n)) if n else np.full((*rest, 1), np.nan, a.dtype)


def _between(below: Value, above: Value, share: Value) -> Value:
    """Measured from the nearer end, as NumPy does."""
    span = above - below
    span = np.where((share != 0) | np.isfinite(span), span, 0)
    return np.where(share < 0.5, below + span * share, above - span * (1 - share))


def _quantile(
    skips_nan: bool, a: Value, q: Value, axis: Value = None, method: str = "linear", keepdims: bool = False
) -> Value:
    a = as_real(a)
    if type(q) not in (int, float) and method not in _PICKING:
        a = a.astype(np.result_type(a.dtype, as_array(q).dtype), copy=False)
    q, axes = as_array(q), axes_of(axis, a.ndim)
    ranked = _ranked(a, axes)
    rest = ranked.shape[:-1]
    counts = np.sum(~np.isnan(ranked), -1) if skips_nan else np.full(rest, ranked.shape[-1])
    positions = of_values(positions_of_quantiles)(counts, detach(q), method)
    low = np.floor(positions)
    if getattr(q, "requires_grad", False):
        if method != "linear":
            raise refuse("method", method)
        positions = positions + (q - detach(q)).reshape(-1) * (counts[..., None] - 1)
    high = np.minimum(low + 1, np.maximum(counts[..., None] - 1, 0))
    below, above = (np.take_along_axis(ranked, index.astype(int), -1) for index in (low, high))
    result = _between(below, above, (positions - low).astype(a.dtype))
    if not skips_nan:
        result = np.where(np.isnan(ranked[..., -1:]), ranked[..., -1:], result)
    shape = q.shape + (kept_shape(a.shape, axes) if keepdims else rest)
    result = np.moveaxis(result, -1, 0)
    return scalar_if_0d((result if skips_nan else result.copy()).reshape(shape))  # NumPy's own layouts.


def _percentile(
    skips_nan: bool, a: Value, q: Value, axis: Value = None, method: str = "linear", keepdims: bool = False
) -> Value:
    return _quantile(skips_nan, a, (q if type(q) in (int, float) else as_array(q)) / 100, axis, method, keepdims)


def _median(skips_nan: bool, a: Value, axis: Value = None, keepdims: bool = False) -> Value:
    a = as_real(a)
    axes = axes_of(axis, a.ndim)
    ranked = _ranked(a, axes)
    n = ranked.shape[-1]
    if skips_nan:
        counts = np.sum(~np.isnan(ranked), -1, keepdims=True)
        middle = np.take_along_axis(ranked, np.concatenate([(counts - 1) // 2, counts // 2], -1), -1).mean(-1)
    else:
        middle = ranked[..., (n - 1) // 2 : n // 2 + 1].mean(-1)
        middle = np.where(np.isnan(ranked[..., -1]), ranked[..., -1], middle)
    return middle.reshape(kept_shape(a.shape, axes)) if keepdims else scalar_if_0d(middle)


NUMPY[np.quantile], NUMPY[np.nanquantile] = partial(_quantile, False), partial(_quantile, True)
NUMPY[np.percentile], NUMPY[np.nanpercentile] = partial(_percentile, False), partial(_percentile, True)
NUMPY[np.median], NUMPY[np.nanmedian] = partial(_median, False), partial(_median, True)
