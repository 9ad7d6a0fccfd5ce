"""`t.data` is a read-only array. `t.data -= step`, as micrograd and PyTorch have it, updates the tensor."""

from typing import Any

import numpy as np

from ..core.node import Node
from ..core.op import Array, Function, Value
from .handle import Handle
from .interpreter import base_of, current, node_of
from .snapshots import freeze
from .writes import assign


def _updating(function: np.ufunc) -> Function:
    def method(self: Data, other: Value) -> Value:
        if self.owner is None or not self.is_current():
            return function(self, other, out=self)
        if isinstance(other, Handle):
            other = current.get().constant(other)
        assign_data(self.owner, function(self, other))
        return data_of(self.owner)

    return method


class Data(np.ndarray[Any, Any]):
    """A plain array in all but this: while it is still its owner's value, `-=` and its kin go to the owner."""

    owner: Handle | None = None
    node: Node | None = None

    def is_current(self) -> bool:
        return self.owner is not None and node_of(self.owner) is self.node

    __iadd__ = _updating(np.add)
    __isub__ = _updating(np.subtract)
    __imul__ = _updating(np.multiply)
    __itruediv__ = _updating(np.divide)

    def __setitem__(self, key: Value, value: Value) -> None:
        if self.owner is not None:
            raise ValueError("t.data is read-only; write to the tensor itself, as in t[i] = value")
        super().__setitem__(key, value)

    def __array_wrap__(self, array: Array, context: object = None, return_scalar: bool = False) -> Value:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> Value:
        return np.asarray(self).__reduce__()

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def assign_data(handle: Handle, value: Value) -> None:
    interpreter = current.get()
    if interpreter.records and interpreter.node_of(handle).requires_grad and base_of(handle)._node.parameter is None:
        raise RuntimeError(
            "writing to .data would cut this computed tensor off from its gradient; write to the tensor itself, as in "
            "`t -= step`, or take t.detach() first"
        )
    assign(handle, interpreter.constant(value) if isinstance(value, Handle) else value)


def data_of(handle: Handle) -> Value:
    value = current.get().constant(handle)
    if isinstance(value, Handle):
        value._is_array = True
        return value
    data = freeze(value).view(Data)
    data.owner, data.node = handle, node_of(handle)
    return data
