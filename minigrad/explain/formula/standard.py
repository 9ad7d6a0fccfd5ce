"""Numbering positions in a way that does not depend on what they were called. Two spellings then look alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby, islice, permutations, product
from typing import NamedTuple

from .polynomial import Index, Pick, Polynomial, Position

type Renaming = Mapping[Position, Position]
_MOST_ORDERS = 120


class Standard(NamedTuple):
    parts: list[Polynomial]
    slots: tuple[Index, ...]
    summed: tuple[Index, ...]
    orders: list[tuple[Position, ...]]  # Each way to fill the slots that gives the parts as they were.

    def swaps(self) -> list[tuple[int, ...]]:
        first = self.orders[0]
        return [tuple(map(first.index, order)) for order in dict.fromkeys(self.orders) if order != first]


def free_positions(parts: Iterable[Polynomial], is_bound: Callable[[Position], bool]) -> list[Position]:
    """The largest positions that are not bound."""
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


def standard(
    parts: list[Polynomial],
    free: list[Position],
    summed: Sequence[Index],
    substituted: Callable[[Polynomial, Renaming], Polynomial],
) -> Standard:
    """Positions are put in order by where they are used. Among those that this leaves tied, each order is tried."""
    uses: dict[Position, list[tuple[int, int, int]]] = {position: [] for position in (*free, *summed)}
    for which, part in enumerate(parts):
        for entry in part.entries():
            for axis, position in enumerate(entry.positions):
                if position in uses:
                    uses[position].append((which, entry.base.serial, -1 if entry.base.swaps else axis))
    lengths: dict[Position, int] = {index: index.length for index in summed}

    def signature(position: Position) -> tuple[bool, list[tuple[int, int, int]], int]:
        return position in lengths, sorted(uses[position]), lengths.get(position, 0)

    ties = [islice(permutations(tie), _MOST_ORDERS) for _, tie in groupby(sorted(uses, key=signature), signature)]
    forms = []
    for groups in islice(product(*ties), _MOST_ORDERS):
        order = [position for group in groups for position in group]
        indexes = tuple(Index(i, lengths.get(position, 0)) for i, position in enumerate(order, 1))
        forms.append(([substituted(part, dict(zip(order, indexes))) for part in parts], tuple(order[: len(free)])))
    best = min((renamed for renamed, _ in forms), key=lambda renamed: [part.key for part in renamed])
    orders = [order for renamed, order in forms if renamed == best]
    return Standard(best, indexes[: len(free)], indexes[len(free) :], orders)
