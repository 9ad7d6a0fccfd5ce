"""Which steps native code can compute. The others run in NumPy in between."""

import math

import numpy as np

from ...graph.expression import COPY, SCATTER_ALL, Step
from ...ops.arithmetic import add, multiply, subtract
from ...ops.base import shape_of
from ...ops.copies import astype
from ...ops.discrete import LOGIC
from ...ops.indexing import ARRAY, gather, overwrite, scatter
from ...ops.joining import joined, stacked
from ...ops.linalg import inv, lower_root, solved
from ...ops.products import matmul
from ...ops.selection import absolute, choose, gate, maximum, minimum
from ...ops.shapes import reshaped
from ..rows import ROWS, Block
from . import triangles
from .loops import REDUCTIONS

_DTYPES = "fd?bBhHiIlq"
_ON_INTEGERS = (add, subtract, multiply, choose, gate, maximum, minimum, absolute, astype)
_BLAS_FROM = 1 << 21  # Multiplications in one product, from which BLAS and its threads are the quicker.


def _is_native_entrywise(step: Step) -> bool:
    op, dtype = step.op, step.dtype
    if op in LOGIC:
        return all(type(x) is Step and x.dtype == np.bool_ for x in step.args)
    if any(type(x) is int and abs(x) >= 1 << 63 for x in step.args):
        return False
    if dtype.kind == "f":
        return True
    if dtype.kind == "b":
        return not op.rules or op in (choose, gate, astype)
    return dtype == np.int64 and op in _ON_INTEGERS and all(x.dtype.kind != "f" for x in step.operands)


def _takes_rows(key: object, arrays: tuple[Step, ...]) -> bool:
    return key == (ARRAY,) and len(arrays[0].shape) <= 1 and arrays[0].dtype.kind in "iu"


def is_native(step: Step, in_job: bool = False) -> bool:
    op, values = step.op, [step, *step.operands]
    if not all(x.size and x.dtype.isnative and x.dtype.char in _DTYPES for x in values):
        return False
    if step.is_view or op in (ROWS, COPY):
        return True
    if op is reshaped:
        return all(type(n) is not Block for x in values for n in x.shape[1:])
    if op.scalar is not None:
        return _is_native_entrywise(step)
    if op is gather:
        return _takes_rows(step.args[1], step.args[2:])
    if step.dtype.kind != "f":
        return False
    if op is scatter:
        return _takes_rows(step.args[2], step.args[3:])
    if op is overwrite:
        has_spare_axes = any(len(x.shape) > len(step.shape) for x in values)
        key, arrays = step.args[2], step.args[3:]
        if arrays:
            return _takes_rows(key, arrays) and not arrays[0].shape and len(shape_of(step.args[1])) < len(step.shape)
        return bool not in map(type, key) and not has_spare_axes
    if any(x.dtype != step.dtype for x in values):
        return False
    if op in (lower_root, inv, solved):
        is_triangle = op is lower_root or triangles.is_lower(step.args[0]) is not None
        return is_triangle and all(len(x.shape) == 2 for x in values) and max(step.shape) <= triangles.LARGEST
    if op is matmul:
        x, y = step.args
        columns = y.shape[-1] if len(y.shape) > 1 else 4  # A product with a vector is bound by memory.
        rows = math.prod(x.shape[-2:]) if len(y.shape) > 2 else x.size
        return in_job or rows * columns < _BLAS_FROM
    return op in (*REDUCTIONS, SCATTER_ALL, joined, stacked)
