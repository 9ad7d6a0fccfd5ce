"""Large jobs in cache-sized blocks, on all cores. NumPy lets go of the interpreter while it computes."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

import numpy as np

from ..core.op import Function, Op, Shape, Value

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
LARGE = 1 << 18  # Entries from which an elementwise op is worth splitting.
SHORT_DOT = 8192  # For a longer dot product BLAS starts its threads, which then spin on the cores that ours need.
_BLOCK = 1 << 15
_KEPT_BYTES = 160 << 20

# Once glibc has seen a block this large freed, it stops handing temporaries back to the system, from which they return
# a page at a time. No page of this one is touched.
np.empty(31 << 20, np.uint8)


@cache
def _pool(process: int) -> Any:
    """Threads do not survive a fork, so each process has its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(CORES - 1, 1), "minigrad")


@cache
def _blas(with_scipy: bool) -> Any:
    """SciPy brings a BLAS of its own, so the libraries are looked for again once it is loaded."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_lock = threading.Lock()
_holders: list[Any] = []


def threads() -> int:
    """As many as BLAS may use, which is what `OMP_NUM_THREADS` and threadpoolctl set."""
    with _lock:
        if _holders:
            allowed = _holders[0].get_original_num_threads()["blas"]
        else:
            allowed = min([blas.num_threads for blas in _blas(False).lib_controllers], default=None)
    return min(CORES, allowed or int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or CORES))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's own threads would compete with ours. Its setting is global, so the last one out restores it."""
    with _lock:
        _holders.append(_holders[0] if _holders else _blas("scipy.linalg" in sys.modules).limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()


_buffers: list[Any] = []


def _users(i: int) -> int:
    return sys.getrefcount(_buffers[i]) - 2  # The list's reference, and this call's.


def recycled(shape: tuple[int, ...], dtype: Any) -> Value:
    """`np.empty`, from an array that nothing uses any more if there is one.

    New memory comes from the system a page at a time, which takes longer than the arithmetic that fills it.
    """
    with _lock:
        for i in reversed(range(len(_buffers))):  # The latest is the likeliest to be in the cache.
            if _buffers[i].shape == shape and _buffers[i].dtype == dtype and not _users(i):
                _buffers.append(_buffers.pop(i))
                _buffers[-1].flags.writeable = True
                return _buffers[-1]
        _buffers.append(array := np.empty(shape, dtype))
        while sum(buffer.nbytes for buffer in _buffers) > _KEPT_BYTES:
            del _buffers[0]
        return array


def for_each(task: Callable[[int], object], count: int) -> None:
    """Run `task(0)` to `task(count - 1)`, each on whichever thread is free, this one included."""
    remaining, helping = iter(range(count)), min(threads(), count) - 1 if count > 1 else 0

    def work() -> None:
        for i in remaining:
            task(i)

    helpers = [_pool(os.getpid()).submit(copy_context().run, work) for _ in range(helping)]
    try:
        work()
    finally:
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error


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
    shape = np.broadcast_shapes(*[getattr(arg, "shape", ()) for arg in args])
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
    step = block_rows(shape, (8 if direct else 2) * _BLOCK)

    def fill(i: int) -> None:
        rows = slice(i * step, (i + 1) * step)
        if direct:
            function(*part(rows), out=out[rows])
        else:
            out[rows] = function(*part(rows))

    for_each(fill, -(-shape[0] // step))
    return out
