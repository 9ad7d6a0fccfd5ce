"""How a layer keeps what it knows of a node: under a key of its own, for as long as the node lives.

A node's dict of notes is replaced, never changed, so that many nodes can share one.
"""

from ..core.node import Node


class Note[T]:
    def of(self, node: Node) -> T | None:
        return node.notes.get(self) if node.notes else None

    def put(self, node: Node, value: T) -> None:
        node.notes = {**node.notes, self: value} if node.notes else {self: value}

    def remove(self, node: Node) -> None:
        if node.notes and self in node.notes:
            node.notes = {note: value for note, value in node.notes.items() if note is not self}
