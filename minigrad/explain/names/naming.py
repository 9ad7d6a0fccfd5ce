"""All that the user's code says of a graph: its names, its plain data in symbols, and its loops."""

import ast
import re

import numpy as np

from ...core.node import Node
from ...eager.sites import settle_sites
from ...ops.indexing import overwrite
from ...ops.products import Sparse
from .data import Data, Datum
from .data_names import DataNames
from .families import Families
from .loops import find_turns
from .name import Letters, Name, with_number
from .operands import Instructions, Operand, Use, operands_of
from .scope import Scope
from .source import ARGUMENT, READ, stem_of, text_of
from .variables import best_names, told_apart, typed_variables


class Naming:
    """`given` has the names of tensors and data outside loops, and `members` those of what changes each round.

    `texts` is each tensor's variable before any number tells it from its namesakes, and `layers` is that number.
    The `borrowed` are only named where they are used.
    """

    def __init__(self, graph: list[Node], scope: Scope) -> None:
        ops = [node for node in graph if node.args]
        settle_sites(ops)
        self.scope, self.letters, self.instructions = scope, Letters(()), Instructions(ops)
        uses = list(self.instructions.uses())
        variables = typed_variables(self.instructions, uses, scope)
        self.texts = best_names(graph, variables, scope)
        self.turns = find_turns(ops, self.instructions.typed, self.texts)
        self.loops = list(dict.fromkeys(turn.loop for turn in self.turns.values()))
        lists = {variable.text for found in variables.values() for variable in found if variable.is_in_a_list}
        unique, self.layers = told_apart(graph, self.texts, self.turns, lists)

        families = Families(self.turns, self.letters)
        for loop in self.loops:
            families.name_variables(loop, self.texts, self.layers)
        ranks = {node: {variable.rank for variable in found} for node, found in variables.items() if node.args}
        self.borrowed = {node for node in ranks if ranks[node] <= {READ, ARGUMENT}}
        # Of two namesakes the later keeps the name, unless it is only what a function calls its argument.
        in_order = sorted(unique, key=lambda node: ranks.get(node) != {ARGUMENT})[::-1]
        self.given = {node: self._name(unique[node], node) for node in in_order}

        self._reused = {variable.text for node, found in variables.items() if node.args for variable in found}
        self._helpers = {use.typed.function() for use in uses if self._is_renamed_argument(use)}
        self.data = self._data(ops, uses)
        sources = [datum.expression for datum in self.data.leaves.values() if datum.expression]
        self.letters.avoided = {part.id for x in sources for part in ast.walk(x) if isinstance(part, ast.Name)}
        self.letters.avoided |= {re.split(r"\W", text)[0] for text in self.texts.values()}
        data_names = DataNames(self.data.leaves, self.turns, self.layers, self.letters, self._better_text)
        for loop in self.loops:
            families.name_inputs(loop, variables)
        self.letters.taken |= self.letters.avoided
        self.given |= data_names.given
        self.members, self.aliases = families.members | data_names.members, families.aliases

    def _name(self, text: str, node: Node) -> Name:
        """What a loop starts from is the 0th of its name."""
        is_first = any(node.serial < loop.rounds[0][0].serial for loop in self.loops)
        text = self.letters.fresh(text, with_number(text, "0") if is_first else text + "_")
        return Name(text, node.shape, node.value, is_constant=not node.requires_grad)

    # Plain data

    def _data(self, ops: list[Node], uses: list[Use]) -> Data:
        data = Data(self.scope, self.turns)
        for use in uses:
            if use.operand.parent is not None and not self.is_data(use.operand):
                data.note(text_of(use.expression), use.operand.node, use.operand.parent)
        for node, text in self.texts.items():
            data.note(text, node, node)
        data.read([use for use in uses if self.is_data(use.operand)])
        for operand in (operand for node in ops for operand in operands_of(node)):
            if operand not in data.graphs and self.is_data(operand) and self._needs_a_name(operand):
                data.recognise(operand, self._mentioned_at(operand.node))
        return data

    def is_data(self, operand: Operand) -> bool:
        """A large constant tensor is data too, since it has forgotten how it was computed."""
        parent, value = operand.parent, operand.value
        if parent is not None:
            return not (parent.requires_grad or parent.args or parent in self.texts)
        takes_numbers = operand.is_in_key or operand.node.op.kind == "elementwise" or operand.node.op is overwrite
        is_number = isinstance(value, np.number | np.bool_) or type(value) in (int, float)
        return isinstance(value, np.ndarray | Sparse) or is_number and takes_numbers

    def _needs_a_name(self, operand: Operand) -> bool:
        """An array does, and so does a number that changes from round to round."""
        if type(operand.value) is Sparse or np.ndim(operand.value):
            return True
        turn = self.turns.get(operand.node)
        if turn is None:
            return False
        column = [operand._replace(node=turn.loop.rounds[i][turn.place]) for i in (0, -2, -1)]
        return all(map(self.is_data, column)) and len({repr(x.value) for x in column}) > 1

    def _mentioned_at(self, node: Node) -> list[str]:
        """The caller's variables that a node's source names, or with no source, all of them."""
        typed = self.instructions.typed(node)
        if typed is None:
            return list(self.scope.variables)
        return [part.id for part in ast.walk(typed.node) if isinstance(part, ast.Name)]

    def _is_renamed_argument(self, use: Use) -> bool:
        parent, variable = use.operand.parent, use.typed.variable(use.expression)
        return bool(parent and variable and variable.rank == ARGUMENT and self.texts.get(parent) != variable.text)

    def _better_text(self, datum: Datum, node: Node, is_shared: bool) -> str | None:
        typed = self.instructions.typed(datum.operand.node)
        if typed and isinstance(datum.expression, ast.Subscript) and text_of(datum.expression.slice) == "-1":
            stem = stem_of(datum.expression)
            return with_number(stem, "0") if stem and stem in self._reused else None  # The list has grown since.
        if typed is None or not isinstance(datum.expression, ast.Name):
            return None
        text, variable = datum.expression.id, typed.variable(datum.expression)
        if is_shared or text in self._reused:  # It holds other values too, as A does after `A = X`.
            found = typed.copied_from(text) or self.scope.name_of(node.value)
            return found or (None if is_shared else with_number(text, "0"))
        # A function whose tensors go by the caller's names has its plain arguments named so too.
        is_helpers = variable is not None and variable.rank == ARGUMENT and typed.function() in self._helpers
        return self.scope.name_of(node.value) if is_helpers else None
