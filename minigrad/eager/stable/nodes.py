"""The node for an op that may need a stable form: with that as its route if so, and with its marks."""

from collections.abc import Container, Sequence

import numpy as np

from ...core.node import Node
from ...core.op import Op, Value
from ...ops.arithmetic import add, divide, multiply, negative, power, subtract
from ...ops.elementary import sqrt
from ...ops.products import matmul
from ..routes import Route
from .forms import Host, routed
from .identities import IDENTITIES, identity_route
from .kinks import TAILS, first_tail, smoothed_kinks
from .marks import LOG_OF_ZERO, LOGARITHMS, MARKS, SOURCES, WATCHED, marks_for
from .norms import norm_as_typed
from .rescue import rescued
from .weights import weighted_logarithm

ALWAYS_LOOKED_AT = frozenset({*SOURCES, *LOGARITHMS, divide, power, sqrt})
NOTES = MARKS | {TAILS}  # Any other op is looked at only if an operand has one of these.


def _route(host: Host, op: Op, operands: Sequence[Value], marks: Container[object]) -> Route | None:
    route = identity_route(host, op, operands) if WATCHED in marks and op in IDENTITIES else None
    if route is None and LOG_OF_ZERO in marks and op in (multiply, matmul):
        route = weighted_logarithm(host, op, *operands)
    return route


def stable_node(host: Host, op: Op, operands: Sequence[Value], marks: Container[object]) -> Node:
    """The node for `op(*operands)`, where the operands have these marks among them."""
    route = _route(host, op, operands, marks)
    tails: list[tuple[int, Node]] = []
    found: dict[object, bool]
    if TAILS in marks and op in (add, subtract, negative):
        route, tails = smoothed_kinks(host, op, operands)
    node = rescued(host, op, operands, marks) if route is None else routed(host, op, operands, route)
    if node is None and (op is sqrt or op is power and isinstance(operands[1], float) and operands[1] == 0.5):
        route = norm_as_typed(host, operands[0])
        node = None if route is None else routed(host, op, operands, route)
    if node is None and op in LOGARITHMS:
        with np.errstate(divide="ignore"):  # log(0) is often multiplied by a constant 0, or left unselected.
            node = host.computed(op, operands)
    node = node or host.computed(op, operands)

    if route is not None and route.is_identity:
        found = {mark: True for mark in MARKS if mark.of(route.node)}
        tails = first_tail(node)
    elif route is not None and route.node.op in SOURCES:
        found = {WATCHED: True}
    else:
        found = marks_for(host, node, marks)
    if found:
        node.notes = node.notes | found if node.notes else found
    if tails:
        TAILS.put(node, tails)
    return node
