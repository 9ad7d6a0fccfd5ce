"""What happens when a NumPy function is called on a tensor."""

import inspect
import sys
from typing import Any

import numpy as np

from .node import current_tape, is_recording
from .ops.base import NUMPY, Op, Recorder, Value, as_array
from .ops.special import SCIPY

_REDUCE = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min}
_ACCUMULATE = {np.add: np.cumsum, np.multiply: np.cumprod}
_HARMLESS = {"out": None, "subok": True, "casting": "same_kind", "overwrite_input": False, "like": None}


def call_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Value, **keywords: Value) -> Value:
    implementation = NUMPY.get(ufunc)
    if type(implementation) is Op and method == "__call__" and not keywords:
        return self._apply(implementation, *inputs)
    if implementation is None and getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc:
        implementation = SCIPY.get(ufunc.__name__)
    if method == "reduce" and ufunc in _REDUCE:
        return call_function(
            self,
            _REDUCE[ufunc],
            (),
            inputs,
            {"axis": 0, **{k: v for k, v in keywords.items() if v is not None or k == "axis"}},
        )
    if method == "accumulate" and ufunc in _ACCUMULATE:
        return call_function(self, _ACCUMULATE[ufunc], (), inputs, {"axis": 0, **keywords})
    if implementation and method == "outer" and not keywords:
        return ufunc(as_array(inputs[0])[(..., *[None] * np.ndim(inputs[1]))], inputs[1])
    if implementation and method == "__call__":
        if not keywords or ufunc is np.vecdot and keywords.keys() == {"axis"}:
            return implementation(*[x if isinstance(x, int | float) else as_array(x) for x in inputs], **keywords)
        if keywords.keys() == {"dtype"}:
            return implementation(*[as_array(x).astype(keywords["dtype"] or as_array(x).dtype) for x in inputs])
    problem = f"np.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
    if "out" in keywords:
        problem += " cannot write a tensor into an array; write `a = a + t` for `a += t`, and leave out `out=`"
    else:
        problem += (
            f" does not take {', '.join(keywords)} on tensors"
            if implementation and keywords
            else " has no gradient rule"
        )
    return _without_gradient(getattr(ufunc, method), inputs, keywords, problem)


def call_function(self: Any, function: Any, types: Any, args: tuple[Value, ...], keywords: dict[str, Value]) -> Value:
    implementation = NUMPY.get(function)
    if implementation is None:
        complex_valued = function.__module__.startswith("numpy.fft") or function.__name__ in ("eig", "eigvals")
        reason = " needs complex numbers, which are not supported" if complex_valued else " has no gradient rule"
        hint = " (for a symmetric matrix use np.linalg.eigh)" * function.__name__.startswith("eig")
        return _without_gradient(function, args, keywords, _name(function) + reason + hint)
    if keywords:
        keywords = {
            key: value for key, value in keywords.items() if _HARMLESS.get(key, ...) is not value or value is ...
        }
    try:
        return implementation(*args, **keywords)
    except TypeError:
        try:
            inspect.signature(
                implementation.forward if type(implementation) is Op and keywords else implementation
            ).bind(*args, **keywords)
        except TypeError as error:
            return _without_gradient(function, args, keywords, f"{_name(function)} on tensors: {error}")
        raise


def _name(function: Any) -> str:
    return f"{function.__module__.replace('numpy', 'np', 1)}.{function.__name__}"


def _without_gradient(function: Any, args: Value, keywords: dict[str, Value], problem: str) -> Value:
    """Hand the call to NumPy if no gradient is at stake, and refuse it otherwise."""

    def plain(x: Any) -> Value:
        if isinstance(x, list | tuple):
            return type(x)(map(plain, x)) if type(x) in (list, tuple) else x
        if not isinstance(x, Recorder):
            return x
        handle: Any = x
        try:
            if current_tape():
                return handle._read()
            if handle.requires_grad and is_recording():
                handle._convert()
        except TypeError:
            raise TypeError(
                f"{problem}. If no gradient is needed pass t.numpy(); to give it one, see mg.primitive"
            ) from None
        return handle.data

    return function(*plain(args), **{key: plain(value) for key, value in keywords.items()})
