"""One derivation's arrays: making them, each only once, and changing the positions of their entries."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ...core.op import Op, Shape, Value
from ..names.name import Letters, Name
from ..notation import COMPARISONS
from .bases import (
    ARANGE,
    DELTA,
    NOW,
    Array,
    Call,
    Contraction,
    Derived,
    LoopSum,
    Symbol,
    Whole,
    axes_of,
    has_round,
    is_of_this_round,
    pick,
    table_of,
)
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
    Round,
    as_product,
    number,
    of_factor,
    product,
    total,
)
from .standard import Renaming, Standard, free_positions, standard


class TooTangled(Exception):
    """This formula would take too long, or too much memory, so plain steps are given."""


class Arrays(ABC):
    """It uses what holds of the data, unless that is `denied`, and lists it in `facts`."""

    def __init__(self, letters: Letters, denied: frozenset[str], seconds: float) -> None:
        self.letters, self.denied = letters, denied
        self.allow(seconds)
        self.facts: dict[str, None] = {}
        self.counts: dict[int, Polynomial] = {}  # The symbol for a number of entries.
        self.typed: set[object] = set()  # What the forward pass has, such as x - y and not y - x. Formulas keep to it.
        self.symbols: dict[Name, Symbol] = {}
        self._entries: dict[object, Polynomial] = {}
        self._derived: dict[object, Base] = {}

    def allow(self, seconds: float) -> None:
        """From now on. After that, the work stops with `TooTangled`."""
        self._deadline = time.monotonic() + seconds

    @abstractmethod
    def contract(self, p: Polynomial, indexes: Iterable[Index]) -> Polynomial:
        """The sum of `p` over these indexes."""

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TooTangled

    def assumes(self, fact: str) -> bool:
        if fact not in self.denied:
            self.facts[fact] = None
        return fact not in self.denied

    def count(self, length: int) -> Polynomial:
        return self.counts.get(length) or number(length)

    # Making entries

    def symbol(self, name: Name, is_plain: bool = False) -> Symbol:
        """Of one that `is_plain`, nothing is assumed."""
        if name not in self.symbols:
            symbol = self.symbols[name] = Symbol(name)
            if type(name.value) is np.ndarray and not is_plain:
                symbol.is_indicator = name.value.dtype == np.bool_
                if _is_symmetric(name) and self.assumes(f"{name.text} is symmetric"):
                    symbol.swaps = [(1, 0)]
        return self.symbols[name]

    def named(self, name: Name, round: Round = NOW, rows: tuple[Index, ...] = ()) -> Polynomial:
        """A name's entry at its own axes. Those of a Jacobian's `rows` come first."""
        if (name, round, rows) not in self._entries:
            rounds = [Pick(round)] if name.is_family else []
            positions: tuple[Position, ...] = (*rounds, *rows, *axes_of(name.shape[len(rows) :]))
            self._entries[name, round, rows] = self.entry(self.symbol(name), positions)
        return self._entries[name, round, rows]

    def entry(self, base: Base, positions: tuple[Position, ...]) -> Polynomial:
        """What is inside a call or a contraction may simplify when its positions meet, or are looked up."""
        if base is DELTA:
            return self.delta(*positions)
        if base is ARANGE and isinstance(fixed := table_of(positions[0]), int):
            return number(fixed)
        is_repeated = len(set(positions)) < len(positions)
        if isinstance(base, Call) and is_repeated:
            return self.call(base.op, *[self.filled(base, positions, arg) for arg in base.args])
        if isinstance(base, Contraction):
            is_picked = any(isinstance(position, Pick) for position in positions)
            if is_repeated or is_picked and any(entry.base is DELTA for entry in base.body.entries()):
                return self.contract(*self.opened(Entry(base, positions)))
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
            for fixed, sliced in ((first, second), (second, first)):
                if isinstance(fixed.table, int) and isinstance(sliced.table, range) and fixed.table in sliced.table:
                    return self.delta(sliced.args[0], Pick(sliced.table.index(fixed.table)))
            if isinstance(a, Round) and isinstance(b, Round) and a.is_fixed == b.is_fixed:
                return ZERO
            if isinstance(a, int | range) and isinstance(b, int | range) and _are_apart(a, b):
                return ZERO
        return of_factor(Entry(DELTA, (first, second)))

    def _entry_of(self, key: object, base: Base, form: Standard) -> Polynomial:
        base.swaps = form.swaps()
        return of_factor(Entry(self._derived.setdefault(key, base), form.orders[0]))

    def call(self, op: Op, *args: Value) -> Polynomial:
        parts = [arg for arg in args if isinstance(arg, Polynomial)]
        form = standard(parts, free_positions(parts, lambda position: False), (), self.substituted)
        remaining = iter(form.parts)
        args = tuple(next(remaining) if isinstance(arg, Polynomial) else arg for arg in args)
        base = Call(form.slots, op, args, is_indicator=op in COMPARISONS)
        return self._entry_of((op, hashable(args), form.slots), base, form)

    def whole(self, op: Op, args: Sequence[Value], shape: Shape, is_symmetric: bool = False) -> Polynomial:
        """Its only slots are for the rounds of a loop."""
        parts = [arg.entry for arg in args if isinstance(arg, Array)]
        rounds = free_positions(parts, lambda position: not isinstance(table_of(position), Round))
        slots = tuple(Index(i, 0) for i in range(1, len(rounds) + 1))
        args = tuple(self._in_argument(arg, dict(zip(rounds, slots))) for arg in args)
        positions = (*rounds, *axes_of(shape))
        last = len(positions) - 1
        base = Whole(slots, op, args, shape, swaps=[(*range(last - 1), last, last - 1)] if is_symmetric else [])
        return of_factor(Entry(self._derived.setdefault((op, hashable(args), shape), base), positions))

    def contraction(self, body: Polynomial, summed: frozenset[Index]) -> Polynomial:
        """An order of the indexes may turn a bracket round, so the sign is chosen along with it."""
        free = free_positions([body], lambda position: not summed.isdisjoint(Entry(ARANGE, (position,)).indexes))
        has_brackets = len(body.terms) > 1 or any(isinstance(factor, Polynomial) for factor, _ in body.terms[0][0])
        signs = (1, -1) if has_brackets else (1,)
        forms = {sign: standard([body.scaled(sign)], free, sorted(summed), self.substituted) for sign in signs}
        sign = min(forms, key=lambda sign: forms[sign].parts[0].key_without_sign())
        form = forms[sign]
        base = Contraction(form.slots, form.parts[0], form.summed)
        return self._entry_of((base.body, base.slots, base.summed), base, form).scaled(sign)

    def loop_sum(self, p: Polynomial, rounds: range) -> Polynomial:
        if len(rounds) == 1:
            return self.shifted(p, rounds[0], is_fixed=True)
        coefficient, factors = as_product(p)
        outside = product([(f, e) for f, e in factors.items() if not has_round(f)], coefficient)
        body = product([(f, e) for f, e in factors.items() if has_round(f)])
        if body == ONE:
            return outside * self.count(len(rounds))
        form = standard([body], free_positions([body], is_of_this_round), (), self.substituted)
        return outside * self._entry_of((form.parts[0], rounds), LoopSum(form.slots, form.parts[0], rounds), form)

    # Changing positions

    def replaced(self, p: Polynomial, on_entry: Callable[[Entry], Factor]) -> Polynomial:
        def new(factor: Factor) -> Factor:
            return on_entry(factor) if isinstance(factor, Entry) else self.replaced(factor, on_entry)

        return total(product([(new(f), exponent) for f, exponent in monomial], c) for monomial, c in p.terms)

    def _moved(self, p: Polynomial, change: Callable[[Position], Position | None]) -> Polynomial:
        def new(position: Position) -> Position:
            found = change(position)
            if found is not None or isinstance(position, Index) or not position.args:
                return found or position
            return pick(position.table, tuple(map(new, position.args)))

        def on_entry(entry: Entry) -> Factor:
            positions = tuple(map(new, entry.positions))
            return entry if positions == entry.positions else self.entry(entry.base, positions)

        return self.replaced(p, on_entry)

    def substituted(self, p: Polynomial, renaming: Renaming) -> Polynomial:
        return p if all(old == new for old, new in renaming.items()) else self._moved(p, renaming.get)

    def shifted(self, p: Polynomial, by: int, is_fixed: bool = False) -> Polynomial:
        """`p` with t + by for t; or if `is_fixed`, with the number `by` for it."""

        def change(position: Position) -> Position | None:
            table = table_of(position)
            return Pick(Round(table.offset + by, is_fixed)) if isinstance(table, Round) and not table.is_fixed else None

        return self._moved(p, change) if (by or is_fixed) and has_round(p) else p

    # Looking inside

    def _in_argument(self, arg: Value, renaming: Renaming) -> Value:
        if isinstance(arg, Array):
            return Array(self.substituted(arg.entry, renaming), arg.shape)
        return self.substituted(arg, renaming) if isinstance(arg, Polynomial) else arg

    def filled(self, base: Derived, positions: Sequence[Position], arg: Value) -> Value:
        """An argument of a derived array, with its slots filled."""
        return self._in_argument(arg, dict(zip(base.slots, positions)))

    def opened(self, entry: Entry, avoid: Iterable[Index] = ()) -> tuple[Polynomial, list[Index]]:
        """The product inside a contraction's entry, and the fresh indexes that it is summed over."""
        base = entry.base
        assert isinstance(base, Contraction)
        first = 1 + max([0, *[index.number for index in (*avoid, *entry.indexes)]])
        fresh = [Index(first + i, index.length) for i, index in enumerate(base.summed)]
        return self.substituted(base.body, dict(zip((*base.slots, *base.summed), (*entry.positions, *fresh)))), fresh

    def meaning_of(self, entry: Entry) -> Polynomial | None:
        """That of a family holds in the round at hand, and not for what the loop starts from."""
        base, positions = entry.base, entry.positions
        if not isinstance(base, Symbol) or base.meaning is None:
            return None
        if base.name.is_family:
            if positions[0] != Pick(NOW):
                return None
            positions = positions[1:]
        return self.substituted(base.meaning, dict(zip(axes_of(base.name.shape), positions)))

    def behind(self, entry: Entry) -> Entry:
        """The entry that this one is only a name for, or else itself."""
        meaning = self.meaning_of(entry)
        return entry if meaning is None or meaning.entry is None else meaning.entry

    def made_by(self, p: Polynomial, op: Op) -> list[Value] | None:
        """The arguments, if `p` is a call of this op, or a name for one."""
        entry = p.entry and self.behind(p.entry)
        if entry is None or not isinstance(entry.base, Call) or entry.base.op is not op:
            return None
        return [self.filled(entry.base, entry.positions, arg) for arg in entry.base.args]


def hashable(args: Iterable[Value]) -> tuple[object, ...]:
    """A slice cannot be hashed, and 1 must not pass for 1.0 or True."""

    def key(arg: Value) -> object:
        if type(arg) is tuple:
            return hashable(arg)
        if type(arg) is np.ndarray:
            return id(arg)
        return repr(arg) if isinstance(arg, slice | int | float | np.generic) else arg

    return tuple(map(key, args))


def _is_symmetric(name: Name) -> bool:
    """A parameter that starts as 0 or as the identity is not symmetric for long."""
    value = name.value
    if value.ndim != 2 or len(value) != value.shape[1] or len(value) < 2 or value.dtype.kind == "b":
        return False
    is_diagonal = np.count_nonzero(value) == np.count_nonzero(value.diagonal())
    return (name.is_constant or not is_diagonal) and np.allclose(value, value.T, 1e-13, 1e-14 * abs(value).max())


def _are_apart(a: int | range, b: int | range) -> bool:
    first, second = (sorted([x[0], x[-1]]) if isinstance(x, range) else [x, x] for x in (a, b))
    return first[1] < second[0] or second[1] < first[0]
