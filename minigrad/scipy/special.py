"""`scipy.special`. Its ufuncs hand a tensor over by themselves, so only its other functions are here."""

import math
import operator
from typing import Any

import numpy as np
from scipy import special

from ..core.op import Value
from ..eager import functions
from ..ops import gamma as _gamma
from ..ops.base import as_array, as_real, refuse
from ..ops.copies import detach
from ..ops.special import SCIPY
from .twins import the_rest_of, twin_in

_twin = twin_in(special)
__all__ = special.__all__


def __getattr__(name: str) -> Any:
    found = the_rest_of(special)(name)
    if isinstance(found, np.ufunc) and found.__name__ in SCIPY:
        found = globals()[name] = functions.taking_lists(found, __name__, name)
    return found


@_twin
def logsumexp(
    a: Value, axis: Value = None, b: Value = None, keepdims: Value = False, return_sign: bool = False
) -> Value:
    a = as_real(a)
    if b is None:
        out = functions.logsumexp(a, axis, keepdims)
        return (out, np.where(np.isnan(out), np.nan, out > -math.inf)[()]) if return_sign else out
    a, b = np.broadcast_arrays(a, as_array(b))
    top = np.max(np.where(b != 0, detach(a), -math.inf), axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    # A term with no weight is still the slope for that weight, unless it overflows.
    is_lost = (b == 0) & ~(detach(a) - top < np.log(np.finfo(a.dtype).max))
    total = np.sum(b * np.exp(np.where(is_lost, -math.inf, a - top)), axis, keepdims=keepdims)
    out = np.log(abs(total) if return_sign else total) + top.reshape(total.shape)
    return (out, np.sign(total)) if return_sign else out


@_twin
def softmax(x: Value, axis: Value = None) -> Value:
    return functions.softmax(x, axis)


@_twin
def log_softmax(x: Value, axis: Value = None) -> Value:
    return functions.log_softmax(x, axis)


@_twin
def polygamma(n: Value, x: Value) -> Value:
    return _gamma.polygamma(as_real(x), np.asarray(n) if np.ndim(n) else operator.index(n))


@_twin
def multigammaln(a: Value, d: int) -> Value:
    d = operator.index(d)
    terms = _gamma.gammaln(as_real(a)[..., None] - np.arange(d) / 2).sum(-1)
    return np.where(as_real(a) > (d - 1) / 2, terms + d * (d - 1) / 4 * math.log(math.pi), np.nan)[()]


@_twin
def factorial(n: Value, exact: bool = False) -> Value:
    if exact:
        raise refuse("exact", exact)
    return np.where(as_array(n) < 0, 0, _gamma.gamma(as_real(n) + 1))[()]


@_twin
def comb(N: Value, k: Value) -> Value:
    N, k = as_real(N), as_real(k)
    return np.where((k >= 0) & (k <= N), _gamma.binom(N, k), 0)[()]
