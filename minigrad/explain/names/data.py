"""Plain operands in the user's own symbols.

Python has computed `lambd / (2 * m)` or `1 - y` before minigrad sees it. The source gives back its form, and the
symbols get values for which that form equals the operand. So a formula in them evaluates to the same gradient.
"""

import ast
import math
from bisect import bisect, insort
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product
from operator import itemgetter

import numpy as np

from ...core.node import Node, leaf, record
from ...core.op import Array, Value
from ...ops.copies import detach
from ...ops.products import Sparse
from ...ops.shapes import permuted, reshaped
from .arithmetic import Atoms, atoms_in, built, is_a_plain_number, is_close, operation, solved
from .arrays import form_of
from .loops import Turn
from .operands import Operand, Use
from .scope import Scope
from .source import text_of

PI = ("np.pi", "numpy.pi", "math.pi")
_ANY_NUMBER = np.float64(0.625)
_MOST_TRIALS = 16
_FAULTS = (ArithmeticError, LookupError, TypeError, ValueError)  # What a wrong value for an atom may raise.
_RESHAPES = ("reshape", "ravel", "flatten", "squeeze", "astype")


@dataclass
class Datum:
    """What is known of a leaf that stands for plain data."""

    operand: Operand
    expression: ast.expr | None = None
    variable: str | None = None  # The one in the caller's scope that has its value, where there is no source.
    is_known: bool = True  # False if the source allows other values too, as `a / b` does.


class Data:
    """`graphs` has a small constant graph for each plain operand, and `leaves` describes their leaves."""

    def __init__(self, scope: Scope, turns: dict[Node, Turn]) -> None:
        self.graphs: dict[Operand, Node] = {}
        self.leaves: dict[Node, Datum] = {}
        self._scope, self._turns = scope, turns
        self._seen: dict[str, list[tuple[int, Node]]] = {}  # What each text has stood for, and when.
        self._guesses: set[Node] = set()

    def note(self, text: str, user: Node, node: Node) -> None:
        """In the source of `user`, this text stands for that node."""
        insort(self._seen.setdefault(text, []), (user.serial, node), key=itemgetter(0))

    def read(self, uses: list[Use]) -> None:
        """The simplest come first, so that `1 / m` has told m before `lambd / (2 * m)` needs it."""
        uses = [use for use in uses if not is_a_plain_number(use.expression)]
        uses.sort(key=lambda use: (len(atoms_in(use.expression)), operation(use.expression) is not None))
        for use in uses:
            if type(use.operand.value) is Sparse:
                self.graphs[use.operand] = self._sparse(use, use.operand.value.matrix)
                continue
            value = np.asarray(use.operand.value)[()]
            node = self._explained(use, value.squeeze() if use.is_padded else value)
            self.graphs[use.operand] = node if node.shape == value.shape else record(reshaped, (node, value.shape))

    def recognise(self, operand: Operand, variables: Iterable[str]) -> None:
        """Where the source does not say what an array is, it may be one of these variables of the caller's."""
        value = operand.value
        for name in variables if type(value) is np.ndarray and value.size > 1 else ():
            array = self._scope.constant(name)
            if array is not None and (found := form_of(source := leaf(array), value)):
                self.graphs[operand], self.leaves[source] = found, Datum(operand, variable=name)
                return
        node = leaf(value.matrix if type(value) is Sparse else np.asarray(value)[()])
        self.graphs[operand], self.leaves[node] = node, Datum(operand)

    def _sparse(self, use: Use, matrix: Value) -> Node:
        found = operation(use.expression)
        if found and found[0] is permuted:
            return record(permuted, (self._leaf(use, found[1][0], matrix.T), (1, 0)), lambda x, _: x.T)
        return self._leaf(use, use.expression, matrix)

    def _leaf(self, use: Use, atom: ast.expr, value: Value, is_known: bool = True) -> Node:
        node = leaf(value)
        self.leaves[node] = Datum(use.operand, atom, is_known=is_known)
        self.note(text_of(atom), use.operand.node, node)
        if not is_known:
            self._guesses.add(node)
        return node

    @np.errstate(all="ignore")
    def _explained(self, use: Use, value: Array) -> Node:
        """If no values for its atoms fit, the whole expression is one symbol."""
        atoms = {text_of(atom): atom for atom in atoms_in(use.expression)}
        for found in self._solutions(use, atoms, value):
            with suppress(*_FAULTS):
                if is_close(built(use.expression, found).value, value):
                    return built(use.expression, {text: self._adopted(use, atoms[text], found[text]) for text in atoms})
        return self._leaf(use, use.expression, value)

    def _solutions(self, use: Use, atoms: dict[str, ast.expr], value: Array) -> Iterator[Atoms]:
        """Values that the atoms may have had: ones that are at hand, and then ones that are solved for."""
        sure = {text: self._sure_values(use, text, value) for text in atoms}
        for nodes in islice(product(*[sure[text] + self._in_scope(text) for text in atoms]), _MOST_TRIALS):
            yield dict(zip(atoms, nodes))
        occurrences = [text_of(atom) for atom in atoms_in(use.expression)]
        once = [text for text in atoms if occurrences.count(text) == 1]
        has_roots = any(isinstance(part, ast.Pow) for part in ast.walk(use.expression))  # They lose the sign.
        for unknown in sorted(once, key=lambda text: bool(sure[text])):
            others = [text for text in atoms if text != unknown]
            if value.ndim and not all(sure[text] for text in others):
                continue
            found = {text: sure[text][0] if sure[text] else self._guess(_ANY_NUMBER) for text in others}
            with suppress(*_FAULTS):
                answer = solved(use.expression, value, atoms[unknown], found)
                is_known = self._guesses.isdisjoint(found.values()) and not has_roots
                yield found | {unknown: leaf(answer) if is_known else self._guess(answer)}

    def _guess(self, value: Value) -> Node:
        self._guesses.add(node := leaf(value))
        return node

    def _sure_values(self, use: Use, text: str, value: Array) -> list[Node]:
        user = use.operand.node
        turn = self._turns.get(user)
        if text in PI:
            return [leaf(np.float64(math.pi))]
        if text.startswith(("np.eye(", "np.identity(")) and value.ndim == 2:
            return [leaf(np.eye(len(value)))]
        if turn and text == turn.loop.counter:
            return [leaf(np.int64(turn.round))]
        seen = self._seen.get(text, [])
        at = bisect(seen, user.serial, key=itemgetter(0))
        nearest = sorted(seen[max(at - 2, 0) : at + 2], key=lambda pair: abs(pair[0] - user.serial))
        return [node for _, node in nearest if node in self.leaves or node.serial < user.serial]

    def _in_scope(self, text: str) -> list[Node]:
        value = self._scope.constant(text)
        return [] if value is None else [leaf(value)]

    def _adopted(self, use: Use, atom: ast.expr, node: Node) -> Node:
        """A node of the graph stays itself, though no gradient passes. Data gets a leaf for this use."""
        if node.serial < use.operand.node.serial:
            return record(detach, (node,))
        if variable := _reshaped_variable(atom):
            for whole in self._sure_values(use, variable.id, node.value) + self._in_scope(variable.id):
                if is_close(whole.value.ravel(), node.value.ravel()):
                    return record(reshaped, (self._adopted(use, variable, whole), node.shape))
        return self._leaf(use, atom, node.value, is_known=node not in self._guesses)


def _reshaped_variable(atom: ast.expr) -> ast.Name | None:
    """The y in `y[:, None]` or `y.reshape(-1, 1)`."""
    owner = None
    if isinstance(atom, ast.Call) and isinstance(atom.func, ast.Attribute) and atom.func.attr in _RESHAPES:
        owner = atom.func.value
    elif isinstance(atom, ast.Subscript):
        parts = set(text_of(atom.slice).strip("()").split(", "))
        owner = atom.value if parts <= {":", "None", "np.newaxis", "..."} else None
    return owner if isinstance(owner, ast.Name) else None
