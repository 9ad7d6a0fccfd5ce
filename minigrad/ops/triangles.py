"""Solving with a triangular matrix, which NumPy would factorise like any other."""

import numpy as np

from ..core.op import Array, Value

_SMALLEST = 24  # Up to this size there is nothing to gain.


def solve_quickly(a: Value, b: Value) -> Value:
    """`np.linalg.solve(a, b)`, for a `b` that is a matrix."""
    is_one_system = a.ndim == b.ndim == 2 and a.shape[0] == a.shape[1] == b.shape[0]
    if is_one_system and len(a) > 2 * _SMALLEST and a.dtype == b.dtype and a.dtype.char in "fd":
        for is_lower, lower in ((True, a), (False, a.T)):
            if _is_lower(lower):
                x = np.array(b, order="C")
                _substitute(a, x, is_lower)
                return x
    return np.linalg.solve(a, b)


def _is_lower(a: Array) -> bool:
    half = len(a) // 2
    if len(a) <= 4 * _SMALLEST:
        return not a[0, -1] and not np.triu(a, 1).any()
    return not a[0, -1] and not a[:half, half:].any() and _is_lower(a[:half, :half]) and _is_lower(a[half:, half:])


def _substitute(a: Array, x: Array, is_lower: bool) -> None:
    """Solve in place, half by half, so that nearly all the work is matrix products."""
    if len(a) <= _SMALLEST:
        x[...] = np.linalg.solve(a, x) if x.shape[1] <= len(a) else np.linalg.inv(a) @ x
        return
    first, second = slice(len(a) // 2), slice(len(a) // 2, None)
    if not is_lower:
        first, second = second, first
    _substitute(a[first, first], x[first], is_lower)
    x[second] -= a[second, first] @ x[first]
    _substitute(a[second, second], x[second], is_lower)
