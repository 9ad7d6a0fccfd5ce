"""The operators. Each is a NumPy function and a rule for each argument: `g` is the gradient of the result `out`.

Rules may ignore broadcasting, which the backward walk undoes. `scalar` is for the compiler.
"""

import operator

import numpy as np

from ..core.op import NUMPY, Op, Value, ufunc

add = ufunc(
    np.add,
    lambda g, out, x, y: g,
    lambda g, out, x, y: g,
    forward=operator.add,
    scalar=operator.add,
    reads=False,
)
subtract = ufunc(
    np.subtract,
    lambda g, out, x, y: g,
    lambda g, out, x, y: -g,
    forward=operator.sub,
    scalar=operator.sub,
    reads=False,
)
multiply = ufunc(
    np.multiply,
    lambda g, out, x, y: g * y,
    lambda g, out, x, y: g * x,
    forward=operator.mul,
    scalar=operator.mul,
)
divide = ufunc(
    np.divide,
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: -g * out / y,
    forward=operator.truediv,
    scalar=operator.truediv,
)
negative = ufunc(np.negative, lambda g, out, x: -g, forward=operator.neg)
square = ufunc(np.square, lambda g, out, x: 2 * g * x)
remainder = ufunc(np.remainder, lambda g, out, x, y: g, lambda g, out, x, y: -g * np.floor_divide(x, y))
fmod = ufunc(np.fmod, lambda g, out, x, y: g, lambda g, out, x, y: -g * np.rint((x - out) / y))


def _base_rule(g: Value, out: Value, x: Value, y: Value) -> Value:
    if not isinstance(y, (int, float)):
        # 0 ** 0 has slope 0, which y * x ** (y - 1) would turn into 0 * inf.
        return g * y * x ** (y - 1.0 + ((x == 0) & (y == 0)))
    if y == 2:
        return g * y * x
    return g * y * power(x, y - 1 if y else 0)


def _exponent_rule(g: Value, out: Value, x: Value, y: Value) -> Value:
    if isinstance(x, int | float):
        return g * out * float(np.log(x + 0.0 + (x == 0)))
    return g * out * np.log(x.astype(out.dtype, copy=False) + (x == 0))


def _power(x: Value, y: Value) -> Value:
    """For a large array and a small exponent, a few multiplications are several times as quick as NumPy's power."""
    is_large = type(x) is np.ndarray and x.size >= 1024 and x.dtype.char in "fd"
    if not is_large or type(y) not in (int, float) or y in (-1, 0, 0.5, 1, 2) or abs(y) > 14 or 2 * y % 1:
        return x**y
    if y % 1 and not x.min() > 0:
        return x**y
    if y < 0:
        with np.errstate(over="ignore"):
            return 1 / _power(x, -y)
    if y % 1:
        return np.sqrt(x) * (x if y == 1.5 else _power(x, y - 0.5))
    return _power(x, y - 1) * x if y % 2 else _power(x, y // 2) ** 2


power: Op = ufunc(np.power, _base_rule, _exponent_rule, forward=_power, scalar=lambda x, y: x.function("pow", y))
power.ufunc = None  # The operator knows quicker ways: x ** 2 is x * x.

NUMPY[np.divmod] = lambda x, y: (x // y, x % y)
