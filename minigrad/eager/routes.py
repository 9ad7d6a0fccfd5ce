"""A node is as typed. Where a stable form gave its value, that form hangs on it as a route for the gradient too."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.node import Node
from .notes import Note


@dataclass(slots=True)
class Route:
    node: Node  # It has the same value, computed the stable way.
    skipped: Sequence[Node]  # The typed nodes that it goes around.


ROUTE: Note[Route] = Note()


def computed(node: Node) -> Node:
    """The node whose op and operands really gave this one's value."""
    if node.notes and ROUTE in node.notes:
        route: Node = node.notes[ROUTE].node
        return route
    return node


def skipped_by(node: Node) -> Sequence[Node]:
    route = ROUTE.of(node)
    return () if route is None else route.skipped


def reaching(target: Node, node: Node) -> Node:
    """`computed(node)`, unless that would go around `target`."""
    return node if target in skipped_by(node) else computed(node)


def computed_parents(node: Node) -> Sequence[Node | None]:
    return computed(node).parents


def all_parents(node: Node) -> Sequence[Node | None]:
    route = ROUTE.of(node)
    return node.parents if route is None else [*node.parents, route.node]
