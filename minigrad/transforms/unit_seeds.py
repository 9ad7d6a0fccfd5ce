"""A short cut past `vmap` for a Jacobian that nothing will differentiate or compile. It takes half the time.

The rules run straight on stacks of gradients, so the backward pass is not recorded first.
"""

import math
from collections.abc import Collection
from functools import partial

import numpy as np

from ..core.backward import walk
from ..core.node import Node, Result
from ..core.op import NUMPY, Array, Function, Op, Shape, Value
from ..core.tensor import Operators
from ..eager.finite import all_finite
from ..eager.rules import Rules
from ..eager.versions import dtype_of
from ..graph.stacks import on_stacks
from ..ops import discrete, indexing, products, shapes
from ..ops.reductions import unbroadcast

MOST_ENTRIES = 1 << 19  # The most that one stack of gradients may hold.


class Stack(Operators):
    """Many gradients, which a rule takes for one."""

    __slots__ = ("layers", "shape", "ndim", "dtype")

    def __init__(self, layers: Array) -> None:
        self.layers, self.dtype = layers, layers.dtype
        self.shape: Shape = layers.shape[1:]
        self.ndim = len(self.shape)

    def _apply(self, op: Op, *operands: Value) -> Stack:
        stacked = [type(x) is Stack for x in operands]
        return Stack(on_stacks(op, [x.layers if type(x) is Stack else x for x in operands], stacked))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Value) -> Value:
        return NUMPY[ufunc](*inputs)

    def __array_function__(
        self, function: Function, types: Collection[type], args: tuple[Value, ...], keywords: dict[str, Value]
    ) -> Value:
        return NUMPY[function](*args, **keywords)

    def __getitem__(self, key: Value) -> Value:
        return indexing.getitem(self, key)

    def __eq__(self, other: Value) -> Value:
        return discrete.equal(self, other)

    def __ne__(self, other: Value) -> Value:
        return discrete.not_equal(self, other)

    def __matmul__(self, other: Value) -> Value:
        return products.matmul(self, other)

    def reshape(self, *shape: Value) -> Value:
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def sum(self, *args: Value, **keywords: Value) -> Value:
        return NUMPY[np.sum](self, *args, **keywords)

    @property
    def mT(self) -> Value:
        return shapes.swapaxes(self, -1, -2)


def _on_stacks(rules: Rules, step: Node, i: int, layers: Array) -> Value:
    rule = step.op.rules[i]
    if rule is None or not rules.follows(step, i):
        return None
    shape = step.args[i].shape
    if step.op.kind == "elementwise" and shape == step.shape:
        return rule(layers, step.value, *step.args)  # Broadcasting does it all.
    out = step.results if isinstance(step, Result) else step.value
    return unbroadcast(rule(Stack(layers), out, *step.args), shape).layers


@np.errstate(all="ignore")
def for_unit_seeds(root: Node, targets: list[Node], widest: int) -> list[Array] | None:
    """Each target's gradient for each seed that is 1 at one entry and 0 elsewhere. None if some are not finite.

    `widest` is the size of the largest node between them.
    """
    size = math.prod(root.shape)
    stacks = [np.zeros((size, *target.shape), dtype_of(target)) for target in targets]
    if not root.requires_grad or not targets:
        return stacks
    rules = Rules(root, set(targets), oldest=min(target.serial for target in targets))
    rows = max(MOST_ENTRIES // max(widest, 1), 1)
    for start in range(0, size, rows):
        units = np.eye(min(rows, size - start), size, start, dtype_of(root)).reshape(-1, *root.shape)
        found = walk(root, units, partial(_on_stacks, rules), rules.wanted, rules.via)
        for stack, target in zip(stacks, targets):
            stack[start : start + rows] = found.get(target, 0)
    return stacks if all_finite(stacks) else None
