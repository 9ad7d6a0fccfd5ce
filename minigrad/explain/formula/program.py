"""The graph that a formula is derived from: a copy in which all data is a node, and only the path has a gradient."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ...core.node import Node, Result, leaf, record
from ...core.op import Value
from ...eager.ancestry import ancestors
from ...eager.released import RELEASED, refuse_released
from ...eager.routes import skipped_by
from ...ops.copies import astype, detach
from ...ops.products import matmul, sparse_matmul
from ..names.loops import Turn
from ..names.name import Member, Name
from ..names.naming import Naming
from ..names.operands import Operand, operands_of

type View = Callable[[Node], Node]  # A node as it was typed, or the stable form to show in its place.


class Program:
    """All its tables are by the copies. `keys[node, k]` is the graph of the k-th part of a key, if that has a name.

    The graph begins at the `inputs`. The `others` are those of them that get a gradient besides the target.
    """

    def __init__(
        self,
        naming: Naming,
        root: Node,
        target: Node,
        view: View,
        inputs: dict[Node, Name] | None = None,
        others: Sequence[Node] = (),
    ) -> None:
        self.naming, self._view = naming, view
        self.names: dict[Node, Name] = {}
        self.members: dict[Node, Member] = {}
        self.aliases: dict[tuple[Node, int], Member] = {}
        self.keys: dict[tuple[Node, int], Node] = {}
        self.turns: dict[Node, Turn] = {}
        self.rounds: dict[Node, int] = {}
        self.copies: dict[Node, Node] = {}
        self.last_typed = math.inf  # The serial of the last node that is not a rule's own, as it is in a Hessian.
        self._inputs = inputs or {}

        def parents_of(node: Node) -> Iterable[Node | None]:
            return () if node is target or node in self._inputs else view(node).parents

        graph = ancestors([root], parents_of)
        self._path = {target, *others}
        for node in graph:
            if node.requires_grad and not self._path.isdisjoint(parents_of(node)):
                self._path.add(node)
            elif node.op is RELEASED and node.serial > target.serial:
                refuse_released()

        def needed_parents(node: Node) -> Iterable[Node | None]:
            return () if node not in self._path and self._is_named(node) else parents_of(node)

        turn = None
        for node in reversed(needed := ancestors([root], needed_parents)):
            # The nodes of a stable form are in the same round as the node that it stands for.
            turn = naming.turns.get(node) if node.site is not None else turn
            if turn and node.parents and node is not target:
                self.rounds[node] = turn.round
        rounds, self.rounds = self.rounds, {}
        for node in needed:
            self._copy(
                node,
                rounds.get(node),
                is_input=not any(needed_parents(node)) and (not node.args or self._is_named(node) or node is target),
            )
        self.root, self.target = self.copies[root], self.copies.get(target) or self._copy(target, None, True)
        self.others = [self.copies[node] for node in others if node in self.copies]

    def _is_named(self, node: Node) -> bool:
        return node in self.naming.given or node in self.naming.members or node in self._inputs

    def _copy(self, node: Node, round: int | None, is_input: bool) -> Node:
        copy = leaf(node.value, node in self._path) if is_input else self._copy_of_op(node, round)
        self.copies[node], copy.site = copy, node.site
        if name := self._inputs.get(node) or self.naming.given.get(node):
            self.names[copy] = name
        elif node in self.naming.members:
            self.members[copy] = self.naming.members[node]
        if round is not None and not is_input:
            self.rounds[copy] = round
            if node in self.naming.turns:
                self.turns[copy] = self.naming.turns[node]
        return copy

    def _copy_of_op(self, node: Node, round: int | None) -> Node:
        form = self._view(node)
        operands = [self._operand(node, form, i, round) for i in range(len(form.args))]
        graphs, aliases = self.naming.data.graphs, self.naming.aliases
        keys = {x.position: self._constant(graphs[x], round) for x in operands_of(form) if x.is_in_key and x in graphs}
        parents = [x if isinstance(x, Node) else None for x in operands]
        args = [x.value if isinstance(x, Node) else x for x in operands]
        op = matmul if form.op is sparse_matmul else form.op
        copy = (Result if isinstance(form, Result) else Node)(op, args, parents, node.value, node in self._path)
        if isinstance(copy, Result) and isinstance(form, Result):
            copy.results = form.results
        self.keys |= {(copy, k): key for k, key in keys.items()}
        self.aliases |= {(copy, x.position): aliases[x] for x in operands_of(form) if x in aliases}
        return copy

    def _operand(self, node: Node, form: Node, i: int, round: int | None) -> Value:
        value, parent = form.args[i], form.parents[i]
        found = self.naming.data.graphs.get(Operand(form, i))
        if found is None and parent is None and type(value) is np.ndarray:
            found = self._same_data(value, [node, *skipped_by(node)])
        if found is not None:
            constant = self._constant(found, round)
            is_index = isinstance(value, np.ndarray) and value.dtype.kind != "f" and constant.value.dtype != value.dtype
            return record(astype, (constant, value.dtype)) if is_index else constant
        if parent is None and Operand(form, i) in self.naming.aliases:
            return leaf(np.asarray(value)[()])
        return value if parent is None else self.copies[parent]

    def _same_data(self, value: Value, nodes: list[Node]) -> Node | None:
        """A stable form has the data of the nodes that it goes around."""
        graphs = self.naming.data.graphs
        found = (graphs[x] for node in nodes for x in operands_of(node) if x in graphs)
        return next((node for node in found if np.array_equal(node.value, value)), None)

    def _constant(self, node: Node, round: int | None) -> Node:
        if node.op is detach:
            source = node.parents[0]
            assert source is not None
            copy = record(detach, (self.copies.get(source) or self._copy(source, None, True),))
        elif not node.parents:
            return self._copy(node, None, True)
        else:
            parents = [parent and self._constant(parent, round) for parent in node.parents]
            copy = Node(node.op, node.args, parents, node.value, False)
        if round is not None:
            self.rounds[copy] = round
        return copy

    def without_loops(self) -> None:
        """Give each member of a family a plain name, such as h[3]."""
        names: dict[Member, Name] = {}
        for node, member in self.members.items():
            if member.family.value is not None:
                text = f"{member.family.text}[{member.round}]"
                self.names[node] = names.setdefault(
                    member, Name(text, node.shape, node.value, is_constant=member.family.is_constant)
                )
        self.members, self.aliases, self.rounds, self.turns = {}, {}, {}, {}
