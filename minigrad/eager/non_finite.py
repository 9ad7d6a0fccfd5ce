"""The warning for a loss or a gradient that is not finite. It names the first op at fault, and where it was typed."""

from typing import NamedTuple

import numpy as np

from ..core.node import Node
from ..core.op import Value
from ..ops.base import shape_of
from .finite import first_non_finite
from .names import Names, caller_variables
from .sites import location, warn


class NonFiniteWarning(RuntimeWarning):
    """A loss or a gradient came out infinite or NaN."""


class Fault(NamedTuple):
    node: Node
    position: tuple[int, ...]
    value: float


def warn_non_finite(fault: Fault, in_gradient: bool) -> None:
    node, position, value = fault
    call = _call(node, Names(caller_variables()))
    where = ""
    if position:
        where = f" at index {position[0] if len(position) == 1 else position}"
    if in_gradient:
        cause = f"the gradient is not finite: it first became {value} in the derivative of {call}{where}"
    else:
        cause = f"the loss is not finite: {call} is {value}{where}"
        if any(type(x) is np.ndarray and first_non_finite(x) is not None for x in node.operands):
            cause += ", from data that is not finite itself"
    if node.site is not None:
        cause += f" ({location(node.site)})"
    warn(cause, NonFiniteWarning)


def _call(node: Node, names: Names) -> str:
    name = names.of(node)
    if not node.parents:
        return name or "an input"
    data = [x for x in node.operands if isinstance(x, Node | np.ndarray | float | int) and not isinstance(x, bool)]
    call = f"{node.op.name}({', '.join(_brief(x, names) for x in data)})"
    return call if name is None else f"{name} = {call}"


def _brief(operand: Value, names: Names) -> str:
    if isinstance(operand, Node):
        return names.of(operand) or _brief(operand.value, names)
    return "..." if shape_of(operand) else f"{operand:g}"
