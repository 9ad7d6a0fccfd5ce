"""The public functions. Each takes tensors or plain data, and plain data in gives plain arrays out."""

from typing import Any, Protocol, overload

import numpy as np

from ..core.op import NUMPY, Op, Value
from ..ops import activations, products, selection
from ..ops.base import as_array, as_real
from ..ops.reductions import axes_of
from .arguments import LISTS, with_lists_stacked
from .dispatch import call_function, with_labels
from .labels import is_labelled, require_equal
from .shortcut import quick_function, quick_unary
from .tensor import Tensor

_OF_A_UFUNC = ("reduce", "accumulate", "reduceat", "outer", "at", "nin", "nout", "identity")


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

    def public(*args: Value, **keywords: Value) -> Value:
        if not LISTS.isdisjoint(map(type, args)):
            args, keywords = with_lists_stacked(function, args, keywords)
        tensor = next((x for x in (*args, *keywords.values()) if type(x) is Tensor), None)
        if tensor is None or isinstance(function, np.ufunc):
            return function(*args, **keywords)
        return call_function(tensor, function, (), args, keywords)  # NumPy looks for tensors in only some arguments.

    quick = quick_function(function, public)
    quick.__name__ = quick.__qualname__ = function.__name__
    quick.__module__ = "minigrad"  # That is where pickle looks for it.
    quick.__doc__ = f"`numpy.{function.__name__}`, with a gradient."
    return quick


def taking_lists(function: Any, module: str, name: str) -> Any:
    """`from_numpy`, as an attribute of one of our modules. A ufunc keeps its methods."""
    twin: Any = from_numpy(function)
    twin.__module__, twin.__name__, twin.__qualname__ = module, name, name
    if isinstance(function, np.ufunc):
        vars(twin).update({method: getattr(function, method) for method in _OF_A_UFUNC})
    return twin


def twin_of(thing: Any, module: str, name: str) -> Any:
    """One of NumPy's attributes. If it is a function that has a tensor form, it takes lists of tensors too."""
    has_a_tensor_form = callable(thing) and not isinstance(thing, type) and thing in NUMPY
    return taking_lists(thing, module, name) if has_a_tensor_form else thing


exp, expm1, log, log1p, logaddexp = map(from_numpy, (np.exp, np.expm1, np.log, np.log1p, np.logaddexp))
sqrt, square, power, abs = map(from_numpy, (np.sqrt, np.square, np.power, np.abs))
sin, cos, tan, tanh = map(from_numpy, (np.sin, np.cos, np.tan, np.tanh))
maximum, minimum, where, clip = map(from_numpy, (np.maximum, np.minimum, np.where, np.clip))
sum, mean, prod, max, min, var, std = map(from_numpy, (np.sum, np.mean, np.prod, np.max, np.min, np.var, np.std))
reshape, transpose, concatenate, stack = map(from_numpy, (np.reshape, np.transpose, np.concatenate, np.stack))
einsum = from_numpy(np.einsum)


def keeping_labels(*args: Value) -> list[Value]:
    """If there is a tensor among them, pandas objects become tensors too, whose labels must agree where they meet."""
    if not any(map(is_labelled, args)):
        return list(args)
    like = next((arg for arg in args if type(arg) is Tensor), None)
    return [arg if like is None else with_labels(like, arg) for arg in args]


def matmul(x: Value, y: Value) -> Any:
    """`x @ y`. Either may be a SciPy sparse matrix, which is never made dense."""
    if type(y) is Tensor and type(x) in (Tensor, np.ndarray):
        return x @ y if type(x) is Tensor else y.__rmatmul__(x)
    if is_labelled(x) and is_labelled(y) and x.shape[-1] == len(y):
        require_equal(x.axes[-1], y.index)
    return products.any_matmul(*keeping_labels(x, y))


def dot(a: Value, b: Value) -> Any:
    """`numpy.dot`, with a gradient."""
    return products.dot(*keeping_labels(a, b))


def _activation(op: Op, x: Value, *settings: Value) -> Value:
    is_real_tensor = type(x) is Tensor and (x._node.requires_grad or x.dtype.kind == "f")
    result = quick_unary(op, x, settings, 3) if is_real_tensor else None
    return op(as_real(x), *settings) if result is None else result


def sigmoid(x: Value) -> Any:
    """1 / (1 + exp(-x))."""
    return _activation(activations.sigmoid, x)


def log_sigmoid(x: Value) -> Any:
    """log(sigmoid(x)), finite however negative `x` is."""
    return _activation(activations.log_sigmoid, x)


def softplus(x: Value) -> Any:
    """log(1 + exp(x)), finite however large `x` is."""
    return _activation(activations.softplus, x)


def relu(x: Value) -> Any:
    """max(x, 0), with slope 0 at 0."""
    return _activation(selection.relu, x)


def softmax(x: Value, axis: Value = -1) -> Any:
    """exp(x), scaled to sum to 1 along `axis`."""
    x = as_array(x)
    return _activation(activations.softmax, x, axes_of(axis, x.ndim))


def log_softmax(x: Value, axis: Value = -1) -> Any:
    """log(softmax(x)), finite however far apart the entries are."""
    x = as_array(x)
    return _activation(activations.log_softmax, x, axes_of(axis, x.ndim))


def logsumexp(x: Value, axis: Value = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))) along `axis`, or over all entries."""
    x = as_array(x)
    return _activation(activations.logsumexp, x, axes_of(axis, x.ndim), keepdims)
