"""Replay a recorded backward pass on many seeds at once, stacked along a new first axis."""

import math

import numpy as np

from ..core.node import Node
from ..core.op import Value
from ..eager.ancestry import ancestors
from ..eager.routes import computed
from ..graph.axes import batched

_ENTRIES = 1 << 19  # The most that one value of a replay may hold.


@np.errstate(all="ignore")
def for_unit_seeds(seed: Node, results: list[Node]) -> list[Value]:
    """What each result would be for each seed that is 1 at one entry and 0 elsewhere, stacked."""
    steps = []  # The nodes that depend on the seed, each with the form in which it was computed, and its shape.
    moving: set[Node | None] = {seed}
    last_use: dict[Node | None, Node] = {}
    largest = seed.value.size
    for node in ancestors(results, lambda n: computed(n).parents if n.serial > seed.serial else ()):
        form = computed(node)
        if not moving.isdisjoint(form.parents):
            moving.add(node)
            shape = node.shape
            steps.append((node, form, shape))
            largest = max(largest, math.prod(shape))
            for parent in form.parents:
                last_use[parent] = node
    for result in results:
        last_use.pop(result, None)

    size, rows = seed.value.size, max(_ENTRIES // largest, 1)
    stacks = [np.zeros((size, *result.shape), result.value.dtype) for result in results]
    for start in range(0, size, rows):
        units = np.eye(min(rows, size - start), size, start, seed.value.dtype)
        values: dict[Node | None, Value] = {seed: units.reshape(-1, *seed.shape)}
        for node, form, shape in steps:
            args, stacked = list(form.args), []
            for i, parent in enumerate(form.parents):
                stacked.append(parent in moving)
                if parent is not None:
                    args[i] = values[parent] if stacked[i] else parent.value
            values[node] = batched(form.op, args, stacked, shape)
            for parent in form.parents:
                if last_use.get(parent) is node:
                    values.pop(parent, None)
        for stack, result in zip(stacks, results):
            stack[start : start + rows] = values.get(result, 0)
    return stacks
