"""Ops that choose between values. The gradient goes to the choice, and ties share it equally."""

import math

import numpy as np

from ..core.op import NUMPY, Op, Value, define, ufunc
from .base import as_array, cast_for, implements, scalar_if_0d


def _gate(g: Value, mask: Value) -> Value:
    if type(g) is np.ndarray and g.size > 512 and g.dtype.kind == "f" and getattr(mask, "dtype", 0) == np.bool_:
        # Multiplying the bits by 0 or 1 is as exact as np.where, and does not stall on a random mask.
        return (g.view(f"i{g.itemsize}") * mask).view(g.dtype)
    return np.where(mask, g, 0)


# `g` where `mask` holds and 0 elsewhere. Unlike g * mask, it also turns an infinity or a NaN into 0.
gate: Op = define(
    "gate", _gate, lambda g, out, x, mask: gate(g, mask), kind="elementwise", scalar=lambda g, mask: mask.select(g, 0)
)
choose = define(
    "where",
    np.where,
    None,
    lambda g, out, condition, x, y: gate(g, condition),
    lambda g, out, condition, x, y: gate(g, np.logical_not(condition)),
    kind="elementwise",
    scalar=lambda condition, x, y: condition.select(x, y),
)


def _share(g: Value, out: Value, mine: Value, other: Value) -> Value:
    return gate(np.where(mine == other, 0.5 * g, g), mine == out)


_SHARED = (lambda g, out, x, y: _share(g, out, x, y), lambda g, out, x, y: _share(g, out, y, x))
maximum = ufunc(np.maximum, *_SHARED, scalar=lambda x, y: ((x > y) | (x != x)).select(x, y))
minimum = ufunc(np.minimum, *_SHARED, scalar=lambda x, y: ((x < y) | (x != x)).select(x, y))
# The maximum that pooling takes. At a tie the first gets all of the gradient.
first_largest = define(
    "first_largest",
    np.maximum,
    lambda g, out, x, y: gate(g, x >= y),
    lambda g, out, x, y: gate(g, x < y),
    kind="elementwise",
    expansion=maximum,
    symbol="max",
)
fmax, fmin = ufunc(np.fmax, *_SHARED), ufunc(np.fmin, *_SHARED)

absolute = NUMPY[np.fabs] = ufunc(np.absolute, lambda g, out, x: g * np.sign(x), scalar=abs, symbol="abs")
relu = define(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda g, out, x: gate(g, x > 0),
    kind="elementwise",
    expansion=lambda x: maximum(x, 0),
)
clamp = define(
    "clip",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    lambda g, out, x, low, high: gate(g, (low < x) & (x < high)),
    lambda g, out, x, low, high: gate(g, (x < low) & (low < high)),
    lambda g, out, x, low, high: gate(g, (high < x) | (high < low)),
    kind="elementwise",
    expansion=lambda x, low, high: minimum(maximum(x, low), high),
)


@implements(np.copysign)
def copysign(x: Value, y: Value) -> Value:
    size = np.abs(cast_for(np.copysign, (x, y))[0])
    return scalar_if_0d(np.where(np.signbit(y), -size, size))


@implements(np.where)
def where(condition: Value, x: Value = None, y: Value = None) -> Value:
    if x is None and y is None:
        return np.nonzero(condition)
    condition = as_array(condition)
    x, y = (side if isinstance(side, int | float) else as_array(side) for side in (x, y))
    return choose(condition if condition.dtype == np.bool_ else condition != 0, x, y)


@implements(np.select)
def select(condlist: Value, choicelist: Value, default: Value = 0) -> Value:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select takes as many conditions as choices, not {len(condlist)} and {len(choicelist)}")
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        if as_array(condition).dtype != np.bool_:
            raise TypeError(f"each condition of select must be boolean, not {as_array(condition).dtype}")
        result = where(condition, choice, result)
    return result.copy()


@implements(np.clip)
def clip(a: Value, a_min: Value = None, a_max: Value = None, *, min: Value = None, max: Value = None) -> Value:
    a = as_array(a)
    lowest, highest = (-math.inf, math.inf) if a.dtype.kind == "f" else (a, a)
    low = next(bound for bound in (a_min, min, lowest) if bound is not None)
    high = next((bound for bound in (a_max, max) if bound is not None), None)
    return clamp(a, low, high if high is not None else np.maximum(a, low) if highest is a else highest)


def nan_to_num(
    x: Value, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Value:
    largest = float(np.finfo(np.result_type(x.dtype, 1.0)).max)
    x = np.where(x == math.inf, largest if posinf is None else posinf, x)
    x = np.where(x == -math.inf, -largest if neginf is None else neginf, x)
    return np.where(np.isnan(x), nan, x)
