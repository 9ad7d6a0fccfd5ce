"""What makes a tensor feel like an ndarray: its indexing, comparisons, in-place operators and methods."""

import sys
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from ..core.op import NUMPY, Function, Op, Value
from ..ops import activations, arithmetic, copies, discrete, elementary, indexing, products, selection, shapes
from ..ops.base import as_real
from .advice import is_shuffling
from .conversions import Convertible
from .dispatch import call_function, call_ufunc, with_labels
from .handle import is_array
from .interpreter import base_of, current, node_of
from .labels import is_labelled, require_same_rows
from .parameters import parameter_of
from .shortcut import quick_entry
from .views import ravel, take
from .writers import Flat
from .writes import apply_in_place, assign, write


def _method(function: Value) -> Function:
    """A NumPy function as a method."""
    implementation = NUMPY[function]

    def method(self: ArrayLike, *args: Value, **keywords: Value) -> Value:
        if "out" in keywords:
            return function(self, *args, **keywords)
        return implementation(self, *args, **keywords)

    return method


def _operator(op: Op, reflected: bool = False) -> Callable[[ArrayLike, Value], Value]:
    if reflected:
        return lambda self, other: self._apply(op, other, self)
    return lambda self, other: self._apply(op, self, other)


def _in_place(op: Op) -> Callable[[ArrayLike, Value], Value]:
    return lambda self, other: apply_in_place(op, self, other)


class ArrayLike(Convertible):
    __slots__ = ()
    __array_ufunc__ = call_ufunc
    __array_function__ = call_function
    __pandas_priority__ = 5000  # A frame on the left of an operator hands over to the tensor.

    def __hash__(self) -> int:
        return current.get().hash_of(self) if current.entered() else object.__hash__(self)

    # As a sequence

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor is one number: it has no length and cannot be iterated over")
        return self.shape[0]

    def __getitem__(self, key: Value) -> Self:
        if type(key) is int:
            entry: Self | None = quick_entry(self, key)
            if entry is not None:
                return entry
            row = take(indexing.gather, self, ((key,),))
            return row.copy() if is_shuffling(sys._getframe(1)) else row  # A shuffle swaps rows as in a list.
        if type(key) is not slice:
            self._check_labels(key)
        return take(indexing.gather, self, indexing.split_key(key))

    def __setitem__(self, key: Value, value: Value) -> None:
        self._check_labels(key)
        if is_labelled(value) and value.shape == self.shape:
            require_same_rows(node_of(self), value)
        write(self, key, value)

    def _check_labels(self, key: Value) -> None:
        if is_labelled(key) and np.asarray(key).dtype == np.bool_:
            require_same_rows(node_of(self), key)

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    # Comparisons and logic give plain arrays

    __lt__ = _operator(discrete.less)
    __le__ = _operator(discrete.less_equal)
    __gt__ = _operator(discrete.greater)
    __ge__ = _operator(discrete.greater_equal)
    __and__ = __rand__ = _operator(discrete.bitwise_and)
    __or__ = __ror__ = _operator(discrete.bitwise_or)
    __xor__ = __rxor__ = _operator(discrete.bitwise_xor)
    __floordiv__ = _operator(discrete.floor_divide)
    __rfloordiv__ = _operator(discrete.floor_divide, reflected=True)

    def __invert__(self) -> Value:
        return discrete.invert(self)

    def __eq__(self, other: object) -> Value:
        return NotImplemented if other is None or isinstance(other, str) else discrete.equal(self, other)

    def __ne__(self, other: object) -> Value:
        return NotImplemented if other is None or isinstance(other, str) else discrete.not_equal(self, other)

    # The operators that the core lacks

    __mod__ = _operator(arithmetic.remainder)
    __rmod__ = _operator(arithmetic.remainder, reflected=True)
    __pos__ = _method(np.positive)
    __abs__ = _method(np.absolute)

    def __matmul__(self, other: Value) -> Self:
        result: Self = products.any_matmul(self, with_labels(self, other))
        return result

    def __rmatmul__(self, other: Value) -> Self:
        result: Self = products.any_matmul(with_labels(self, other), self)
        return result

    def __rpow__(self, base: Value) -> Self:
        result: Self = elementary.exp(self) if type(base) is float and base == np.e else arithmetic.power(base, self)
        return result

    # Writing

    __iadd__ = _in_place(arithmetic.add)
    __isub__ = _in_place(arithmetic.subtract)
    __imul__ = _in_place(arithmetic.multiply)
    __itruediv__ = _in_place(arithmetic.divide)
    __ifloordiv__ = _in_place(discrete.floor_divide)
    __imod__ = _in_place(arithmetic.remainder)
    __ipow__ = _in_place(arithmetic.power)
    __imatmul__ = _in_place(products.matmul)
    __iand__ = _in_place(discrete.bitwise_and)
    __ior__ = _in_place(discrete.bitwise_or)
    __ixor__ = _in_place(discrete.bitwise_xor)

    def assign(self, value: Value) -> Self:
        """Give the tensor a new value, in its present shape and dtype."""
        assign(self, value)
        return self

    @property
    def flat(self) -> Flat:
        return Flat(self)

    def fill(self, value: Value) -> None:
        write(self, ..., value)

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        is_update = parameter_of(base_of(self)._node) is not None
        assign(self, indexing.sort(current.get().constant(self) if is_update else self, axis))

    # Methods

    sum, mean, prod, max, min, var, std = map(_method, (np.sum, np.mean, np.prod, np.max, np.min, np.var, np.std))
    cumsum, cumprod, clip, trace = map(_method, (np.cumsum, np.cumprod, np.clip, np.trace))
    ravel, squeeze, swapaxes, diagonal = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.diagonal))
    take, repeat, conj, conjugate = map(_method, (np.take, np.repeat, np.real, np.real))
    argmax, argmin, argsort, nonzero = map(_method, (np.argmax, np.argmin, np.argsort, np.nonzero))
    all, any, round = map(_method, (np.all, np.any, np.round))

    exp, log, sqrt, tanh = map(_method, (np.exp, np.log, np.sqrt, np.tanh))

    def relu(self) -> Self:
        result: Self = selection.relu(as_real(self))
        return result

    def sigmoid(self) -> Self:
        result: Self = activations.sigmoid(as_real(self))
        return result

    def dot(self, other: Value) -> Self:
        result: Self = np.dot(self, other)
        return result

    def copy(self, order: str = "C") -> Self:
        result: Self = copies.copy(self, order)
        result._is_array = is_array(self)
        return result

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Self:
        result: Self = copies.cast(self, dtype, copy)
        result._is_array = is_array(self)
        return result

    def flatten(self, order: str = "C") -> Self:
        if isinstance(order, int):
            raise TypeError("flatten is NumPy's, and takes no axis; to keep the batch, write t.reshape(len(t), -1)")
        result: Self = ravel(self.copy(order), order)
        return result

    def reshape(self, *shape: Value, order: str = "C", copy: bool | None = None) -> Self:
        result: Self = shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)
        return result

    def transpose(self, *axes: Value) -> Self:
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        result: Self = shapes.transpose(self, order)
        return result

    @property
    def T(self) -> Self:
        return self.transpose()

    @property
    def mT(self) -> Self:
        result: Self = shapes.swapaxes(self, -1, -2)
        return result

    @property
    def real(self) -> Self:
        return self
