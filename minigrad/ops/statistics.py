"""Statistics."""

import math

import numpy as np

from ..core.op import NUMPY, Shape, Value, define
from .base import as_array, implements, scalar_if_0d
from .reductions import averaged, axes_of, count, euclidean_norm, largest
from .short_axes import kept_shape


def _centred(x: Value, axis: Shape) -> Value:
    # Measured from the first entry, equal entries deviate by exactly 0 and not by the mean's rounding error.
    x = x - x[tuple(slice(1 if i in axis else None) for i in range(x.ndim))]
    return x - averaged.forward(x, axis, True)


def _centred_expansion(x: Value, axis: Shape) -> Value:
    x = x - largest(x, axis, True)
    return x - averaged(x, axis, True)


centred = define(
    "centred", _centred, lambda g, out, x, axis: g - averaged(g, axis, True), kind="along", expansion=_centred_expansion
)


def _deviations(a: Value, axis: Value, dtype: Value, ddof: float) -> tuple[Value, Shape, float]:
    a = as_array(a)
    a, axes = a.astype(dtype) if dtype else a if a.dtype.kind == "f" else a.astype(float), axes_of(axis, a.ndim)
    return centred(a, axes), axes, max(count(a.shape, axes) - ddof, 0)


@implements(np.var)
def var(a: Value, axis: Value = None, dtype: Value = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
    deviations, axes, freedom = _deviations(a, axis, dtype, ddof)
    return (deviations**2).sum(axes, keepdims=keepdims) / freedom


@implements(np.std)
def std(a: Value, axis: Value = None, dtype: Value = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
    deviations, axes, freedom = _deviations(a, axis, dtype, ddof)
    return euclidean_norm(deviations / math.sqrt(freedom), axes, keepdims)


@implements(np.median)
def median(a: Value, axis: Value = None, *, keepdims: bool = False) -> Value:
    a = as_array(a)
    axes = axes_of(axis, a.ndim)
    n, moved = count(a.shape, axes), np.moveaxis(a, axes, range(-len(axes), 0))
    ranked = np.sort(moved.reshape(*moved.shape[: a.ndim - len(axes)], n))
    middle = ranked[..., (n - 1) // 2 : n // 2 + 1].mean(-1)
    middle = np.where(np.isnan(ranked[..., -1]), ranked[..., -1], middle)
    return middle.reshape(kept_shape(a.shape, axes)) if keepdims else scalar_if_0d(middle)


@implements(np.average)
def average(
    a: Value, axis: Value = None, weights: Value = None, returned: bool = False, *, keepdims: bool = False
) -> Value:
    a = as_array(a)
    weights = np.ones(a.shape, np.result_type(a.dtype, 1.0)) if weights is None else as_array(weights)
    if weights.shape != a.shape:
        axes = () if axis is None else np.atleast_1d(axis) % a.ndim
        if weights.shape != tuple(a.shape[i] for i in axes):
            raise ValueError(f"weights of shape {weights.shape} do not fit shape {a.shape} along axis={axis}")
        weights = weights.transpose(np.argsort(axes)).reshape([n if i in axes else 1 for i, n in enumerate(a.shape)])
    total = np.broadcast_to(weights, a.shape).sum(axis, keepdims=keepdims)
    mean = (a * weights).sum(axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


@implements(np.cov)
def cov(
    m: Value,
    y: Value = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Value = None,
    aweights: Value = None,
) -> Value:
    def variables(x: Value) -> Value:
        return np.atleast_2d(x) if rowvar or np.ndim(x) < 2 else as_array(x).T

    x = variables(m) if y is None else np.concatenate([variables(m), variables(y)])
    ones = np.ones(x.shape[1])
    reliability = ones if aweights is None else as_array(aweights)
    weights = reliability * (ones if fweights is None else as_array(fweights))
    freedom = weights.sum() - (int(not bias) if ddof is None else ddof) * (weights @ reliability) / weights.sum()
    centred = x - (x @ weights)[:, None] / weights.sum()
    return ((centred * weights) @ centred.T / freedom).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Value, y: Value = None, rowvar: bool = True) -> Value:
    covariance = np.atleast_2d(cov(x, y, rowvar))
    deviations = np.sqrt(np.diagonal(covariance))
    return (covariance / deviations[:, None] / deviations[None, :]).squeeze()


NUMPY[np.ptp] = lambda a, axis=None, *, keepdims=False: a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)
NUMPY[np.nansum] = lambda a, *args, **keywords: np.sum(a, *args, **keywords, where=~np.isnan(a))
NUMPY[np.nanmean] = lambda a, *args, **keywords: np.mean(a, *args, **keywords, where=~np.isnan(a))
