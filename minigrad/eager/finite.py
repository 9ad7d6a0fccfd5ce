"""Looking for infinities and NaNs, quickly."""

import math
from collections.abc import Iterable

import numpy as np

from ..core.op import Value
from ..ops.parallel import LARGE, SHORT_DOT


def is_finite(value: Value) -> bool:
    if not value.ndim:
        return math.isfinite(value)
    if value.size >= LARGE or value.size > SHORT_DOT and not value.flags.c_contiguous:
        return bool(np.isfinite(value).all()) if any(value.strides) else math.isfinite(value.flat[0])
    if value.size <= 4:
        return all(map(math.isfinite, value.ravel().tolist()))
    # The sum of squares is the quickest look at every entry. It can overflow, so a no is checked.
    return math.isfinite(np.vdot(value, value)) or bool(np.isfinite(value).all())


def first_non_finite(value: Value, among: Value = True) -> tuple[int, ...] | None:
    bad = ~np.isfinite(value) & among
    return tuple(map(int, np.unravel_index(np.argmax(bad), bad.shape))) if bad.any() else None


def all_finite(values: Iterable[Value]) -> bool:
    return all(map(is_finite, values))
