"""What all stable forms are made with: the interpreter that runs their ops, and a handle to call those ops on."""

from collections.abc import Sequence
from typing import Protocol

from ...core.node import Node, leaf, record
from ...core.op import Op, Shape, Value
from ...core.tensor import Operators
from ...ops.copies import identity
from ...ops.indexing import filled, gather, overwrite
from ..routes import ROUTE, Route
from ..versions import VersionedNode


class Host(Protocol):
    """As much of `interpreter.Eager` as a stable form needs."""

    has_values: bool

    def recording(self, records: bool) -> Host: ...
    def node_for(self, op: Op, operands: Sequence[Value]) -> Node: ...
    def literal(self, op: Op, operands: Sequence[Value], value: Value = None) -> Node: ...
    def computed(self, op: Op, operands: Sequence[Value]) -> Node: ...
    def read_entries(self, source: VersionedNode, key: Value) -> Node: ...
    def write_entries(self, source: Node, key: Value, value: Value) -> Node: ...
    def may_leave(self, node: Node, low: float, high: float) -> bool: ...
    def is_within(self, node: Node, low: float, high: float) -> bool: ...
    def is_finite(self, node: Node) -> bool: ...
    def before_reading_values(self) -> None: ...
    def assume_within(self, node: Node, low: float, high: float, or_zero: bool) -> None: ...


class Part(Operators):
    """A node inside a stable form. Ops on it run just as they are typed."""

    __slots__ = ("host", "node")

    def __init__(self, host: Host, node: Node) -> None:
        self.host, self.node = host, node

    @property
    def shape(self) -> Shape:
        return self.node.shape

    def _apply(self, op: Op, *operands: Value) -> Value:
        nodes: list[Value] = [x.node if isinstance(x, Part) else x for x in operands]
        if op is gather and isinstance(nodes[0], VersionedNode):
            return part_for(self.host, self.host.read_entries(nodes[0], filled(nodes[1], tuple(nodes[2:]))))
        if op is overwrite and self.host.has_values:
            key = filled(nodes[2], tuple(nodes[3:]))
            return Part(self.host, self.host.write_entries(node_in(operands[0]), key, nodes[1]))
        return part_for(self.host, self.host.literal(op, nodes))


def part_for(host: Host, operand: Value) -> Value:
    """A handle on a node, or just its value where nothing needs to know how that was computed."""
    if not isinstance(operand, Node):
        return operand
    return operand.value if host.has_values and not operand.requires_grad else Part(host, operand)


def node_in(part: Value) -> Node:
    return part.node if isinstance(part, Part) else leaf(part)


def value_of(x: Value) -> Value:
    x = x.node if isinstance(x, Part) else x
    return x.value if isinstance(x, Node) else x


def routed(host: Host, op: Op, operands: Sequence[Value], route: Route, value: Value = None) -> Node:
    """The node for `op(*operands)`, with a route for its gradient, and for its value unless that is given."""
    form, newest = route.node, max(x.serial for x in operands if isinstance(x, Node))
    if not form.parents or form.op.views or ROUTE.of(form) or form.serial < newest:
        route.node = form = host.literal(identity, (form,))
    node = record(op, operands, lambda *args: form.value if value is None else value)
    node.requires_grad = form.requires_grad
    node.notes = {ROUTE: route}
    return node
