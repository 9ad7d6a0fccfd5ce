"""The second, slower backward pass, run only when the first gave something that is not finite.

It tracks which entries are *live*: those that the loss depends on. An entry that was not selected, or was
multiplied by a constant 0, is dead, and contributes nothing whatever its value. A computed 0 is live. What is
still not finite after that is a real fault, and the pass remembers where it began.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .diagnostics import first_non_finite, warn_non_finite
from .node import Node
from .ops.arithmetic import divide, multiply
from .ops.base import Op, Recorder, Value
from .ops.products import matmul
from .ops.reductions import unbroadcast
from .ops.selection import gate

View = Callable[[Node], Node]


def _plain(x: Value) -> Value:
    return x._node.value if isinstance(x, Recorder) else x  # type: ignore[attr-defined]


def _tamed(x: Value) -> Value:
    is_real = isinstance(x, np.ndarray | np.generic) and x.dtype.kind == "f"
    return np.nan_to_num(x, nan=1.0, posinf=1e4, neginf=-1e4) if is_real else x


def _reached(step: Node, i: int, live: Value) -> Value:
    """Which entries of argument `i` the live entries depend on. A NaN sent through the rule dyes them."""
    op, args = step.op, [_plain(arg) for arg in step.args]
    other = step.parents[1 - i] if op in (multiply, divide, matmul) else None
    constant = op in (multiply, divide, matmul) and not (other and other.needs)
    if constant and op is matmul:
        args[1 - i] = (args[1 - i] != 0) * 1.0
        return op.rules[i](live * 1.0, None, *args) != 0
    dye = np.where(live, np.nan, 0)[()]
    reached = np.isnan(op.rules[i](dye, _tamed(_plain(step.value)), *map(_tamed, args)))
    if op.kind == "elementwise":
        reached = reached & live
    return reached & (args[1 - i] != 0) if constant else reached


def _fitted(mask: Value, shape: tuple[int, ...]) -> Value:
    return mask if mask.shape == shape else unbroadcast(mask, shape) != 0


class Careful:
    """A view of the graph for `backward.walk`, in which each rule ignores dead entries."""

    def __init__(self, root: Node, seed: Value, view: View | None) -> None:
        self.view = view
        self.live = {root: np.not_equal(_plain(seed), 0)}
        self.value_fault: tuple[Node, tuple[int, ...], Value] | None = None
        self.gradient_fault: tuple[Node, tuple[int, ...], Value] | None = None
        self._look_at(root)

    def __call__(self, node: Node) -> Node:
        step = self.view(node) if self.view else node
        if step.op is None:
            return step
        rules = [rule and partial(self._rule, node, step, i) for i, rule in enumerate(step.op.rules)]
        return Node(Op(step.op.name, step.op.forward, *rules), step.args, step.parents, step.value, True)

    def _look_at(self, node: Node) -> None:
        index = first_non_finite(node.value, self.live[node])
        if index is not None and (self.value_fault is None or node.serial < self.value_fault[0].serial):
            self.value_fault = node, index, node.value[index]

    def _rule(self, node: Node, step: Node, i: int, g: Value, out: Value, *args: Value) -> Value:
        live, op, parent = self.live[node], step.op, step.parents[i]
        reached = _reached(step, i, live)
        if op.kind != "elementwise":
            out = self._without_dead(out, live)
            args = tuple(
                self._without_dead(arg, lambda j=j: _fitted(_reached(step, j, live), _plain(args[j]).shape))
                if j < len(op.rules) and op.rules[j]
                else arg
                for j, arg in enumerate(args)
            )
        part = gate(op.rules[i](g, out, *args), reached)
        part = part if isinstance(part, Recorder) else np.asarray(part)[()]
        self.live[parent] = self.live.get(parent, False) | _fitted(reached, parent.value.shape)
        self._look_at(parent)
        if self.gradient_fault is None and (index := first_non_finite(_plain(part))) is not None:
            self.gradient_fault = node, index, _plain(part)[index]
        return part

    @staticmethod
    def _without_dead(x: Value, live: Value) -> Value:
        finite = np.isfinite(_plain(x))
        return x if finite.all() else np.where(finite | (live() if callable(live) else live), x, _tamed(_plain(x)))

    def warn(self, loss_is_finite: bool) -> None:
        fault = self.gradient_fault if loss_is_finite else self.value_fault
        if fault is not None:
            warn_non_finite(*fault, in_gradient=loss_is_finite)
