"""Memory for large results. From the system it comes a page at a time, which takes longer than the arithmetic."""

import sys
import threading
from typing import Any

import numpy as np

from ..core.op import Value

_KEPT_BYTES = 160 << 20

# Once glibc has seen a block this large freed, it stops handing temporaries back to the system, from which they return
# a page at a time. No page of this one is touched.
np.empty(31 << 20, np.uint8)

_lock = threading.Lock()
_buffers: list[Any] = []


def _users(i: int) -> int:
    return sys.getrefcount(_buffers[i]) - 2  # The list's reference, and this call's.


def recycled(shape: tuple[int, ...], dtype: Any) -> Value:
    """`np.empty`, from an array that nothing uses any more if there is one."""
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
