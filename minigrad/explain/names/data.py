"""Plain operands in the user's own symbols.

Python has computed `lambd / (2 * m)` or `1 - y` before minigrad sees it. The source gives back its form, and the
symbols get values for which that form equals the operand. So a formula in them evaluates to the same gradient.
"""

import ast
import math
from bisect import bisect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from ...core.node import Node, leaf, record
from ...core.op import Array, Value
from ...eager.handle import Handle
from ...eager.names import latest_node
from ...ops.arithmetic import power, subtract
from ...ops.copies import detach
from ...ops.products import Sparse
from ...ops.shapes import permuted, reshaped
from .arithmetic import atoms_in, built, is_a_plain_number, is_close, operation, solved
from .loops import Turn
from .operands import Use

_ANY_NUMBER = np.float64(0.625)
_FAULTS = (ArithmeticError, LookupError, TypeError, ValueError)  # What a wrong value for an atom may raise.
_RESHAPES = ("reshape", "ravel", "flatten", "squeeze", "astype")
PI = ("np.pi", "numpy.pi", "math.pi")


@dataclass
class Datum:
    """What is known of a leaf that stands for plain data."""

    user: Node
    position: int
    expression: ast.expr | None = None
    variable: str | None = None  # The one in the caller's scope that has its value, where there is no source.
    is_known: bool = True  # False if the source allows other values too, as `a / b` does.


def _plain(x: object) -> Value:
    """The value of a number, an exact array or a tensor. Nothing else is converted, or even asked what it is."""
    if type(x) in (int, float) or issubclass(type(x), np.floating | np.integer):
        return np.asarray(x)[()]
    if issubclass(type(x), Handle):
        return latest_node(x).value  # type: ignore[arg-type]
    return x if type(x) is np.ndarray and x.dtype.kind in "fiub" else None


def _reshaped_variable(atom: ast.expr) -> ast.Name | None:
    """The y in `y[:, None]` or `y.reshape(-1, 1)`."""
    owner = None
    if isinstance(atom, ast.Call) and isinstance(atom.func, ast.Attribute) and atom.func.attr in _RESHAPES:
        owner = atom.func.value
    elif isinstance(atom, ast.Subscript):
        parts = set(ast.unparse(atom.slice).strip("()").split(", "))
        owner = atom.value if parts <= {":", "None", "np.newaxis", "..."} else None
    return owner if isinstance(owner, ast.Name) else None


class Data:
    """`operands[node, i]` is a small constant graph for a plain argument, and `leaves` describes its leaves."""

    def __init__(self, variables: dict[str, object], turns: dict[Node, Turn]) -> None:
        self.operands: dict[tuple[Node, int], Node] = {}
        self.leaves: dict[Node, Datum] = {}
        self._variables, self._turns = variables, turns
        self._seen: dict[str, list[tuple[int, Node]]] = {}  # What each text has stood for, and when.

    def note(self, text: str, user: Node, node: Node) -> None:
        """In the source of `user`, this text stands for that node."""
        seen = self._seen.setdefault(text, [])
        seen.insert(bisect(seen, user.serial, key=lambda pair: pair[0]), (user.serial, node))

    def read(self, uses: list[Use]) -> None:
        """The simplest come first, so that `1 / m` has told m before `lambd / (2 * m)` needs it."""
        uses = [use for use in uses if not is_a_plain_number(use.expression)]
        uses.sort(key=lambda use: (len(atoms_in(use.expression)), operation(use.expression) is not None))
        for use in uses:
            value = _operand_of(use)
            if type(value) is Sparse:
                node = self._sparse(use, value)
            else:
                node = self._explained(use, value.squeeze() if use.is_padded else value)
                node = node if node.shape == value.shape else record(reshaped, (node, value.shape))
            self.operands[use.node, use.position] = node

    def _sparse(self, use: Use, value: Sparse) -> Node:
        found = operation(use.expression)
        if found and found[0] is permuted:
            return record(permuted, (self._leaf(use, found[1][0], value.matrix.T), (1, 0)), lambda x, _: x.T)
        return self._leaf(use, use.expression, value.matrix)

    def _leaf(self, use: Use, atom: ast.expr, value: Value, is_known: bool = True) -> Node:
        node = leaf(value)
        self.leaves[node] = Datum(use.node, use.position, atom, is_known=is_known)
        self.note(ast.unparse(atom), use.node, node)
        return node

    def _explained(self, use: Use, value: Array) -> Node:
        atoms = {ast.unparse(atom): atom for atom in atoms_in(use.expression)}
        with np.errstate(all="ignore"):
            for found in self._solutions(use, atoms, value):
                with suppress(*_FAULTS):
                    if is_close(built(use.expression, lambda atom, found=found: _found(found, atom)).value, value):  # type: ignore[misc]
                        nodes = {text: self._adopted(use, atoms[text], node) for text, node in found.items()}
                        return built(use.expression, lambda atom, nodes=nodes: _found(nodes, atom))  # type: ignore[misc]
        return self._leaf(use, use.expression, value)

    def _solutions(self, use: Use, atoms: dict[str, ast.expr], value: Array) -> Iterator[dict[str, Node]]:
        """Values that the atoms may have had: ones that are at hand, and then ones that are solved for."""
        sure = {text: self._sure_values(use, text, value) for text in atoms}
        at_hand = [sure[text] + self._in_scope(text) for text in atoms]
        for nodes in islice(product(*at_hand), 16):
            yield dict(zip(atoms, nodes))
        occurrences = [ast.unparse(atom) for atom in atoms_in(use.expression)]
        once = [text for text in atoms if occurrences.count(text) == 1]
        for unknown in sorted(once, key=lambda text: bool(sure[text])):
            free = [text for text in atoms if text != unknown and not sure[text]]
            if free and value.ndim:
                continue
            found = {text: sure[text][0] for text in atoms if sure[text]}
            found |= {text: self._guess(use, _ANY_NUMBER) for text in free}
            with suppress(*_FAULTS):
                answer = solved(use.expression, value, atoms[unknown], lambda atom, found=found: _found(found, atom))  # type: ignore[misc]
                is_known = all(self._is_known(found[text]) for text in found if text != unknown)
                has_roots = any(op is power for op in _ops_in(use.expression))
                yield found | {unknown: leaf(answer) if is_known and not has_roots else self._guess(use, answer)}

    def _guess(self, use: Use, value: Value) -> Node:
        node = leaf(value)
        self.leaves[node] = Datum(use.node, use.position, is_known=False)
        return node

    def _is_known(self, node: Node) -> bool:
        return node not in self.leaves or self.leaves[node].is_known

    def _sure_values(self, use: Use, text: str, value: Array) -> list[Node]:
        turn = self._turns.get(use.node)
        if text in PI:
            return [leaf(np.float64(math.pi))]
        if text.startswith(("np.eye(", "np.identity(")) and value.ndim == 2:
            return [leaf(np.eye(len(value)))]
        if turn and text == turn.loop.counter:
            return [leaf(np.int64(turn.round))]
        seen = self._seen.get(text, [])
        at = bisect(seen, use.node.serial, key=lambda pair: pair[0])
        nearest = sorted(seen[max(at - 2, 0) : at + 2], key=lambda pair: abs(pair[0] - use.node.serial))
        return [node for _, node in nearest if node in self.leaves or node.serial < use.node.serial]

    def _in_scope(self, text: str) -> list[Node]:
        value = _plain(self._variables.get(text))
        return [] if value is None else [leaf(value)]

    def _adopted(self, use: Use, atom: ast.expr, node: Node) -> Node:
        """A node of the graph stays itself, though no gradient passes. Data gets a leaf for this use."""
        if node.serial < use.node.serial:
            return record(detach, (node,))
        if variable := _reshaped_variable(atom):
            for whole in self._sure_values(use, variable.id, node.value) + self._in_scope(variable.id):
                if is_close(whole.value.ravel(), node.value.ravel()):
                    return record(reshaped, (self._adopted(use, variable, whole), node.shape))
        return self._leaf(use, atom, node.value, self._is_known(node))

    def variable_with(self, value: Value) -> str | None:
        """The first of the caller's plain arrays that has this value."""
        arrays = {name: x for name, x in self._variables.items() if type(x) is np.ndarray and x.shape == value.shape}
        return next((name for name, x in arrays.items() if x.size > 1 and _equal(x, value)), None)

    def recognise(self, user: Node, position: int, value: Value, allowed: set[str] | None) -> None:
        """Where the source does not say what an array is, it may be one of the caller's, if these are `allowed`."""
        matrix = value.matrix if type(value) is Sparse else None
        variables = self._variables if allowed is None else [name for name in self._variables if name in allowed]
        for name in variables if type(value) is np.ndarray and value.size > 1 else ():
            array = _plain(self._variables[name])
            if (
                array is not None
                and array.size == value.size
                and not getattr(self._variables[name], "requires_grad", 0)
            ):
                if found := form_of(source := leaf(array), value):
                    self.leaves[source] = Datum(user, position, variable=name)
                    self.operands[user, position] = found
                    return
        self.operands[user, position] = node = leaf(np.asarray(value)[()] if matrix is None else matrix)
        self.leaves[node] = Datum(user, position)


def form_of(source: Node, value: Array) -> Node | None:
    """The graph that makes `value` of `source`, if it is that, or 1 minus that, in some arrangement."""
    if value.dtype.kind not in ("f", source.value.dtype.kind):
        return None
    forms = [source] if source.shape == value.shape else []
    if source.shape[::-1] == value.shape and value.ndim == 2:
        forms.append(record(permuted, (source, (1, 0))))
    if not forms and source.value.size == value.size:
        forms.append(record(reshaped, (source, value.shape)))
    for form in forms:
        if _equal(form.value, value):
            return form
        is_complement = value.dtype != np.bool_ and 1.0 - form.value.flat[0] == value.flat[0]
        if is_complement and _equal(1.0 - form.value, value):
            return record(subtract, (1, form))
    return None


def _equal(x: Array, y: Array) -> bool:
    return np.array_equal(x.flat[:8], y.flat[:8], equal_nan=True) and np.array_equal(x, y, equal_nan=True)


def _found(nodes: dict[str, Node], atom: ast.expr) -> Node:
    return nodes[ast.unparse(atom)]


def _ops_in(expression: ast.expr) -> list[object]:
    found = operation(expression)
    return [found[0], *[op for operand in found[1] for op in _ops_in(operand)]] if found else []


def key_part(node: Node, position: int) -> Value:
    """The number in an index that stands at a negative position."""
    key = next(arg for arg in node.args if type(arg) is tuple)
    return key[-1 - position]


def _operand_of(use: Use) -> Value:
    value = key_part(use.node, use.position) if use.position < 0 else use.node.args[use.position]
    return value if type(value) is Sparse else np.asarray(value)[()]
