"""Running tasks on all the cores that we may use. NumPy lets go of the interpreter while it computes."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
_holders: list[tuple[Any, int]] = []  # For each user of `one_blas_thread`: the limit, and the threads before it.


def _allowed() -> int:
    """As many threads as BLAS may use, which is what `OMP_NUM_THREADS` and threadpoolctl set."""
    if _holders:
        return _holders[0][1]
    of_blas = [blas.num_threads for blas in _blas(False).lib_controllers]
    if of_blas:
        return int(min(CORES, *of_blas))
    return min(CORES, int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or CORES))


def threads() -> int:
    with _lock:
        return _allowed()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's own threads would compete with ours. Its setting is global, so the last one out restores it."""
    with _lock:
        allowed = _allowed()
        _holders.append(_holders[0] if _holders else (_blas("scipy.linalg" in sys.modules).limit(limits=1), allowed))
    try:
        yield
    finally:
        with _lock:
            limit, _ = _holders.pop()
            if not _holders:
                limit.restore_original_limits()


def for_each(task: Callable[[int], object], count: int) -> None:
    """Run `task(0)` to `task(count - 1)`, each on whichever thread is free, this one included."""
    remaining = iter(range(count))
    helping = min(threads(), count) - 1 if count > 1 else 0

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
