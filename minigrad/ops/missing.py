"""The reductions that skip NaNs. A skipped entry gets no gradient."""

import math

import numpy as np

from ..core.op import NUMPY, Function, Value
from .base import as_array, scalar_if_0d


def _filled(a: Value, filling: float) -> Value:
    a = as_array(a)
    return np.where(np.isnan(a), filling, a) if a.dtype.kind == "f" else a


def _with_filling(function: Function, filling: float) -> Function:
    return lambda a, *args, **keywords: function(_filled(a, filling), *args, **keywords)


def _with_mask(function: Function) -> Function:
    def reduce(a: Value, *args: Value, where: Value = True, **keywords: Value) -> Value:
        return function(_filled(a, 0), *args, **keywords, where=np.logical_and(~np.isnan(a), where))

    return reduce


def _extreme(function: Function, filling: float) -> Function:
    def reduce(a: Value, axis: Value = None, *, keepdims: Value = False, **keywords: Value) -> Value:
        best = function(_filled(a, filling), axis, keepdims=keepdims, **keywords)
        if "initial" in keywords or best.dtype.kind != "f":
            return best
        return scalar_if_0d(np.where(np.all(np.isnan(a), axis, keepdims=keepdims), math.nan, best))

    return reduce


NUMPY[np.nansum], NUMPY[np.nancumsum] = _with_filling(np.sum, 0), _with_filling(np.cumsum, 0)
NUMPY[np.nanprod], NUMPY[np.nancumprod] = _with_filling(np.prod, 1), _with_filling(np.cumprod, 1)
NUMPY[np.nanmean], NUMPY[np.nanvar], NUMPY[np.nanstd] = _with_mask(np.mean), _with_mask(np.var), _with_mask(np.std)
NUMPY[np.nanmax], NUMPY[np.nanmin] = _extreme(np.max, -math.inf), _extreme(np.min, math.inf)
