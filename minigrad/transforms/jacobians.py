"""Whole Jacobians and Hessians: a sweep for each unit vector, many at once where that is possible."""

from functools import partial
from math import prod

import numpy as np

from ..core.node import Node
from ..core.op import Function, Shape, Value
from ..eager.finite import all_finite
from ..eager.interpreter import current, node_of
from ..eager.tensor import Tensor
from ..eager.versions import dtype_of
from .calls import Argnums, Call, Transformed
from .derivatives import Pushforward, grad
from .mapping import vmap
from .trees import Tree
from .unit_seeds import MOST_ENTRIES, for_unit_seeds

type Blocks = list[list[Value]]  # For each result, its Jacobian for each input.
_FEW = 3  # Up to this many sweeps are quicker one by one.


def _for_each_unit(respond: Function, like: Node, shapes: list[Shape], together: int) -> list[Value]:
    """The results of a linear map for each unit vector, stacked along a new first axis. So many go `together`."""
    size, dtype = prod(like.shape), np.result_type(dtype_of(like), 1.0)
    if min(size, together) <= _FEW:
        rows = [respond(np.eye(1, size, i, dtype).reshape(like.shape)[()]) for i in range(size)]
        return [np.stack(column) for column in zip(*rows)] or [np.zeros((0, *shape)) for shape in shapes]
    parts = [
        vmap(respond)(np.eye(min(together, size - start), size, start, dtype).reshape(-1, *like.shape))
        for start in range(0, size, together)
    ]
    return parts[0] if len(parts) == 1 else [np.concatenate(column) for column in zip(*parts)]


class _Sweeps:
    """The sweeps for the Jacobians of one call."""

    def __init__(self, call: Call, roots: list[Node]) -> None:
        self.call, self.roots = call, roots
        graph = [node for node in call.graph(roots) if node.requires_grad]
        self.is_builtin = all(node.op.is_builtin for node in graph if node.parents)  # A user's rule may take no stack.
        self.widest = max((prod(node.shape) for node in graph), default=1)
        is_recorded = call.is_nested or not current.get().has_values
        self.takes_short_cut = self.is_builtin and not is_recorded
        self.together = MOST_ENTRIES // max(self.widest, 1) if self.is_builtin and is_recorded else 1

    def by_rows(self) -> Blocks | None:
        """Reverse mode. The short cut gives None if it meets something that is not finite."""
        inputs, blocks = self.call.inputs, []
        for root in self.roots:
            if self.takes_short_cut and prod(root.shape) > _FEW:
                row = for_unit_seeds(root, inputs, self.widest)
            else:
                row = _for_each_unit(partial(self.call.pull, root), root, [x.shape for x in inputs], self.together)
            if row is None:
                return None
            blocks.append(row)
        return blocks

    def by_columns(self) -> Blocks:
        """Forward mode."""
        push, shapes, columns = Pushforward(self.call, self.roots), [root.shape for root in self.roots], []
        for i, node in enumerate(self.call.inputs):
            column, pulled = None, push.pulled[i]
            if self.takes_short_cut and prod(node.shape) > _FEW and isinstance(pulled, Tensor):
                column = for_unit_seeds(node_of(pulled), push.probes, self.widest)
            columns.append(column or _for_each_unit(partial(push.along, i), node, shapes, self.together))
        return [[_first_axis_last(column[i]) for column in columns] for i in range(len(self.roots))]

    def are_finite_where_selected(self) -> bool:
        return all(all_finite(self.call.pull(root, np.ones_like(root.value)[()], quiet=True)) for root in self.roots)


def _first_axis_last(stack: Value) -> Value:
    return stack.transpose(*range(1, stack.ndim), 0)


def _blocks(sweeps: _Sweeps, in_size: int, out_size: int) -> Blocks:
    if out_size > in_size and (sweeps.is_builtin or out_size > 64):  # A user's rule need not be traceable either.
        return sweeps.by_columns()
    blocks = sweeps.by_rows()
    if blocks is not None:
        return blocks
    if in_size <= 16 * out_size and sweeps.are_finite_where_selected():
        return sweeps.by_columns()  # Its recorded pass leaves out the entries that were not selected.
    sweeps.takes_short_cut = False
    return _blocks(sweeps, in_size, out_size)


def _jacobian(call: Call) -> Tree:
    roots, like_outputs = call.outputs()
    ins, outs = [node.shape for node in call.inputs], [root.shape for root in roots]
    blocks = _blocks(_Sweeps(call, roots), sum(map(prod, ins)), sum(map(prod, outs)))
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
