"""Reverse mode: walk the graph from the result back to its inputs, and apply each op's rules on the way."""

from collections.abc import Callable, Container
from functools import lru_cache
from heapq import heappop, heappush

import numpy as np

from .node import Node, Result
from .op import Function, Shape, Value

# What a node sends back to its i-th parent, given its own gradient. None stands for nothing.
type ApplyRule = Callable[[Node, int, Value], Value]


def first_gradient(root: Node, grad: Value = None) -> Value:
    """The gradient that a walk starts from: dJ/dJ = 1, unless another is given."""
    value = root.value
    if grad is not None:
        if grad.shape != value.shape:
            raise ValueError(f"the starting gradient has shape {grad.shape}, but the tensor has shape {value.shape}")
        return grad.astype(value.dtype)[()]
    if value.size != 1:
        raise ValueError(
            f"a gradient needs a single number to start from, but this tensor has shape {value.shape}; "
            "reduce it with .sum() or .mean(), pass a weight for each entry as `grad`, or use mg.jacobian"
        )
    return np.ones_like(value) if value.ndim else value.dtype.type(1)


def apply_rule(node: Node, i: int, g: Value) -> Value:
    """One step of the chain rule."""
    rule = node.op.rules[i]
    if rule is None:
        return None
    out = node.results if isinstance(node, Result) else node.value
    return unbroadcast(rule(g, out, *node.args), node.args[i].shape)


def walk(
    root: Node,
    seed: Value,
    apply_rule: ApplyRule = apply_rule,
    wanted: Container[Node] = (),
    via: Callable[[Node], Node] | None = None,
) -> dict[Node, Value]:
    """The gradient of `root` for each leaf that requires one, and for each `wanted` node.

    The newest node goes first, so each has heard from all its users before its own turn. A node that has notes is
    shown to `via`, which may answer with another node of the same value for the gradient to go through.
    """
    found = {}
    grads = {root: seed}
    queue = [(-root.serial, root)]
    while queue:
        node = heappop(queue)[1]
        g = grads.pop(node)
        if not node.parents or node in wanted:
            found[node] = g
        if node.notes and via:
            node = via(node)
        for i, parent in enumerate(node.parents):
            if parent is None or not parent.requires_grad:
                continue
            part = apply_rule(node, i, g)
            if part is None:
                continue
            if parent in grads:
                grads[parent] = grads[parent] + part
            else:
                grads[parent] = part
                heappush(queue, (-parent.serial, parent))
    return found


def _sum(g: Value, axis: Shape, keepdims: bool) -> Value:
    return g.sum(axis, keepdims=keepdims)


def unbroadcast(g: Value, shape: Shape, sum_over: Function = _sum) -> Value:
    """Undo broadcasting, so that no rule has to: an entry that was used many times gets the sum of its gradients."""
    if g.shape == shape:
        return g
    axes, keepdims = _stretched_axes(g.shape, shape)
    g = sum_over(g, axes, keepdims)
    return g if g.shape == shape else g.reshape(shape)


@lru_cache(1024)
def _stretched_axes(wide: Shape, shape: Shape) -> tuple[Shape, bool]:
    """The axes that broadcasting added or stretched, and whether it only stretched."""
    added = len(wide) - len(shape)
    stretched = [added + i for i, length in enumerate(shape) if length != wide[added + i]]
    return (*range(added), *stretched), added == 0
