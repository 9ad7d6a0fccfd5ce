"""What happens when a NumPy function is called on a tensor."""

import inspect
import sys
from collections.abc import Collection

import numpy as np

from ..core.op import NUMPY, UFUNCS, Function, Op, Value
from ..ops.base import as_array, as_real, cast_for
from ..ops.special import SCIPY
from .arguments import LISTS, plain_positions, with_lists_stacked, without_defaults
from .conversions import may_convert
from .handle import Handle
from .interpreter import current
from .labels import is_labelled, labelled_leaf
from .shortcut import REDUCTIONS, quick_reduction, quick_stack, quick_unary
from .snapshots import freeze
from .writers import WRITERS, add_at, write_result

_OPERATORS: dict[object, str] = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.matmul: "__rmatmul__",
}
_WITH_RULES = {ufunc: op for ufunc, op in UFUNCS.items() if op.rules}
_REDUCE: dict[np.ufunc, Function] = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min}
_ACCUMULATE: dict[np.ufunc, Function] = {np.add: np.cumsum, np.multiply: np.cumprod}


def with_labels(like: Handle, data: Value) -> Value:
    """A pandas object as a tensor that remembers its labels, and anything else as it is."""
    return like._of(labelled_leaf(data)) if is_labelled(data) else data


def call_ufunc(self: Handle, ufunc: np.ufunc, method: str, *inputs: Value, **keywords: Value) -> Value:
    if len(inputs) == 1 and method == "__call__" and not keywords and ufunc in _WITH_RULES:
        result = quick_unary(_WITH_RULES[ufunc], self, (), 2)
        if result is not None:
            return result
    if len(inputs) == 2 and method == "__call__" and not keywords and ufunc in _OPERATORS:
        left, right = inputs
        if type(left) is np.ndarray or type(left) is np.float64:  # This is how `array * tensor` arrives.
            return getattr(right, _OPERATORS[ufunc])(left)
    implementation = NUMPY.get(ufunc)
    if type(implementation) is Op and method == "__call__" and not keywords:
        return self._apply(implementation, *inputs)
    if "out" in keywords and isinstance(keywords["out"][0], Handle) and len(keywords["out"]) == 1:
        (out,) = keywords.pop("out")
        where = keywords.pop("where", True) if method == "__call__" else True
        with np.errstate(all=None if where is True else "ignore"):  # NumPy would not compute the other entries.
            return write_result(out, getattr(ufunc, method)(*inputs, **keywords), where)
    if method == "at" and isinstance(inputs[0], Handle):
        return add_at(ufunc, *inputs)
    if implementation is None and _is_scipys(ufunc):
        implementation = SCIPY.get(ufunc.__name__)
    if method == "reduce" and ufunc in _REDUCE:
        given = {key: value for key, value in keywords.items() if value is not None or key == "axis"}
        return call_function(self, _REDUCE[ufunc], (), inputs, {"axis": 0, **given})
    if method == "accumulate" and ufunc in _ACCUMULATE:
        return call_function(self, _ACCUMULATE[ufunc], (), inputs, {"axis": 0, **keywords})
    if ufunc is np.logaddexp and method in ("reduce", "accumulate") and keywords.keys() <= {"axis", "keepdims"}:
        with np.errstate(over="ignore", divide="ignore"):  # The logarithm takes the stable way.
            return np.log(getattr(np.add, method)(np.exp(as_real(inputs[0])), **keywords))
    if implementation and method == "outer" and not keywords:
        first, second = map(as_array, inputs)
        return ufunc(first[(..., *[None] * second.ndim)], second)
    if implementation and method == "__call__":
        if not keywords or ufunc is np.vecdot and keywords.keys() == {"axis"}:
            operands = [x if isinstance(x, int | float) else as_array(with_labels(self, x)) for x in inputs]
            return implementation(*operands, **keywords)
        if keywords.keys() == {"dtype"}:
            return ufunc(*cast_for(ufunc, inputs, keywords["dtype"]))

    name = _ufunc_name(ufunc) if method == "__call__" else f"{_ufunc_name(ufunc)}.{method}"
    into_array = f"{name} cannot write a tensor into a plain array. Make that array a tensor first, with mg.tensor(...)"
    if method == "at":
        problem = into_array
    elif "out" in keywords:
        problem = f"{into_array}; or for `a += t` write `a = a + t`"
    elif implementation and keywords and method in ("__call__", "outer"):
        problem = f"{name} does not take {', '.join(keywords)} on tensors. Leave that out"
    else:
        problem = f"{name} has no gradient rule. Give it one with mg.primitive"
    return without_gradient(getattr(ufunc, method), inputs, keywords, problem)


def call_function(
    self: Handle, function: Function, types: Collection[type], args: tuple[Value, ...], keywords: dict[str, Value]
) -> Value:
    if function in REDUCTIONS and args and args[0] is self:
        result = quick_reduction(REDUCTIONS[function], args, keywords)
        if result is not None:
            return result
    if function is np.stack and len(args) == 1 and not keywords:
        result = quick_stack(args[0])
        if result is not None:
            return result
    if keywords or len(args) > 2 and len(args) > plain_positions(function):
        args, keywords = without_defaults(function, args, keywords)
        if isinstance(keywords.get("out"), Handle):
            out = keywords.pop("out")
            return write_result(out, function(*args, **keywords))
    if not LISTS.isdisjoint(map(type, args)) or keywords and not LISTS.isdisjoint(map(type, keywords.values())):
        args, keywords = with_lists_stacked(function, args, keywords)
    implementation = NUMPY.get(function)
    if implementation is None:
        if function in WRITERS and args and isinstance(args[0], Handle):
            return WRITERS[function](*args, **keywords)
        return without_gradient(function, args, keywords, _why_not(function))
    if (len(args) > 1 or keywords) and "pandas" in sys.modules:
        args = tuple([with_labels(self, x) for x in args])
        keywords = {key: with_labels(self, x) for key, x in keywords.items()}
    return composed_or_plain(implementation, function, args, keywords)


def composed_or_plain(implementation: Function, function: Function, args: Value, keywords: dict[str, Value]) -> Value:
    """Arguments that our implementation lacks are the library function's to take, if no gradient is at stake."""
    try:
        return implementation(*args, **keywords)
    except TypeError:
        signature = inspect.signature(
            implementation.forward if isinstance(implementation, Op) and keywords else implementation
        )
        try:
            signature.bind(*args, **keywords)
        except TypeError as error:
            return without_gradient(function, args, keywords, f"{_name(function)} on tensors: {error}. Leave that out")
        raise


def _is_scipys(ufunc: np.ufunc) -> bool:
    return getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc


def _ufunc_name(ufunc: np.ufunc) -> str:
    if getattr(np, ufunc.__name__, None) is ufunc:
        return f"np.{ufunc.__name__}"
    return f"scipy.special.{ufunc.__name__}" if _is_scipys(ufunc) else f"the ufunc {ufunc.__name__}"


def _name(function: Function) -> str:
    public_module = function.__module__.partition("._")[0]
    return f"{public_module.replace('numpy', 'np', 1)}.{function.__name__}"


def _why_not(function: Function) -> str:
    name = _name(function)
    if function in WRITERS:
        return f"{name} cannot write a tensor into a plain array. Make that array a tensor first"
    if function in (np.linalg.eig, np.linalg.eigvals):
        return f"{name} needs complex numbers, which are not supported. For a symmetric matrix use np.linalg.eigh"
    if name.startswith("np.fft"):
        return f"{name} needs complex numbers, which are not supported. Keep the real and imaginary parts apart"
    return f"{name} has no gradient rule. Give it one with mg.primitive"


def without_gradient(function: Function, args: Value, keywords: dict[str, Value], problem: str) -> Value:
    """Hand the call to NumPy if no gradient is at stake, and refuse it otherwise."""

    def plain(x: Value) -> Value:
        if type(x) in (list, tuple):
            return type(x)(map(plain, x))
        if not isinstance(x, Handle):
            return x
        value = current.get().read(x)
        if not may_convert(x):
            raise TypeError(f"{problem}. For the value alone, pass t.numpy()") from None
        return freeze(value)

    return function(*plain(args), **{key: plain(value) for key, value in keywords.items()})
