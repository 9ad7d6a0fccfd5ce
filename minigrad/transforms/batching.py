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
    steps = []  # The nodes that depend on the seed, each with the form in which it was computed.
    moving: set[Node | None] = {seed}
    last_use: dict[Node | None, Node] = {}
    largest = seed.value.size
    for node in ancestors(results, lambda n: computed(n).parents if n.serial > seed.serial else ()):
        form = computed(node)
        if not moving.isdisjoint(form.parents):
            moving.add(node)
            steps.append((node, form))
            largest = max(largest, math.prod(node.shape))
            last_use |= dict.fromkeys(form.parents, node)
    for result in results:
        last_use.pop(result, None)

    size, rows = seed.value.size, max(_ENTRIES // largest, 1)
    stacks = [np.zeros((size, *result.shape), result.value.dtype) for result in results]
    for start in range(0, size, rows):
        units = np.eye(min(rows, size - start), size, start, seed.value.dtype)
        values: dict[Node | None, Value] = {seed: units.reshape(-1, *seed.shape)}
        for node, form in steps:
            args = list(form.args)
            for i, parent in enumerate(form.parents):
                if parent in values:
                    args[i] = values[parent]
                elif parent is not None:
                    args[i] = parent.value
            values[node] = batched(form.op, args, list(map(values.__contains__, form.parents)), node.shape)
            for parent in form.parents:
                if last_use.get(parent) is node:
                    values.pop(parent, None)
        for stack, result in zip(stacks, results):
            stack[start : start + rows] = values.get(result, 0)
    return stacks
