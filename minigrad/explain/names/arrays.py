"""Plain arrays by their values: which need no name, which letters suit the others, and which are forms of another."""

import numpy as np

from ...core.node import Node, record
from ...core.op import Array, Value
from ...ops.arithmetic import subtract
from ...ops.indexing import gather, overwrite
from ...ops.products import matmul, sparse_matmul
from ...ops.shapes import permuted, reshaped


def is_obvious(value: Value) -> bool:
    """Whether an array needs no name: all its entries are the same, or it is an identity or a count from 0."""
    if not isinstance(value, np.ndarray | np.generic):
        return False
    x = np.asarray(value)
    if not x.size or np.all(x == x.flat[0]):
        return True
    if x.dtype.kind in "iu" and x.size in x.shape:
        return np.array_equal(x.ravel(), np.arange(x.size))
    return x.ndim == 2 and x.size == len(x) ** 2 and np.count_nonzero(x) == len(x) and bool(np.all(x.diagonal() == 1))


def _is_one_hot(x: Value) -> bool:
    if type(x) is not np.ndarray or x.ndim != 2 or 1 in x.shape:
        return False
    return bool(np.all(np.count_nonzero(x, axis=1) == 1) and np.all(x.sum(1) == 1))


def letters_for(value: Value, user: Node | None = None) -> str:
    if _is_one_hot(value):
        return "ye"
    if value.dtype == np.bool_:
        return "mk" if value.ndim > 1 else "kc"
    if value.dtype.kind in "iu" and user and user.op in (gather, overwrite):
        return "ijk"
    return "xc" if user and user.op in (matmul, sparse_matmul) else "cy"


def description_of(value: Value) -> str:
    if not value.shape:
        return "the number"
    if _is_one_hot(value):
        return "the one-hot form of the labels"
    return f"the {'mask' if value.dtype == np.bool_ else 'constant'} of shape {value.shape}"


def fingerprint(value: Value) -> object:
    """Equal for equal arrays, dense or sparse."""
    if not isinstance(value, np.ndarray | np.generic):
        return value.shape, value.nnz, value.sum()
    return value.shape, hash(np.asarray(value, float).tobytes())


def are_equal(x: Array, y: Array) -> bool:
    """Most arrays differ in their first few entries."""
    if x.shape != y.shape or not np.array_equal(x.flat[:8], y.flat[:8], equal_nan=True):
        return False
    return np.array_equal(x, y, equal_nan=True)


def form_of(source: Node, value: Array) -> Node | None:
    """The graph that makes `value` of `source`, if it is that, or 1 minus that, in some arrangement."""
    if source.value.size != value.size or value.dtype.kind not in ("f", source.value.dtype.kind):
        return None
    forms = [source] if source.shape == value.shape else []
    if source.shape[::-1] == value.shape and value.ndim == 2:
        forms.append(record(permuted, (source, (1, 0))))
    for form in forms or [record(reshaped, (source, value.shape))]:
        if are_equal(form.value, value):
            return form
        is_complement = value.dtype != np.bool_ and 1.0 - form.value.flat[0] == value.flat[0]
        if is_complement and are_equal(1.0 - form.value, value):
            return record(subtract, (1, form))
    return None
