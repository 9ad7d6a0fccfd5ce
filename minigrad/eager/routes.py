"""A node is as typed. Where a stable form gave its value, that form hangs on it as a route for the gradient too."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..core.node import Node
from .notes import Note


@dataclass(slots=True)
class Route:
    node: Node  # It has the same value, computed the stable way.
    skipped: Iterable[Node]  # The typed nodes that it goes around.
    is_identity: bool = True  # It is the same mathematics at every point, and not a way out of trouble at this one.
    is_only_shown: bool = False  # Formulas use it, but the node as typed is right too, and quicker.


ROUTE: Note[Route] = Note()


def computed(node: Node) -> Node:
    """The node whose op and operands really gave this one's value."""
    route: Route | None = node.notes.get(ROUTE) if node.notes else None
    return node if route is None or route.is_only_shown else route.node


def as_identified(node: Node) -> Node:
    """The node's route if an identity gave that, and otherwise the node as it was typed."""
    route = ROUTE.of(node)
    return route.node if route and route.is_identity else node


def skipped_by(node: Node) -> Iterable[Node]:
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
