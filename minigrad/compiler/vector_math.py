"""exp, log and their relatives as branch-free polynomials, which LLVM vectorises where it cannot a library call.

Each is within 2 ulp. They allow fused multiply-adds but no reordering, which would undo their corrections.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
inlined: Decorator = njit(
    fastmath={"contract"}, error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
)
lowered: Decorator = intrinsic

# ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10
_EXP = tuple(1 / math.factorial(n) for n in range(2, 14))
_ATANH = tuple(2 / (2 * n + 3) for n in range(10))
_ROUND = 1.5 * 2**52  # Adding this leaves the nearest whole number in a float's low bits.
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


@lowered
def select(_: Any, condition: Any, x: Any, y: Any) -> Any:
    return x(types.boolean, x, x), lambda context, builder, signature, args: builder.select(*args)


@lowered
def _bits(_: Any, x: Any) -> Any:
    return types.int64(x), lambda context, builder, signature, args: builder.bitcast(args[0], ir.IntType(64))


@lowered
def _from_bits(_: Any, x: Any) -> Any:
    return types.float64(x), lambda context, builder, signature, args: builder.bitcast(args[0], ir.DoubleType())


@lowered
def _polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Terms are paired level by level (Estrin's scheme), so the multiplications do not wait on one another.
        terms, power = [builder.extract_value(args[1], i) for i in range(len(coefficients))], args[0]
        while len(terms) > 1:
            pairs = [
                builder.fadd(a, builder.fmul(b, power, flags=["contract"]), flags=["contract"])
                for a, b in zip(terms[::2], terms[1::2])
            ]
            terms, power = pairs + terms[2 * len(pairs) :], builder.fmul(power, power)
        return terms[0]

    return x(x, coefficients), build


@inlined
def _reduced(x: float) -> tuple[float, float, float]:
    """(q, a, b) with exp(x) = (1 + q) * a * b. The power of 2 is in halves, so that neither half overflows."""
    x = select(x < -746.0, -746.0, select(x > 710.0, 710.0, x))
    rounded = x * 1.4426950408889634 + _ROUND
    k, whole = rounded - _ROUND, _bits(rounded) - _bits(_ROUND)
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    half = whole >> 1
    return r + r * r * _polynomial(r, _EXP), _from_bits((half + 1023) << 52), _from_bits((whole - half + 1023) << 52)


@inlined
def exp(x: float) -> Any:
    q, a, b = _reduced(x)
    return (a + q * a) * b


@inlined
def expm1(x: float) -> Any:
    q, a, b = _reduced(x)
    return select(x > 40.0, (a + q * a) * b, q * (a * b) + (a * b - 1.0))


@inlined
def tanh(x: float) -> Any:
    size = abs(x)
    grown = expm1(2.0 * select(size > 20.0, 20.0, size))
    large = size > 0.55
    ratio = select(large, 2.0, grown) / (grown + 2.0)
    # Below 0.55, one step against the identity tanh * (grown + 2) = grown recovers the rounding of the divisor.
    small = ratio + ((grown - 2.0 * ratio) - ratio * grown) * (0.5 - 0.5 * ratio)
    return math.copysign(select(large, 1.0 - ratio, small), x)


@inlined
def _log(x: float, correction: float) -> Any:
    tiny = x < 1e-300
    bits = _bits(select(tiny, x * 2.0**100, x))
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    f = _from_bits(bits - (exponent << 52)) - 1.0
    k = _from_bits(exponent + _bits(_ROUND)) - select(tiny, _ROUND + 100.0, _ROUND)
    s, half_square = f / (2.0 + f), 0.5 * f * f
    tail = s * (half_square + s * s * _polynomial(s * s, _ATANH)) + (k * _LN2_LOW + correction)
    result = k * _LN2_HIGH + (f - (half_square - tail))
    return select((x > 0.0) & (x < math.inf), result, select(x == 0.0, -math.inf, select(x < 0.0, math.nan, x)))


@inlined
def log(x: float) -> Any:
    return _log(x, 0.0)


@inlined
def log1p(x: float) -> Any:
    total = 1.0 + x
    return _log(total, (x - (total - 1.0)) / total)
