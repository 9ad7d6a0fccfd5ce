"""Finding a short form of a polynomial: multiply it out, cancel, and take common factors out again."""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from itertools import permutations

from .algebra import Algebra
from .bases import Contraction, is_slice
from .costs import Costs
from .polynomial import (
    ONE,
    Entry,
    Factor,
    Index,
    Polynomial,
    Position,
    Rational,
    as_product,
    divided,
    of_factor,
    product,
    total,
)

_MOST_TERMS = 100  # An expression that would multiply out to more terms than this is left as it is.
_FIRST_SHARED = 1000  # The number of the first index that terms are made to share.
# A factor, its exponent, and the indexes that are summed with it.
Head = tuple[Entry | Polynomial | None, Rational, tuple[Index, ...]]


class _TooMany(Exception):
    pass


class Shortener(Costs):
    def __init__(self, algebra: Algebra) -> None:
        super().__init__(algebra)
        self._expanded: dict[Polynomial, Polynomial | None] = {}
        self._collected: dict[Polynomial, Polynomial] = {}
        self._shortest: dict[Polynomial, Polynomial] = {}

    # Multiplying out

    def expanded(self, p: Polynomial) -> Polynomial | None:
        """None if there would be too many terms."""
        if p not in self._expanded:
            try:
                self._expanded[p] = self._expand(p)
            except _TooMany:
                self._expanded[p] = None
        return self._expanded[p]

    def _expand(self, p: Polynomial) -> Polynomial:
        done, pending, steps = [], p.summands(), 0
        while pending:
            term = self.algebra.settled(pending.pop())
            parts = term if len(term.terms) != 1 else self._distributed(term)
            if parts is None:
                done.append(term)
            else:
                pending += parts.summands()
            steps += 1
            if steps > 3 * _MOST_TERMS or len(done) > _MOST_TERMS:
                raise _TooMany
        return total(done)

    def _distributed(self, term: Polynomial) -> Polynomial | None:
        """One bracket of a product multiplied out. One with quotients goes first, so that they cancel the others."""
        monomial = term.terms[0][0]
        brackets = [f for f, e in monomial if isinstance(f, Polynomial) and isinstance(e, int) and e > 0]
        if brackets:
            bracket = max(brackets, key=lambda f: any(e < 0 for inner, _ in f.terms for _, e in inner))
            rest = _without(term, bracket)
            return total(rest * part for part in bracket.summands())
        for factor, exponent in monomial:
            if isinstance(factor, Entry) and isinstance(factor.base, Contraction) and exponent == 1:
                body, summed = self.algebra.opened(factor)
                flat = self._expand(body)
                if flat != body or len(flat.terms) > 1:
                    parts = total(self.algebra.contract(part, summed) for part in flat.summands())
                    if parts != of_factor(factor):
                        return total(_without(term, factor) * part for part in parts.summands())
        return None

    # Putting together again

    def collected(self, p: Polynomial) -> Polynomial:
        """`X @ u + X @ v` as `X @ (u + v)`, and `a * u + a * v` as `a * (u + v)`, as long as that is shorter."""
        if len(p.terms) < 2 or len(p.terms) > _MOST_TERMS:
            return p
        if p not in self._collected:
            self._collected[p] = p
            groups: dict[Head, dict[Polynomial, Polynomial]] = defaultdict(dict)
            for term in p.summands():
                for head, rest in self._heads(term):
                    groups[head].setdefault(term, rest)
            shared = [head for head, group in groups.items() if len(group) > 1]
            shared.sort(key=lambda head: (-len(groups[head]), -self.cost_of(head[0] or ONE, 1)))
            forms = [p]
            for head in shared[: 3 if len(p.terms) <= 6 else 1]:
                others = p - total(groups[head])
                forms.append(self.collected(others + self._joined(head, total(groups[head].values()))))
            self._collected[p] = min(forms, key=self.cost)
        return self._collected[p]

    def _heads(self, term: Polynomial) -> Iterator[tuple[Head, Polynomial]]:
        """Each way to see a product as one factor times the rest, perhaps summed over the indexes between them."""
        first = max([_FIRST_SHARED, *[index.number + 1 for index in term.indexes]])
        for factor, exponent in term.terms[0][0]:
            unit = exponent if isinstance(exponent, Fraction) else 1 if exponent > 0 else -1
            yield (factor, unit, ()), _without(term, factor, unit)
            if not (isinstance(factor, Entry) and isinstance(factor.base, Contraction) and exponent == 1):
                continue
            body, summed = self.algebra.opened(factor, term.indexes)
            coefficient, inner = as_product(body)
            outside = _without(term, factor).scaled(coefficient)
            # Two sums may become one, but a matrix times a vector stays a product.
            is_product = bool(factor.indexes) and any(f.indexes <= set(summed) for f in inner)
            heads: list[tuple[Factor | None, Rational]] = [*inner.items(), *[(None, 1)] * (not is_product)]
            for head, power in heads:
                own = summed if head is None else [index for index in summed if index in head.indexes]
                rest = self.algebra.contract(
                    product((f, e) for f, e in inner.items() if f != head), set(summed) - set(own)
                )
                if any(map(is_slice, rest.entries())):
                    continue
                if len(rest.indexes | outside.indexes) > max(2, *[len(f.indexes) for f in (term, *inner)]):
                    continue
                for order in permutations(own) if len(own) == 2 and head is not None else [own]:
                    shared = tuple(Index(first + i, index.length) for i, index in enumerate(order))
                    renaming: dict[Position, Position] = dict(zip(order, shared))
                    renamed = self.algebra.substituted(of_factor(head or ONE, power), renaming)
                    sign, factors = as_product(renamed)
                    if len(factors) <= 1:
                        new_head, new_power = next(iter(factors.items()), (None, 1))
                        yield (
                            (new_head, new_power, shared),
                            outside * self.algebra.substituted(rest, renaming).scaled(sign),
                        )

    def _joined(self, head: Head, rests: Polynomial) -> Polynomial:
        factor, exponent, summed = head
        coefficient, factors = as_product(rests)
        inner = [(self.shortest(f) if isinstance(f, Polynomial) and e == 1 else f, e) for f, e in factors.items()]
        return self.algebra.contract(product([(factor or ONE, exponent), *inner], coefficient), summed)

    def _cancelled(self, flat: Polynomial, brackets: list[Polynomial]) -> Polynomial | None:
        """All the terms over one denominator, and divided by each of these brackets that goes into them."""
        below: dict[Factor, Rational] = {}
        for monomial, _ in flat.terms:
            for factor, exponent in monomial:
                if exponent < below.get(factor, 0):
                    below[factor] = exponent
        top = self.expanded(total(term / product(below.items()) for term in flat.summands()))
        if top is None:
            return None
        outside = list(below.items())
        for bracket in brackets:
            divisor = self.expanded(bracket)
            while top and divisor and len(divisor.terms) > 1 and (quotient := divided(top, divisor)) is not None:
                top = quotient
                outside.append((bracket, 1))
        coefficient, factors = as_product(top)
        inner = [(self.collected(f) if isinstance(f, Polynomial) and e == 1 else f, e) for f, e in factors.items()]
        return product([*outside, *inner], coefficient)

    def shortest(self, p: Polynomial) -> Polynomial:
        """The shortest of a few equal forms. Of two that are as long, the one that the rules gave is kept."""
        if p not in self._shortest:
            self.algebra.check_time()
            self._shortest[p] = p
            forms = [self.algebra.settled(p)]
            forms.append(self.collected(forms[0]))
            if (flat := self.expanded(p)) is not None:
                forms.append(self.collected(flat))
                brackets = list(dict.fromkeys(_brackets_in(p)))
                if brackets and len(flat.terms) > 1 and (cancelled := self._cancelled(flat, brackets)) is not None:
                    forms.append(cancelled)
            if len(p.terms) == 1:
                monomial, coefficient = p.terms[0]
                inner = [(self.shortest(f) if isinstance(f, Polynomial) and e == 1 else f, e) for f, e in monomial]
                forms.append(product(inner, coefficient))
            else:
                forms.append(self.collected(total(map(self.shortest, p.summands()))))
            self._shortest[p] = min(forms, key=self.cost)
        return self._shortest[p]


def _without(term: Polynomial, factor: Factor, exponent: Rational = 1) -> Polynomial:
    monomial, coefficient = term.terms[0]
    return product([(f, e - exponent if f == factor else e) for f, e in monomial], coefficient)


def _brackets_in(p: Polynomial) -> Iterator[Polynomial]:
    for monomial, _ in p.terms:
        for factor, _ in monomial:
            if isinstance(factor, Polynomial):
                yield factor
                yield from _brackets_in(factor)
