"""Whole Jacobians and Hessians: a sweep for each unit vector, many at once where that is possible."""

from functools import partial
from math import prod

import numpy as np

from ..core.node import Node
from ..core.op import Function, Shape, Value
from ..eager.finite import all_finite
from ..eager.interpreter import current, node_of, recording
from ..eager.tensor import Tensor, wrap
from .batching import for_unit_seeds
from .calls import Argnums, Call, Transformed
from .derivatives import grad, probe_like, pushforward
from .trees import Tree


def _unit_responses(respond: Function, like: Node, shapes: list[Shape], together: bool) -> list[Value]:
    """The results of a linear map for each unit vector, stacked along a new first axis."""
    probe = probe_like(like)
    size = probe.value.size
    if together and size > 8:
        with recording(True):
            results = [node_of(g if isinstance(g, Tensor) else Tensor(g)) for g in respond(wrap(probe), True)]
        if all_finite(result.value for result in results):
            stacks = for_unit_seeds(probe, results)
            if all_finite(stacks):
                return stacks
    rows = [respond(np.eye(1, size, i, probe.value.dtype).reshape(like.shape)[()]) for i in range(size)]
    return [np.stack(column) for column in zip(*rows)] or [np.zeros((0, *shape)) for shape in shapes]


def _push_one(push: Function, inputs: list[Node], moved: Node, v: Value, quiet: bool = False) -> list[Value]:
    tangents: list[Value] = push([v if node is moved else None for node in inputs], quiet)
    return tangents


def _jacobian(call: Call) -> Tree:
    roots, like_outputs = call.outputs()
    # A user's rule need not be traceable, and a recorded sweep costs several plain ones.
    is_builtin = all(node.op.is_builtin for node in call.graph(roots) if node.parents)
    together = is_builtin and not call.is_nested and current.get().has_values
    ins, outs = [node.shape for node in call.inputs], [root.shape for root in roots]
    out_size = sum(map(prod, outs))
    if out_size <= sum(map(prod, ins)) or not is_builtin and out_size <= 64:
        blocks = [_unit_responses(partial(call.pull, root), root, ins, together) for root in roots]
    else:
        push = partial(_push_one, pushforward(call, roots), call.inputs)
        columns = [_unit_responses(partial(push, node), node, outs, together) for node in call.inputs]
        blocks = [[np.moveaxis(column[i], 0, -1) for column in columns] for i in range(len(roots))]
    return like_outputs(
        call.like_inputs(call.derivative(block.reshape(out + shape)) for block, shape in zip(row, ins))
        for row, out in zip(blocks, outs)
    )


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the Jacobian of `f`, of shape `output.shape + input.shape`.

    It takes one sweep for each entry of the output or of the input, whichever has fewer.
    """
    return Transformed(_jacobian, f, argnums)


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the second derivatives of `f`, of shape `input.shape + input.shape`."""
    return jacobian(grad(f, argnums), argnums)
