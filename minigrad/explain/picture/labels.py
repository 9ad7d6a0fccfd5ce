"""The names and the expressions in a picture's boxes."""

from collections.abc import Callable

import numpy as np

from ...core.node import Node
from ...core.op import Value
from ...eager.routes import computed
from ...ops.copies import detach
from ...ops.indexing import ARRAY, gather
from ...ops.products import matmul, sparse_matmul
from ..formula.forward import ACTIVATIONS
from ..formula.literal import Constants, for_people
from ..names.name import COUNTER, Name
from ..names.naming import Naming
from ..names.operands import Operand
from ..notation import symbol


class Labels:
    """`given` has the user's names. In a loop they are those of the last round."""

    def __init__(self, naming: Naming, graph: list[Node]) -> None:
        self.naming, self.letters = naming, naming.letters
        self.given = {node: naming.given[node] for node in graph if node in naming.given}
        for loop in naming.loops:
            for node in loop.rounds[-1]:
                if node in naming.texts and node in naming.members:
                    self.given[node] = Name(naming.members[node].family.text, node.shape, node.value)
        self.chosen: dict[Node, Name] = {}
        self.data: dict[Name, Value] = {}  # The plain arrays that have been mentioned.
        self._constants = Constants(self.letters)
        self._unnamed: dict[int, tuple[Value, Value]] = {}

    def known(self, node: Node) -> Name | None:
        return self.given.get(node) or self.chosen.get(node)

    def of(self, node: Node, letters: str | None = None, numbered: bool = False) -> Name:
        name = self.known(node)
        if name is None:
            usual = ACTIVATIONS.get(computed(node).op, "uvstqr") if node.parents else "w" if node.shape else "bcx"
            name = self.chosen[node] = self.letters.invent(letters or usual, node.shape, node.value, numbered)
        return name

    def expression(self, node: Node, operand: Callable[[Node], Value]) -> Value:
        """One op. `operand` gives the expression for each parent."""
        args = [self.argument(node, i, operand) for i in range(len(node.args))]
        if node.op is gather:
            numbers = {k: self.naming.data.graphs.get(Operand(node, k, is_in_key=True)) for k in range(len(args[1]))}
            if len(args) == 2 and any(numbers.values()):
                key = tuple(ARRAY if numbers[k] else part for k, part in enumerate(args[1]))
                args = [args[0], key, *[self._constant(number) for number in numbers.values() if number]]
        return for_people(matmul if node.op is sparse_matmul else node.op, args, node.shape)

    def argument(self, node: Node, i: int, operand: Callable[[Node], Value]) -> Value:
        constant, parent = self.naming.data.graphs.get(Operand(node, i)), node.parents[i]
        if constant is not None:
            return self._constant(constant)
        return self.plain(node.args[i]) if parent is None else operand(parent)

    def plain(self, value: Value) -> Value:
        if id(value) not in self._unnamed:
            self._unnamed[id(value)] = value, self._constants.of(value)
        return self._unnamed[id(value)][1]

    def _constant(self, node: Node) -> Value:
        if node.op is detach and (source := node.parents[0]):
            return symbol(self.of(source))
        if node.parents:
            args = [self._constant(parent) if parent else arg for arg, parent in zip(node.args, node.parents)]
            return for_people(node.op, args, node.shape)
        name, member = self.naming.given.get(node), self.naming.members.get(node)
        if member is not None:
            name = member.family
        if name is None or name is COUNTER:
            return self.plain(node.value)
        if type(node.value) is np.ndarray:
            self.data[name] = (
                np.stack(list(name.value.values()))
                if member and name not in self.data
                else self.data.get(name, node.value)
            )
        shown = symbol(name)
        return for_people(gather, [shown, (int(member.round),)], node.shape) if member else shown
