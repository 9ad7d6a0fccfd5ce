"""The operators. Rules may ignore broadcasting: the backward walk undoes it."""

import operator

import numpy as np

from .base import NUMPY, Op, Value, as_array, define, implements, ufunc

add = ufunc(np.add, lambda g, out, x, y: g, lambda g, out, x, y: g, forward=operator.add, reads=False)
subtract = ufunc(np.subtract, lambda g, out, x, y: g, lambda g, out, x, y: -g, forward=operator.sub, reads=False)
multiply = ufunc(np.multiply, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x, forward=operator.mul)
divide = ufunc(np.divide, lambda g, out, x, y: g / y, lambda g, out, x, y: -g * out / y, forward=operator.truediv)
negative = ufunc(np.negative, lambda g, out, x: -g, forward=operator.neg)
identity = ufunc(np.positive, lambda g, out, x: g, forward=lambda x: x)
square = ufunc(np.square, lambda g, out, x: 2 * (g * x))
remainder = ufunc(np.remainder, lambda g, out, x, y: g, lambda g, out, x, y: -g * np.floor_divide(x, y))
fmod = ufunc(np.fmod, lambda g, out, x, y: g, lambda g, out, x, y: -g * np.rint((x - out) / y))


def _base_rule(g: Value, out: Value, x: Value, y: Value) -> Value:
    if isinstance(y, int | float):
        return g * (y * (x if y == 2 else x ** (y - 1 if y else 0)))
    # 0 ** 0 has slope 0, which y * x ** (y - 1) would turn into 0 * inf.
    return g * y * x ** (y - 1.0 + ((x == 0) & (y == 0)))


def _exponent_rule(g: Value, out: Value, x: Value, y: Value) -> Value:
    logarithm = np.log(x + 0.0 + (x == 0))
    return g * out * (float(logarithm) if isinstance(x, int | float) else logarithm)


power = ufunc(np.power, _base_rule, _exponent_rule, forward=operator.pow)
power.ufunc = identity.ufunc = None  # The operators know quicker ways: x ** 2 is x * x.

astype: Op = define("astype", lambda x, dtype: x.astype(dtype), lambda g, out, x, dtype: astype(g, x.dtype))
detach = define("detach", lambda x: x, kind="elementwise")

NUMPY[np.reciprocal] = lambda x: 1.0 / x
NUMPY[np.float_power] = lambda x, y: as_array(x).astype(np.float64) ** y
NUMPY[np.divmod] = lambda x, y: (x // y, x % y)
NUMPY[np.imag] = lambda val: np.zeros_like(val)
NUMPY[np.real_if_close] = lambda a, tol=100: a
NUMPY[np.real] = NUMPY[np.conjugate] = lambda val: val
NUMPY[np.copy] = lambda a, order="K": identity(a)


@implements(np.astype)
def cast(x: Value, dtype: Value, copy: bool = True) -> Value:
    x, dtype = as_array(x), np.dtype(dtype)
    if dtype.kind == "c":
        raise TypeError("complex numbers are not supported; keep the real and imaginary parts in two tensors")
    return astype(x if dtype.kind == "f" else detach(x), dtype)
