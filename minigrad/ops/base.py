"""What an op is: a forward function, and one derivative rule for each argument.

A rule is `rule(g, out, *args)`: given the gradient `g` of the op's result `out`, it returns the gradient of
one argument. Rules are plain NumPy. Run on arrays, they give numbers. Run on tensors, they are recorded like
any other code, which gives higher derivatives, formulas and compiled steps. So a rule never writes to an
array and never branches on a value.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

Value: TypeAlias = Any  # A number, an array, or a tensor standing for one.
Function: TypeAlias = Callable[..., Value]
Shape: TypeAlias = tuple[int, ...]
F = TypeVar("F", bound=Function)

NUMPY: dict[Any, Function] = {}  # What runs in place of a NumPy function that is given a tensor.
OPS: dict[str, "Op"] = {}


class Recorder:
    """The part of `Tensor` that ops know: it takes over any op that is called on it."""

    __slots__ = ()

    @staticmethod
    def _apply(op: "Op", *args: Value) -> Value:
        raise NotImplementedError


class Op:
    """A function that knows its derivative. Calling it on a tensor records the call.

    An argument whose rule is None or absent has no gradient. `kind` is "elementwise", "reduction" (arguments
    x, axis, keepdims), "along" (arguments x, axis, and a result of x's shape), "move" (it only rearranges its
    first argument) or "other". `reads` says whether a rule
    looks at the values of the arguments, and not just at their shapes.
    """

    __slots__ = ("name", "forward", "ufunc", "rules", "kind", "reads", "watch", "identity")

    def __init__(
        self, name: str, forward: Function, *rules: Function | None, kind: str = "other", reads: bool = True
    ) -> None:
        self.name = name
        self.forward = forward
        self.ufunc: np.ufunc | None = None  # The same function, where NumPy has one that can write to `out`.
        self.rules: tuple[Any, ...] = rules
        self.kind = kind
        self.reads = reads
        # The table in `minigrad.stable` fills these two in.
        self.watch: Callable[[bool, Value, list[Value]], bool] | None = None
        self.identity: Function | None = None

    def __call__(self, *args: Value) -> Value:
        for arg in args:
            if isinstance(arg, Recorder):
                return arg._apply(self, *args)
        return self.forward(*args)

    @property
    def is_builtin(self) -> bool:
        """False for a user's primitive, even one that shares a name with ours."""
        return OPS.get(self.name) is self

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def define(name: str, forward: Function, *rules: Function | None, kind: str = "other", reads: bool = True) -> Op:
    """Declare a built-in op."""
    OPS[name] = Op(name, forward, *rules, kind=kind, reads=reads)
    return OPS[name]


def ufunc(function: Any, *rules: Function | None, forward: Function | None = None, reads: bool = True) -> Op:
    """Declare the op behind an elementwise NumPy function."""
    NUMPY[function] = op = define(function.__name__, forward or function, *rules, kind="elementwise", reads=reads)
    op.ufunc = function
    return op


def implements(*functions: Any) -> Callable[[F], F]:
    """Register a composition of ops as the tensor form of some NumPy functions."""

    def register(composition: F) -> F:
        NUMPY.update(dict.fromkeys(functions, composition))
        return composition

    return register


def holds_tensor(data: Value) -> bool:
    if isinstance(data, list | tuple):
        return any(holds_tensor(item) for item in data if not isinstance(item, float | int))
    return isinstance(data, Recorder)


def as_array(data: Value) -> Value:
    """A tensor as it is, and anything else as an array of real numbers."""
    if isinstance(data, Recorder):
        return data
    if type(data) is not np.ndarray:
        if holds_tensor(data):
            return NUMPY[np.stack](data)
        if hasattr(data, "toarray"):
            raise TypeError("a sparse matrix only works in a product, mg.matmul(X, w); or use X.toarray()")
        if hasattr(data, "filled") and np.ma.is_masked(data):
            raise TypeError("a masked array would lose its mask; pass a.filled(value) or a.compressed()")
        try:
            data = np.asarray(data)
        except ValueError as error:
            raise ValueError("the data is ragged: give every row the same length") from error
    if data.dtype.kind in "fiub":
        return data
    if data.dtype.kind == "c":
        raise TypeError("complex numbers are not supported; keep the real and imaginary parts in two tensors")
    for item in data.flat:
        if isinstance(item, str | bytes) or not hasattr(item, "__float__"):
            shown = item.item() if isinstance(item, np.generic) else item
            raise TypeError(f"expected numbers but found {shown!r}; convert or fill it in first")
    return data.astype(float)


def shape_of(value: Value) -> Shape:
    return getattr(value, "shape", ())


def refuse(keyword: str, value: object) -> TypeError:
    return TypeError(f"{keyword}={value!r} is not supported on tensors; leave it out, or use t.numpy()")
