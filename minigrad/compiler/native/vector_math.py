"""exp, log and their relatives as polynomials with no branches, which run on all lanes at once.

Each is within 2 ulp. They allow fused multiply-adds but no reordering, which would undo their corrections.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

type Lanes = Any  # `code.Lanes`, whose `function` method calls these.
type Function = Callable[[Lanes], Lanes]


class _Format(NamedTuple):
    integer: type[np.integer]
    fraction_bits: int
    bias: int
    lowest: float  # Beyond these two, exp is 0 or infinite.
    highest: float
    terms: int  # Of the series for exp.
    ln2_bits: int  # ln 2 is split after so many, so that its first part times an exponent is exact.


_FORMATS = {"d": _Format(np.int64, 52, 1023, -746, 710, 13, 32), "f": _Format(np.int32, 23, 127, -104, 89, 7, 15)}
_LN2_ERROR = 2.3190468138462996e-17  # ln 2 minus its nearest float64.
_ATANH = [2 / (2 * n + 3) for n in range(10)]
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


def _ln2_in_two_parts(bits: int) -> tuple[float, float]:
    high = math.floor(math.log(2) * 2**bits) / 2**bits
    return high, math.log(2) - high + _LN2_ERROR


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Terms are paired level by level (Estrin's scheme), so the multiplications do not wait on one another."""
    terms: list[Lanes] = list(coefficients)
    while len(terms) > 1:
        pairs = [a + b * x for a, b in zip(terms[::2], terms[1::2])]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _reduced(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """(q, a, b) with exp(x) = (1 + q) * a * b. The power of 2 is in halves, so that neither half overflows."""
    integer, fraction_bits, bias, lowest, highest, terms, ln2_bits = _FORMATS[x.dtype.char]
    x = (x < lowest).select(lowest, x)
    x = (x > highest).select(highest, x)
    rounder = x.like(1.5 * 2**fraction_bits)  # Adding this leaves the nearest whole number in a float's low bits.
    rounded = x * (1 / math.log(2)) + rounder
    k, whole = rounded - rounder, rounded.view(integer) - rounder.view(integer)
    high, low = _ln2_in_two_parts(ln2_bits)
    r = x - k * high - k * low
    half = whole >> 1
    a, b = (((part + bias) << fraction_bits).view(x.dtype) for part in (half, whole - half))
    return r + r * r * _polynomial(r, [1 / math.factorial(n) for n in range(2, terms + 1)]), a, b


def exp(x: Lanes) -> Lanes:
    q, a, b = _reduced(x)
    return (a + q * a) * b


def expm1(x: Lanes) -> Lanes:
    q, a, b = _reduced(x)
    return (x > 40).select((a + q * a) * b, q * (a * b) + (a * b - 1))


def tanh(x: Lanes) -> Lanes:
    size = abs(x)
    grown = expm1(2 * (size > 20).select(20, size))
    is_large = size > 0.55
    ratio = is_large.select(2, grown) / (grown + 2)
    # Below 0.55, one step against the identity tanh * (grown + 2) = grown recovers the rounding of the divisor.
    small = ratio + ((grown - 2 * ratio) - ratio * grown) * (0.5 - 0.5 * ratio)
    return is_large.select(1 - ratio, small).intrinsic("copysign", x)


def _log(x: Lanes, correction: Lanes) -> Lanes:
    is_tiny, rounder = x < 1e-300, x.like(1.5 * 2**52)
    bits = is_tiny.select(x * 2.0**100, x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    f = (bits - (exponent << 52)).view(float) - 1
    k = (exponent + rounder.view(np.int64)).view(float) - is_tiny.select(rounder + 100, rounder)
    s, half_square = f / (2 + f), 0.5 * f * f
    high, low = _ln2_in_two_parts(32)
    tail = s * (half_square + s * s * _polynomial(s * s, _ATANH)) + (k * low + correction)
    result = k * high + (f - (half_square - tail))
    special = (x == 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log(x: Lanes) -> Lanes:
    return _log(x.astype(float), -0.0).astype(x.dtype)


def log1p(x: Lanes) -> Lanes:
    wide = x.astype(float)
    total = 1 + wide
    return _log(total, (wide - (total - 1)) / total).astype(x.dtype)


FUNCTIONS: dict[str, Function] = {function.__name__: function for function in (exp, expm1, tanh, log, log1p)}
