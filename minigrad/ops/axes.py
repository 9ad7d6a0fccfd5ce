"""Where the axes of an op's operands go in its result. Shapes, blocks of rows and pandas' labels all follow this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.op import Op, Shape, Value
from .base import shape_of

REDUCED = -1


class Flow(NamedTuple):
    """`targets[j][a]` is the axis of the result that lines up, entry for entry, with axis `a` of operand `j`.

    It is `REDUCED` where the op runs over that axis and drops it, and None where it mixes or moves its entries.
    """

    shape: Shape
    targets: list[list[int | None]]


def flow_of(op: Op, args: Sequence[Value]) -> Flow | None:
    """The flow of one call, if the op knows it. Only the shapes of the arguments and the settings matter."""
    if op.axes is not None:
        flow: Flow | None = op.axes(*args)
    elif op.kind == "elementwise":
        flow = broadcast_flow(np.broadcast_shapes(*map(shape_of, args)), *args)
    elif op.kind == "reduction":
        flow = _reduction_flow(*args)
    elif op.kind == "along":
        flow = Flow(args[0].shape, [[None if axis in args[1] else axis for axis in range(len(args[0].shape))]])
    else:
        flow = None
    return flow


def lined_up(own: Shape, shape: Shape) -> list[int | None]:
    """The targets of an operand's axes when it is broadcast to a shape."""
    return [axis if length == shape[axis] else None for axis, length in enumerate(own, len(shape) - len(own))]


def broadcast_flow(shape: Shape, *operands: Value) -> Flow:
    return Flow(shape, [lined_up(shape_of(operand), shape) for operand in operands])


def _reduction_flow(x: Value, reduced: Shape, keepdims: bool) -> Flow:
    shape: list[int] = []
    targets: list[int | None] = []
    for axis, length in enumerate(x.shape):
        if axis not in reduced:
            targets.append(len(shape))
            shape.append(length)
        else:
            targets.append(REDUCED)
            if keepdims:
                shape.append(1)
    return Flow(tuple(shape), [targets])
