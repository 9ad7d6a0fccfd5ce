"""How long an expression is: about 1 for each name and each pair of brackets."""

from .algebra import Algebra
from .bases import DELTA, Array, Call, Contraction, LoopSum, Whole, is_identity
from .polynomial import (
    Base,
    Entry,
    Factor,
    Pick,
    Polynomial,
    Rational,
    outline,
)


class Costs:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra
        self._costs: dict[Factor | Base, float] = {}

    def cost(self, p: Polynomial) -> float:
        if p not in self._costs:
            numbers = [0.9 if abs(c) != 1 else 0 if monomial else 0.3 for monomial, c in p.terms]
            factors = [self.cost_of(factor, exponent) for monomial, _ in p.terms for factor, exponent in monomial]
            self._costs[p] = round(sum(numbers) + sum(factors), 6)
        return self._costs[p]

    def cost_of(self, factor: Factor, exponent: Rational) -> float:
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
