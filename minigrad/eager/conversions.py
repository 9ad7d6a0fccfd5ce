"""Getting a value out of a tensor. Nothing cuts a gradient in silence.

`item`, `numpy`, `data` and `detach` are the user saying that no gradient is meant, and always work. Only in code
that has swapped its imports does `item` keep a gradient that is being taken.
"""

from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from ..core.node import Node
from ..core.op import Array, Value
from ..ops.indexing import gather
from ..ops.shapes import reshaped
from .advice import conversion_error
from .data import assign_data, data_of
from .exits import note_exit
from .handle import Handle
from .interpreter import current, node_of
from .running import is_needed_by_a_transform, running_inputs
from .settled import CONVERTED, is_settled
from .sites import callers_frame
from .snapshots import freeze
from .swapped import is_swapped


def may_convert(handle: Handle) -> bool:
    """Whether no gradient is at stake. A tensor that passes because it is settled stays out of any new loss."""
    interpreter = current.get()
    node = interpreter.node_of(handle)
    note_exit(node)
    if not node.requires_grad or not interpreter.records:
        return True
    if is_needed_by_a_transform(node) or not is_settled(node):
        return False
    CONVERTED.put(node, True)
    return True


def refuse_to_cut(node: Node, attempt: str, way_out: str) -> None:
    if current.get().records and is_needed_by_a_transform(node):
        raise TypeError(f"{attempt} would cut a gradient that grad or its kin are taking; {way_out}")


class Convertible(Handle):
    __slots__ = ()

    def detach(self) -> Self:
        """The same value as a constant: no gradient flows through it."""
        note_exit(node_of(self))
        return current.get().detached(self)

    def numpy(self) -> Array:
        """A copy of the value, with no gradient."""
        note_exit(node_of(self))
        return np.array(current.get().read(self))

    def item(self) -> Value:
        """The value of a one-entry tensor, as a Python number."""
        is_in_a_transform = running_inputs and current.get().records
        if is_in_a_transform and is_swapped(callers_frame()) and is_needed_by_a_transform(node_of(self)):
            return gather(reshaped(self, (1,)), (0,))  # In code that was written for NumPy, it only drops the axes.
        note_exit(node_of(self))
        return current.get().item(self)

    @property
    def data(self) -> Array:
        """The value, as a read-only array. `t.data -= step` and `t.data = value` update the tensor."""
        note_exit(node_of(self))
        data: Array = data_of(self)
        return data

    @data.setter
    def data(self, value: Value) -> None:
        if getattr(value, "owner", None) is not self or not value.is_current():
            assign_data(self, value)

    def tolist(self) -> Value:
        value = current.get().read(self)
        refuse_to_cut(node_of(self), "t.tolist()", "write list(t) to keep it, or t.numpy().tolist() for the value")
        note_exit(node_of(self))
        return value.tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        value = current.get().read(self)
        if not may_convert(self):
            raise conversion_error(to_number=False)
        return freeze(value) if copy is False else np.array(value, dtype)

    def __float__(self) -> float:
        value = current.get().read(self)
        if not may_convert(self):
            raise conversion_error(to_number=True)
        return float(value.item())

    # These are constant between their jumps, so there is no gradient to lose.

    def __int__(self) -> int:
        note_exit(node_of(self))
        return current.get().decide(self, int)

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only a tensor that holds one integer can be an index; for more use t.numpy()")
        return int(self)

    def __bool__(self) -> bool:
        return current.get().decide(self, bool)

    def __round__(self, digits: int | None = None) -> Value:
        note_exit(node_of(self))
        return round(current.get().read(self).item(), digits)

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        value = current.get().read(self)
        return format(value.item() if self.size == 1 else value, spec)
