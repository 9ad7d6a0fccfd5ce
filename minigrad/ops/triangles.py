"""Solving with a triangular matrix, inverting one, and multiplying by one. NumPy would treat it like any other."""

import numpy as np

from ..core.op import Array, Value

_SMALLEST = 32  # Up to this size there is nothing to gain.
_BANDS = 4


def _is_lower(a: Array) -> bool:
    if a.ndim != 2 or a.shape[0] != a.shape[1] or len(a) <= _SMALLEST or a.dtype.char not in "fd" or a[0, -1]:
        return False
    last = len(a) - 1 - (a != 0)[:, ::-1].argmax(1)  # The last entry of each row that is not 0.
    return bool((last <= np.arange(len(a))).all())


@np.errstate(all="ignore")
def solve_quickly(a: Value, b: Value) -> Value:
    """`np.linalg.solve(a, b)`, for a `b` that is a matrix."""
    if a.ndim == b.ndim == 2 and len(a) == len(b) and a.dtype == b.dtype and len(a) + b.shape[1] > 3 * _SMALLEST:
        is_lower = _is_lower(a)
        if is_lower or _is_lower(a.T):
            x = np.array(b, order="C")
            _substitute(a, x, is_lower)
            if np.isfinite(x).all():
                return x
    return np.linalg.solve(a, b)


def _substitute(a: Array, x: Array, is_lower: bool) -> None:
    """Solve in place, half by half, so that nearly all the work is matrix products."""
    if len(a) <= 1.5 * _SMALLEST:
        x[...] = np.linalg.solve(a, x) if x.shape[1] <= len(a) else np.linalg.inv(a) @ x
        return
    first, second = slice(len(a) // 2), slice(len(a) // 2, None)
    if not is_lower:
        first, second = second, first
    _substitute(a[first, first], x[first], is_lower)
    x[second] -= a[second, first] @ x[first]
    _substitute(a[second, second], x[second], is_lower)


@np.errstate(all="ignore")
def invert_quickly(a: Value) -> Value:
    if not _is_lower(a):
        return np.linalg.inv(a)
    inverse = np.zeros(a.shape, a.dtype)
    _invert(a, inverse)
    return inverse if np.isfinite(inverse).all() else np.linalg.inv(a)


def _invert(lower: Array, out: Array) -> None:
    if len(lower) <= _SMALLEST:
        out[...] = np.linalg.inv(lower.T).T  # An upper triangle needs no pivoting.
        return
    first, second = slice(len(lower) // 2), slice(len(lower) // 2, None)
    _invert(lower[first, first], out[first, first])
    _invert(lower[second, second], out[second, second])
    out[second, first] = -out[second, second] @ (lower[second, first] @ out[first, first])


def triangle_times(triangle: Value, b: Value, is_lower: bool, lower_only: bool = False) -> Value:
    """`triangle @ b` for a square `b`, a band of rows at a time, without the zeros.

    With `lower_only`, the entries of the result above the diagonal may come out as 0.
    """
    if type(triangle) is not np.ndarray or type(b) is not np.ndarray or b.ndim != 2 or len(b) < _BANDS * _SMALLEST:
        return triangle @ b
    out, step = np.zeros(b.shape, np.result_type(triangle, b)), -(-len(b) // _BANDS)
    for start in range(0, len(b), step):
        rows = slice(start, start + step)
        inner = slice(rows.stop) if is_lower else slice(start, None)
        columns = slice(rows.stop if lower_only else None)
        np.matmul(triangle[rows, inner], b[inner, columns], out[rows, columns])
    return out
