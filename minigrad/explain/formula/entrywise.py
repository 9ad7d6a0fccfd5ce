"""Numbers, plain arrays and entrywise ops as polynomials."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from ...core.op import Op, Value
from ...ops import arithmetic, discrete
from ...ops.activations import sigmoid, softplus
from ...ops.elementary import exp, log, sqrt
from ...ops.selection import absolute, choose
from ...ops.special import density, ndtr
from ..names.arrays import description_of, is_obvious, letters_for
from ..names.name import Name
from .algebra import Algebra
from .bases import ARANGE, Array, axes_of
from .polynomial import (
    ONE,
    ZERO,
    Polynomial,
    as_product,
    number,
    of_factor,
)

NUMBER = Op("number", float)  # One that no short fraction equals.
PI = Name("pi", value=np.float64(math.pi), is_constant=True)
_OPPOSITES = {
    discrete.less: discrete.greater_equal,
    discrete.greater: discrete.less_equal,
    discrete.equal: discrete.not_equal,
}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


class Entrywise:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra
        self.divisors: set[int] = set()  # The whole numbers that were divided by, which so stay below the line.
        self.typed = algebra.typed
        self._constants: list[Name] = []

    # Operands

    def array(self, x: Value) -> Array:
        if isinstance(x, Array):
            return x
        x = np.asarray(x)
        if not x.size or np.all(x == x.flat[0]) or not x.ndim:
            return Array(self.number(x.item(0)) if x.size else ZERO, x.shape)
        axes = axes_of(x.shape)
        if is_obvious(x):
            return Array(self.algebra.delta(*axes) if len(axes) == 2 else self.algebra.entry(ARANGE, axes), x.shape)
        name = next((name for name in self._constants if np.array_equal(name.value, x)), None)
        if name is None:
            name = self.algebra.letters.invent(letters_for(x), x.shape, x)
            name.note, name.is_constant = description_of(x), True
            self._constants.append(name)
        return Array(self.algebra.named(name), x.shape)

    def number(self, x: float) -> Polynomial:
        if (exact := _fraction(x)) is not None:
            return number(exact)
        pi = self.algebra.named(PI)
        known = [(math.pi**power, pi ** Fraction(power)) for power in (1, -1, 0.5, -0.5)]
        known += [(math.log(base), self.algebra.call(log, number(base))) for base in (2, 10)]
        known += [(math.sqrt(n), symbol ** Fraction(1, 2)) for n, symbol in self.algebra.counts.items()]
        for value, symbol in known:
            if (exact := _fraction(x / value, 200)) is not None:
                return symbol.scaled(exact)
        return -self.number(-x) if x < 0 else self.algebra.call(NUMBER, x)

    def count(self, n: int) -> Polynomial:
        """The symbol for the number of entries in a mean."""
        if n > 1 and n not in self.algebra.counts:
            name = Name(self.algebra.letters.fresh("m", "n"), (), n, f"{n}, the count in the mean", is_constant=True)
            self.algebra.counts[n] = self.algebra.named(name)
        return self.algebra.count(n)

    # Ops

    def entrywise(self, op: Op, args: list[Value]) -> Polynomial:
        found = _ENTRYWISE[op](self, *args) if op in _ENTRYWISE else None
        return self.algebra.call(op, *args) if found is None else found

    def _multiply(self, x: Polynomial, y: Polynomial) -> Polynomial:
        """Beside a power of abs(u), sign(u) is u / abs(u)."""
        result = x * y
        factors = dict(result.terms[0][0]) if len(result.terms) == 1 else {}
        for factor, exponent in factors.items():
            if exponent == 1 and (args := self.algebra.made_by(of_factor(factor), discrete.sign)):
                size = self.algebra.call(absolute, args[0])
                if size.entry in factors:
                    ratio: Polynomial = args[0] / size if factors[size.entry] > 0 else size / args[0]
                    return result / of_factor(factor) * ratio
        return result

    def _divide(self, x: Polynomial, y: Polynomial) -> Polynomial | None:
        if y:
            self.divisors.add(abs(Fraction(as_product(y)[0]).numerator))
        return x / y if y else None

    def _power(self, x: Polynomial, y: Polynomial) -> Polynomial | None:
        exponent, excess = y.number, (y - x).number
        if exponent is None and excess in (-1, -2):  # As in the derivatives of x**x.
            return self.algebra.call(arithmetic.power, x, x) * x**excess
        if exponent is None or not x or not -24 <= exponent <= 24 or Fraction(exponent).denominator > 4:
            return None
        return x**exponent

    def _exp(self, x: Polynomial) -> Polynomial:
        """It undoes the logarithms among its terms."""
        entry = x.entry or (-x).entry
        meaning = entry and self.algebra.meaning_of(entry)
        for whole in [x, *([meaning if x.entry else -meaning] if meaning else [])]:
            for monomial, coefficient in whole.terms:
                term = Polynomial([(monomial, 1)])
                if coefficient in (1, -1) and (inner := self._exp_of(term, coefficient)) is not None:
                    return inner * self._exp(whole - term.scaled(coefficient))
        return self.algebra.call(exp, x) if x else ONE

    def _exp_of(self, term: Polynomial, sign: Value) -> Polynomial | None:
        if args := self.algebra.made_by(term, log):
            power: Polynomial = args[0] ** sign
            return power
        args = self.algebra.made_by(term, softplus) if sign < 0 else None
        return ONE - self._symmetric(sigmoid, args[0]) if args else None

    def _symmetric(self, op: Op, x: Polynomial) -> Polynomial:
        """σ(-x) is 1 - σ(x), and so for Φ. Of x and -x, the one that is typed first is kept."""
        is_negative = (op, -x) in self.typed or (op, x) not in self.typed and all(c < 0 for _, c in x.terms)
        kept = -x if is_negative else x
        self.typed.add((op, kept))
        return ONE - self.algebra.call(op, kept) if is_negative else self.algebra.call(op, kept)

    def _density(self, x: Polynomial) -> Polynomial:
        return self.algebra.call(density, -x if (ndtr, -x) in self.typed else x)

    def _not(self, x: Polynomial) -> Polynomial:
        for op, opposite in _OPPOSITES.items():
            if args := self.algebra.made_by(x, op):
                return self.algebra.call(opposite, *args)
        return ONE - x

    def _where(self, condition: Polynomial, x: Polynomial, y: Polynomial) -> Polynomial | None:
        return y if condition == ZERO else x if condition == ONE else None


def _fraction(x: float, denominator: int = 10_000) -> Fraction | None:
    """The decimal of a few digits that `x` is, or else the small fraction."""
    if not math.isfinite(x) or x and not 1e-18 < abs(x) < 1e15:
        return None
    short = Fraction(f"{x:.6g}") if x % 1 else Fraction(int(x))
    for candidate in (short, Fraction(x).limit_denominator(denominator)):
        if abs(candidate - Fraction(x)) <= 4e-16 * abs(x):
            return candidate
    return None


_ENTRYWISE: dict[Op, Callable[..., Polynomial | None]] = {
    arithmetic.add: lambda lowering, x, y: x + y,
    arithmetic.subtract: lambda lowering, x, y: x - y,
    arithmetic.multiply: Entrywise._multiply,
    arithmetic.negative: lambda lowering, x: -x,
    arithmetic.divide: Entrywise._divide,
    arithmetic.power: Entrywise._power,
    sqrt: lambda lowering, x: x ** Fraction(1, 2),
    exp: Entrywise._exp,
    sigmoid: lambda lowering, x: lowering._symmetric(sigmoid, x),
    ndtr: lambda lowering, x: lowering._symmetric(ndtr, x),
    density: Entrywise._density,
    choose: Entrywise._where,
    **dict.fromkeys((discrete.logical_not, discrete.invert), Entrywise._not),
    **dict.fromkeys((discrete.logical_and, discrete.bitwise_and), lambda lowering, x, y: x * y),
    **dict.fromkeys((discrete.logical_or, discrete.bitwise_or), lambda lowering, x, y: x + y - x * y),
}
