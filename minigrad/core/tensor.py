"""A tensor is a handle on one node. Its operators hand their op to the current interpreter."""

from typing import Self

import numpy as np

from .backward import first_gradient, walk
from .interpreter import current
from .node import Node, Parameter, Result, leaf
from .op import UFUNCS, Array, Handle, Op, Shape, Value


class Operators(Handle):
    """Python's arithmetic. `UFUNCS` has the op for each of these functions, once `ops/arithmetic.py` is imported."""

    __slots__ = ()
    __array_ufunc__: Value = None  # An array on the left of an operator hands over to the handle on the right.

    def __add__(self, other: Value) -> Value:
        return self._apply(UFUNCS[np.add], self, other)

    def __radd__(self, other: Value) -> Value:
        return self._apply(UFUNCS[np.add], other, self)

    def __sub__(self, other: Value) -> Value:
        return self._apply(UFUNCS[np.subtract], self, other)

    def __rsub__(self, other: Value) -> Value:
        return self._apply(UFUNCS[np.subtract], other, self)

    def __mul__(self, other: Value) -> Value:
        return self._apply(UFUNCS[np.multiply], self, other)

    def __rmul__(self, other: Value) -> Value:
        return self._apply(UFUNCS[np.multiply], other, self)

    def __truediv__(self, other: Value) -> Value:
        return self._apply(UFUNCS[np.divide], self, other)

    def __rtruediv__(self, other: Value) -> Value:
        return self._apply(UFUNCS[np.divide], other, self)

    def __pow__(self, other: Value) -> Value:
        return self._apply(UFUNCS[np.power], self, other)

    def __rpow__(self, other: Value) -> Value:
        return self._apply(UFUNCS[np.power], other, self)

    def __neg__(self) -> Value:
        return self._apply(UFUNCS[np.negative], self)


class Tensor(Operators):
    """An array that records what is computed from it."""

    __slots__ = ("_node",)

    def __init__(self, data: Value, requires_grad: bool = False) -> None:
        value = np.array(data, float)
        self._node = leaf(value, requires_grad, Parameter() if requires_grad else None)

    @classmethod
    def _of(cls, node: Node) -> Self:
        tensor = cls.__new__(cls)
        tensor._node = node
        return tensor

    def _apply(self, op: Op, *operands: Value) -> Value:
        nodes = [operand._node if isinstance(operand, Tensor) else operand for operand in operands]
        return self._of(current.get().run(op, nodes))

    def _results(self) -> tuple[Self, ...]:
        assert isinstance(self._node, Result)
        return tuple(self._of(node) for node in self._node.siblings())

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def data(self) -> Array:
        return self._node.value

    @property
    def grad(self) -> Value:
        return None if self._node.parameter is None else self._node.parameter.grad

    def assign(self, value: Value) -> Self:
        """Give the tensor a new value. A parameter's gradient starts anew."""
        parameter = self._node.parameter
        self._node = leaf(np.array(value, float), parameter is not None, parameter)
        if parameter is not None:
            parameter.grad = None
        return self

    def backward(self, grad: Value = None) -> None:
        """Add the gradient of this tensor to the `.grad` of each parameter that it was computed from."""
        for node, g in walk(self._node, first_gradient(self._node, grad)).items():
            if node.parameter is not None:
                earlier = node.parameter.grad
                node.parameter.grad = g if earlier is None else earlier + g
