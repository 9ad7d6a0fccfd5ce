"""The second, slower backward pass, run only when the first gave something that is not finite.

It tracks which entries are *live*: those that the loss depends on. An entry that was not selected, or was
multiplied by a constant 0, is dead, and contributes nothing whatever its value. A computed 0 is live. What is
still not finite after that is a real fault, and the pass remembers where it began.
"""

import numpy as np

from ..core.node import Node, Result
from ..core.op import Array, Shape, Value
from ..ops.arithmetic import divide, multiply
from ..ops.products import matmul
from ..ops.reductions import unbroadcast
from ..ops.selection import gate
from .finite import first_non_finite
from .handle import Handle
from .interpreter import node_of
from .non_finite import Fault
from .rules import Rules
from .stable.marks import EXTREME, SOURCES


def _plain(x: Value) -> Value:
    return node_of(x).value if isinstance(x, Handle) else x


def _tamed(x: Value) -> Value:
    is_real = isinstance(x, np.ndarray | np.generic) and x.dtype.kind == "f"
    return np.nan_to_num(x, nan=1.0, posinf=1e4, neginf=-1e4) if is_real else x


def _reached(step: Node, i: int, live: Array) -> Value:
    """Which entries of argument `i` the live entries depend on. A NaN sent through the rule dyes them."""
    op, args, rule = step.op, list(step.args), step.op.rules[i]
    assert rule is not None
    by_constant = False
    if op in (multiply, divide, matmul):
        other = step.parents[1 - i]
        by_constant = other is None or not other.requires_grad
    if by_constant and op is matmul:
        args[1 - i] = (args[1 - i] != 0) * 1.0
        return rule(live * 1.0, None, *args) != 0
    dye = np.where(live, np.nan, 0)[()]
    out = tuple(map(_tamed, step.results)) if isinstance(step, Result) else _tamed(step.value)
    reached = np.isnan(rule(dye, out, *map(_tamed, args)))
    if op.kind == "elementwise":
        reached = reached & live
    if op in SOURCES and op.kind == "elementwise" and (parent := step.parents[i]) and EXTREME.of(parent):
        # An exponential that has died away outweighs whatever overflowed in its argument.
        reached = reached & (np.isfinite(args[i]) | ~np.isfinite(step.value))
    return reached & (args[1 - i] != 0) if by_constant else reached


def _fitted(mask: Value, shape: Shape) -> Value:
    return mask if mask.shape == shape else unbroadcast(mask, shape) != 0


def _is_spoilt(x: Value) -> bool:
    return not np.isfinite(_plain(x)).all()


def _without_dead(x: Value, live: Array) -> Value:
    return np.where(np.isfinite(_plain(x)) | live, x, _tamed(_plain(x)))


class Masked:
    """Applies rules so that each ignores dead entries."""

    def __init__(self, rules: Rules, seed: Value) -> None:
        self.rules = rules
        self.like = seed if isinstance(seed, Handle) else None
        self.live = {rules.root: np.not_equal(_plain(seed), 0)}
        self.value_fault: Fault | None = None
        self.gradient_fault: Fault | None = None
        self._look_at(rules.root)
        self.loss_is_finite = self.value_fault is None

    def _look_at(self, node: Node) -> None:
        index = first_non_finite(node.value, self.live[node])
        if index is not None and (self.value_fault is None or node.serial < self.value_fault.node.serial):
            self.value_fault = Fault(node, index, node.value[index])

    def apply_rule(self, step: Node, i: int, g: Value) -> Value:
        rule, parent = step.op.rules[i], step.parents[i]
        if rule is None or parent is None or not self.rules.follows(step, i):
            return None
        node = self.rules.typed(step)
        live = self.live[node]
        reached = _reached(step, i, live)
        out, args = self._operands(step, live)
        part = gate(rule(g, out, *args), reached)
        part = part if isinstance(part, Handle) else np.asarray(part)[()]
        self.live[parent] = self.live.get(parent, False) | _fitted(reached, parent.shape)
        self._look_at(parent)
        if self.gradient_fault is None and (index := first_non_finite(_plain(part))) is not None:
            self.gradient_fault = Fault(node, index, _plain(part)[index])
        return unbroadcast(part, parent.shape)

    def _operands(self, step: Node, live: Array) -> tuple[Value, list[Value]]:
        """A rule that mixes entries must not see a dead one that is not finite."""
        if self.like is not None:
            out, args = self.rules.tensors(step, self.like)
        else:
            out, args = step.results if isinstance(step, Result) else step.value, list(step.args)
        if step.op.kind == "elementwise":
            return out, args
        if step.op.joint is None and _is_spoilt(out):
            out = _without_dead(out, live)
        for j, (arg, rule) in enumerate(zip(args, step.op.rules)):
            if rule is not None and _is_spoilt(arg):
                args[j] = _without_dead(arg, _fitted(_reached(step, j, live), np.shape(arg)))
        return out, args
