"""Looking for infinities and NaNs, quickly."""

import math
from collections.abc import Iterable

import numpy as np

from ..core.op import Value
from ..ops.parallel import LARGE, SHORT_DOT


def is_finite(value: Value) -> bool:
    if not value.ndim:
        return math.isfinite(value)
    if value.size <= 4:
        return all(map(math.isfinite, value.ravel().tolist()))
    if not any(value.strides):
        return math.isfinite(value.flat[0])
    # A sum is the quickest look at every entry. It can overflow, so a no is checked.
    if value.size <= SHORT_DOT or value.size < LARGE and value.flags.c_contiguous:
        total = np.vdot(value, value)
    else:
        total = np.einsum(value, list(range(value.ndim)), [])
    return math.isfinite(total) or bool(np.isfinite(value).all())


def first_non_finite(value: Value, among: Value = True) -> tuple[int, ...] | None:
    bad = ~np.isfinite(value) & among
    return tuple(map(int, np.unravel_index(np.argmax(bad), bad.shape))) if bad.any() else None


def all_finite(values: Iterable[Value]) -> bool:
    return all(map(is_finite, values))
