"""The kinds of array that a polynomial's entries are taken of, and what can be told of an entry's positions."""

from dataclasses import dataclass
from typing import NamedTuple

from ...core.op import Op, Shape, Value
from ..names.name import Name
from .polynomial import Base, Entry, Factor, Index, Pick, Polynomial, Position, Round

DELTA = Base(swaps=[(1, 0)], is_indicator=True)  # 1 where its two positions agree, and otherwise 0.
ARANGE = Base()  # The position itself.
ONES = Base()
NOW = Round(0)


class Array(NamedTuple):
    """A polynomial in the indexes of a shape's axes. An axis of length 1 has none."""

    entry: Polynomial
    shape: Shape


def axes_of(shape: Shape) -> tuple[Index, ...]:
    return tuple(index for index in all_axes_of(shape) if index.length != 1)


def all_axes_of(shape: Shape) -> list[Index]:
    return [Index(axis - len(shape), length) for axis, length in enumerate(shape)]


@dataclass(eq=False)
class Symbol(Base):
    """A named array. The first position of a family is its round."""

    name: Name
    meaning: Polynomial | None = None  # What it was computed as.


@dataclass(eq=False)
class Derived(Base):
    """An array that is made of others. Its first positions fill the `slots` in them, which have no length."""

    slots: tuple[Index, ...]


@dataclass(eq=False)
class Contraction(Derived):
    """One product, summed over some indexes. A matrix product, a trace and a mean are each one of these."""

    body: Polynomial
    summed: tuple[Index, ...]


@dataclass(eq=False)
class Call(Derived):
    """`op(*args)`, entry by entry. The arguments are polynomials and settings."""

    op: Op
    args: tuple[Value, ...]


@dataclass(eq=False)
class Whole(Derived):
    """`op(*args)` for an op that mixes entries in a way of its own. After the slots come the axes of its `shape`."""

    op: Op
    args: tuple[Value, ...]
    shape: Shape


@dataclass(eq=False)
class LoopSum(Derived):
    body: Polynomial
    rounds: range


def table_of(position: Position) -> object:
    return position.table if isinstance(position, Pick) else None


def is_slice(entry: Entry) -> bool:
    """Whether it is the δ that puts a slice back in its place."""
    return entry.base is DELTA and isinstance(table_of(entry.positions[1]), range)


def is_identity(factor: Factor) -> bool:
    """Whether it is an identity matrix. A slot may yet be filled with a label, and so does not count."""
    if not isinstance(factor, Entry) or factor.base is not DELTA:
        return False
    return all(isinstance(position, Index) and position.length for position in factor.positions)


def is_of_this_round(position: Position) -> bool:
    if isinstance(position, Index):
        return False
    is_round = isinstance(position.table, Round) and not position.table.is_fixed
    return is_round or any(map(is_of_this_round, position.args))


def has_round(p: Factor) -> bool:
    entries = [p] if isinstance(p, Entry) else p.entries()
    return any(is_of_this_round(position) for entry in entries for position in entry.positions)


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
