"""Finding a short form of a polynomial: multiply it out, cancel, and take common factors out again."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import permutations

from .algebra import Algebra
from .bases import DELTA, Array, Call, Contraction, LoopSum, Symbol, Whole, axes_of, is_identity, is_slice
from .polynomial import (
    ONE,
    Base,
    Entry,
    Factor,
    Index,
    Pick,
    Polynomial,
    Position,
    Rational,
    as_product,
    divided,
    number,
    of_factor,
    outline,
    product,
    total,
)

_MOST_TERMS = 100  # An expression that would multiply out to more terms than this is left as it is.
_MOST_NAMES = 12  # How many names are tried in one formula, the newest first.
_DEEPEST = 12  # How many definitions back a sum is followed, to see if it is 0 by construction.
_FIRST_SHARED = 1000  # The number of the first index that terms are made to share.
Head = tuple[
    Entry | Polynomial | None, Rational, tuple[Index, ...]
]  # A factor, its exponent, and the indexes summed with it.
Change = Callable[[Factor, Rational], Polynomial | None]  # What a power of a factor becomes, if anything.


class _TooMany(Exception):
    pass


class Simplifier:
    def __init__(self, algebra: Algebra, *identities: Change) -> None:
        """The `identities` are tried along with the names."""
        self.algebra, self._identities = algebra, identities
        algebra.plain_sum = self._plain_sum
        self._costs: dict[Factor | Base, float] = {}
        self._expanded: dict[Polynomial, Polynomial | None] = {}
        self._collected: dict[Polynomial, Polynomial] = {}
        self._shortest: dict[Polynomial, Polynomial] = {}
        self._best: dict[Polynomial, Polynomial] = {}
        self._depth = 0

    # How long an expression is: about 1 for each name and each pair of brackets

    def cost(self, p: Polynomial) -> float:
        if p not in self._costs:
            numbers = [0.9 if abs(c) != 1 else 0 if monomial else 0.3 for monomial, c in p.terms]
            factors = [self._cost_of(factor, exponent) for monomial, _ in p.terms for factor, exponent in monomial]
            self._costs[p] = round(sum(numbers) + sum(factors), 6)
        return self._costs[p]

    def _cost_of(self, factor: Factor, exponent: Rational) -> float:
        power = 0.5 if abs(exponent) != 1 else 0
        if isinstance(factor, Entry):
            picks = [1.5 if isinstance(p.table, Base) else 0.3 for p in factor.positions if isinstance(p, Pick)]
            picks = [] if isinstance(factor.base, Contraction) else picks
            return power + (0.6 if factor.base is DELTA else self._cost_of_base(factor.base) + sum(picks))
        is_complement = len(factor.terms) == 2 and not factor.terms[0][0]  # 1 - a reads as one thing.
        widest = max((len(term.indexes) for term in factor.summands()), default=0)
        has_identity = any(is_identity(f) for monomial, _ in factor.terms for f, _ in monomial)
        is_ragged = any(term.indexes != factor.indexes for term in factor.summands())
        awkward = 3 if len(factor.indexes) > max(widest, 2) or has_identity and is_ragged else 0
        has_quotients = any(e < 0 and f.indexes for monomial, _ in factor.terms for f, e in monomial)
        has_products = any(isinstance(entry.base, Contraction) for entry in factor.entries())
        brackets = 3.5 if has_quotients else 0 if is_complement else 1 if has_products else 0.8
        is_typed = not self.algebra.typed.isdisjoint([outline(factor), outline(-factor)])
        return power + self.cost(factor) + (0 if is_typed and not has_products else brackets) + awkward

    def _cost_of_base(self, base: Base) -> float:
        if base not in self._costs:
            inner: list[object] = []
            if isinstance(base, Contraction | LoopSum):
                inner = [base.body]
            elif isinstance(base, Call | Whole):
                inner = [arg.entry if isinstance(arg, Array) else arg for arg in base.args]
            self._costs[base] = 1 + sum(self.cost(p) for p in inner if isinstance(p, Polynomial))
        return self._costs[base]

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
            shared.sort(key=lambda head: (-len(groups[head]), -self._cost_of(head[0] or ONE, 1)))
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
        old, power = max(widest, key=lambda pair: (self._cost_of(*pair), pair[0].key))
        named = self.algebra.named(symbol.name)
        root = named / product([(f, e) for f, e in factors.items() if f != old], coefficient)
        bases = {entry.base for entry in of_factor(old).entries()}

        def change(factor: Factor, exponent: Rational) -> Polynomial | None:
            found, times = of_factor(factor), Fraction(exponent) / power
            if len(factor.indexes) != len(axes) or {entry.base for entry in found.entries()} != bases:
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


def _without(term: Polynomial, factor: Factor, exponent: Rational = 1) -> Polynomial:
    monomial, coefficient = term.terms[0]
    return product([(f, e - exponent if f == factor else e) for f, e in monomial], coefficient)


def _brackets_in(p: Polynomial) -> Iterator[Polynomial]:
    for monomial, _ in p.terms:
        for factor, _ in monomial:
            if isinstance(factor, Polynomial):
                yield factor
                yield from _brackets_in(factor)
