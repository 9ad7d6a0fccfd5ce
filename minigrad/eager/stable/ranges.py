"""How large or small a number may get before its arithmetic is in trouble, and a quick look at whether it has."""

import math
from typing import NamedTuple

import numpy as np

from ...core.op import Value


class Range(NamedTuple):
    """For one floating-point type. The figures are those of float64."""

    low: float  # 1e-103: a third of the way to underflow, so that a quotient's gradient, x / y**2, is still right.
    high: float  # 1e103
    large: float  # 1e16: a smaller factor cannot make an underflow matter.
    cancelled: float  # 1e-4: a difference from 1 that is smaller has lost a quarter of its digits.
    largest: float


def _range(dtype: type[np.floating]) -> Range:
    info = np.finfo(dtype)
    high, eps = 2.0 ** (info.maxexp // 3), float(info.eps)
    return Range(1 / high, high, 1 / eps, eps**0.25, float(info.max))


RANGES = {np.dtype(dtype): _range(dtype) for dtype in (np.float32, np.float64)}


def is_within(value: Value, low: float, high: float, or_zero: bool = False) -> bool:
    """Whether each entry is between `low` and `high` in size. A NaN is no concern of this."""
    if not value.ndim:
        size = math.fabs(value)
        return not (size < low or size > high) or or_zero and size == 0
    if not value.size:
        return True
    if value.flags.c_contiguous:  # argmin has a tenth of the overhead of min.
        least = value.item(value.argmin())
        if least >= low and high == math.inf:
            return True
        most = value.item(value.argmax())
    else:
        least, most = value.min(), value.max()
    if most > high or least < -high:
        return False
    if least >= low or most <= -low or low == 0 and least <= most:
        return True
    return not is_outside(value, low, high, or_zero).any()


def is_outside(value: Value, low: float, high: float, or_zero: bool = False) -> Value:
    size = abs(value)
    is_small = (size < low) & (size != 0) if or_zero else size < low
    return is_small | (size > high)
