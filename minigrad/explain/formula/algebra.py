"""The sum over an index, which is all of matrix algebra. It takes away an identity, and sees what is 0 or 1."""

import math
from collections.abc import Callable, Iterable
from itertools import permutations

import numpy as np

from ...ops.activations import softmax
from ...ops.linalg import inv
from ..names.name import Letters
from ..notation import NONZERO
from .arrays import Arrays
from .bases import DELTA, Array, Contraction, Symbol, Whole, all_axes_of, axes_of, is_identity, is_slice, table_of
from .polynomial import (
    ONE,
    Entry,
    Factor,
    Index,
    Polynomial,
    Position,
    Rational,
    as_product,
    indexes_in,
    of_factor,
    product,
    total,
)

type Power = tuple[Factor, Rational]


class Algebra(Arrays):
    def __init__(self, letters: Letters, denied: frozenset[str], seconds: float) -> None:
        super().__init__(letters, denied, seconds)
        self.axis_lengths: dict[object, set[int]] = {}  # Of the axes that each index array is used on.
        self.plain_sum: Callable[[Polynomial, frozenset[Index]], Polynomial | None] = lambda body, summed: None
        self._contracted: dict[tuple[Polynomial, frozenset[Index]], Polynomial] = {}

    def contract(self, p: Polynomial, indexes: Iterable[Index]) -> Polynomial:
        summed = frozenset(indexes)
        if not summed or not p:
            return p
        if (p, summed) not in self._contracted:
            self.check_time()
            self._contracted[p, summed] = self._contract(p, summed)
        return self._contracted[p, summed]

    def _contract(self, p: Polynomial, summed: frozenset[Index]) -> Polynomial:
        coefficient, factors = as_product(p)
        inside = [(factor, exponent) for factor, exponent in factors.items() if factor.indexes & summed]
        plain = [factor for factor, exponent in inside if exponent == 1]

        def without(*gone: Factor) -> Polynomial:
            return product([(f, e) for f, e in factors.items() if f not in gone], coefficient)

        for delta in _deltas_in(plain):
            for index, other in permutations(delta.positions):
                if index in summed and index not in indexes_in(other):
                    return self.contract(self.substituted(without(delta), {index: other}), summed - {index})
        for factor in plain:
            if isinstance(factor, Polynomial) and _has_identity(factor, summed):
                return total(self.contract(without(factor) * term, summed) for term in factor.summands())
            if isinstance(factor, Entry) and isinstance(factor.base, Contraction):
                body, fresh = self.opened(factor, p.indexes | summed)
                return self.contract(without(factor) * body, summed | set(fresh))
        for index in sorted(summed):
            users = [(factor, exponent) for factor, exponent in inside if index in factor.indexes]
            if (found := self._sum_at_sight(users, index)) is not None:
                return self.contract(without(*[factor for factor, _ in users]) * found, summed - {index})

        result = without(*[factor for factor, _ in inside])
        result *= self.count(math.prod(index.length for index in summed - p.indexes))
        for group, indexes in connected(inside, summed):
            found = self.plain_sum(product(group), indexes)
            result *= self.contraction(product(group), indexes) if found is None else found
        return result

    def _sum_at_sight(self, users: list[Power], index: Index) -> Polynomial | None:
        """The sum over an index of the only factors that have it, if that is known without adding."""
        plain = [factor for factor, exponent in users if exponent == 1]
        if len(users) == len(plain) == 1 and isinstance(plain[0], Entry) and self._sums_to_one(plain[0], index):
            return ONE
        deltas = [delta for delta in _deltas_in(plain) if index not in indexes_in(delta.positions[0])]
        if deltas and (found := self._put_back(users, deltas, index)) is not None:
            return found
        for first, second in permutations(plain) if len(users) == len(plain) == 2 else ():
            if isinstance(first, Entry) and (found := self._inverse_times(first, of_factor(second), index)):
                return found
        return None

    def _sums_to_one(self, entry: Entry, index: Index) -> bool:
        """A softmax does by construction, and data may as a matter of fact."""
        entry = self.behind(entry)
        base, positions = entry.base, entry.positions
        if index not in positions or sum(index in indexes_in(position) for position in positions) != 1:
            return False
        from_last = positions.index(index) - len(positions)
        if isinstance(base, Whole) and base.op is softmax:
            return bool(base.args[1] == (axes_of(base.shape)[from_last].number + len(base.shape),))
        if not isinstance(base, Symbol) or not base.name.is_constant:
            return False
        name, axes = base.name, axes_of(base.name.shape)
        values = list(name.value.values()) if name.is_family else [name.value]
        if not all(type(x) is np.ndarray and np.allclose(x.sum(axes[from_last].number), 1, 0, 1e-12) for x in values):
            return False
        parts = "entries" if len(axes) == 1 else "rows" if from_last == -1 else "columns"
        return self.assumes(f"the {parts} of {name.text}{'[t]' if name.is_family else ''} sum to 1")

    def _put_back(self, users: list[Power], deltas: list[Entry], index: Index) -> Polynomial | None:
        """f(x[key]), put back at key, is f(x) times an indicator of the key."""
        places = {delta.positions[1]: delta.positions[0] for delta in deltas}
        if not all(isinstance(place, Index) and self._may_become_an_index(picked) for picked, place in places.items()):
            return None
        rest = self.substituted(product(power for power in users if power[0] not in deltas), places)
        if index in rest.indexes:
            return None
        if (mask := self._mask_behind(places)) is not None:
            return rest * mask
        return None if len(deltas) == len(users) else rest * self.contract(product((d, 1) for d in deltas), [index])

    def _mask_behind(self, places: dict[Position, Position]) -> Polynomial | None:
        """If these positions are where one mask is true, that mask is their indicator."""
        masks: set[Array] = set()
        renaming: dict[Position, Position] = {}
        for picked, place in places.items():
            table = table_of(picked)
            if not isinstance(table, Whole) or table.op is not NONZERO or table.slots:
                return None
            mask, axis = table.args
            masks.add(mask)
            renaming[all_axes_of(mask.shape)[axis]] = place
        is_whole = len(masks) == 1 and set(renaming) == set(axes_of(mask.shape))
        return self.substituted(mask.entry, renaming) if is_whole else None

    def _inverse_times(self, inverse: Entry, other: Polynomial, index: Index) -> Polynomial | None:
        """The sum of inv(A)[i, k] * A[k, j] over k is the identity."""
        inverse = self.behind(inverse)
        base = inverse.base
        if not isinstance(base, Whole) or base.op is not inv or len(base.shape) != 2:
            return None
        matrix, (row, column) = self.filled(base, inverse.positions, base.args[0]), inverse.positions[-2:]
        if (row == index) == (column == index):
            return None
        for end in sorted(other.indexes - {index}):
            kept, order = (row, (index, end)) if column == index else (column, (end, index))
            ratio = (other / self.substituted(matrix.entry, dict(zip(axes_of(matrix.shape), order)))).number
            if ratio is not None:
                return self.delta(kept, end).scaled(ratio)
        return None

    def settled(self, p: Polynomial) -> Polynomial:
        """Beside δ(i, j), j is i. Equal terms then look alike, and `P[i, y[i]]` beside a one-hot Y is P."""
        terms = []
        for term in p.summands():
            for delta in _deltas_in(factor for factor, _ in term.terms[0][0]):
                is_there = len(term.terms) == 1 and delta in dict(term.terms[0][0])
                if is_there and isinstance(delta.positions[0], Index) and not is_slice(delta):
                    term = of_factor(delta) * self._beside(delta, term / of_factor(delta))
            terms.append(term)
        return total(terms)

    def _beside(self, delta: Entry, p: Polynomial) -> Polynomial:
        index, other = delta.positions
        if self._may_become_an_index(other):
            return self.substituted(p, {other: index})
        return p if index in set(indexes_in(other)) else self.substituted(p, {index: other})

    def _may_become_an_index(self, position: Position) -> bool:
        """A number, or labels that are used on axes of two lengths, could not stand for a whole axis."""
        if isinstance(position, Index):
            return True
        return bool(position.args) and len(self.axis_lengths.get(position.table, ())) == 1


def _deltas_in(factors: Iterable[Factor]) -> list[Entry]:
    return [factor for factor in factors if isinstance(factor, Entry) and factor.base is DELTA]


def _has_identity(p: Polynomial, summed: frozenset[Index]) -> bool:
    """Whether a term of a sum has a δ that would do away with one of these indexes."""
    return any(is_identity(factor) and factor.indexes & summed for monomial, _ in p.terms for factor, _ in monomial)


def connected(powers: Iterable[Power], summed: frozenset[Index]) -> list[tuple[list[Power], frozenset[Index]]]:
    """The factors in groups that share none of these indexes, each with those that it has."""
    groups: list[tuple[list[Power], frozenset[Index]]] = []
    for factor, exponent in powers:
        members, indexes = [(factor, exponent)], factor.indexes & summed
        for group in [group for group in groups if group[1] & indexes]:
            groups.remove(group)
            members, indexes = group[0] + members, group[1] | indexes
        groups.append((members, indexes))
    return groups
