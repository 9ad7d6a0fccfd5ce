"""The tensor that users hold: the core's, with every layer."""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from ..core.node import Node, leaf
from ..core.op import OPS, Op, Value
from ..ops import arithmetic, products
from ..ops.base import as_array
from ..ops.copies import compact, detach, identity
from . import views
from .arraylike import ArrayLike
from .backward import differentiate, seed_for
from .broadcasting import check_broadcast
from .conversions import refuse_to_cut
from .exits import note_exit
from .handle import Handle, is_array
from .interpreter import current, node_of, recording
from .kept import deposit, set_gradient
from .lifetime import intermediate_gradient
from .names import latest_node, name_of, set_name
from .operands import AS_THEY_ARE, operand_for
from .parameters import Parameter, parameter_of
from .released import released
from .rules import Rules
from .running import running_inputs
from .shortcut import quick_function, quick_operator, quick_unary
from .snapshots import own

_WITH_SETTINGS = ("reduction", "along")
_SETTINGS = {int, float, bool, tuple}


class Tensor(ArrayLike):
    """An array that records what is computed from it. Make one with `tensor` or `parameter`."""

    __slots__ = ()

    def __init__(self, data: Value, requires_grad: bool = False, name: str | None = None) -> None:
        if requires_grad not in (True, False):
            raise TypeError(f"requires_grad is True or False, not {requires_grad!r}; give a dtype as dtype=...")
        data = as_array(data)
        if requires_grad and data.dtype.kind != "f":
            data = data.astype(float)
        if not isinstance(data, Tensor):
            node = leaf(own(data))
        elif requires_grad:
            refuse_to_cut(node_of(data), "a new parameter", "use the tensor itself, or write mg.parameter(t.detach())")
            node = node_of(data.detach())
        else:
            node = node_of(identity(data))
            current.get().note_tensor(node)
        self._node = current.get().parameter_node(node, Parameter()) if requires_grad else node
        self._view = None
        self._is_array = True
        if name is not None:
            self.named(name)

    def _apply(self, op: Op, *args: Value) -> Value:
        if args[0] is self:
            if op.views:
                return views.take(op, self, args[1:])
            if op.rules and (len(args) == 1 or op.kind in _WITH_SETTINGS and _SETTINGS.issuperset(map(type, args[1:]))):
                result = quick_unary(op, self, args[1:], 3)
                if result is not None:
                    return result
        interpreter = current.get()
        operands = []
        for arg in args:
            if type(arg) is Tensor:
                arg = interpreter.node_of(arg)
            elif type(arg) not in AS_THEY_ARE:
                arg = operand_for(op, arg)
            operands.append(arg)
        node = interpreter.run(op, operands)
        if not op.rules and op is not detach:
            for operand in operands:
                if isinstance(operand, Node):
                    note_exit(operand)
            return interpreter.plain(wrap(node))
        if op.kind == "elementwise" and len(args) == 2 and node.value.ndim > 1:
            shape = node.value.shape
            if shape[-1] == shape[-2]:
                check_broadcast(op, *operands)
        return wrap(node)

    __add__ = quick_operator(arithmetic.add, ArrayLike.__add__)
    __radd__ = quick_operator(arithmetic.add, ArrayLike.__radd__, reflected=True)
    __sub__ = quick_operator(arithmetic.subtract, ArrayLike.__sub__)
    __rsub__ = quick_operator(arithmetic.subtract, ArrayLike.__rsub__, reflected=True)
    __mul__ = quick_operator(arithmetic.multiply, ArrayLike.__mul__)
    __rmul__ = quick_operator(arithmetic.multiply, ArrayLike.__rmul__, reflected=True)
    __truediv__ = quick_operator(arithmetic.divide, ArrayLike.__truediv__)
    __rtruediv__ = quick_operator(arithmetic.divide, ArrayLike.__rtruediv__, reflected=True)
    __pow__ = quick_operator(arithmetic.power, ArrayLike.__pow__)
    __neg__ = quick_function(np.negative, ArrayLike.__neg__)
    sum = quick_function(np.sum, ArrayLike.sum)
    mean = quick_function(np.mean, ArrayLike.mean)
    __matmul__ = quick_operator(products.matmul, ArrayLike.__matmul__)
    __rmatmul__ = quick_operator(products.matmul, ArrayLike.__rmatmul__, reflected=True)

    # Names

    @property
    def name(self) -> str | None:
        return name_of(latest_node(self))

    def named(self, name: str) -> Self:
        """Set the name that pictures and formulas use, and return the tensor."""
        set_name(self._node if self._view is None else node_of(self), str(name))
        return self

    def __repr__(self) -> str:
        kind = "parameter" if self.is_parameter else "tensor"
        parts = [np.array2string(np.asarray(current.get().read(self)), separator=", ", prefix=kind + "(")]
        if self.dtype.name not in ("float64", "int64", "bool"):
            parts.append(f"dtype={self.dtype}")
        if self.name is not None:
            parts.append(f"name={self.name!r}")
        if self.requires_grad != self.is_parameter:
            parts.append(f"requires_grad={self.requires_grad}")
        return f"{kind}({', '.join(parts)})"

    # Gradients

    @property
    def is_parameter(self) -> bool:
        """Whether it was made to require a gradient. A parameter that is frozen is still one."""
        return parameter_of(self._node) is not None

    @property
    def requires_grad(self) -> bool:
        return node_of(self).requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        interpreter = current.get()
        parameter = parameter_of(interpreter.node_of(self))
        if parameter is None:
            node = Tensor(self.detach(), bool(wanted), self.name)._node
        else:
            node = interpreter.parameter_node(interpreter.node_of(self.detach()), parameter, bool(wanted))
            parameter.is_frozen, parameter.was_frozen = not wanted, True
        interpreter.point(self, node)
        self._view, self._is_array = None, True

    @property
    def grad(self) -> Value:
        """The gradient that `backward()` found, as an array. None for a constant or an untouched parameter."""
        parameter = (node_of(self) if current.entered() else self._node).parameter
        if isinstance(parameter, Parameter):
            return parameter.usable_gradient()
        return intermediate_gradient(current.get(), self) if self.requires_grad else None

    @grad.setter
    def grad(self, value: Value) -> None:
        parameter = (node_of(self) if current.entered() else self._node).parameter
        if not isinstance(parameter, Parameter):
            if value is not None:
                raise AttributeError("only a parameter stores a gradient; an intermediate's follows from its loss")
        elif value is None:
            parameter.grad = None
            parameter.journal.begin(True)
        else:
            current.get().before_keeping_gradients()
            set_gradient(parameter, self, value)

    def backward(self, grad: Value = None) -> None:
        """Add the gradient of this tensor to the `.grad` of each parameter that it was computed from."""
        interpreter = current.get()
        root = interpreter.node_of(self)
        seed = seed_for(root, grad)
        interpreter.before_keeping_gradients()
        if running_inputs:
            refuse_to_cut(root, "backward()", "use mg.gradients(loss, parameters), whose results stay connected")
        first = interpreter.seed(seed)
        if not isinstance(first, Handle):
            deposit(root, seed, differentiate(Rules(root), first))
            return
        with current.using(interpreter.on_arrays()):
            deposit(root, seed, differentiate(Rules(root), first))

    # Copies

    def __reduce__(self) -> tuple[Callable[..., Tensor], tuple[Value, ...]]:
        """A view of a parameter stays one, so that a model's tied weights are tied in its copy too."""
        if self._view is not None and views.is_view_of_parameter(self):
            steps = [(op.name, settings) for op, settings in views.steps_of(self._view)]
            return _view_of, (self._view.base, steps, self._view.is_detached)
        node = node_of(self)
        parameter = parameter_of(node)
        return _restore, (node.value, node.requires_grad, self.name, parameter and parameter.copy())

    def __copy__(self) -> Tensor:
        if self.is_parameter:
            return _restore(*self.__reduce__()[1])
        if self._view is not None:
            return self.copy("K")
        twin = wrap(node_of(self))
        twin._is_array = is_array(self)
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        if views.is_view_of_parameter(self):
            base, steps, is_detached = self.__reduce__()[1]
            return _view_of(copy.deepcopy(base, memo), steps, is_detached)
        return self.__copy__()


def wrap(node: Node) -> Tensor:
    handle = object.__new__(Tensor)
    handle._node = node
    handle._view = None
    return handle


def _view_of(tensor: Tensor, steps: list[tuple[str, tuple[Value, ...]]], is_detached: bool) -> Tensor:
    with recording(not is_detached):
        for name, settings in steps:
            tensor = views.take(OPS[name], tensor, settings)
    return tensor


def _restore(value: Value, requires_grad: bool, name: str | None, parameter: Parameter | None) -> Tensor:
    value = compact(value)
    if parameter is not None:
        result = wrap(leaf(value, requires_grad, parameter))
    else:
        result = wrap(released(value) if requires_grad else leaf(value))
    result._is_array = True
    return result if name is None else result.named(name)


def tensor(
    data: Value, requires_grad: bool = False, name: str | None = None, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Copy `data` into a tensor. It may be a nested list of tensors, whose gradients are kept."""
    return Tensor(data if dtype is None else as_array(data).astype(dtype), requires_grad, name)


def parameter(data: Value, name: str | None = None) -> Tensor:
    """Copy `data` into a tensor that requires a gradient. Integers become float64."""
    return Tensor(data, True, name)
