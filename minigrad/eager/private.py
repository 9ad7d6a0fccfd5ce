"""Gradients that only one walk holds. It may change them in place, which keeps a loop over `x[i]` linear.

They are arrays, or in a recorded walk tensors, whose writes are recorded too.
"""

import copy
from abc import abstractmethod

import numpy as np

from ..core.node import Node
from ..core.op import Array, Shape, Value
from ..ops.indexing import add_at, filled, gather_rule, written_rule
from ..ops.reductions import unbroadcast
from ..ops.shapes import stretched


class Unevaluated:
    """A gradient that is computed when it is used. `deferred.py` makes them."""

    __slots__ = ("dtype",)
    dtype: np.dtype[np.generic]

    @abstractmethod
    def array(self) -> Array: ...

    @abstractmethod
    def add_to(self, total: Array) -> None: ...


class Private:
    """A gradient in an array of its own, or, until that is needed, the gradient `g` of the entries that a node read."""

    __slots__ = ("_array", "_g", "_reader", "for_value")
    __array_ufunc__ = None  # An array on the left of + hands over to this.

    def __init__(self, array: Value, g: Value = None, reader: Node | None = None) -> None:
        self._array: Array | None = array
        self._g, self._reader = g, reader
        self.for_value: Array | None = None

    def array(self) -> Array:
        if self._array is None:
            assert self._reader is not None
            if isinstance(self._g, Unevaluated):
                self._array = np.zeros(self._reader.args[0].shape, self._g.dtype)
                self._g.add_to(self._array[self._reader.args[1]])
            else:
                self._array = gather_rule(self._g, None, *self._reader.args)
        return self._array

    def __add__(self, other: Value) -> Private:
        if type(other) is not Private:
            return self.__radd__(other.array() if isinstance(other, Unevaluated) else other)
        if other._reader is not None and other._array is None:
            if type(other._g) is np.float64 and self._array is not None and len(other._reader.args) == 2:
                self._array[other._reader.args[1]] += other._g  # One entry, as a loop reads them.
            elif isinstance(other._g, Unevaluated):
                other._g.add_to(self.array()[other._reader.args[1]])
            else:
                add_at(self.array(), other._g, *other._reader.args[1:])
            return self
        return other + self if self._array is None else self.__radd__(other.array())

    def __radd__(self, other: Array) -> Private:
        if self._array is None:
            assert self._reader is not None
            return Private(_own(widened(other, self._reader.args[0].shape))) + self
        self._array += other
        return self


def widened(g: Value, shape: Shape) -> Value:
    """A gradient that may be narrow, in the whole shape of its node."""
    return g if type(g) is Private or g.shape == shape else stretched(g, shape)


def through_write(node: Node, i: int, g: Value) -> Value:
    """The rules of `overwrite`, in time that depends only on the entries that were written."""
    if i == 1:
        if type(g) is Private and g.for_value is not None:
            return g.for_value
        return _for_value(node, g.array() if type(g) is Private else g)
    if type(g) is Private:
        array = g.array()
        if node.parents[1] is not None and node.parents[1].requires_grad:
            g.for_value = _for_value(node, array)  # Its turn comes next, when these entries will be gone.
    else:
        array = _own(g)
    array[filled(node.args[2], tuple(node.args[3:]))] = 0
    return Private(array)


def _own(g: Value) -> Value:
    """A copy that can be written to, which a NumPy scalar cannot."""
    return np.array(g) if isinstance(g, np.generic | float) else copy.copy(g)


def _for_value(node: Node, g: Array) -> Value:
    return unbroadcast(written_rule(g, None, *node.args), node.args[1].shape).copy()
