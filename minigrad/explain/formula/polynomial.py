"""Arrays in index notation. `A[i, j] * x[j]` is a product of two entries, and an expression is a sum of products.

Entries are numbers, so they commute, and transposes, reshapes and broadcasting are only a choice of indexes. A sum in
brackets stays one factor until something asks for it to be multiplied out.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count
from typing import NamedTuple

type Rational = Fraction | int
_serials = count()


@dataclass(eq=False, kw_only=True)
class Base:
    """An array that entries are taken of. `swaps` are the orders of its indexes that give the same entry."""

    swaps: list[tuple[int, ...]] = field(default_factory=list)
    is_indicator: bool = False  # Its entries are 0 or 1.
    serial: int = field(default_factory=_serials.__next__)

    def __hash__(self) -> int:
        return self.serial


class Index(NamedTuple):
    """Negative numbers are an array's axes, counted from the last as broadcasting counts them."""

    number: int
    length: int


class Round(NamedTuple):
    """`t + offset`, where t counts the rounds of a loop; or if it `is_fixed`, the round with that number."""

    offset: int
    is_fixed: bool = False


class Pick(NamedTuple):
    """An index that is looked up: a number, a round, or the entry of a range or of an array at other positions."""

    table: int | Round | range | Base
    args: tuple[Position, ...] = ()


type Position = Index | Pick
type Key = tuple[object, ...]


def key_of(position: Position) -> Key:
    """Something to sort by, with plain indexes first."""
    if isinstance(position, Index):
        return 0, position.number, position.length
    table, args = position.table, tuple(map(key_of, position.args))
    if isinstance(table, Base):
        return 4, table.serial, args
    if isinstance(table, range):
        return 3, table.start, table.stop, table.step, args
    return (2, *table) if isinstance(table, Round) else (1, table)


def indexes_in(position: Position) -> Iterator[Index]:
    if isinstance(position, Index):
        yield position
    else:
        for arg in position.args:
            yield from indexes_in(arg)


class _Keyed:
    """Equal and ordered by structure, so that a result does not depend on where objects lie in memory."""

    __slots__ = ("key", "indexes", "_hash")
    key: Key
    indexes: frozenset[Index]
    _hash: int

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or isinstance(other, _Keyed) and self._hash == other._hash and self.key == other.key


class Entry(_Keyed):
    __slots__ = ("base", "positions")

    def __init__(self, base: Base, positions: tuple[Position, ...]) -> None:
        orders = [positions, *[tuple(positions[i] for i in swap) for swap in base.swaps]]
        self.base, self.positions = base, min(orders, key=lambda order: tuple(map(key_of, order)))
        self.key = (0, base.serial, tuple(map(key_of, self.positions)))
        self.indexes = frozenset(index for position in positions for index in indexes_in(position))
        self._hash = hash(self.key)


type Factor = Entry | Polynomial
type Monomial = tuple[tuple[Factor, Rational], ...]  # Factors and their exponents, in order.


def _plain(x: Rational) -> Rational:
    return x.numerator if x.denominator == 1 else x


def monomial_key(monomial: Monomial) -> Key:
    return tuple((factor.key, exponent) for factor, exponent in monomial)


class Polynomial(_Keyed):
    """A sum of products. Exponents may be negative, or fractions."""

    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, Rational]] = ()) -> None:
        totals: dict[Monomial, Rational] = {}
        for monomial, coefficient in terms:
            totals[monomial] = totals.get(monomial, 0) + coefficient
        keyed = [(monomial_key(m), m, _plain(c)) for m, c in totals.items() if c]
        keyed.sort(key=lambda item: item[0])
        self.terms = tuple((monomial, coefficient) for _, monomial, coefficient in keyed)
        self.key = (1, tuple((key, coefficient) for key, _, coefficient in keyed))
        self.indexes = frozenset().union(*[factor.indexes for m, _ in self.terms for factor, _ in m])
        self._hash = hash(self.terms)

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial(self.terms + other.terms) if self.terms and other.terms else self or other

    def __neg__(self) -> Polynomial:
        return self.scaled(-1)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        return product([(self, 1), (other, 1)])

    def __truediv__(self, other: Polynomial) -> Polynomial:
        return product([(self, 1), (other, -1)])

    def __pow__(self, exponent: Rational) -> Polynomial:
        return product([(self, exponent)])

    def scaled(self, by: Rational) -> Polynomial:
        return self if by == 1 else Polynomial((monomial, coefficient * by) for monomial, coefficient in self.terms)

    def summands(self) -> list[Polynomial]:
        return [Polynomial([term]) for term in self.terms]

    @property
    def number(self) -> Rational | None:
        """Its value, if it has no factors."""
        return sum(c for _, c in self.terms) if all(not monomial for monomial, _ in self.terms) else None

    @property
    def entry(self) -> Entry | None:
        """The one entry that it is, if it is no more than that."""
        if len(self.terms) == 1 and self.terms[0][1] == 1 and len(self.terms[0][0]) == 1:
            ((factor, exponent),) = self.terms[0][0]
            return factor if isinstance(factor, Entry) and exponent == 1 else None
        return None

    def entries(self) -> Iterator[Entry]:
        for monomial, _ in self.terms:
            for factor, _ in monomial:
                yield from [factor] if isinstance(factor, Entry) else factor.entries()

    def key_without_sign(self) -> Key:
        """Something to sort by, in which of p and -p the one that starts with a plus comes first."""
        return [monomial_key(monomial) for monomial, _ in self.terms], -self.terms[0][1]

    def content(self) -> Rational:
        """The number to take out of a sum when it goes in brackets. It leaves `x + 0.001` as people write it."""
        sizes = [abs(Fraction(coefficient)) for _, coefficient in self.terms]
        size: Rational = 1
        if all(size.denominator == 1 for size in sizes):
            size = math.gcd(*[size.numerator for size in sizes])
        elif 1 not in sizes:
            is_tidy = [all(10**9 % (other / size).denominator == 0 for other in sizes) for size in sizes]
            whole = all((other / min(sizes)).denominator == 1 and other / min(sizes) < 9 for other in sizes)
            size = min(sizes) if whole else max(sizes) if is_tidy[sizes.index(max(sizes))] else 1
        return size if self.terms[0][1] > 0 else -size


def outline(p: Polynomial) -> object:
    """What tells `x - y` from `y - x`, whatever their indexes."""
    return frozenset((frozenset((getattr(f, "base", None), e) for f, e in monomial), c > 0) for monomial, c in p.terms)


def number(x: Rational) -> Polynomial:
    return Polynomial([((), x)])


ZERO, ONE = number(0), number(1)


def of_factor(factor: Factor, exponent: Rational = 1) -> Polynomial:
    return product([(factor, exponent)])


def total(parts: Iterable[Polynomial]) -> Polynomial:
    return Polynomial(term for part in parts for term in part.terms)


def product(factors: Iterable[tuple[Factor, Rational]], coefficient: Rational = 1) -> Polynomial:
    """Equal factors meet and cancel. A root is kept whole, since sqrt(x**2) is not x."""
    exponents: dict[Factor, Rational] = {}
    pending = list(factors)
    while pending:
        factor, exponent = pending.pop()
        if isinstance(factor, Polynomial):
            if factor.entry is not None:
                factor = factor.entry
            elif factor.number == 1:
                continue
            elif not factor and exponent > 0:
                return ZERO
        exponent = _plain(exponent + exponents.pop(factor, 0))
        if isinstance(factor, Polynomial) and isinstance(exponent, int) and factor:
            if len(factor.terms) == 1:
                monomial, scale = factor.terms[0]
                coefficient *= Fraction(scale) ** exponent
                pending += [(inner, power * exponent) for inner, power in monomial]
                continue
            if (content := factor.content()) != 1:
                coefficient *= Fraction(content) ** exponent
                pending.append((factor.scaled(1 / Fraction(content)), exponent))
                continue
        if exponent:
            is_idempotent = isinstance(factor, Entry) and factor.base.is_indicator and exponent > 0
            exponents[factor] = 1 if is_idempotent else exponent
    monomial = tuple(sorted(exponents.items(), key=lambda pair: pair[0].key))
    if len(monomial) == 1 and isinstance(monomial[0][0], Polynomial) and monomial[0][1] == 1:
        return monomial[0][0].scaled(coefficient)
    return Polynomial([(monomial, coefficient)])


def as_product(p: Polynomial) -> tuple[Rational, dict[Factor, Rational]]:
    """A number and factors. What the terms of a sum have in common is taken out of it."""
    if len(p.terms) == 1:
        return p.terms[0][1], dict(p.terms[0][0])
    common = common_factors(p.terms)
    rest = total(product([*monomial, *[(f, -e) for f, e in common.items()]], c) for monomial, c in p.terms)
    if len(rest.terms) < 2:
        return as_product(product([(rest, 1), *common.items()])) if rest else (0, {})
    content = rest.content()
    rest = rest.scaled(1 / Fraction(content))
    return content, common | {rest: common.get(rest, 0) + 1}


def common_factors(terms: Iterable[tuple[Monomial, Rational]]) -> dict[Factor, Rational]:
    """Those that all the terms have above the line, or all below it."""
    first, *others = [dict(monomial) for monomial, _ in terms] or [{}]
    common = {}
    for factor, exponent in first.items():
        exponents = [exponent, *[other.get(factor, 0) for other in others]]
        if min(exponents) > 0 or max(exponents) < 0:
            common[factor] = min(exponents) if exponent > 0 else max(exponents)
    return common


def divided(top: Polynomial, bottom: Polynomial) -> Polynomial | None:
    """The quotient by long division, if nothing remains. Both are multiplied out."""
    for variable in dict.fromkeys(factor for monomial, _ in bottom.terms for factor, _ in monomial):

        def degree(term: tuple[Monomial, Rational], variable: Factor = variable) -> Rational:
            return dict(term[0]).get(variable, 0)

        highest, lowest = max(map(degree, bottom.terms)), min(map(degree, bottom.terms))
        leading = Polynomial(term for term in bottom.terms if degree(term) == highest)
        if len(leading.terms) == 1:
            break
    else:
        return None
    quotient, remainder, floor = ZERO, top, min(map(degree, top.terms), default=0)
    for _ in range(4 * len(top.terms) + 4):
        if not remainder:
            return quotient
        term = max(remainder.terms, key=degree)
        if degree(term) - floor < highest - lowest:
            break
        step = Polynomial([term]) / leading
        quotient, remainder = quotient + step, remainder - total(step * part for part in bottom.summands())
    return None
