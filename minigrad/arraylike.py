"""What makes a tensor feel like an ndarray: its shape, conversions, comparisons and methods."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .dispatch import call_function, call_ufunc
from .lifetime import is_settled
from .node import Node, Variable, current_tape, freeze, is_recording
from .ops import indexing, shapes
from .ops.base import NUMPY, OPS, Op, Recorder, Shape, Value

Array = NDArray[Any]


def _method(function: Any) -> Callable[..., Any]:
    found = NUMPY[function]
    return (lambda self: self._apply(found, self)) if isinstance(found, Op) else found


def _discrete(name: str) -> Callable[..., Any]:
    return lambda self, *others: self._apply(OPS[name], self, *others)


class ArrayLike(Recorder):
    __slots__ = ("_node",)
    _node: Node
    __array_ufunc__ = call_ufunc
    __array_function__ = call_function
    __pandas_priority__ = 5000  # A frame on the left of an operator hands over to the tensor.
    __hash__ = object.__hash__

    @property
    def shape(self) -> Shape:
        return self._node.value.shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return self._node.value.ndim  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        return self._node.value.size  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._node.value.dtype  # type: ignore[no-any-return]

    @property
    def is_parameter(self) -> bool:
        return type(self._node.note) is Variable and not self._node.note.is_argument

    @property
    def name(self) -> str | None:
        return self._node.note and self._node.note.name  # type: ignore[no-any-return]

    def named(self, name: str) -> Self:
        """Set the name that pictures and formulas use, and return the tensor."""
        self._node.annotate().name = str(name)
        return self

    # Getting the value out

    def _read(self, to_branch: bool = False) -> Value:
        tape = current_tape()
        return tape.read(tape.node_of(self), to_branch) if tape else self._node.value

    def numpy(self) -> Array:
        """A copy of the value, with no gradient."""
        return np.array(self._read())

    def item(self) -> Any:
        """The value of a one-entry tensor, as a Python number."""
        return self._read().item()

    def tolist(self) -> Any:
        return self._read().tolist()

    def _convert(self) -> Value:
        """The value, for code that would drop the gradient without saying so."""
        value, node = self._read(), self._node
        if node.needs and is_recording():
            if not is_settled(node):
                raise TypeError(
                    "this would turn a tensor into a plain number or array and cut its gradient. To keep the gradient "
                    "use np.exp(t) for math.exp(t), mg.matmul(X, t) for X.dot(t) or a sparse or pandas X @ t, "
                    "np.stack([...]) for np.array([...]), and mg.tensor(A) for an array A that t goes into. "
                    "For the value alone use t.item() or t.numpy()"
                )
            node.annotate().converted = True
        return value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        return freeze(self._convert()) if copy is False else np.array(self._convert(), dtype)

    def __float__(self) -> float:
        return float(self._convert().item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only a tensor that holds one integer can be an index; for more use t.numpy()")
        return int(self)

    def __bool__(self) -> bool:
        return bool(self._read(to_branch=True))

    def __format__(self, spec: str) -> str:
        return format(self.item() if self.size == 1 else self._read(), spec) if spec else str(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __repr__(self) -> str:
        kind = "parameter" if self.is_parameter else "tensor"
        if current_tape():
            return f"{kind}(<traced, of shape {self.shape}>)"
        parts = [np.array2string(np.asarray(self._node.value), separator=", ", prefix=kind + "(")]
        parts += [f"dtype={self.dtype}"] * (self.dtype.name not in ("float64", "int64", "bool"))
        parts += [f"name={self.name!r}"] * (self.name is not None)
        parts += ["requires_grad=True"] * (self._node.needs and kind == "tensor")
        return f"{kind}({', '.join(parts)})"

    # As a sequence

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d tensor is one number: it has no length and cannot be iterated over")
        return self.shape[0]

    def __getitem__(self, key: Value) -> Self:
        return indexing.getitem(self, key)  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    # Comparisons and logic give plain arrays

    __lt__, __le__, __gt__, __ge__ = map(_discrete, ("less", "less_equal", "greater", "greater_equal"))
    __and__, __or__, __xor__, __invert__ = map(_discrete, ("bitwise_and", "bitwise_or", "bitwise_xor", "invert"))
    __rand__, __ror__, __rxor__, __floordiv__ = __and__, __or__, __xor__, _discrete("floor_divide")

    def __rfloordiv__(self, other: Value) -> Any:
        return self._apply(OPS["floor_divide"], other, self)

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self._apply(OPS["equal"], self, other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self._apply(OPS["not_equal"], self, other)

    # Methods

    __neg__, __pos__, __abs__, copy = map(_method, (np.negative, np.positive, np.absolute, np.copy))
    sum, mean, prod, max, min, var, std = map(_method, (np.sum, np.mean, np.prod, np.max, np.min, np.var, np.std))
    cumsum, cumprod, clip, dot, trace = map(_method, (np.cumsum, np.cumprod, np.clip, np.dot, np.trace))
    ravel, flatten, squeeze, swapaxes = map(_method, (np.ravel, np.ravel, np.squeeze, np.swapaxes))
    take, repeat, diagonal, astype, conj = map(_method, (np.take, np.repeat, np.diagonal, np.astype, np.conjugate))
    argmax, argmin, argsort, nonzero = map(_method, (np.argmax, np.argmin, np.argsort, np.nonzero))
    all, any, round = map(_method, (np.all, np.any, np.round))

    def reshape(self, *shape: Value, order: str = "C") -> Self:
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order)  # type: ignore[no-any-return]

    def transpose(self, *axes: Value) -> Self:
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        return shapes.transpose(self, order)  # type: ignore[no-any-return]

    @property
    def T(self) -> Self:
        return self.transpose()

    @property
    def mT(self) -> Self:
        return shapes.swapaxes(self, -1, -2)  # type: ignore[no-any-return]

    @property
    def real(self) -> Self:
        return self
