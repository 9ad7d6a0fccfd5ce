"""Compound ops in terms of the few that have scalar code. Each op has its own expansion; this puts them together."""

import math

from ..core.op import Op, Shape, Value
from ..core.tensor import Operators
from ..ops.activations import (
    log1m_sigmoid,
    log_sigmoid,
    log_softmax,
    logistic_expansion,
    logsumexp,
    shares_expansion,
    sigmoid,
    softmax,
    softmax_less_one_expansion,
    softplus,
)
from ..ops.arithmetic import multiply
from ..ops.discrete import equal, less
from ..ops.elementary import exp, expm1
from ..ops.products import matmul
from ..ops.reductions import summed
from ..ops.selection import choose
from ..ops.shapes import permuted, reshaped
from .expression import Step, base_of, needed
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

    def constant(self, value: Value) -> Symbol:
        return Symbol(self.build, self.build.constant(value))

    def _apply(self, op: Op, *operands: Value) -> Value:
        if op.expansion is not None:
            return op.expansion(*operands)
        return Symbol(self.build, self.build(op, *[x.step if isinstance(x, Symbol) else x for x in operands]))


def _shares_of_logsumexp(step: Step, new: dict[Step, Symbol]) -> Value:
    """The rule of logsumexp takes a softmax, with 0 for a row that is all -inf. The forward pass has its parts."""
    scores, axis = step.args
    if scores.op is not choose or scores.args[0].op is not equal or scores.args[0].args[1] != -math.inf:
        return None
    total, x = base_of(scores.args[0].args[0]), scores.args[2]
    is_the_rule = total.op is logsumexp and total.args[:2] == (x, axis) and scores.args[1] == 0
    return shares_expansion(new[x], axis) if is_the_rule else None


def _over_the_batch(step: Step, new: dict[Step, Symbol]) -> Value:
    """The gradient of W in X @ W is one product over all of X's matrices. As a sum of products it goes by blocks."""
    left, right = step.args
    if left.op is not permuted or left.args[0].op is not reshaped or right.op is not reshaped or len(step.shape) != 2:
        return None
    x, g = left.args[0].args[0], right.args[0]
    fits = len(x.shape) == 3 and x.shape[:2] == g.shape[:-1] and (x.shape[2], g.shape[2]) == step.shape
    if not fits or x.shape[1] < 16 or step.size > 1 << 14:
        return None
    return summed(matmul(permuted(new[x], (0, 2, 1)), new[g]), (0,), False)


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


_IN_CONTEXT = {
    exp: _shared_exponential,
    expm1: _shared_exponential,
    softmax: _shares_of_logsumexp,
    matmul: _over_the_batch,
}


def _expanded(build: Builder, step: Step, new: dict[Step, Symbol]) -> Step:
    args = [new[arg] if type(arg) is Step else arg for arg in step.args]
    symbol = _IN_CONTEXT[step.op](step, new) if step.op in _IN_CONTEXT else None
    is_real = step.dtype.char in "fd" and all(x.dtype == step.dtype or not step.op.rules for x in step.operands)
    if symbol is None and step.op.expansion is not None and is_real:
        symbol = step.op.expansion(*args) if all(x.size for x in step.operands) else None
    if symbol is not None:
        return build(reshaped, symbol.step, step.shape)
    return build(step.op, *[x.step if isinstance(x, Symbol) else x for x in args], like=step, exact=step.exact)


def expand(results: list[Step]) -> list[Step]:
    build = Builder()
    new: dict[Step, Symbol] = {}
    for step in needed(results):
        new[step] = Symbol(build, step if step.is_leaf else _expanded(build, step, new))
    return build.fresh([new[result].step for result in results])
