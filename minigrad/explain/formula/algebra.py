"""The arrays that a polynomial's entries come from, and the sum over an index, which is all of matrix algebra.

A matrix product, a trace and a mean are each a `Contraction`. It is kept in one standard form, so that two spellings of
the same thing are the same object.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby, islice, permutations
from itertools import product as choices
from typing import NamedTuple, TypeVar

import numpy as np

from ...core.op import Op, Shape, Value
from ...ops.activations import softmax
from ...ops.linalg import inv
from ..names.name import Letters, Name
from ..notation import NONZERO
from .polynomial import (
    ONE,
    ZERO,
    Base,
    Entry,
    Factor,
    Index,
    Pick,
    Polynomial,
    Position,
    Rational,
    Round,
    as_product,
    indexes_in,
    key_of,
    monomial_key,
    number,
    of_factor,
    product,
    total,
)

DELTA, ARANGE, ONES = Base(0), Base(1), Base(2)  # 1 where two positions agree; the position itself; always 1.
DELTA.swaps, DELTA.is_indicator = [(1, 0)], True

_MOST_ORDERS = 120
Mapped = Mapping[Position, Position]
AnyBase = TypeVar("AnyBase", bound=Base)


class TooTangled(Exception):
    """This formula would take too long, or too much memory, so plain steps are given."""


class Array(NamedTuple):
    """A polynomial in the indexes of a shape's axes. An axis of length 1 has none."""

    entry: Polynomial
    shape: Shape


def axes_of(shape: Shape) -> tuple[Index, ...]:
    return tuple(Index(axis - len(shape), length) for axis, length in enumerate(shape) if length != 1)


class Symbol(Base):
    """A named array. The first position of a family is its round."""

    def __init__(self, serial: int, name: Name) -> None:
        super().__init__(serial)
        self.name = name
        self.meaning: Polynomial | None = None  # What it was computed as.


class Derived(Base):
    """An array that is made of others. Its first positions fill the `slots` of its arguments, of any length."""

    def __init__(self, serial: int, slots: tuple[Index, ...]) -> None:
        super().__init__(serial)
        self.slots = slots


class Contraction(Derived):
    body: Polynomial  # One product...
    summed: tuple[Index, ...]  # ...summed over these.


class Call(Derived):
    """`op(*args)`, entry by entry. The arguments are polynomials and settings."""

    op: Op
    args: tuple[Value, ...]


class Whole(Derived):
    """`op(*args)` for an op that mixes entries in a way of its own. After the slots come the axes of its `shape`."""

    op: Op
    args: tuple[Value, ...]
    shape: Shape


class LoopSum(Derived):
    body: Polynomial  # Summed over t...
    rounds: range  # ...in these.


def _is_current_round(position: Position) -> bool:
    if isinstance(position, Index):
        return False
    is_round = isinstance(position.table, Round) and not position.table.is_fixed
    return is_round or any(map(_is_current_round, position.args))


def has_round(p: Factor) -> bool:
    entries = [p] if isinstance(p, Entry) else p.entries()
    return any(_is_current_round(position) for entry in entries for position in entry.positions)


def is_slice(entry: Entry) -> bool:
    """Whether it is the δ that puts a slice back in its place."""
    return entry.base is DELTA and isinstance(getattr(entry.positions[1], "table", None), range)


def pick(table: int | Round | range | Base, args: tuple[Position, ...]) -> Position:
    """The position `table[args]`. A slice of a slice is one slice."""
    if isinstance(table, range) and isinstance(inner := args[0], Pick):
        if isinstance(inner.table, int):
            return Pick(table[inner.table])
        if isinstance(inner.table, range):
            first, step = table[inner.table[0]], table.step * inner.table.step
            return Pick(range(first, first + step * len(inner.table), step), inner.args)
        if isinstance(inner.table, Round) and table.step == 1:
            return Pick(inner.table._replace(offset=inner.table.offset + table.start))
    return Pick(table, args)


class Algebra:
    """One derivation's arrays. It uses what holds of the data, unless that is `denied`, and lists it in `facts`."""

    def __init__(self, letters: Letters, denied: frozenset[str], seconds: float) -> None:
        self.letters, self.denied, self._deadline = letters, denied, time.monotonic() + seconds
        self.facts: dict[str, None] = {}
        self.counts: dict[int, Polynomial] = {}  # The symbol for a number of entries.
        self.axis_lengths: dict[object, set[int]] = {}  # Of the axes that each index array is used on.
        self.typed: set[object] = set()  # What the forward pass has, such as x - y and not y - x. Formulas keep to it.
        self.symbols: list[Symbol] = []
        self._bases: dict[object, Base] = {}
        self._contracted: dict[tuple[Polynomial, frozenset[Index]], Polynomial] = {}
        self.sum_is_plain: Callable[[Polynomial, frozenset[Index]], Polynomial | None] = lambda body, summed: None

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TooTangled

    def assumes(self, fact: str) -> bool:
        if fact not in self.denied:
            self.facts[fact] = None
        return fact not in self.denied

    def _interned(self, key: object, make: Callable[[int], AnyBase]) -> AnyBase:
        if key not in self._bases:
            self._bases[key] = make(len(self._bases) + 3)
        return self._bases[key]  # type: ignore[return-value]

    # Entries

    def symbol(self, name: Name, is_plain: bool = False) -> Symbol:
        """Of one that `is_plain`, nothing is assumed."""

        def make(serial: int) -> Symbol:
            symbol, value = Symbol(serial, name), name.value
            if type(value) is np.ndarray and not is_plain:
                symbol.is_indicator = value.dtype == np.bool_
                if _is_symmetric(name) and self.assumes(f"{name.text} is symmetric"):
                    symbol.swaps = [(1, 0)]
            self.symbols.append(symbol)
            return symbol

        return self._interned(name, make)

    def named(self, name: Name, *leading: Position) -> Polynomial:
        return self.entry(self.symbol(name), (*leading, *axes_of(name.shape)))

    def entry(self, base: Base, positions: tuple[Position, ...]) -> Polynomial:
        if base is DELTA:
            return self.delta(*positions)
        if base is ARANGE and isinstance(positions[0], Pick) and isinstance(positions[0].table, int):
            return number(positions[0].table)
        may_simplify = isinstance(base, Contraction) and any(isinstance(position, Pick) for position in positions)
        may_simplify = (
            may_simplify and isinstance(base, Contraction) and any(e.base is DELTA for e in base.body.entries())
        )
        if may_simplify or isinstance(base, Contraction | Call) and len(set(positions)) < len(positions):
            return self.rebuilt(base, positions, lambda body: body)
        return of_factor(Entry(base, positions))

    def delta(self, first: Position, second: Position) -> Polynomial:
        for index, other in ((first, second), (second, first)):
            if isinstance(index, Index) and isinstance(other, Pick) and other.table == range(index.length):
                return self.delta(index, other.args[0])
        if first == second:
            return ONE
        if isinstance(first, Pick) and isinstance(second, Pick):
            a, b = first.table, second.table
            if isinstance(a, range) and a == b:
                return self.delta(first.args[0], second.args[0])
            if isinstance(a, Round) and isinstance(b, Round) and a.is_fixed == b.is_fixed:
                return ZERO
            if isinstance(a, int | range) and isinstance(b, int | range) and _are_apart(a, b):
                return ZERO
        return of_factor(Entry(DELTA, (first, second)))

    def count(self, length: int) -> Polynomial:
        return self.counts.get(length) or number(length)

    # Changing positions

    def substituted(self, p: Polynomial, mapping: Mapped) -> Polynomial:
        if all(old == new for old, new in mapping.items()):
            return p
        return self.moved(p, mapping.get)

    def moved(self, p: Polynomial, change: Callable[[Position], Position | None]) -> Polynomial:
        """`p` with each position that `change` has an answer for replaced by that."""

        def new(position: Position) -> Position:
            found = change(position)
            if found is not None or isinstance(position, Index) or not position.args:
                return found or position
            return pick(position.table, tuple(map(new, position.args)))

        def on_entry(entry: Entry) -> Factor:
            positions = tuple(map(new, entry.positions))
            return entry if positions == entry.positions else self.entry(entry.base, positions)

        return self.replaced(p, on_entry)

    def replaced(self, p: Polynomial, on_entry: Callable[[Entry], Factor]) -> Polynomial:
        def new(factor: Factor) -> Factor:
            return on_entry(factor) if isinstance(factor, Entry) else self.replaced(factor, on_entry)

        return total(product([(new(f), exponent) for f, exponent in monomial], c) for monomial, c in p.terms)

    def shifted(self, p: Polynomial, by: int, is_fixed: bool = False) -> Polynomial:
        """`p` with t + by for t; or if `is_fixed`, with the number `by` for it."""

        def change(position: Position) -> Position | None:
            if isinstance(position, Pick) and isinstance(position.table, Round) and not position.table.is_fixed:
                return Pick(Round(position.table.offset + by, is_fixed))
            return None

        return self.moved(p, change) if (by or is_fixed) and has_round(p) else p

    def filled(self, base: Derived, positions: Sequence[Position], arg: Value) -> Value:
        """An argument of a derived array, with its slots filled."""
        mapping: Mapped = dict(zip(base.slots, positions))
        if isinstance(arg, Array):
            return Array(self.substituted(arg.entry, mapping), arg.shape)
        return self.substituted(arg, mapping) if isinstance(arg, Polynomial) else arg

    def opened(self, entry: Entry, avoid: Iterable[Index]) -> tuple[Polynomial, list[Index]]:
        """The product inside a contraction's entry, and the fresh indexes that it is summed over."""
        base = entry.base
        assert isinstance(base, Contraction)
        first = 1 + max([0, *[index.number for index in (*avoid, *entry.indexes)]])
        fresh = [Index(first + i, index.length) for i, index in enumerate(base.summed)]
        mapping: Mapped = dict(zip((*base.slots, *base.summed), (*entry.positions, *fresh)))
        return self.substituted(base.body, mapping), fresh

    def rebuilt(
        self, base: Base, positions: tuple[Position, ...], change: Callable[[Polynomial], Polynomial]
    ) -> Polynomial:
        """The entry of a contraction or a call, after a change to what is inside it."""
        if isinstance(base, Call):
            args = [self.filled(base, positions, arg) for arg in base.args]
            return self.call(base.op, *[change(arg) if isinstance(arg, Polynomial) else arg for arg in args])
        body, summed = self.opened(Entry(base, positions), ())
        return self.contract(change(body), summed)

    def meaning_of(self, entry: Entry) -> Polynomial | None:
        base = entry.base
        if not isinstance(base, Symbol) or base.meaning is None:
            return None
        positions = entry.positions
        if base.name.is_family:
            if positions[0] != Pick(Round(0)):
                return None
            positions = positions[1:]
        return self.substituted(base.meaning, dict(zip(axes_of(base.name.shape), positions)))

    def made_by(self, p: Polynomial, op: Op) -> list[Value] | None:
        """The arguments, if `p` is a call of this op, or a name for one."""
        entry = p.entry
        if entry is not None and (meaning := self.meaning_of(entry)) is not None:
            entry = meaning.entry
        if entry is None or not isinstance(entry.base, Call) or entry.base.op is not op:
            return None
        return [self.filled(entry.base, entry.positions, arg) for arg in entry.base.args]

    # Standard forms

    def _slots_in(self, parts: Iterable[Polynomial], is_bound: Callable[[Position], bool]) -> list[Position]:
        """The largest positions that depend on nothing that is bound."""
        found: dict[Position, None] = {}

        def visit(position: Position) -> None:
            if not is_bound(position):
                found[position] = None
            elif isinstance(position, Pick):
                for arg in position.args:
                    visit(arg)

        for entry in (entry for part in parts for entry in part.entries()):
            for position in entry.positions:
                visit(position)
        return list(found)

    def _standard(
        self, parts: list[Polynomial], slots: list[Position], summed: Sequence[Index] = ()
    ) -> tuple[list[Polynomial], tuple[Index, ...], list[tuple[Position, ...]]]:
        """The parts with their positions numbered from 1 in a way that does not depend on what they were called.

        With them come the new indexes, and each order of the old slots that gives this result.
        """
        signatures: dict[Position, list[tuple[int, int, int]]] = {position: [] for position in (*slots, *summed)}
        for which, part in enumerate(parts):
            for entry in part.entries():
                for axis, position in enumerate(entry.positions):
                    if position in signatures:
                        signatures[position].append((which, entry.base.serial, -1 if entry.base.swaps else axis))

        def length(position: Position) -> int:
            return position.length if isinstance(position, Index) and position in summed else 0

        def signature(position: Position) -> tuple[object, ...]:
            return position in summed, sorted(signatures[position]), length(position)

        ties = [list(group) for _, group in groupby(sorted(signatures, key=signature), signature)]
        best: tuple[object, ...] | None = None
        for groups in islice(choices(*[islice(permutations(tie), _MOST_ORDERS) for tie in ties]), _MOST_ORDERS):
            order = [position for group in groups for position in group]
            indexes = tuple(Index(i, length(position)) for i, position in enumerate(order, 1))
            renamed = [self.substituted(part, dict(zip(order, indexes))) for part in parts]
            key = tuple(part.key for part in renamed)
            if best is None or key < best:
                best, result, orders = key, renamed, []
            if key == best:
                orders.append(tuple(order[: len(slots)]))
        return result, indexes, orders

    def _entry_of(self, key: object, make: Callable[[int], Base], orders: list[tuple[Position, ...]]) -> Polynomial:
        def with_swaps(serial: int) -> Base:
            base = make(serial)
            base.swaps = [tuple(map(orders[0].index, order)) for order in dict.fromkeys(orders) if order != orders[0]]
            return base

        return of_factor(Entry(self._interned(key, with_swaps), orders[0]))

    def call(self, op: Op, *args: Value) -> Polynomial:
        parts = [arg for arg in args if isinstance(arg, Polynomial)]
        parts, slots, orders = self._standard(parts, self._slots_in(parts, lambda position: False))
        remaining = iter(parts)
        args = tuple(next(remaining) if isinstance(arg, Polynomial) else arg for arg in args)

        def make(serial: int) -> Call:
            base = Call(serial, slots)
            base.op, base.args, base.is_indicator = op, args, op.name in _TESTS
            return base

        return self._entry_of((op, _hashable(args), slots), make, orders)

    def whole(self, op: Op, args: Sequence[Value], shape: Shape, is_symmetric: bool = False) -> Polynomial:
        def is_bound(position: Position) -> bool:
            return not (isinstance(position, Pick) and isinstance(position.table, Round))

        found = self._slots_in([arg.entry for arg in args if isinstance(arg, Array)], is_bound)
        slots = tuple(Index(i, 0) for i in range(1, len(found) + 1))
        mapping: Mapped = dict(zip(found, slots))
        args = [Array(self.substituted(a.entry, mapping), a.shape) if isinstance(a, Array) else a for a in args]

        def make(serial: int) -> Whole:
            base = Whole(serial, slots)
            base.op, base.args, base.shape = op, tuple(args), shape
            last = len(slots) + len(axes_of(shape)) - 1
            base.swaps = [(*range(last - 1), last, last - 1)] if is_symmetric else []
            return base

        return of_factor(Entry(self._interned((op, _hashable(args), shape), make), (*found, *axes_of(shape))))

    def loop_sum(self, p: Polynomial, rounds: range) -> Polynomial:
        if len(rounds) == 1:
            return self.shifted(p, rounds[0], is_fixed=True)
        coefficient, factors = as_product(p)
        outside = product([(f, e) for f, e in factors.items() if not has_round(f)], coefficient)
        body = product([(f, e) for f, e in factors.items() if has_round(f)])
        if body == ONE:
            return outside * self.count(len(rounds))
        (body,), slots, orders = self._standard([body], self._slots_in([body], _is_current_round))

        def make(serial: int) -> LoopSum:
            base = LoopSum(serial, slots)
            base.body, base.rounds = body, rounds
            return base

        return outside * self._entry_of((body, rounds), make, orders)

    # Sums over indexes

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

        def without(*gone: Factor) -> Polynomial:
            return product([(f, e) for f, e in factors.items() if f not in gone], coefficient)

        inside = [(factor, exponent) for factor, exponent in factors.items() if factor.indexes & summed]
        for factor, exponent in inside:
            if isinstance(factor, Entry) and factor.base is DELTA and exponent == 1:
                for index, other in (factor.positions, factor.positions[::-1]):
                    if isinstance(index, Index) and index in summed and index not in indexes_in(other):
                        return self.contract(self.substituted(without(factor), {index: other}), summed - {index})
        for factor, exponent in inside:
            if isinstance(factor, Polynomial) and exponent == 1 and _has_identity(factor, summed):
                return total(self.contract(without(factor) * term, summed) for term in factor.summands())
            if isinstance(factor, Entry) and isinstance(factor.base, Contraction) and exponent == 1:
                body, fresh = self.opened(factor, p.indexes | summed)
                return self.contract(without(factor) * body, summed | set(fresh))
        for index in sorted(summed):
            users = [(factor, exponent) for factor, exponent in inside if index in factor.indexes]
            if (plain := self._sum_at_sight(users, index)) is not None:
                return self.contract(without(*[factor for factor, _ in users]) * plain, summed - {index})

        result = [without(*[factor for factor, _ in inside])]
        unused = [index.length for index in summed if index not in p.indexes]
        result.append(self.count(int(np.prod(unused))))
        for group, indexes in connected(inside, summed):
            body = product(group)
            plain = self.sum_is_plain(body, indexes)
            result.append(self._contraction(body, indexes) if plain is None else plain)
        return product((part, 1) for part in result)

    def _contraction(self, body: Polynomial, summed: frozenset[Index]) -> Polynomial:
        slots = self._slots_in([body], lambda position: not summed.isdisjoint(indexes_in(position)))
        # An order of the indexes may turn a bracket round, so the sign is chosen along with it.
        has_brackets = len(body.terms) > 1 or any(isinstance(factor, Polynomial) for factor, _ in body.terms[0][0])
        forms = {
            sign: self._standard([body.scaled(sign)], slots, sorted(summed)) for sign in (1, -1)[: 1 + has_brackets]
        }
        sign = min(forms, key=lambda sign: _sign_free(forms[sign][0][0]))
        (body,), indexes, orders = forms[sign]

        def make(serial: int) -> Contraction:
            base = Contraction(serial, indexes[: len(slots)])
            base.body, base.summed = body, indexes[len(slots) :]
            return base

        return self._entry_of((body, indexes, len(slots)), make, orders).scaled(sign)

    def _sum_at_sight(self, users: list[tuple[Factor, Rational]], index: Index) -> Polynomial | None:
        """The sum over an index of the only factors that have it, if that is known without adding."""
        entries = [factor for factor, exponent in users if isinstance(factor, Entry) and exponent == 1]
        if len(users) == len(entries) == 1 and self._sums_to_one(entries[0], index):
            return ONE
        deltas = [entry for entry in entries if entry.base is DELTA and index not in indexes_in(entry.positions[0])]
        if deltas and (put_back := self._put_back(users, deltas, index)) is not None:
            return put_back
        for (first, power), (second, other_power) in permutations(users, 2) if len(users) == 2 else ():
            if power == other_power == 1 and isinstance(first, Entry):
                found = self._inverse_times(first, of_factor(second), index)
                if found is not None:
                    return found
        return None

    def _sums_to_one(self, entry: Entry, index: Index) -> bool:
        meaning = self.meaning_of(entry)
        base, positions = entry.base, entry.positions
        if meaning is not None and meaning.entry is not None:
            base, positions = meaning.entry.base, meaning.entry.positions
        if positions.count(index) != 1 or sum(index in indexes_in(position) for position in positions) != 1:
            return False
        if isinstance(base, Whole) and base.op is softmax:
            axis = axes_of(base.shape)[positions.index(index) - len(base.slots)].number + len(base.shape)
            return positions.index(index) >= len(base.slots) and base.args[1] == (axis,)
        if not isinstance(base, Symbol) or not base.name.is_constant:
            return False
        name = base.name
        axis = axes_of(name.shape)[positions.index(index) - name.is_family].number
        values = list(name.value.values()) if name.is_family else [name.value]
        if not all(type(x) is np.ndarray and np.allclose(x.sum(axis), 1, 0, 1e-12) for x in values):
            return False
        parts = "entries" if len(axes_of(name.shape)) == 1 else "rows" if axis == -1 else "columns"
        return self.assumes(f"the {parts} of {name.text}{'[t]' if name.is_family else ''} sum to 1")

    def _put_back(self, users: list[tuple[Factor, Rational]], deltas: list[Entry], index: Index) -> Polynomial | None:
        """f(x[key]), put back at key, is f(x) times an indicator of the key. That of a mask is the mask."""
        places = {delta.positions[1]: delta.positions[0] for delta in deltas}
        if not all(isinstance(place, Index) and self._may_become_an_index(picked) for picked, place in places.items()):
            return None
        rest = self.substituted(product(pair for pair in users if pair[0] not in deltas), places)
        if index in rest.indexes:
            return None
        tables = {getattr(picked, "table", None): place for picked, place in places.items()}
        of_masks = {
            t.args: place for t, place in tables.items() if isinstance(t, Whole) and t.op is NONZERO and not t.slots
        }
        if len(of_masks) == len(deltas) and len({mask for mask, _ in of_masks}) == 1:
            mask: Array = next(iter(of_masks))[0]
            axes = {Index(axis - len(mask.shape), mask.shape[axis]): place for (_, axis), place in of_masks.items()}
            if set(axes) == set(axes_of(mask.shape)):
                return rest * self.substituted(mask.entry, axes)  # type: ignore[arg-type]
        return None if len(deltas) == len(users) else rest * self.contract(product((d, 1) for d in deltas), [index])

    def _inverse_times(self, inverse: Entry, other: Polynomial, index: Index) -> Polynomial | None:
        """The sum of inv(A)[i, k] * A[k, j] over k is the identity."""
        meaning = self.meaning_of(inverse)
        inverse = meaning and meaning.entry or inverse
        base = inverse.base
        if not isinstance(base, Whole) or base.op is not inv or len(base.shape) != 2 or base.shape[0] == 1:
            return None
        matrix, (row, column) = self.filled(base, inverse.positions, base.args[0]), inverse.positions[-2:]
        for kept, end in choices((row, column), sorted(other.indexes - {index})):
            if kept != index and index in (row, column):
                order = (index, end) if column == index else (end, index)
                candidate = self.substituted(matrix.entry, dict(zip(axes_of(matrix.shape), order)))
                if other in (candidate, -candidate):
                    return self.delta(kept, end) if other == candidate else -self.delta(kept, end)
        return None

    def settled(self, p: Polynomial) -> Polynomial:
        """Beside δ(i, j), j is i. Equal terms then look alike, and `P[i, y[i]]` beside a one-hot Y is P."""
        terms = []
        for term in p.summands():
            deltas = [f for f, _ in term.terms[0][0] if isinstance(f, Entry) and f.base is DELTA and not is_slice(f)]
            for delta in deltas:
                index, other = delta.positions
                if isinstance(index, Index) and len(term.terms) == 1 and delta in dict(term.terms[0][0]):
                    change: Mapped = {other: index} if self._may_become_an_index(other) else {index: other}
                    if index not in indexes_in(other) or other in change:
                        term = of_factor(delta) * self.substituted(term / of_factor(delta), change)
            terms.append(term)
        return total(terms)

    def _may_become_an_index(self, position: Position) -> bool:
        """A number, or labels that are used on axes of two lengths, could not stand for a whole axis."""
        return (
            isinstance(position, Index) or bool(position.args) and len(self.axis_lengths.get(position.table, ())) == 1
        )


_TESTS = frozenset("less less_equal greater greater_equal equal not_equal isnan isfinite isinf signbit".split())


def _sign_free(p: Polynomial) -> tuple[object, ...]:
    return [monomial_key(monomial) for monomial, _ in p.terms], -p.terms[0][1]


def _hashable(args: Iterable[Value]) -> tuple[object, ...]:
    return tuple(arg if isinstance(arg, Polynomial | Array) else repr(arg) for arg in args)


def _is_symmetric(name: Name) -> bool:
    """A parameter that starts as 0 or as the identity is not symmetric for long."""
    value = name.value
    if value.ndim != 2 or len(value) != value.shape[1] or len(value) == 1 or value.dtype.kind == "b":
        return False
    is_diagonal = np.count_nonzero(value) == np.count_nonzero(value.diagonal())
    return (name.is_constant or not is_diagonal) and np.allclose(value, value.T, 1e-13, 1e-14 * abs(value).max())


def _are_apart(a: int | range, b: int | range) -> bool:
    first, second = (x if isinstance(x, range) else range(x, x + 1) for x in (a, b))
    return max(first[0], first[-1]) < min(second[0], second[-1]) or max(second[0], second[-1]) < min(
        first[0], first[-1]
    )


def _has_identity(p: Polynomial, summed: frozenset[Index]) -> bool:
    """Whether a term of a sum has a δ that would do away with one of these indexes."""
    return any(
        isinstance(factor, Entry)
        and factor.base is DELTA
        and not summed.isdisjoint(factor.positions)
        and all(key_of(position)[0] == 0 for position in factor.positions)
        for monomial, _ in p.terms
        for factor, _ in monomial
    )


def connected(
    factors: Iterable[tuple[Factor, Rational]], summed: frozenset[Index]
) -> list[tuple[list[tuple[Factor, Rational]], frozenset[Index]]]:
    """The factors in groups that share none of these indexes, each with those that it has."""
    groups: list[tuple[list[tuple[Factor, Rational]], frozenset[Index]]] = []
    for factor, exponent in factors:
        members, indexes = [(factor, exponent)], factor.indexes & summed
        for group in [group for group in groups if group[1] & indexes]:
            groups.remove(group)
            members, indexes = group[0] + members, group[1] | indexes
        groups.append((members, indexes))
    return groups
