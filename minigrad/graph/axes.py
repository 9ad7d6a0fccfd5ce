"""What follows from the ops' axis rules: a result's shape, an op on a stack of inputs, and an op on a block of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.op import Op, Shape, Value
from ..ops.axes import REDUCED, flow_of
from ..ops.base import shape_of
from ..ops.copies import stored, stored_like
from ..ops.indexing import gather, overwrite, scatter
from ..ops.joining import joined, stacked
from ..ops.products import matmul
from ..ops.shapes import broadcast, permuted, reshaped
from .expression import Step


def infer(op: Op, args: Sequence[Value]) -> tuple[Shape, np.dtype[np.generic]] | None:
    """The shape and dtype of an op's result, without computing it, if the op has an axis rule."""
    flow = flow_of(op, args)
    if flow is None:
        return None
    if op.views or op in (scatter, stored, stored_like):
        return flow.shape, args[0].dtype
    if op in (joined, stacked):
        return flow.shape, np.result_type(*[part.dtype for part in args[1:]])
    tiny = [np.ones((1,) * len(a.shape), a.dtype)[()] if isinstance(a, Step | np.ndarray) else a for a in args]
    return flow.shape, op.forward(*tiny).dtype


class Split(NamedTuple):
    """The axis along which a step can be computed in pieces, and that of each argument that is cut with it.

    If it is `REDUCED`, each piece gives a whole result, and these have to be combined.
    """

    axis: int
    arguments: list[int | None]


def split_along(step: Step, length: int, given: list[int | None]) -> Split | None:
    """How to compute a step in pieces along an axis of this length. Some arguments may be `given` as cut already."""
    flow = flow_of(step.op, step.args)
    if flow is None:
        return None
    options: dict[int, list[int | None]] = {}
    for j, (arg, targets) in enumerate(zip(step.args, flow.targets)):
        for axis, target in enumerate(targets):
            if target is not None and shape_of(arg)[axis] == length:
                cut = options.setdefault(target, [None] * len(given))
                if cut[j] is None or given[j] == axis:
                    cut[j] = axis
    for target in sorted(options, key=lambda target: (target == REDUCED, target)):
        if all(axis in (None, wanted) for axis, wanted in zip(given, options[target])):
            return Split(target, options[target])
    return None


def _widened(x: Value, ndim: int) -> Value:
    """A stack whose layers have this many axes."""
    if x.ndim > ndim:
        return x
    return x.reshape(len(x), *[1] * (ndim + 1 - x.ndim), *x.shape[1:])


def _lined_up(args: list[Value], are_stacks: list[bool]) -> list[Value]:
    ndim = max([len(shape_of(arg)) - is_stack for arg, is_stack in zip(args, are_stacks)])
    return [_widened(arg, ndim) if is_stack else arg for arg, is_stack in zip(args, are_stacks)]


def batched(op: Op, args: list[Value], are_stacks: list[bool]) -> Value:
    """`op` on each layer of its stacked arguments."""
    x, n = args[0], len(args[are_stacks.index(True)])
    if op is stored or op is stored_like and are_stacks[0]:
        return x
    if op.kind == "elementwise":
        return op.forward(*_lined_up(args, are_stacks))
    if op is gather and len(args) == 2:
        return x[(slice(None), *args[1])]
    if op is scatter and len(args) == 3:
        return op.forward(x, (n, *args[1]), (slice(None), *args[2]))
    if op is overwrite and len(args) == 3 and not shape_of(args[1]):
        return op.forward(x, args[1], (slice(None), *args[2]))
    if op is matmul and are_stacks == [True, False] and args[1].ndim < 3:
        return op.forward(x, args[1])
    if op is matmul and are_stacks == [False, True] and x.ndim < 3 and args[1].ndim == 2:
        return args[1] @ x.T
    if op is matmul and x.ndim - are_stacks[0] > 1 and args[1].ndim - are_stacks[1] > 1:
        return np.matmul(*_lined_up(args, are_stacks))
    if op.kind == "reduction":
        return op.forward(x, tuple(axis + 1 for axis in args[1]), args[2])
    if op is reshaped:
        return x.reshape(n, *args[1])
    if op is permuted:
        return x.transpose(0, *[axis + 1 for axis in args[1]])
    if op is broadcast:
        return np.broadcast_to(_widened(x, len(args[1])), (n, *args[1]))
    return np.stack([op.forward(*[arg[i] if s else arg for arg, s in zip(args, are_stacks)]) for i in range(n)])
