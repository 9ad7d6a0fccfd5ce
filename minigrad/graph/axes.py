"""What follows from the ops' axis rules: a result's shape, and an op on a block of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.op import Op, Shape, Value
from ..ops.axes import REDUCED, flow_of
from ..ops.base import shape_of
from ..ops.copies import stored, stored_like
from ..ops.indexing import scatter
from ..ops.joining import joined, stacked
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
