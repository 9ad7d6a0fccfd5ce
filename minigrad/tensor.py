"""The tensor: a handle on one node of the graph, with its operators, gradients and updates."""

from collections.abc import Callable
from contextlib import _GeneratorContextManager
from typing import Any, Self

import numpy as np

from . import stable  # noqa: F401  (importing it attaches the identities to their ops)
from .arraylike import Array, ArrayLike
from .backward import differentiate
from .careful import View
from .diagnostics import check_broadcast
from .lifetime import deposit, intermediate_gradient, released
from .node import (
    Node,
    Variable,
    clock,
    current_tape,
    freeze,
    is_recording,
    leaf,
    mode,
    own,
    record,
    recording,
)
from .ops import arithmetic, indexing, products, shapes
from .ops.base import Function, Op, Value, as_array
from .ops.parallel import LARGE

_SETTINGS = {int, float, bool, type(None), np.float64, np.float32, products.Sparse}
_VIEWS = (indexing.gather, shapes.reshaped, shapes.permuted)
_new = object.__new__


def wrap(node: Node) -> "Tensor":
    handle = _new(Tensor)
    handle._node = node
    return handle


def node_of(handle: "Tensor") -> Node:
    now = mode()
    return handle._node if now is None or now.tape is None else now.tape.node_of(handle)


def apply(op: Op, *args: Value) -> Value:
    """Record `op(*args)`, where some of the arguments are tensors."""
    now = mode()
    tape = now and now.tape
    operands = []
    for arg in args:
        kind = type(arg)
        if (
            kind is not Tensor
            and kind not in _SETTINGS
            and (kind is not tuple or op.kind == "elementwise" or op is products.matmul)
        ):
            arg = arg if isinstance(arg, np.dtype) else as_array(arg)
            kind = type(arg)
        operands.append(arg if kind is not Tensor else tape.node_of(arg) if tape else arg._node)
    node = record(op, *operands)
    if not op.rules and not tape and op is not arithmetic.detach:
        return node.value
    if len(args) == 2 and op.kind == "elementwise" and node.value.ndim > 1:
        shape = node.value.shape
        if shape[-1] == shape[-2]:
            check_broadcast(op, *operands)
    result = _new(Tensor)
    result._node = node
    if op in _VIEWS and len(args) == 2 and node.value.base is not None and type(args[0]) is Tensor:
        result._source = op, *args
    return result


def _operator(op: Op, reflected: bool = False) -> Callable[["Tensor", Value], "Tensor"]:
    """`apply` as a method, with a short cut for the commonest case: nothing to copy, check or stabilise."""
    forward = op.forward

    def method(self: "Tensor", other: Value) -> "Tensor":
        args: Any
        parents: Any
        left, kind = self._node, type(other)
        x = left.value
        if kind is Tensor:
            right = other._node
            y = right.value
            if left.watched or right.watched or not (left.needs or right.needs) or mode() or x.size >= LARGE:
                return apply(op, self, other)  # type: ignore[no-any-return]
            args, parents, value = (x, y), (left, right), forward(x, y)
            if value.ndim > 1 and x.ndim != y.ndim and value.shape[-1] == value.shape[-2] and op.kind == "elementwise":
                check_broadcast(op, left, right)
        elif (kind is float or kind is int) and left.needs and not (left.watched or mode() or x.size >= LARGE):
            if reflected:
                args, parents, value = (other, x), (None, left), forward(other, x)
            else:
                args, parents, value = (x, other), (left, None), forward(x, other)
        else:
            operands = (other, self) if reflected else (self, other)
            return products.any_matmul(*operands) if op is products.matmul else apply(op, *operands)  # type: ignore[no-any-return]
        result = _new(Tensor)
        result._node = node = _new(Node)  # Spelled out, because a call to Node() would be a fifth of the time.
        node.op, node.args, node.parents = op, args, parents
        node.value, node.needs, node.note = value, True, None
        node.watched, node.serial = False, clock()
        return result

    return method


def _operators(op: Op) -> tuple[Any, Any, Any]:
    forward = _operator(op)

    def in_place(self: "Tensor", other: Value) -> "Tensor":
        if (source := getattr(self, "_source", None)) is not None:
            return self._write_through(in_place, other, *source)
        if self.is_parameter:
            return self._update(op(self._operand(), _update_operand(other)), fresh=True)
        node, result = node_of(self), forward(self, other)
        if not self.ndim and (node.op is not None or node.needs or node.note is not None and node.note.is_number):
            return result  # A computed number is replaced, not changed, as in NumPy: `total += x` spares its aliases.
        keeps_dtype = self.dtype.kind == "f" and result.dtype != self.dtype
        self._point_at(node_of(result.astype(self.dtype) if keeps_dtype else result))
        return self

    return forward, _operator(op, reflected=True), in_place


def _is_current(view: "Tensor", origin: "Tensor") -> bool:
    node = node_of(view)
    return (
        node.parents[0] is node_of(origin)
        if node.parents and node.needs
        else np.shares_memory(node.value, node_of(origin).value)
    )


def _update_operand(value: Value) -> Value:
    value = value if type(value) in (float, int) else as_array(value)
    if type(value) is Tensor and value.requires_grad and is_recording():
        raise RuntimeError(
            "changing a parameter in place is an update, which is not recorded, but the new value requires a "
            "gradient; update under `with mg.no_grad():`, use .detach(), or bind a new name: `v = w + ...`"
        )
    return value._operand() if type(value) is Tensor else value


class Tensor(ArrayLike):
    """An array that records what is computed from it. Make one with `tensor` or `parameter`."""

    __slots__ = ("_source",)
    _source: tuple[Op, "Tensor", Value]  # Set where NumPy would give a view: the op, its tensor and its setting.
    _apply = staticmethod(apply)

    def __init__(self, data: Value, requires_grad: bool = False, name: str | None = None) -> None:
        data = as_array(data)
        if requires_grad and data.dtype.kind != "f":
            data = data.astype(float)
        if type(data) is not Tensor:
            self._node = leaf(own(data), Variable() if requires_grad else None)
        elif requires_grad:
            self._node = _parameter_node(data.detach(), Variable())
        else:
            self._node = node_of(data.copy())
        if name is not None:
            self.named(name)

    def _operand(self) -> Value:
        """The value for an unrecorded computation: an array, or while tracing a tensor that stands for it."""
        return self.detach() if current_tape() else self._node.value

    @property
    def data(self) -> Array:
        """The value, as a read-only array."""
        return self.detach() if current_tape() else freeze(self._node.value)  # type: ignore[return-value]

    @data.setter
    def data(self, value: Value) -> None:
        raise AttributeError(".data is read-only; use `t -= step` or t.assign(value)")

    def detach(self) -> "Tensor":
        """The same value as a constant: no gradient flows through it."""
        return apply(arithmetic.detach, self) if current_tape() else wrap(leaf(self._node.value))

    def __reduce__(self) -> tuple[Any, ...]:
        node = self._node
        state = (node.note.grad, node.note.changed, node.note.applied) if self.is_parameter else None
        return _restore, (node.value, node.needs, self.name, state)

    def __copy__(self) -> "Tensor":
        return self.__deepcopy__(None)

    def __deepcopy__(self, memo: Any) -> "Tensor":
        return _restore(*self.__reduce__()[1]) if self.is_parameter else wrap(node_of(self))

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return node_of(self).needs

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted != self.requires_grad:
            self._point_at(Tensor(self.detach(), wanted, self.name)._node)

    @property
    def grad(self) -> Any:
        """The gradient that `backward()` found, as an array. None for a constant or an untouched parameter."""
        node = node_of(self)
        if type(node.note) is Variable:
            return node.note.grad
        return intermediate_gradient(node, seed_and_view) if node.needs else None

    @grad.setter
    def grad(self, value: Value) -> None:
        variable = node_of(self).note
        if type(variable) is not Variable:
            if value is None:
                return
            raise AttributeError("only a parameter stores a gradient; an intermediate's follows from its loss")
        if value is not None and value is not variable.grad:
            value = np.broadcast_to(as_array(value), self.shape)
            value = value.detach().astype(self.dtype)._operand() if type(value) is Tensor else value.astype(self.dtype)
        variable.grad, variable.changed, variable.applied = value, False, False

    def backward(self, grad: Value = None) -> None:
        """Add the gradient of this tensor to the `.grad` of each parameter that it was computed from."""
        root = node_of(self)
        seed = seed_for(root, grad)
        if mode() is None:
            return deposit(root, seed, differentiate(root, seed))
        with recording(False):
            first, view = seed_and_view(seed, None)
            deposit(root, seed, differentiate(root, first, view=view))

    # Writing. Each of these points the tensor at a new node; graphs recorded earlier keep the old one.

    def _point_at(self, node: Node) -> None:
        if tape := current_tape():
            tape.write(self, node)
        else:
            self._node = node

    def _update(self, value: Value, fresh: bool = False) -> Self:
        old = node_of(self)
        if value.shape != old.value.shape:
            if np.broadcast_shapes(value.shape, self.shape) != self.shape:
                raise ValueError(f"a value of shape {value.shape} does not fit a tensor of shape {self.shape}")
            value, fresh = np.broadcast_to(value, self.shape), False
        if value.dtype != old.value.dtype or not fresh:
            value = value.astype(old.value.dtype)
            value = value if type(value) is Tensor else value[()]
        if self.is_parameter:
            old.note.changed, old.note.updated_at = True, clock()
            self._point_at(_parameter_node(value, old.note))
        else:
            self._point_at(
                node_of(value) if type(value) is Tensor else leaf(value, None if old.op or old.needs else old.note)
            )
        return self

    def assign(self, value: Value) -> Self:
        """Give the tensor a new value, in its present shape and dtype."""
        return self._update(as_array(_update_operand(value)) if self.is_parameter else self._storable(value))

    def _storable(self, value: Value) -> Value:
        value = as_array(value)
        if self.dtype.kind != "f" and value.dtype.kind == "f":
            raise TypeError(f"a tensor of {self.dtype} cannot hold fractions or gradients; create it from floats")
        return value

    def __setitem__(self, key: Value, value: Value) -> None:
        _, origin, setting = getattr(value, "_source", (None, None, None))
        if origin is self and (setting,) == indexing.split_key(key)[:1] and _is_current(value, self):
            return  # The last part of `t[key] += v`, which is done already.
        if hasattr(self, "_source"):
            raise TypeError(
                "this tensor is a slice or a reshape of another, and writing to it would not change that one; "
                "write B[i, j] = v for B[i][j] = v, or take .copy() first"
            )
        if self.is_parameter:
            self._update(indexing.setitem(self._operand(), key, _update_operand(value)))
        else:
            self._point_at(node_of(indexing.setitem(self, key, self._storable(value))))

    def _write_through(self, change: Function, other: Value, op: Op, origin: "Tensor", setting: Value) -> "Tensor":
        """`row += v` changes the tensor that the row is from, as in NumPy."""
        if origin.is_parameter:
            part = change(Tensor(op(origin._operand(), setting)), _update_operand(other))._operand()
        else:
            part = change(op(origin, setting).copy(), other)
        whole = origin._operand() if origin.is_parameter else origin
        whole = (
            indexing.overwrite(whole, origin._storable(part), setting)
            if op is indexing.gather
            else op.rules[0](part, None, whole, setting)
        )
        if hasattr(origin, "_source"):
            origin._write_through(lambda _, new: as_array(new), whole, *origin._source)
        else:
            origin.assign(whole)
        self._point_at(node_of(op(origin, setting)))
        return self

    def sort(self, axis: int = -1) -> None:
        self.assign(indexing.sort(self._operand() if self.is_parameter else self, axis))

    __add__, __radd__, __iadd__ = _operators(arithmetic.add)
    __sub__, __rsub__, __isub__ = _operators(arithmetic.subtract)
    __mul__, __rmul__, __imul__ = _operators(arithmetic.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(arithmetic.divide)
    __pow__, _raised_from, __ipow__ = _operators(arithmetic.power)
    __mod__, __rmod__, __imod__ = _operators(arithmetic.remainder)
    __matmul__, __rmatmul__, __imatmul__ = _operators(products.matmul)

    def __rpow__(self, base: Value) -> Any:
        return np.exp(self) if type(base) is float and base == np.e else self._raised_from(base)


def _parameter_node(value: Value, variable: Variable) -> Node:
    if type(value) is not Tensor or not current_tape():
        return leaf(value._node.value if type(value) is Tensor else value, variable)
    source = node_of(value)
    return Node(arithmetic.detach, [source.value], [source], source.value, True, variable)


def _restore(value: Value, needs: bool, name: str | None, state: Any) -> Tensor:
    node = leaf(value, Variable()) if state else released(value) if needs else leaf(value)
    if state:
        grad, node.note.changed, node.note.applied = state
        node.note.grad = None if grad is None else grad.copy()
    return wrap(node) if name is None else wrap(node).named(name)


def seed_for(root: Node, grad: Value) -> Value:
    """The gradient that a backward pass starts from."""
    value = root.value
    if not root.needs:
        raise RuntimeError(
            "this tensor is a constant: no parameter went into it, or it was computed under no_grad(). Create inputs "
            "with mg.parameter(...), and update them with `w -= ...`, since `w = w - ...` replaces the parameter"
        )
    if grad is None:
        if value.size != 1:
            raise ValueError(
                f"a gradient needs a single number to start from, but this tensor has shape {value.shape}; "
                "reduce it with .sum() or .mean(), pass a weight for each entry as `grad`, or use mg.jacobian"
            )
        return np.ones_like(value) if value.ndim else value.dtype.type(1)
    grad = as_array(grad)
    if grad.shape != value.shape:
        raise ValueError(f"the starting gradient has shape {grad.shape}, but the tensor has shape {value.shape}")
    return (grad._operand() if type(grad) is Tensor else grad).astype(value.dtype)[()]


def seed_and_view(seed: Value, view: View | None, recorded: bool = False) -> tuple[Value, View | None]:
    """Set a walk up to be recorded, if asked or while tracing: its rules then get tensors in place of arrays."""
    tape = current_tape()
    if not recorded and not tape:
        return seed, view

    def on_tensors(node: Node) -> Node:
        step = view(node) if view else node
        args = [arg if parent is None else wrap(parent) for arg, parent in zip(step.args, step.parents)]
        return Node(tape.for_backward(step.op) if tape else step.op, args, step.parents, wrap(node), True)

    return seed if type(seed) is Tensor else wrap(leaf(seed)), on_tensors


def tensor(data: Value, requires_grad: bool = False, name: str | None = None) -> Tensor:
    """Copy `data` into a tensor."""
    return Tensor(data, requires_grad, name)


def parameter(data: Value, name: str | None = None) -> Tensor:
    """Copy `data` into a tensor that requires a gradient. Integers become float64."""
    return Tensor(data, True, name)


def no_grad() -> _GeneratorContextManager[None]:
    """A context manager or decorator inside which this thread records nothing."""
    return recording(False)
