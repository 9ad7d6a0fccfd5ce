"""Tracing: an interpreter that records every op, constant or not, so that a computation can be printed or compiled."""

import copy
from collections.abc import Iterable, Sequence
from typing import Self

from ..core.node import Node, Parameter, clock, leaf
from ..core.op import Function, Op, Value
from ..eager.handle import Handle, is_array
from ..eager.interpreter import Eager, current, node_of
from ..eager.routes import ROUTE, Route
from ..eager.rules import Rules
from ..eager.snapshots import protect
from ..eager.tensor import Tensor, wrap
from ..ops.copies import detach
from ..ops.indexing import overwrite, split_key
from ..ops.selection import gate


class Tracer(Eager):
    """This one only watches. The compiler's also stands in for values."""

    has_values = False
    evaluates_from = 0

    def recording(self, records: bool) -> Self:
        twin = copy.copy(self)  # It shares the lists and dicts, which are all that changes.
        twin.records, twin.is_stable = records, type(self).is_stable
        return twin

    def on_arrays(self) -> Self:
        twin = self.recording(False)
        twin.is_stable = False
        return twin

    def evaluator(self, op: Op, operands: Sequence[Value], largest: int) -> Function | None:
        return None

    def keep_constant(self, node: Node) -> None:
        if None in node.parents:
            protect(node)
        if node.op is not detach and any(p and p.requires_grad for p in node.parents):
            node.parents = [self.node_for(detach, (p,)) if p and p.requires_grad else p for p in node.parents]
            node.serial = clock()

    def parameter_node(self, source: Node, parameter: Parameter, requires_grad: bool = True) -> Node:
        route = Route(self.node_for(detach, (source,)), ())
        node = leaf(source.value, requires_grad, parameter)
        ROUTE.put(node, route)
        return node

    def write_entries(self, source: Node, key: Value, value: Value) -> Node:
        where = [self.node_of(part) if isinstance(part, Handle) else part for part in split_key(key)]
        return self.node_for(overwrite, (source, value, *where))

    def detached[AnyHandle: Handle](self, handle: AnyHandle) -> AnyHandle:
        result = handle._of(self.node_for(detach, (self.node_of(handle),)))
        result._is_array = is_array(handle)
        return result

    def constant(self, handle: Handle) -> Value:
        return self.detached(handle)

    def plain(self, handle: Handle) -> Value:
        return handle

    def all_finite(self, values: Iterable[Value]) -> bool:
        return True

    def seed(self, g: Value) -> Value:
        return g if isinstance(g, Handle) else wrap(leaf(g))

    def after_rule(self, op: Op, g: Value, part: Value) -> Value:
        """An entry that was not selected stays at 0 through the elementwise rules, even where they give NaN."""
        if op.kind != "elementwise" or part is g or not isinstance(g, Handle) or self.node_of(g).op is not gate:
            return part
        mask = self.node_of(g).operands[1]
        return gate(part, wrap(mask) if isinstance(mask, Node) else mask)


class LiteralTracer(Tracer):
    """For showing a rule, as it is written."""

    is_stable = False

    def after_rule(self, op: Op, g: Value, part: Value) -> Value:
        return part


def trace_rule(node: Node, step: Node, i: int, g: Node) -> Node:
    """The graph of one rule: what `step`, which is `node` or its route, sends to argument `i` given `g`."""
    rules = Rules(node, form=lambda _: step)
    with current.using(LiteralTracer(records=True)):
        part = rules.on_tensors(rules.via(node), i, wrap(g))
        return node_of(part) if isinstance(part, Tensor) else leaf(part)
