"""The ops that only the engine has a use for, in the ones that a textbook has."""

from collections.abc import Callable, Sequence

from ...core.op import Function, Op, Shape, Value
from ...core.tensor import Operators
from ...ops import activations, copies, discrete, elementary, linalg, special
from ...ops.activations import sigmoid, softmax
from ...ops.arithmetic import square
from ...ops.axes import flow_of
from ...ops.elementary import exp, log, sqrt, tanh
from ...ops.linalg import det, inv
from ...ops.reductions import averaged
from ...ops.selection import absolute, gate
from ...ops.shapes import permuted, reshaped
from ...ops.statistics import centred

type Make = Callable[[Op, Sequence[Value], Shape], Value]  # The expression for an op, given its result's shape.


def _cofactors(a: Value) -> Value:
    *batch, rows, columns = range(len(a.shape))
    size = reshaped(det(a), (*a.shape[:-2], 1, 1)) if batch else det(a)
    return size * permuted(inv(a), (*batch, columns, rows))


_AS_THEY_ARE = (copies.identity, copies.argument, copies.stored, copies.stored_like, copies.detach, copies.astype)
SPELLINGS: dict[Op, Function] = {
    **dict.fromkeys(_AS_THEY_ARE, lambda x, *settings: x),
    square: lambda x: x**2,
    gate: lambda x, mask: mask * x,
    centred: lambda x, axis: x - averaged(x, axis, True),
    elementary.expm1: lambda x: exp(x) - 1,
    elementary.log1p: lambda x: log(1 + x),
    elementary.root_of_squares: sqrt,
    elementary.sech2: lambda x: 1 - tanh(x) ** 2,
    activations.difference: lambda x, y: x - y,
    activations.log_sigmoid: lambda x: log(sigmoid(x)),
    activations.log1m_sigmoid: lambda x: log(1 - sigmoid(x)),
    activations.softplus_tail: lambda x: log(1 + exp(-absolute(x))),
    activations.log_softmax: lambda x, axis: log(softmax(x, axis)),
    special.log_ndtr: lambda x: log(special.ndtr(x)),
    special.hazard: lambda x: special.density(x) / special.ndtr(x),
    linalg.cofactors: _cofactors,
    linalg.logabsdet: lambda a: log(absolute(det(a))),
    linalg.det_sign: lambda a: discrete.sign(det(a)),
    linalg.unused: lambda g: 0,
}


class _Operand(Operators):
    __slots__ = ("make", "expression")

    def __init__(self, make: Make, expression: Value) -> None:
        self.make, self.expression = make, expression

    @property
    def shape(self) -> Shape:
        return getattr(self.expression, "shape", ())

    def _apply(self, op: Op, *operands: Value) -> _Operand:
        flow = flow_of(op, operands)
        shape = flow.shape if flow else self.shape[:-2] if op is det else self.shape
        return _Operand(self.make, self.make(op, [_unwrapped(x) for x in operands], shape))


def _unwrapped(x: Value) -> Value:
    return x.expression if isinstance(x, _Operand) else x


def spelled(op: Op, args: Sequence[Value], make: Make) -> Value:
    """`SPELLINGS[op](*args)`, where the expressions among the arguments have a shape, and `make` makes new ones."""
    is_operand = [i < max(len(op.rules), 1) or op.kind == "elementwise" for i in range(len(args))]
    return _unwrapped(SPELLINGS[op](*[_Operand(make, x) if wraps else x for x, wraps in zip(args, is_operand)]))
