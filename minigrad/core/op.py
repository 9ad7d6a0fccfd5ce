"""An op is a function that knows its derivative: it has one rule for each argument.

A rule is `rule(g, out, *args)`. Given the gradient `g` of the op's result `out`, it returns the gradient of its
argument. Rules are plain NumPy. Run on arrays, they give numbers. Run on tensors, they are recorded like any other
code, which gives higher derivatives, formulas and compiled steps. So a rule never writes to an array, and never
branches on the value of one.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Shape = tuple[int, ...]
type Value = Any  # An operand of an op or a rule: a number, an array, a setting, or a tensor.
type Function = Callable[..., Value]


class Handle:
    """Something that stands for a value, and takes over any op that is called on it. A tensor is one."""

    __slots__ = ()

    @abstractmethod
    def _apply(self, op: Op, *operands: Value) -> Value: ...


class Knowledge(TypedDict, total=False):
    """What the layers around the core may be told of an op. The core uses none of it."""

    kind: Literal["elementwise", "reduction", "along"]  # A reduction takes (x, axis, keepdims); "along", (x, axis).
    axes: Function  # For any other kind, where its operands' axes go in the result.
    reads: bool  # False if the rules look only at the shapes of the arguments.
    views: bool  # Its result may share the memory of its first argument.
    takes_stacks: bool  # It works on the last axes, and any before those broadcast, as for a stack of matrices.
    scalar: Function  # The same function in a native loop, on the compiler's `Lanes`.
    expansion: Function  # The same function, in simpler ops. It may give None for some operands.
    symbol: str  # What a blackboard calls it.
    latex: str


class Op:
    """An argument whose rule is None gets no gradient. Settings that come last, such as an axis, need no rule."""

    def __init__(self, name: str, forward: Function, *rules: Function | None, **knowledge: Unpack[Knowledge]) -> None:
        self.name = name
        self.forward = forward
        self.rules = rules
        self.joint: Joint | None = None
        self.ufunc: np.ufunc | None = None
        self.is_builtin = False
        self.signed_log: Function | None = None  # The sign and the logarithm of its result...
        self.takes_logs = slice(0)  # ...from those of these operands, and the values of the others.

        self.kind = knowledge.get("kind")
        self.axes = knowledge.get("axes")
        self.reads = knowledge.get("reads", True)
        self.views = knowledge.get("views", False)
        self.takes_stacks = knowledge.get("takes_stacks", False)
        self.scalar = knowledge.get("scalar")
        self.expansion = knowledge.get("expansion")
        self.symbol = knowledge.get("symbol")
        self.latex = knowledge.get("latex")

    def __call__(self, *operands: Value) -> Value:
        for operand in operands:
            if isinstance(operand, Handle):
                return operand._apply(self, *operands)
        return self.forward(*operands)

    def __repr__(self) -> str:
        return f"<op {self.name}>"


class Joint:
    """One computation with several results, such as a factorisation.

    Each result is an op of its own. Recording any of them computes all, and their rules get all as `out`.
    """

    def __init__(self, forward: Function, *results: Op) -> None:
        self.forward = forward
        self.results = results
        for op in results:
            op.joint = self

    def __call__(self, *operands: Value) -> Value:
        if any(isinstance(operand, Handle) for operand in operands):
            differentiable = next(op for op in self.results if op.rules)
            return differentiable(*operands)._results()
        return self.forward(*operands)


OPS: dict[str, Op] = {}
UFUNCS: dict[object, Op] = {}
NUMPY: dict[object, Function] = {}  # What runs in place of a NumPy function that is given a tensor.


def define(name: str, forward: Function, *rules: Function | None, **knowledge: Unpack[Knowledge]) -> Op:
    """Declare one of minigrad's own ops."""
    op = Op(name, forward, *rules, **knowledge)
    op.is_builtin = True
    OPS[name] = op
    return op


def ufunc(
    function: np.ufunc, *rules: Function | None, forward: Function | None = None, **knowledge: Unpack[Knowledge]
) -> Op:
    """Declare the op behind an elementwise NumPy function. `forward` may be a quicker way to call it."""
    knowledge["kind"] = "elementwise"
    op = define(function.__name__, forward or function, *rules, **knowledge)
    op.ufunc = function
    NUMPY[function] = UFUNCS[function] = op
    return op
