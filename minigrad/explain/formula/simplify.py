"""Shortening a polynomial with the forward pass's names: opening some, and putting others in for what they mean."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import permutations

from .algebra import Algebra
from .bases import Contraction, Symbol, axes_of
from .polynomial import (
    Base,
    Entry,
    Factor,
    Index,
    Polynomial,
    Position,
    Rational,
    as_product,
    number,
    of_factor,
    product,
    total,
)
from .shortening import Shortener

_MOST_NAMES = 12  # How many names are tried in one formula, the newest first.
_DEEPEST = 12  # How many definitions back a sum is followed, to see if it is 0 by construction.
Change = Callable[[Factor, Rational], Polynomial | None]  # What a power of a factor becomes, if anything.


class Simplifier(Shortener):
    def __init__(self, algebra: Algebra, *identities: Change) -> None:
        """The `identities` are tried along with the names."""
        super().__init__(algebra)
        self._identities = identities
        algebra.plain_sum = self._plain_sum
        self._best: dict[Polynomial, Polynomial] = {}
        self._depth = 0

    # Names

    def best(self, p: Polynomial) -> Polynomial:
        """`shortest`, with names opened, and with what they stand for closed, wherever that is shorter."""
        if p not in self._best:
            found = self.shortest(p)
            for _ in range(_MOST_NAMES):
                forms = [self.shortest(form) for form in dict.fromkeys(self._renamings(found)) if form != found]
                better = min(forms, key=self.cost, default=found)
                if self.cost(better) >= self.cost(found):
                    break
                found = better
            self._best[p] = found
        return self._best[p]

    def _renamings(self, p: Polynomial) -> Iterator[Polynomial]:
        present = self._bases_in(p)
        defined = [symbol for symbol in reversed(self.algebra.symbols.values()) if symbol.meaning is not None]
        related = [symbol for symbol in defined if symbol in present or self._is_made_of(symbol, present)][:_MOST_NAMES]
        closed = p
        for symbol in related:
            assert symbol.meaning is not None
            if symbol.meaning.entry is None or isinstance(symbol.meaning.entry.base, Symbol | Contraction):
                yield self._deep(p, self._opener(symbol))
            yield self._deep(p, self._closer(symbol))
        for symbol in reversed(related):
            closed = self._deep(closed, self._closer(symbol))
        yield closed
        yield from (self._deep(p, identity) for identity in self._identities)

    def _is_made_of(self, symbol: Symbol, bases: set[Base]) -> bool:
        return symbol.meaning is not None and any(entry.base in bases for entry in symbol.meaning.entries())

    def _bases_in(self, p: Polynomial) -> set[Base]:
        bases = {entry.base for entry in p.entries()}
        return bases.union(*[self._bases_in(base.body) for base in bases if isinstance(base, Contraction)])

    def _deep(self, p: Polynomial, change: Change) -> Polynomial:
        """`p` with each power that `change` has an answer for replaced by that, in brackets and contractions too."""

        def new(factor: Factor, exponent: Rational) -> tuple[Factor, Rational]:
            if (found := change(factor, exponent)) is not None:
                return found, 1
            if isinstance(factor, Polynomial):
                return self._deep(factor, change), exponent
            if isinstance(factor.base, Contraction):
                body, summed = self.algebra.opened(factor)
                if (changed := self._deep(body, change)) != body:
                    return self.algebra.contract(changed, summed), exponent
            return factor, exponent

        if len(p.terms) > 1 and (whole := change(p, 1)) is not None:
            return whole
        return total(product([new(f, e) for f, e in monomial], c) for monomial, c in p.terms)

    def _opener(self, symbol: Base) -> Change:
        def change(factor: Factor, exponent: Rational) -> Polynomial | None:
            meaning = self.algebra.meaning_of(factor) if isinstance(factor, Entry) and factor.base is symbol else None
            return None if meaning is None else meaning**exponent

        return change

    def _closer(self, symbol: Symbol) -> Change:
        """Given xhat = (x - mu) / std, what puts xhat * std in place of x - mu."""
        assert symbol.meaning is not None
        coefficient, factors = as_product(symbol.meaning)
        axes = axes_of(symbol.name.shape)
        widest = [(f, e) for f, e in factors.items() if f.indexes == set(axes) and abs(Fraction(e).numerator) == 1]
        if not widest:
            return lambda factor, exponent: None
        old, power = max(widest, key=lambda pair: (self.cost_of(*pair), pair[0].key))
        named = self.algebra.named(symbol.name)
        root = named / product([(f, e) for f, e in factors.items() if f != old], coefficient)
        bases = {entry.base for entry in of_factor(old).entries()}
        # Given J = A sin(t), the quotient J / A is shorter than sin(t), but is 0 / 0 where A is 0.
        divides = any(e > 0 and not f.indexes for f, e in factors.items() if f != old and isinstance(f, Entry))

        def change(factor: Factor, exponent: Rational) -> Polynomial | None:
            found, times = of_factor(factor), Fraction(exponent) / power
            if len(factor.indexes) != len(axes) or {entry.base for entry in found.entries()} != bases:
                return None
            if times > 0 and divides:
                return None
            for order in permutations(sorted(factor.indexes)) if times.denominator == 1 else ():
                renaming: dict[Position, Position] = dict(zip(axes, order))
                candidate = self.algebra.substituted(of_factor(old), renaming)
                ratio = (found / candidate).number if candidate else None
                if ratio == 1 or ratio is not None and isinstance(exponent, int):
                    return self.algebra.substituted(root, renaming) ** int(times) * number(ratio) ** exponent
            return None

        return change

    # Sums that are 0 or 1 by construction

    def _plain_sum(self, body: Polynomial, summed: frozenset[Index]) -> Polynomial | None:
        """The sum of one name or one bracket, if that is a number, as for deviations from their own mean."""
        inner = body if len(body.terms) > 1 else body.entry and self.algebra.meaning_of(body.entry)
        if not inner or self._depth >= _DEEPEST or self.cost(inner) > 12:
            return None
        self._depth += 1
        try:
            found = total(self.algebra.contract(term, summed) for term in inner.summands())
            for _ in range(_DEEPEST):
                flat = self.expanded(found)
                if flat is None or flat.number is not None:
                    return flat
                newest = max(
                    (b for b in self._bases_in(flat) if self._is_total(b)), key=lambda b: b.serial, default=None
                )
                if newest is None:
                    break
                found = self._deep(flat, self._opener(newest))
            return None
        finally:
            self._depth -= 1

    def _is_total(self, base: Base) -> bool:
        """Whether it is the name of a sum or a mean."""
        meaning = base.meaning if isinstance(base, Symbol) else None
        return meaning is not None and any(isinstance(entry.base, Contraction) for entry in meaning.entries())
