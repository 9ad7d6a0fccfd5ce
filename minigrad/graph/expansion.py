"""Compound ops in terms of the few that have scalar code. Each op has its own expansion; this puts them together."""

from ..core.op import Op, Shape, Value
from ..core.tensor import Operators
from ..ops.activations import (
    log1m_sigmoid,
    log_sigmoid,
    log_softmax,
    logistic_expansion,
    sigmoid,
    softmax,
    softmax_less_one_expansion,
    softplus,
)
from ..ops.arithmetic import multiply
from ..ops.discrete import less
from ..ops.elementary import exp, expm1
from ..ops.shapes import reshaped
from .expression import Step, needed
from .rewriting import Builder


class Symbol(Operators):
    """A step that ops can be called on. They add their expansions to its builder."""

    __slots__ = ("build", "step")

    def __init__(self, build: Builder, step: Step) -> None:
        self.build, self.step = build, step

    @property
    def shape(self) -> Shape:
        return self.step.shape

    @property
    def dtype(self) -> Value:
        return self.step.dtype

    def _apply(self, op: Op, *operands: Value) -> Value:
        if op.expansion is not None:
            return op.expansion(*operands)
        return Symbol(self.build, self.build(op, *[x.step if isinstance(x, Symbol) else x for x in operands]))


def _shared_exponential(step: Step, new: dict[Step, Symbol]) -> Value:
    """The rules of the stable logarithms undo them with `exp`, whose result the forward pass has nearly at hand."""
    inner = step.args[0]
    if inner.op is multiply and inner.args[1] == -1 and inner.args[0].op is softplus:
        op, inner = log1m_sigmoid, inner.args[0]
    else:
        op = inner.op
    if op is log_softmax:
        x, axis = new[inner.args[0]], inner.args[1]
        return softmax(x, axis) if step.op is exp else softmax_less_one_expansion(x, axis)
    if op is log_sigmoid and step.op is expm1:
        x = new[inner.args[0]]
        return -logistic_expansion(x, less(x, 0))
    if op is log1m_sigmoid and step.op is expm1:
        return -sigmoid(new[inner.args[0]])
    return None


def _expanded(build: Builder, step: Step, new: dict[Step, Symbol]) -> Step:
    args = [new[arg] if type(arg) is Step else arg for arg in step.args]
    symbol = _shared_exponential(step, new) if step.op in (exp, expm1) else None
    is_real = step.dtype.char in "fd" and all(x.dtype == step.dtype or not step.op.rules for x in step.operands)
    if symbol is None and step.op.expansion is not None and is_real:
        symbol = step.op.expansion(*args)
    if symbol is not None:
        return build(reshaped, symbol.step, step.shape)
    return build(step.op, *[x.step if isinstance(x, Symbol) else x for x in args], like=step, exact=step.exact)


def expand(results: list[Step]) -> list[Step]:
    build = Builder()
    new: dict[Step, Symbol] = {}
    for step in needed(results):
        new[step] = Symbol(build, step if step.is_leaf else _expanded(build, step, new))
    return build.fresh([new[result].step for result in results])
