"""What every layer needs of a tensor: its node, and whether it is a view of another."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ..core import tensor
from ..core.node import Node, clock
from ..core.op import Array, Op, Value
from .notes import Note
from .versions import dtype_of

TAKEN_AGAIN: Note[int] = Note()  # The serial of the view that a node was made for, after a write to its base.


@dataclass(eq=False, slots=True)
class View:
    """A tensor that is `op(parent, *settings)`, and shares the entries of `base`. With no parent, it is of the base.

    Nothing is done to a view when its base is written to. It is taken again when it is next read.
    """

    base: Handle
    parent: View | None
    op: Op
    settings: tuple[Value, ...]
    is_detached: bool  # It was taken under no_grad, from a base that requires a gradient.
    node: Node | None = None
    source: Node | None = None  # The node that the base had when `node` was made.
    positions: Array | None = None
    is_bypassed: bool = False  # Some of its entries were read straight from the base.
    serial: int = field(default_factory=clock)


class Handle(tensor.Tensor):
    """`_node` is out of date in a view, and while tracing. For anything but the shape, ask the interpreter."""

    __slots__ = ("_view", "_is_array")
    _view: View | None
    _is_array: bool  # Set only on a tensor of no axes that is an array, and so can be written to, not a number.

    @classmethod
    def _of(cls, node: Node) -> Self:
        handle = object.__new__(cls)
        handle._node = node
        handle._view = None
        return handle

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def size(self) -> int:
        return math.prod(self._node.shape)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return dtype_of(self._node)


def is_array(handle: Handle) -> bool:
    """False for what NumPy would give as a scalar, such as a sum or `x[0]`."""
    if handle.shape or handle._view is not None:
        return True
    return getattr(handle, "_is_array", False) or isinstance(handle._node.value, np.ndarray)
