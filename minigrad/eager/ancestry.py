"""Listing a graph."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Protocol


class Numbered(Protocol):
    serial: int


def ancestors[N: Numbered](
    roots: Iterable[N], parents_of: Callable[[N], Iterable[N | None]] = attrgetter("parents")
) -> list[N]:
    """The roots and all the nodes that they were computed from, oldest first."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        for parent in parents_of(node):
            if parent is not None and parent not in seen:
                seen.add(parent)
                pending.append(parent)
    return sorted(seen, key=attrgetter("serial"))
