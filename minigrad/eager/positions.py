"""Which entries of its base a view has. The view's own ops, run on the numbers of the entries, tell."""

import numpy as np

from ..core.node import Node
from ..core.op import Array, Shape, Value
from ..ops.indexing import gather
from .handle import View
from .versions import VersionedNode


def positions_in(source: Node, view: View | None) -> Array:
    """An array that is laid out as NumPy's view would be, and holds the flat position of each entry in the base."""
    unknown = []
    while view is not None and view.positions is None:
        unknown.append(view)
        view = view.parent
    positions = _numbered(source) if view is None else view.positions
    for step in reversed(unknown):
        positions = step.positions = step.op.forward(positions, *step.settings)
    assert positions is not None
    return positions


def _numbered(source: Node) -> Array:
    if isinstance(source, VersionedNode) and source.layout.positions is not None:
        return source.layout.positions
    positions = np.empty_like(source.value, np.intp)
    positions[...] = np.arange(positions.size).reshape(positions.shape)
    if isinstance(source, VersionedNode):
        source.layout.positions = positions
    return positions


def key_for(positions: Value, shape: Shape) -> Value:
    """The index that picks these flat positions out of an array of this shape."""
    return np.unravel_index(positions, shape)


def key_of_view(source: Node, view: View) -> Value:
    """The index that picks all of a view's entries out of its base."""
    if view.parent is None and view.op is gather:
        return view.settings[0]
    return key_for(positions_in(source, view), source.shape)
