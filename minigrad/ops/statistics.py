"""Statistics."""

import math

import numpy as np

from ..core.op import NUMPY, Shape, Value, define
from .base import as_array, as_real, implements
from .discrete import of_values
from .indexing import ARRAY, scatter
from .reductions import as_floats, averaged, axes_of, checked_mask, count, euclidean_norm, largest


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


def _deviations(a: Value, axis: Value, dtype: Value, ddof: float, where: Value) -> tuple[Value, Shape, Value]:
    """Each entry's distance from its mean, the axes, and the degrees of freedom."""
    a = as_real(a) if dtype is None else as_floats(a, dtype)
    axes, ddof = axes_of(axis, a.ndim), float(ddof)
    if where is True:
        return centred(a, axes), axes, max(count(a.shape, axes) - ddof, 0)
    freedom = np.sum(np.broadcast_to(checked_mask(where), a.shape), axes, keepdims=True) - ddof
    deviations = np.where(where, a - np.mean(a, axes, keepdims=True, where=where), 0)
    return deviations, axes, np.where(freedom > 0, freedom, math.nan)


@implements(np.var)
def var(
    a: Value, axis: Value = None, dtype: Value = None, *, ddof: float = 0, keepdims: bool = False, where: Value = True
) -> Value:
    deviations, axes, freedom = _deviations(a, axis, dtype, ddof, where)
    squares = (deviations**2).sum(axes, keepdims=keepdims)
    return squares / freedom if where is True else (squares / freedom.reshape(squares.shape)).astype(squares.dtype)


@implements(np.std)
def std(
    a: Value, axis: Value = None, dtype: Value = None, *, ddof: float = 0, keepdims: bool = False, where: Value = True
) -> Value:
    deviations, axes, freedom = _deviations(a, axis, dtype, ddof, where)
    spread = euclidean_norm(deviations / freedom**0.5, axes, keepdims).astype(deviations.dtype, copy=False)
    return spread if count(deviations.shape, axes) else spread * math.nan


@implements(np.bincount)
def bincount(x: Value, weights: Value = None, minlength: int = 0) -> Value:
    if weights is None:
        return of_values(np.bincount)(x, minlength=minlength)
    x, weights = as_array(x), as_array(weights)
    if x.ndim != 1 or weights.shape != x.shape:
        raise ValueError(f"bincount takes a vector and a weight for each entry, not {x.shape} and {weights.shape}")
    fits = x.dtype.kind in "iu" and x.size and minlength > 0 and x.min() >= 0 and x.max() < minlength
    length = minlength if fits else len(np.bincount(np.asarray(x), minlength=minlength))
    return scatter(weights.astype(np.float64), (length,), (ARRAY,), x.astype(np.intp))


@implements(np.average)
def average(
    a: Value, axis: Value = None, weights: Value = None, returned: bool = False, *, keepdims: Value = False
) -> Value:
    a = as_array(a)
    weights = np.ones(a.shape, np.result_type(a.dtype, 1.0)) if weights is None else as_array(weights)
    a, weights = (x.astype(np.result_type(a.dtype, weights.dtype, 1.0), copy=False) for x in (a, weights))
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
    reliability = ones if aweights is None else as_real(aweights)
    weights = reliability * (ones if fweights is None else as_array(fweights))
    freedom = weights.sum() - (int(bias == 0) if ddof is None else ddof) * (weights @ reliability) / weights.sum()
    centred = x - (x @ weights)[:, None] / weights.sum()
    return ((centred * weights) @ centred.T / freedom).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Value, y: Value = None, rowvar: bool = True) -> Value:
    covariance = np.atleast_2d(cov(x, y, rowvar))
    deviations = np.sqrt(np.diagonal(covariance))
    return (covariance / deviations[:, None] / deviations[None, :]).squeeze()


NUMPY[np.ptp] = lambda a, axis=None, *, keepdims=False: a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)
