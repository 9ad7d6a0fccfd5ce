"""A large tensor that is written entry by entry shares one array among all its versions.

A write changes the array in place, and the version before it remembers what those entries held. So a loop of
`x[i] = ...` takes linear time and memory, and still every node has its own value when that is asked for.
"""

import threading
from collections.abc import Sequence

import numpy as np

from ..core.node import Node, clock
from ..core.op import Array, Op, Shape, Value
from ..ops.indexing import Key, write_at

LARGEST_COPIED = 256  # A tensor of up to this many entries is simply copied at each write.
_lock = threading.RLock()


class Version:
    """It either holds the array, or differs from its `neighbour` by having `entries` at `key`."""

    __slots__ = ("array", "is_lent", "neighbour", "key", "entries")
    key: Key
    entries: Array

    def __init__(self, array: Array, is_lent: bool = False) -> None:
        self.array = array
        self.is_lent = is_lent  # Someone else has the array, so it must never change.
        self.neighbour: Version | None = None

    def whole(self) -> Array:
        with _lock:
            self._fetch()
            self.is_lent = True
            return self.array

    def read(self, key: Key) -> Value:
        with _lock:
            self._fetch()
            return self.array[key].copy("K")

    def written(self, key: Key, entries: Value) -> Version:
        """The version that has these entries at `key`, and is otherwise the same."""
        with _lock:
            self._fetch()
            if self.is_lent:
                later = Version(self.array.copy("K"))
                write_at(later.array, key, entries)
            else:
                later = Version(self.array)
                self._hand_over(later, key, entries)
            return later

    def _hand_over(self, other: Version, key: Key, entries: Value) -> None:
        array = self.array.copy("K") if self.is_lent else self.array
        before = array[key].copy()
        write_at(array, key, entries)
        other.array, other.is_lent, other.neighbour = array, False, None
        self.neighbour, self.key, self.entries = other, key, before
        del self.array

    def _fetch(self) -> None:
        """Bring the array here from the version that holds it, undoing each write on the way."""
        path = [self]
        while path[-1].neighbour is not None:
            path.append(path[-1].neighbour)
        holder = path.pop()
        while path:
            nearer = path.pop()
            holder._hand_over(nearer, nearer.key, nearer.entries)
            holder = nearer


class Layout:
    """What all the versions of one tensor have in common."""

    def __init__(self, value: Array) -> None:
        self.blank = np.broadcast_to(value.dtype.type(0), value.shape)  # For rules that need only the shape.
        self.positions: Array | None = None


class VersionedNode(Node):
    __slots__ = ("version", "layout")

    def __init__(
        self, op: Op, args: Sequence[Value], parents: Sequence[Node | None], version: Version, layout: Layout
    ) -> None:
        self.op, self.args, self.parents = op, args, parents
        self.requires_grad = False
        self.serial = clock()
        self.parameter = self.site = self.notes = None
        self.version, self.layout = version, layout

    @property
    def value(self) -> Array:  # type: ignore[override]
        return self.version.whole()

    @property
    def shape(self) -> Shape:
        return tuple(self.layout.blank.shape)


def dtype_of(node: Node) -> np.dtype[np.generic]:
    return node.layout.blank.dtype if isinstance(node, VersionedNode) else node.value.dtype
