"""What the families of ops share: reading data, and registering compositions."""

from collections.abc import Callable
from datetime import date, timedelta

import numpy as np

from ..core.op import NUMPY, Function, Handle, Shape, Value


def implements[F: Function](*functions: object) -> Callable[[F], F]:
    """Register a composition of ops as the tensor form of some NumPy functions."""

    def register(composition: F) -> F:
        NUMPY.update(dict.fromkeys(functions, composition))
        return composition

    return register


def in_c(name: str) -> Function:
    """An op's scalar code, if it is this function of C's mathematics library."""
    return lambda x, *others: x.function(name, *others)


def is_recorded(operand: Value) -> bool:
    """Whether a rule is running on tensors. On plain arrays it may take a quicker way to the same number."""
    return isinstance(operand, Handle)


def holds_tensor(data: object) -> bool:
    if isinstance(data, list | tuple):
        return any(holds_tensor(item) for item in data if not isinstance(item, float | int))
    return isinstance(data, Handle)


def as_array(data: Value) -> Value:
    """A tensor as it is, and anything else as an array of real numbers."""
    if isinstance(data, Handle):
        return data
    if type(data) is not np.ndarray:
        if holds_tensor(data):
            return NUMPY[np.stack](data)
        if hasattr(data, "toarray"):
            raise TypeError("a sparse matrix only works in a product, mg.matmul(X, w); or use X.toarray()")
        if hasattr(data, "filled") and np.ma.is_masked(data):
            raise TypeError("a masked array would lose its mask; pass a.filled(value) or a.compressed()")
        if isinstance(getattr(data, "dtypes", None), list) and any(dtype.is_temporal() for dtype in data.dtypes):
            raise TypeError(_NO_DATES)  # polars would turn them into counts of days or microseconds.
        try:
            data = np.asarray(data)
        except ValueError as error:
            raise ValueError("the data is ragged: give every row the same length") from error
    if data.dtype.kind in "fiub":
        return data
    if data.dtype.kind == "c":
        raise TypeError(NO_COMPLEX)
    for item in data.flat:
        _check_number(item)
    return data.astype(float)


def as_real(data: Value) -> Value:
    """`as_array`, with integers as float64."""
    data = as_array(data)
    return data if data.dtype.kind == "f" else data.astype(float)


def cast_for(ufunc: np.ufunc, inputs: tuple[Value, ...], dtype: Value = None) -> list[Value]:
    """The inputs in the types that NumPy computes in, for a result of this dtype if one is asked for."""
    given = [type(x) if type(x) in (int, float) else as_array(x).dtype for x in inputs]
    signature = (*[None] * ufunc.nin, *[None if dtype is None else np.dtype(dtype)] * ufunc.nout)
    chosen = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=signature)
    return [as_array(x).astype(wanted) for x, wanted in zip(inputs, chosen)]


_NO_DATES = (
    "expected numbers but found a date or duration; choose a unit first, as in np.asarray(durations) / "
    "np.timedelta64(1, 'D'). For dates, subtract a starting date before that"
)
NO_COMPLEX = "complex numbers are not supported; keep the real and imaginary parts in two tensors"


def _check_number(item: object) -> None:
    if isinstance(item, np.datetime64 | np.timedelta64 | date | timedelta):
        raise TypeError(_NO_DATES)
    if isinstance(item, str | bytes) or not hasattr(item, "__float__"):
        shown = item.item() if isinstance(item, np.generic) else item
        raise TypeError(f"expected numbers but found {shown!r}; convert or fill it in first")


def scalar_if_0d(x: Value) -> Value:
    """Most of NumPy's functions give one number as a scalar, which cannot be written to, and not as an array."""
    return x if x.ndim else x[()]


def shape_of(value: Value) -> Shape:
    return getattr(value, "shape", ())


def refuse(keyword: str, value: object) -> TypeError:
    return TypeError(f"{keyword}={value!r} is not supported on tensors; leave it out, or use t.numpy()")
