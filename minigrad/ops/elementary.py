"""Exponentials, logarithms, roots, and the circular and hyperbolic functions."""

import math

import numpy as np

from ..core.op import NUMPY, Op, Value, define, ufunc
from .arithmetic import square
from .base import implements, in_c, is_recorded
from .near_one import mended
from .selection import absolute, gate

LN2, LN10 = math.log(2), math.log(10)


exp = ufunc(np.exp, lambda g, out, x: g * out, scalar=in_c("exp"), latex=r"\exp ")
exp2 = ufunc(np.exp2, lambda g, out, x: g * out * LN2, scalar=in_c("exp2"))
expm1 = ufunc(np.expm1, lambda g, out, x: g * np.exp(x), scalar=in_c("expm1"))
log = ufunc(np.log, lambda g, out, x: g / x, scalar=in_c("log"), latex=r"\log ")
log2 = ufunc(np.log2, lambda g, out, x: g / (x * LN2), scalar=in_c("log2"))
log10 = ufunc(np.log10, lambda g, out, x: g / (x * LN10), scalar=in_c("log10"))
log1p = ufunc(np.log1p, lambda g, out, x: g / (1 + x), scalar=in_c("log1p"))
sqrt = ufunc(np.sqrt, lambda g, out, x: g / (2 * out), scalar=lambda x: x.intrinsic("sqrt"))
# The root of a sum of squares. Like a norm, it has slope 0 at 0.
root_of_squares = define(
    "root_of_squares",
    np.sqrt,
    lambda g, out, x: gate(g / (2 * out + (out == 0)), out != 0),
    kind="elementwise",
    scalar=lambda x: x.intrinsic("sqrt"),
)
cbrt = ufunc(np.cbrt, lambda g, out, x: g / (3 * out**2), scalar=in_c("cbrt"))

sin = ufunc(np.sin, lambda g, out, x: g * np.cos(x), scalar=in_c("sin"), latex=r"\sin ")
cos = ufunc(np.cos, lambda g, out, x: -g * np.sin(x), scalar=in_c("cos"), latex=r"\cos ")
tan = ufunc(np.tan, lambda g, out, x: g * (1 + out**2), scalar=in_c("tan"))
arcsin = ufunc(np.arcsin, lambda g, out, x: g / np.sqrt((1 - x) * (1 + x)), scalar=in_c("asin"))
arccos = ufunc(np.arccos, lambda g, out, x: -g / np.sqrt((1 - x) * (1 + x)), scalar=in_c("acos"))
arctan = ufunc(np.arctan, lambda g, out, x: g / (1 + x**2), scalar=in_c("atan"))
arctan2 = ufunc(
    np.arctan2,
    lambda g, out, y, x: g * (x / np.hypot(x, y)) / np.hypot(x, y),
    lambda g, out, y, x: -g * (y / np.hypot(x, y)) / np.hypot(x, y),
    scalar=in_c("atan2"),
)
hypot = ufunc(
    np.hypot,
    lambda g, out, x, y: g * x / (out + (out == 0)),
    lambda g, out, x, y: g * y / (out + (out == 0)),
    scalar=in_c("hypot"),
)

sinh = ufunc(np.sinh, lambda g, out, x: g * np.cosh(x), scalar=in_c("sinh"))
cosh = ufunc(np.cosh, lambda g, out, x: g * np.sinh(x), scalar=in_c("cosh"))
tanh = ufunc(np.tanh, lambda g, out, x: g * _tanh_slope(x, out), scalar=in_c("tanh"), latex=r"\tanh ")


def _tanh_slope(x: Value, out: Value) -> Value:
    return sech2(x) if is_recorded(x) else mended(1 - out * out, sech2, x)


def _sech2_expansion(x: Value) -> Value:
    decay = exp(absolute(x) * -2)
    return decay / square(decay + 1.0) * 4


# The slope of tanh is its own op because 1 - tanh(x)**2 rounds to 0 from x = 19 on.
sech2: Op = define(
    "sech2",
    lambda x: 1 / np.cosh(x) ** 2,
    lambda g, out, x: -2 * g * out * np.tanh(x),
    kind="elementwise",
    expansion=_sech2_expansion,
)
arcsinh = ufunc(np.arcsinh, lambda g, out, x: g / np.hypot(x, 1), scalar=in_c("asinh"))
arccosh = ufunc(np.arccosh, lambda g, out, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)), scalar=in_c("acosh"))
arctanh = ufunc(np.arctanh, lambda g, out, x: g / ((1 - x) * (1 + x)), scalar=in_c("atanh"))

NUMPY[np.deg2rad] = NUMPY[np.radians] = lambda x: x * (math.pi / 180)
NUMPY[np.rad2deg] = NUMPY[np.degrees] = lambda x: x * (180 / math.pi)
NUMPY[np.angle] = lambda z, deg=False: np.arctan2(0, z) * (180 / math.pi if deg else 1)


@implements(np.sinc)
def sinc(x: Value) -> Value:
    # Near 0 the quotient's derivatives cancel to noise, so a Taylor series takes over.
    near = np.abs(x) < 0.1
    far, squared = math.pi * np.where(near, 1, x), (math.pi * np.where(near, x, 0)) ** 2
    series: Value = 1.0
    for k in range(16, 0, -2):
        series = 1 - series * squared / (k * (k + 1))
    return np.where(near, series, np.sin(far) / far)
