"""NumPy's ways to make an array. Here one of floats is a tensor, so that computed numbers can be written into it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.op import Value
from ..ops.base import as_array, holds_tensor
from .tensor import Tensor


def _as_tensor_if_real(array: Value) -> Value:
    return Tensor(array) if isinstance(array, np.ndarray) and array.dtype.kind == "f" else array


def _making_tensors(function: Callable[..., Value]) -> Callable[..., Any]:
    def make(*args: Value, **keywords: Value) -> Value:
        return _as_tensor_if_real(function(*args, **keywords))

    make.__name__ = make.__qualname__ = function.__name__
    make.__module__ = "minigrad.numpy"
    make.__doc__ = f"`numpy.{function.__name__}`, as a tensor if it has floats."
    return make


zeros, ones = _making_tensors(np.zeros), _making_tensors(np.ones)
eye, identity = _making_tensors(np.eye), _making_tensors(np.identity)
zeros_like, ones_like = map(_making_tensors, (np.zeros_like, np.ones_like))
# What happened to be in memory might be a NaN, which would look like a fault.
empty, empty_like = zeros, zeros_like


def full(shape: Value, fill_value: Value, dtype: DTypeLike | None = None, order: Any = "C") -> Any:
    """`numpy.full`, as a tensor if it has floats."""
    if not holds_tensor(fill_value):
        return _as_tensor_if_real(np.full(shape, fill_value, dtype, order))
    return array(np.broadcast_to(as_array(fill_value), shape), dtype, order=order)


def full_like(a: Value, fill_value: Value, dtype: DTypeLike | None = None, *, shape: Value = None) -> Any:
    """`numpy.full_like`, as a tensor if it has floats."""
    a = as_array(a) if holds_tensor(a) else a if hasattr(a, "dtype") else np.asarray(a)
    return full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


def array(
    object: Value, dtype: DTypeLike | None = None, *, copy: bool | None = True, order: Any = "K", ndmin: int = 0
) -> Any:
    """`numpy.array`, as a tensor if it has floats. It takes nested lists of tensors, and keeps their gradients."""
    if not holds_tensor(object):
        return _as_tensor_if_real(np.array(object, dtype, copy=copy, order=order, ndmin=ndmin))
    result = as_array(object)
    if dtype is not None and np.dtype(dtype) not in (result.dtype, np.dtype("O")):
        result = result.astype(dtype)
    if order not in (None, "K"):
        result = np.copy(result, order)
    elif result is object and copy:
        result = np.copy(result)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def asarray(a: Value, dtype: DTypeLike | None = None, order: Any = None, *, copy: bool | None = None) -> Any:
    """`numpy.asarray`, as a tensor if it has floats. A tensor is returned as it is, and an array is copied."""
    return array(a, dtype, copy=copy, order=order)


class _Joiner:
    """`np.r_` or `np.c_`. NumPy lays out the positions of the entries, and then they are fetched."""

    def __init__(self, original: Value) -> None:
        self.original = original

    def __getitem__(self, key: Value) -> Any:
        if not holds_tensor(key):
            return _as_tensor_if_real(self.original[key])
        entries, positions, count = [], [], 0
        for item in key if type(key) is tuple else (key,):
            if not isinstance(item, str):
                part = as_array(np.r_[item] if isinstance(item, slice) else item)
                entries.append(part.reshape(-1))
                item, count = np.arange(count, count + part.size).reshape(part.shape), count + part.size
            positions.append(item)
        return np.concatenate(entries)[np.asarray(self.original[tuple(positions)])]


r_, c_ = _Joiner(np.r_), _Joiner(np.c_)
