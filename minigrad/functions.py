"""The public functions. Each takes tensors or plain data, and plain data in gives plain arrays out."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, overload

import numpy as np

from .node import record
from .ops import activations, products, selection
from .ops.base import NUMPY, Function, Op, Value, as_array, holds_tensor, shape_of
from .ops.reductions import axes_of
from .tensor import Tensor, apply, node_of, wrap


class TensorFunction(Protocol):
    """The type of a function that gives a tensor when it is given one."""

    @overload
    def __call__(self, x: Tensor, /, *args: Any, **keywords: Any) -> Tensor: ...
    @overload
    def __call__(self, x: Any, y: Tensor, /, *args: Any, **keywords: Any) -> Tensor: ...
    @overload
    def __call__(self, *args: Any, **keywords: Any) -> Any: ...


def from_numpy(function: Any) -> TensorFunction:
    """A NumPy function that also takes a list of tensors where it expects an array."""
    implementation: Any = NUMPY[function]
    is_op = isinstance(implementation, Op) and bool(implementation.rules)
    takes_sequences = function.__name__.endswith(("stack", "concatenate", "block", "multi_dot"))

    def public(*args: Value, **keywords: Value) -> Value:
        if len(args) == 1 and type(args[0]) is Tensor and not keywords:
            return wrap(record(implementation, node_of(args[0]))) if is_op else implementation(args[0])
        if not takes_sequences:
            args = tuple([as_array(x) if isinstance(x, list | tuple) and holds_tensor(x) else x for x in args])
        return function(*args, **keywords)

    public.__name__ = public.__qualname__ = function.__name__
    public.__doc__ = f"`numpy.{function.__name__}`, with a gradient."
    return public


exp, expm1, log, log1p, logaddexp = map(from_numpy, (np.exp, np.expm1, np.log, np.log1p, np.logaddexp))
sqrt, square, power, abs = map(from_numpy, (np.sqrt, np.square, np.power, np.abs))
sin, cos, tan, tanh = map(from_numpy, (np.sin, np.cos, np.tan, np.tanh))
maximum, minimum, where, clip = map(from_numpy, (np.maximum, np.minimum, np.where, np.clip))
sum, mean, prod, max, min, var, std = map(from_numpy, (np.sum, np.mean, np.prod, np.max, np.min, np.var, np.std))
reshape, transpose, concatenate, stack = map(from_numpy, (np.reshape, np.transpose, np.concatenate, np.stack))
einsum = from_numpy(np.einsum)


def matmul(x: Value, y: Value) -> Any:
    """`x @ y`. Either may be a SciPy sparse matrix, which is never made dense."""
    return products.any_matmul(x, y)


def dot(a: Value, b: Value) -> Any:
    """`numpy.dot`, with a gradient."""
    return products.dot(a, b)


def _real(x: Value) -> Value:
    x = x if type(x) is Tensor else as_array(x)
    return x if x.dtype.kind == "f" else x.astype(float)


def sigmoid(x: Value) -> Any:
    """1 / (1 + exp(-x))."""
    return activations.sigmoid(_real(x))


def log_sigmoid(x: Value) -> Any:
    """log(sigmoid(x)), finite however negative `x` is."""
    return activations.log_sigmoid(_real(x))


def softplus(x: Value) -> Any:
    """log(1 + exp(x)), finite however large `x` is."""
    return activations.softplus(_real(x))


def relu(x: Value) -> Any:
    """max(x, 0), with slope 0 at 0."""
    return selection.relu(_real(x))


def softmax(x: Value, axis: Value = -1) -> Any:
    """exp(x), scaled to sum to 1 along `axis`."""
    x = _real(x)
    return activations.softmax(x, axes_of(axis, x.ndim))


def log_softmax(x: Value, axis: Value = -1) -> Any:
    """log(softmax(x)), finite however far apart the entries are."""
    x = _real(x)
    return activations.log_softmax(x, axes_of(axis, x.ndim))


def logsumexp(x: Value, axis: Value = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))) along `axis`, or over all entries."""
    x = _real(x)
    return activations.logsumexp(x, axes_of(axis, x.ndim), keepdims)


class Primitive:
    """A user's op. Keyword arguments are settings: they go to the forward function and the rules unchanged."""

    def __init__(self, forward: Function, rules: tuple[Function | None, ...]) -> None:
        self.forward, self.rules = forward, rules
        self.__name__ = getattr(forward, "__name__", "primitive").replace("<lambda>", "primitive")
        self._ops: dict[Any, Op] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Primitive, (self.forward, self.rules)

    def __call__(self, *args: Value, **settings: Value) -> Any:
        if holds_tensor(list(settings.values())):
            raise TypeError(f"{self.__name__} takes tensors by position only; keywords are for settings")
        if not holds_tensor(args):
            return self.forward(*args, **settings)
        # Anything that is not data travels beside the op, not through it.
        fixed = {i: x for i, x in enumerate(args) if isinstance(x, str | dict) or callable(x)}
        op = self._ops.get(len(args)) if not settings and not fixed else None
        if op is None:
            rules = [partial(self._rule, i, fixed, settings) for i in range(len(args))]
            op = Op(self.__name__, partial(self._forward, fixed, settings), *rules)
            if not settings and not fixed:
                self._ops[len(args)] = op
        return apply(op, *[None if i in fixed else x for i, x in enumerate(args)])

    def _forward(self, fixed: dict[int, Value], settings: dict[str, Value], *args: Value) -> Value:
        return np.array(as_array(self.forward(*_read_only(args, fixed), **settings)))[()]

    def _rule(
        self, i: int, fixed: dict[int, Value], settings: dict[str, Value], g: Value, out: Value, *args: Value
    ) -> Value:
        rule = self.rules[i] if i < len(self.rules) else None
        if rule is None:
            raise TypeError(
                f"{self.__name__} has no rule for argument {i}; give it one, or pass that tensor .detach()ed"
            )
        part = rule(*_read_only((g, out), {}), *_read_only(args, fixed), **settings)
        if part is None:
            raise TypeError(f"rule {i} of {self.__name__} returned None; it must return the gradient")
        part, shape = as_array(part), shape_of(args[i])
        if part.shape != shape and not (part.shape == out.shape and _broadcasts(shape, out.shape)):
            raise ValueError(
                f"rule {i} of {self.__name__} returned shape {part.shape} for an argument of shape {shape}"
            )
        return part if type(part) is Tensor else np.array(part)[()]


def _broadcasts(shape: tuple[int, ...], wide: tuple[int, ...]) -> bool:
    return len(shape) <= len(wide) and all(n in (1, m) for n, m in zip(shape[::-1], wide[::-1]))


def _read_only(args: tuple[Value, ...], fixed: dict[int, Value]) -> list[Value]:
    return [fixed.get(i, np.broadcast_to(x, x.shape) if type(x) is np.ndarray else x) for i, x in enumerate(args)]


def primitive(forward: Function, *rules: Function | None) -> Callable[..., Any]:
    """Make an op from a NumPy function and one rule for each of its arguments.

    A rule is `rule(g, out, *args)`, and returns that argument's gradient given the gradient `g` of the result
    `out`. Write it in plain NumPy, and higher derivatives, formulas and `jit` work too.
    """
    return Primitive(forward, rules)
