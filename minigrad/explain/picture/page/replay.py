"""A picture's numbers as functions of its inputs. The rules are traced as for `jit`, and put on a scalar tape."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ....core.node import Node, clock, leaf, record
from ....core.op import Value
from ....eager.ancestry import ancestors
from ....eager.finite import is_finite
from ....eager.interpreter import current, node_of
from ....eager.routes import ROUTE, Route, computed, computed_parents
from ....eager.tensor import wrap
from ....graph.expression import Step
from ....graph.tape import Tape
from ....graph.tracing import LiteralTracer
from ....ops.copies import detach
from ....ops.indexing import gather
from ....ops.joining import joined, stacked
from ....ops.products import matmul
from ...names.operands import Operand
from ...names.source import ARGUMENT
from ..figures import Slope
from ..scene import Scene, seed_of
from ..slopes import gradients, local_derivative
from .staleness import stale_value

MOST_ENTRIES = 2000  # In all the values of the graph.


class CannotReplay(Exception):
    """It says why, to the reader of the page."""


class Replay:
    """A copy of the graph in which all data is a node. `inputs` has the copy of each node that may be changed."""

    def __init__(self, scene: Scene, facts: list[str]) -> None:
        self.scene, self.labels, self.data = scene, scene.labels, scene.naming.data
        if sum(node.value.size for node in scene.graph) > MOST_ENTRIES:
            raise CannotReplay(f"its values have more than {MOST_ENTRIES:,} entries")
        if not scene.roots:
            raise CannotReplay("it has no gradients")
        if stale := stale_value(scene):
            raise CannotReplay(f"{stale} was taken from a tensor, and may not follow a change")
        self.fixed = dict(self._fixed_data(facts))
        self.inputs: dict[Node, Node] = {}
        self._copies: dict[Node, Node] = {}
        for node in scene.graph:
            self._copies[node] = self._copy(node)
            self._add_route(node)

    def _fixed_data(self, facts: list[str]) -> Iterator[tuple[Node, str]]:
        """The data that may not be changed, and why."""
        indexes, naming = set(self._leaves_of_indexes()), self.scene.naming
        uses: set[object] = set()
        for node, datum in self.data.leaves.items():
            data, (user, *position) = self.labels.node_of_data(node), datum.operand
            if data is None:
                continue
            typed, name = naming.instructions.typed(user), re.escape(self.labels.of(data).text)
            variable = typed and datum.expression and typed.variable(datum.expression)
            use = data, user.site, datum.expression, *position
            if node in indexes or node.value.dtype.kind == "b":
                yield data, "it is an index, a label or a mask"
            elif fact := next((fact for fact in facts if re.search(rf"\b{name}\b", fact)), None):
                yield data, f"the formulas use that {fact}"
            elif variable and variable.rank == ARGUMENT and use in uses and not data.shape:
                yield data, "several calls got that number, perhaps from different variables"
            uses.add(use)

    def _leaves_of_indexes(self) -> Iterator[Node]:
        for operand, graph in self.data.graphs.items():
            if not _takes_numbers(operand):
                parts = ancestors([graph])
                if any(node.requires_grad for node in parts):
                    raise CannotReplay("an index in it is computed from its inputs")
                yield from (node for node in parts if not node.parents)

    def _input(self, node: Node) -> Node:
        if node not in self.inputs:
            self.inputs[node] = leaf(np.asarray(node.value, float)[()], node.requires_grad)
        return self.inputs[node]

    def _copy(self, node: Node) -> Node:
        if not node.args:
            may_change = node in self.scene.outline.sources and node.value.dtype.kind == "f"
            return self._input(node) if may_change else leaf(node.value)
        operands = []
        for i, (arg, parent) in enumerate(zip(node.args, node.parents)):
            graph = self.data.graphs.get(Operand(node, i))
            if graph is not None and _takes_numbers(Operand(node, i)):
                operands.append(self._copy_of_data(graph))
            else:
                operands.append(arg if parent is None else self._copies[parent])
        copy = record(node.op, operands)
        copy.requires_grad = node.requires_grad
        return copy

    def _copy_of_data(self, node: Node) -> Node:
        if node.op is detach and (source := node.parents[0]):
            return record(detach, [self._copies[source]])
        if node.parents:
            return record(node.op, [self._copy_of_data(x) if isinstance(x, Node) else x for x in node.operands])
        data = self.labels.node_of_data(node)
        if data is None or data in self.fixed or not self.scene.outline.users.get(data):
            return leaf(node.value)
        member = self.scene.naming.members.get(node)
        if member is None:
            return self._input(data)
        row = list(member.family.value).index(member.round) if data in self.labels.stacked else member.round
        return record(gather, (self._input(data), (row,)))

    def _add_route(self, node: Node) -> None:
        """A stable identity holds at every point, unless it rests on the value of something that may be changed."""
        route = ROUTE.of(node)
        if route is None or not route.is_identity or not all(skipped in self._copies for skipped in route.skipped):
            return
        copies: dict[Node, Node] = {}
        for part in ancestors([route.node], lambda part: () if part in self._copies else part.parents):
            if part in self._copies or not part.args:
                copies[part] = self._copies.get(part) or leaf(part.value)
            else:
                copies[part] = record(part.op, [copies[x] if isinstance(x, Node) else x for x in part.operands])
        typed, stable = self._copies[node], copies[route.node]
        if set(self.inputs.values()).intersection(ancestors([typed])) <= set(ancestors([stable])):
            ROUTE.put(typed, Route(stable, [self._copies[skipped] for skipped in route.skipped]))
            typed.serial = clock()  # A node is newer than its route.

    def tape(self, origins: list[Node | Slope], are_finite: bool) -> Tape:
        """Its results are these, and its inputs the `inputs`. `are_finite` says what the picture found."""
        nodes = {x: self._copies.get(x) or self.inputs.get(x) or x for x in origins if isinstance(x, Node)}
        with current.using(LiteralTracer(records=True)):
            found = nodes | dict(self._slopes([origin for origin in origins if isinstance(origin, Slope)]))
        if are_finite and not all(is_finite(node.value) for node in found.values()):
            raise CannotReplay("its numbers rest on a stable form that holds only at these inputs")
        steps = {copy: Step.input(copy.shape, copy.value.dtype) for copy in self.inputs.values()}
        inputs = list(steps.values())
        for node in ancestors(found.values(), computed_parents):
            if node not in steps:
                steps[node] = _step_of(node, steps)
        return Tape(inputs, [steps[found[origin]] for origin in origins])

    def _slopes(self, slopes: list[Slope]) -> Iterator[tuple[Node | Slope, Node]]:
        copies = self._copies
        by_result: dict[Node, list[Slope]] = defaultdict(list)
        for slope in slopes:
            if slope.through is None:
                by_result[slope.of].append(slope)
            else:
                through, seed = {copies[node] for node in slope.through}, wrap(leaf(np.float64(1)))
                yield slope, node_of(local_derivative(copies[slope.of], copies[slope.wrt], through, seed))
        for result, wanted in by_result.items():
            root = copies[result]
            found = gradients(root, [copies[x.wrt] for x in wanted], list(copies.values()), wrap(leaf(seed_of(root))))
            for slope in wanted:
                g = found.get(copies[slope.wrt])
                yield slope, leaf(np.zeros(slope.wrt.shape)) if g is None else node_of(g)


def _takes_numbers(operand: Operand) -> bool:
    """Elsewhere data may be an index or a label."""
    op = operand.node.op
    is_dense = isinstance(operand.value, np.ndarray | np.generic | int | float)
    return is_dense and not operand.is_in_key and (op.kind == "elementwise" or op in (matmul, joined, stacked))


def _step_of(node: Node, steps: dict[Node, Step]) -> Step:
    form = computed(node)
    if not form.args:
        return Step.constant(node.value)
    args: list[Value] = [steps[x] if isinstance(x, Node) else x for x in form.operands]
    args = [Step.constant(x) if isinstance(x, np.ndarray | np.generic) else x for x in args]
    return Step(form.op, tuple(args), form.shape, form.value.dtype)
