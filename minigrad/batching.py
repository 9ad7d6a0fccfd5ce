"""Replay a recorded backward pass on many seeds at once, stacked along a new first axis."""

import numpy as np

from .node import Node, ancestors
from .ops.arithmetic import astype
from .ops.base import Op, Value
from .ops.indexing import gather, scatter
from .ops.products import matmul
from .ops.shapes import permuted, reshaped, spread

_ENTRIES = 1 << 19  # The most that one value of a replay may hold.


def _widened(x: Value, ndim: int) -> Value:
    return x.reshape(len(x), *[1] * (ndim + 1 - x.ndim), *x.shape[1:])


def _batched(op: Op, args: list[Value], stacked: list[bool], shape: tuple[int, ...]) -> Value:
    """`op` on each layer of its stacked arguments. `shape` is that of one result."""
    x, n = args[0], len(args[stacked.index(True)])
    if op.kind == "elementwise" or op is astype:
        return op.forward(*[_widened(arg, len(shape)) if s else arg for arg, s in zip(args, stacked)])
    if op.kind == "reduction":
        return op.forward(x, tuple(axis + 1 for axis in args[1]), args[2])
    if op is reshaped:
        return x.reshape(n, *shape)
    if op is permuted:
        return x.transpose(0, *[axis + 1 for axis in args[1]])
    if op is spread:
        return np.broadcast_to(_widened(x, len(shape)), (n, *shape))
    if op is gather and len(args) == 2:
        return x[(slice(None), *args[1])]
    if op is scatter and len(args) == 3:
        return op.forward(x, (n, *shape), (slice(None), *args[2]))
    if op is matmul and stacked == [True, False] and args[1].ndim < 3:
        return x @ args[1]
    if op is matmul and stacked == [False, True] and x.ndim < 3 and args[1].ndim < 4:
        return args[1] @ x.T if args[1].ndim == 2 else x @ args[1]
    return np.stack([op.forward(*[arg[i] if s else arg for arg, s in zip(args, stacked)]) for i in range(n)])


@np.errstate(all="ignore")
def for_unit_seeds(seed: Node, results: list[Node]) -> list[Value]:
    """What each result would be for each seed that is 1 at one entry and 0 elsewhere, stacked."""
    moving = {seed: None}
    for node in ancestors(results):
        if any(parent in moving for parent in node.parents):
            moving[node] = None
    size = seed.value.size
    step = max(_ENTRIES // max(node.value.size for node in moving), 1)
    last_use = {parent: node for node in moving for parent in node.parents if parent not in results}
    stacks = [np.zeros((size, *result.value.shape), result.value.dtype) for result in results]
    for start in range(0, size, step):
        units = np.eye(min(step, size - start), size, start, seed.value.dtype)
        values = {seed: units.reshape(-1, *seed.value.shape)}
        for node in list(moving)[1:]:
            args = [values.get(parent, arg) for arg, parent in zip(node.args, node.parents)]
            values[node] = _batched(node.op, args, [parent in values for parent in node.parents], node.value.shape)
            for parent in node.parents:
                if last_use.get(parent) is node:
                    values.pop(parent, None)
        for stack, result in zip(stacks, results):
            stack[start : start + step] = values.get(result, 0)
    return stacks
