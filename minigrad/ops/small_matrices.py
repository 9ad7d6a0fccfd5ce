"""Linear algebra on a few rows, written out in simpler ops. Compiled loops then need no call to LAPACK.

These are expansions. Where LAPACK might raise, they give NaN, which sends the call back to eager mode.
"""

import math
from typing import NamedTuple

import numpy as np

from ..core.op import Value
from .discrete import greater
from .elementary import log, sqrt
from .indexing import gather
from .joining import stacked
from .reductions import largest
from .selection import absolute, choose

_LARGEST = 6


def _is_small(a: Value) -> bool:
    return a.shape[-1] <= _LARGEST and math.prod(a.shape[:-2]) <= 4096


def _rows(a: Value) -> list[Value]:
    return [gather(a, (..., i, slice(None))) for i in range(a.shape[-2])]


def _entry(row: Value, column: int) -> Value:
    """It keeps an axis if it has to broadcast against a stack of rows."""
    return gather(row, (..., column, None) if len(row.shape) > 1 else (column,))


class _Eliminated(NamedTuple):
    rows: list[Value]  # An upper triangle.
    sides: list[Value]
    pivots: list[Value]
    swaps: list[Value]


def _eliminated(a: Value, sides: list[Value]) -> _Eliminated:
    """Gaussian elimination, with the largest entry of each column as its pivot."""
    rows, sides, pivots, swaps = _rows(a), list(sides), [], []
    negligible = largest(absolute(a), (len(a.shape) - 2,), False) * (1e4 * float(np.finfo(a.dtype).eps))
    for column in range(len(rows)):
        for below in range(column + 1, len(rows)):
            swaps.append(greater(absolute(_entry(rows[below], column)), absolute(_entry(rows[column], column))))
            for table in filter(None, (rows, sides)):
                upper, lower = table[column], table[below]
                table[column], table[below] = choose(swaps[-1], lower, upper), choose(swaps[-1], upper, lower)
        pivot = _entry(rows[column], column)
        pivots.append(choose(greater(absolute(pivot), _entry(negligible, column)), pivot, math.nan))
        for below in range(column + 1, len(rows)):
            factor = _entry(rows[below], column) / pivots[-1]
            for table in filter(None, (rows, sides)):
                table[below] = table[below] - factor * table[column]
    return _Eliminated(rows, sides, pivots, swaps)


def _solved(a: Value, sides: list[Value]) -> Value:
    rows, solution, pivots, _ = _eliminated(a, sides)
    for i in reversed(range(len(rows))):
        for j in range(i + 1, len(rows)):
            solution[i] = solution[i] - _entry(rows[i], j) * solution[j]
        solution[i] = solution[i] / pivots[i]
    return stacked(len(solution[0].shape) - 1, *solution)


def solve_expansion(a: Value, b: Value) -> Value:
    return _solved(a, _rows(b)) if _is_small(a) and a.shape[:-2] == b.shape[:-2] else None


def inverse_expansion(a: Value) -> Value:
    return _solved(a, [a.constant(row) for row in np.eye(a.shape[-1], dtype=a.dtype)]) if _is_small(a) else None


def log_size_expansion(a: Value) -> Value:
    if not _is_small(a):
        return None
    first, *others = [log(absolute(pivot)) for pivot in _eliminated(a, []).pivots]
    return sum(others, first)


def sign_expansion(a: Value) -> Value:
    if not _is_small(a):
        return None
    _, _, pivots, swaps = _eliminated(a, [])
    sign = math.prod(pivot / absolute(pivot) for pivot in pivots)
    for is_swapped in swaps:
        sign = choose(is_swapped, -sign, sign)
    return sign


def cholesky_expansion(a: Value) -> Value:
    if not _is_small(a):
        return None
    size = a.shape[-1]
    columns: list[Value] = []
    for j in range(size):
        given = column = gather(a, (..., j))
        for earlier in columns:
            column = column - _entry(earlier, j) * earlier
        is_positive = greater(_entry(column, j), _entry(given, j) * (1e4 * float(np.finfo(a.dtype).eps)))
        root = sqrt(choose(is_positive, _entry(column, j), math.nan))
        columns.append(choose(a.constant(np.arange(size) >= j), column / root, 0.0))
    return stacked(len(a.shape) - 1, *columns)
