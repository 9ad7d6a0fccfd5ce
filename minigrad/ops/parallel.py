"""Large jobs in cache-sized blocks, on all cores."""

import math
import timeit
from collections.abc import Iterable
from functools import cache, partial

import numpy as np

from ..core.op import Function, Op, Shape, Value
from .buffers import recycled
from .threads import CORES, for_each, one_blas_thread

LARGE = 1 << 18  # Entries from which an elementwise op is worth splitting.
MEDIUM = 1 << 16  # The same, for an exponential or its like.
_WORTH_THREADS = 400e-6  # Seconds of work, from which they save a fifth.
SHORT_DOT = 8192  # For a longer dot product BLAS starts its threads, which then spin on the cores that ours need.
_BLOCK = 1 << 15
# Threads gain under a fifth on these, unless broadcasting makes their inner loops short.
_BOUND_BY_MEMORY: tuple[Function, ...] = (np.add, np.subtract, np.multiply, np.negative, np.square)


def by_rows(op: Op | None, args: Value) -> bool:
    """Whether each row of an op's result depends on the same row of its arguments alone."""
    return op is not None and (op.kind == "elementwise" or op.kind == "along" and 0 not in args[1])


def tall_product(x: Value, y: Value) -> Value:
    """`x @ y`, where one side of `x` is far longer than every other. BLAS makes poor use of the cores there."""
    long = max(x.shape)
    step = max(4 * _BLOCK * long // x.size, 1)
    count, by_row = -(-long // step), len(x) == long
    out = recycled((long, *y.shape[1:]) if by_row else (count, len(x), *y.shape[1:]), np.result_type(x, y))

    def fill(i: int) -> None:
        rows = slice(i * step, (i + 1) * step)
        # Unlike `@`, `dot` lets other threads run however small its result is.
        np.dot(*((x[rows], y, out[rows]) if by_row else (x[:, rows], y[rows], out[i])))

    with one_blas_thread():
        for_each(fill, count)
    return out if by_row else out.sum(0)


@cache
def _seconds_per_entry(function: np.ufunc, dtype: np.dtype[np.generic]) -> float:
    """Whether NumPy has vector code for a function depends on the processor, and changes its time tenfold."""
    sample = np.linspace(0.1, 0.9, 2048, dtype=dtype)
    return min(timeit.repeat(partial(function, sample), number=1, repeat=3)) / len(sample)


def entrywise(function: np.ufunc, x: Value) -> Value:
    """`function(x)`, on all cores if it takes long enough to be worth waking them."""
    if x.size < MEDIUM or x.dtype.char not in "fd" or not x.flags.c_contiguous:
        return function(x)
    out = recycled(x.shape, x.dtype) if x.size >= LARGE else np.empty_like(x)
    if x.size * _seconds_per_entry(function, x.dtype) < _WORTH_THREADS:
        return function(x, out)
    count = 4 * CORES
    source, target, step = x.reshape(-1), out.reshape(-1), -(-x.size // count)
    for_each(lambda i: function(source[i * step : (i + 1) * step], target[i * step : (i + 1) * step]), count)
    return out


def block_rows(shape: Shape, entries: int = 2 * _BLOCK) -> int:
    return max(entries // math.prod(shape[1:]), 1)


def _has_rows(x: Value, shape: Shape) -> bool:
    return getattr(x, "ndim", 0) == len(shape) and len(x) > 1


def rows_of(x: Value, rows: slice, shape: Shape) -> Value:
    """As much of an operand as goes into these rows of a result of this shape."""
    return x[rows] if _has_rows(x, shape) else x


def goes_by_rows(shape: Shape, operands: Iterable[Value]) -> bool:
    """Whether there are enough rows, and they lie one after the other in memory."""
    by_columns = any(_has_rows(x, shape) and 0 < abs(x.strides[0]) < abs(x.strides[-1]) for x in operands)
    return shape[0] >= 8 and not by_columns


def in_blocks(function: Function, *args: Value) -> Value:
    """`function(*args)` for a function that goes `by_rows`. Its temporary arrays then stay in the cache."""
    shape: Shape = np.broadcast_shapes(*[getattr(arg, "shape", ()) for arg in args])
    if not goes_by_rows(shape, args):
        return function(*args)

    def part(rows: slice) -> list[Value]:
        return [rows_of(arg, rows, shape) for arg in args]

    probe = part(slice(2))
    sample = function(*probe)
    if sample.shape != (2, *shape[1:]) or any(sample is arg for arg in probe):
        return function(*args)
    out = recycled(shape, sample.dtype)
    direct = isinstance(function, np.ufunc)
    if function in _BOUND_BY_MEMORY and all(np.size(arg) in (1, out.size) or arg.shape[-1] > 128 for arg in args):
        return function(*args, out=out)
    step = block_rows(shape, min((8 if direct else 2) * _BLOCK, -(-out.size // (2 * CORES))))

    def fill(i: int) -> None:
        rows = slice(i * step, (i + 1) * step)
        if direct:
            function(*part(rows), out=out[rows])
        else:
            out[rows] = function(*part(rows))

    for_each(fill, -(-shape[0] // step))
    return out
