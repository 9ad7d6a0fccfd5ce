"""All that the user's code says of a graph: its names, its plain data in symbols, and its loops."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ...core.node import Node
from ...core.op import Value
from ...ops.indexing import gather, overwrite
from ...ops.products import Sparse
from .arithmetic import operation
from .data import PI, Data, Datum, key_part
from .loops import Loop, Turn, find_turns
from .name import COUNTER, Letters, Member, Name
from .operands import Instructions, Use
from .source import ARGUMENT, stem_of, word_in
from .variables import Scope, best_names, told_apart, typed_variables, with_number

_LONGEST_TEXT = 24  # Source that is longer than this gets a letter.


class Naming:
    """`given` has the names of nodes and data outside loops, and `members` those of the ones that change each round.

    `aliases[node, i]` is the member of a family that an operand from outside a loop counts as, such as h[-1].
    """

    def __init__(self, graph: list[Node], scope: Scope) -> None:
        ops = [node for node in graph if node.args]
        self.instructions = Instructions(ops)
        self.turns = find_turns(ops, self.instructions.typed)
        self.given: dict[Node, Name] = {}
        self.members: dict[Node, Member] = {}
        self.aliases: dict[tuple[Node, int], Member] = {}
        self.letters = Letters(())
        uses = list(self.instructions.uses())
        self.typed = typed_variables(self.instructions, uses)
        self.texts = best_names(graph, self.typed, scope)
        self._tensors_texts = {variable.text for node, found in self.typed.items() if node.args for variable in found}
        self._helpers = set()
        for use in uses:
            parent, variable = use.node.parents[max(use.position, 0)], use.typed.variable(use.expression)
            if parent and variable and variable.rank == ARGUMENT and self.texts.get(parent) != variable.text:
                self._helpers.add(use.node.site and use.node.site[0])
        unique, self.layers = told_apart(graph, self.texts, self.turns)
        self.loops = list(dict.fromkeys(turn.loop for turn in self.turns.values()))
        for loop in self.loops:
            self._name_families(loop)
        for node, text in reversed(unique.items()):
            self.given[node] = Name(self._fresh(text, node), node.shape, node.value, is_constant=not node.requires_grad)

        self.data = Data(scope.variables, self.turns)
        self._read_data(ops, uses)
        self._name_data()
        for loop in self.loops:
            self._name_inputs(loop)

    def _fresh(self, text: str, node: Node) -> str:
        """What a loop starts from is the 0th of its name."""
        is_first = any(node.serial < loop.rounds[0][0].serial for loop in self.loops)
        return self.letters.fresh(text, with_number(text, "0") if is_first else text + "_")

    def _name_families(self, loop: Loop) -> None:
        """A variable that is assigned twice in a round is the later value, unless a layer's number tells them apart."""
        sample = loop.rounds[-2]
        places = {(self.texts[node], self.layers.get(node)): i for i, node in enumerate(sample) if node in self.texts}
        for (text, layer), place in places.items():
            is_repeated = layer is not None and sum(other == text for other, _ in places) > 1
            text = self.letters.fresh(with_number(text, layer) if layer and is_repeated else text)
            self._add_family(text, [nodes[place] for nodes in loop.rounds], loop.start)

    def _add_family(self, text: str, nodes: list[Node], start: int) -> Name:
        family = family_of(text, nodes, start)
        self.members |= {node: Member(family, number) for number, node in enumerate(nodes, start)}
        return family

    # Plain data

    def _read_data(self, ops: list[Node], uses: list[Use]) -> None:
        plain = []
        for use in uses:
            parent = use.node.parents[use.position] if use.position >= 0 else None
            if parent is None:
                is_setting = use.position >= 0 and not _is_data(use.node.args[use.position])
                plain += [] if is_setting else [use]
            elif parent.requires_grad or parent.args or parent in self.texts:
                self.data.note(ast.unparse(use.expression), use.node, parent)
            else:
                plain.append(use)  # A large constant, which has forgotten how it was computed.
        for node, text in self.texts.items():
            self.data.note(text, node, node)
        self.data.read(plain)
        for node in ops:
            for position, value in self._unexplained(node):
                typed = self.instructions.typed(node)
                mentioned = typed and {part.id for part in ast.walk(typed.node) if isinstance(part, ast.Name)}
                self.data.recognise(node, position, value, mentioned)

    def _unexplained(self, node: Node) -> Iterator[tuple[int, Value]]:
        """The arrays that the source did not account for, and the numbers that change from round to round."""
        turn = self.turns.get(node)
        for position, value in _plain_operands(node, self.texts):
            if (node, position) in self.data.operands:
                continue
            if type(value) is Sparse or np.ndim(value) or turn and _changes(turn, position):
                yield position, value

    def _name_data(self) -> None:
        columns: dict[object, list[Node]] = defaultdict(list)
        for node, datum in self.data.leaves.items():
            if datum.is_known or datum.expression:
                turn = self.turns.get(datum.user)
                where = (turn.loop, turn.place) if turn else datum.user
                columns[where, datum.position, _text_of(datum)].append(node)
        namesakes: dict[object, dict[object, list[Node]]] = defaultdict(dict)
        families: dict[str, Name] = {}
        for nodes in columns.values():
            first = self.data.leaves[nodes[0]]
            if first.user in self.turns and len({_fingerprint(node.value) for node in nodes}) > 1:
                self._name_data_family(nodes, families)
            else:
                namesakes[_text_of(first)].setdefault(_fingerprint(nodes[0].value), []).extend(nodes)
        for text, by_value in sorted(namesakes.items(), key=lambda pair: pair[0] is None):
            for i, nodes in enumerate(by_value.values(), 1):
                number = self.layers.get(self.data.leaves[nodes[0]].user, str(i)) if len(by_value) > 1 else None
                if text is not None or not is_obvious(nodes[0].value):
                    self._name_datum(nodes, number)

    def _name_datum(self, nodes: list[Node], number: str | None) -> None:
        datum, value = self.data.leaves[nodes[0]], nodes[0].value
        text = _text_of(datum)
        stem = datum.expression and stem_of(datum.expression)
        if (
            text
            and re.match(r"I$|I\d|Id$|eye$|np\.(eye|identity|arange|ones|zeros)|range\(", text)
            and is_obvious(value)
        ):
            return
        if isinstance(datum.expression, ast.Name) and (number or text in self._tensors_texts):
            # The same variable holds other values too, as A does after `A = X`.
            text, number = self._earlier_name(datum, value) or text, number or "0"
            stem = stem if text == stem else None
            number = number if stem else None
        elif self._is_a_helpers_argument(datum):
            text = self.data.variable_with(value) or text
        if text in PI:
            name = Name("pi")
        elif stem and number:
            name = Name(self.letters.fresh(with_number(stem, number)))
        elif text and len(text) <= _LONGEST_TEXT and not number and "random" not in text:
            is_compound = datum.expression is not None and not isinstance(datum.expression, _ATOMIC)
            name = Name(self._fresh(text.removeprefix("np."), nodes[0]), is_compound=is_compound)
        else:
            name = self.letters.invent(letters_for(value, datum.user), value.shape)
            name.note = text or description_of(value)
        name.shape, name.value, name.is_constant = value.shape, value, True
        name.is_known = all(self.data.leaves[node].is_known for node in nodes)
        self.given |= dict.fromkeys(nodes, name)

    def _is_a_helpers_argument(self, datum: Datum) -> bool:
        """A function whose tensors go by the caller's names has its plain arguments named so too."""
        typed = self.instructions.typed(datum.user)
        variable = typed and datum.expression and typed.variable(datum.expression)
        return bool(variable and variable.rank == ARGUMENT and datum.user.site and datum.user.site[0] in self._helpers)

    def _earlier_name(self, datum: Datum, value: Value) -> str | None:
        typed = self.instructions.typed(datum.user)
        copied = typed and isinstance(datum.expression, ast.Name) and typed.copied_from(datum.expression.id)
        return copied or self.data.variable_with(value)

    def _name_data_family(self, nodes: list[Node], families: dict[str, Name]) -> None:
        datum = self.data.leaves[nodes[0]]
        rounds = [self.turns[self.data.leaves[node].user].round for node in nodes]
        counter = self.turns[datum.user].loop.counter
        if (
            not nodes[0].shape
            and len({node.value - t for node, t in zip(nodes, rounds)}) == 1
            and not nodes[0].value % 1
        ):
            self.members |= {node: Member(COUNTER, int(node.value)) for node in nodes}
            return
        text, offset = _family_in(datum, counter)
        values = {t + offset: node.value for node, t in zip(nodes, rounds)}
        key = text or _text_of(datum) or ""
        family = families.get(key)
        if family is None or any(not np.array_equal(family.value.get(t, x), x) for t, x in values.items()):
            if text:
                family = Name(self.letters.fresh(text), nodes[0].shape)
            else:
                family = self.letters.invent(letters_for(nodes[0].value, datum.user), nodes[0].shape)
                family.note = _text_of(datum) or f"{description_of(nodes[0].value)} in that round"
            family.value, family.is_family, family.is_constant = {}, True, True
            families[key] = family
        family.value |= values
        self.members |= {node: Member(family, t + offset) for node, t in zip(nodes, rounds)}

    # What comes into a loop from outside

    def _name_inputs(self, loop: Loop) -> None:
        for column in zip(*loop.rounds):
            for i in range(len(column[0].parents)):
                parents = [node.parents[i] for node in column]
                if parents[-1] is not None and parents[-1] in self.turns:
                    self._continue_backward(column, i)
                elif len(set(parents)) > 2 and all(p and (p.args or p in self.texts) for p in parents):
                    nodes = [parent for parent in parents if parent is not None]
                    text = next((variable.text for variable in self.typed.get(nodes[0], ())), "u")
                    family = family_of(self.letters.fresh(text, "u", "v"), nodes, loop.start)
                    family.note = "" if nodes[0] in self.typed else "the tensor that the loop takes in that round"
                    self.aliases |= {(node, i): Member(family, t) for t, node in enumerate(column, loop.start)}

    def _continue_backward(self, column: tuple[Node, ...], i: int) -> None:
        """A value that is carried from round to round gets a name, and what it starts from is an earlier member."""
        carried = column[-1].parents[i]
        assert carried is not None
        loop, last, place = self.turns[carried]
        lag = self.turns[column[-1]].round - last
        if not lag and loop is self.turns[column[-1]].loop:
            return
        if carried not in self.members:
            nodes = [nodes[place] for nodes in loop.rounds]
            self._add_family(self.letters.fresh("h", "s"), nodes, loop.start).note = "the value that the loop carries"
        family = self.members[carried].family
        for node in column:
            start, value = self.turns[node].round - lag, node.args[i]
            if node.parents[i] not in self.turns and np.shape(value) == family.shape:
                if np.array_equal(family.value.setdefault(start, np.asarray(value)[()]), value):
                    self.aliases[node, i], family.before = Member(family, start), start


_ATOMIC = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)


def family_of(text: str, nodes: list[Node], start: int) -> Name:
    values = {number: node.value for number, node in enumerate(nodes, start)}
    return Name(text, nodes[0].shape, values, is_family=True, is_constant=not any(n.requires_grad for n in nodes))


def _is_data(value: Value) -> bool:
    return isinstance(value, np.ndarray | np.number | Sparse) or type(value) in (int, float)


def _plain_operands(node: Node, named: dict[Node, str]) -> Iterator[tuple[int, Value]]:
    for position, (value, parent) in enumerate(zip(node.args, node.parents)):
        if parent is None:
            is_operand = node.op.kind == "elementwise" or node.op is overwrite
            if isinstance(value, np.ndarray | Sparse) or is_operand and _is_data(value):
                yield position, value
        elif not (parent.requires_grad or parent.args or parent in named):
            yield position, parent.value
    if node.op in (gather, overwrite):
        key = next(arg for arg in node.args if type(arg) is tuple)
        yield from ((-1 - k, part) for k, part in enumerate(key) if isinstance(part, int | np.integer))


def _changes(turn: Turn, position: int) -> bool:
    """Whether a plain number differs between the rounds of a loop, going by three of them."""
    nodes = [turn.loop.rounds[i][turn.place] for i in (0, -2, -1)]
    if position >= 0 and any(node.parents[position] and node.parents[position].requires_grad for node in nodes):  # type: ignore[union-attr]
        return False
    return len({repr(key_part(node, position) if position < 0 else node.args[position]) for node in nodes}) > 1


def _text_of(datum: Datum) -> str | None:
    expression = datum.expression
    if expression is None:
        return datum.variable
    is_variable = isinstance(expression, ast.Subscript) and word_in(expression.slice)
    is_variable = is_variable or isinstance(expression, ast.Attribute) and not operation(expression)
    text = ast.unparse(expression)
    return is_variable and text not in PI and stem_of(expression) or text


def _family_in(datum: Datum, counter: str | None) -> tuple[str | None, int]:
    """("x", -1) for `x[t - 1]`, and ("x", 0) for an `x` that the loop assigns."""
    expression = datum.expression
    if isinstance(expression, ast.Name):
        return expression.id, 0
    if isinstance(expression, ast.Subscript) and counter and (owner := stem_of(expression.value)):
        if found := re.fullmatch(rf"{counter}( [-+] \d+)?", ast.unparse(expression.slice)):
            return owner, int((found[1] or "0").replace(" ", ""))
    return None, 0


def _fingerprint(value: Value) -> object:
    if not isinstance(value, np.ndarray | np.generic):
        return value.shape, value.nnz, value.sum()
    return value.shape, hash(np.asarray(value, float).tobytes())


def is_obvious(value: Value) -> bool:
    """Whether an array needs no name: all its entries are the same, or it is an identity or a count from 0."""
    if not isinstance(value, np.ndarray | np.generic):
        return False
    if not value.size or np.all(value == value.flat[0]):
        return True
    if value.dtype.kind in "iu" and value.size in value.shape:
        return np.array_equal(value.ravel(), np.arange(value.size))
    return value.ndim == 2 and len(value) == value.shape[1] and np.array_equal(value, np.eye(len(value)))


def _is_one_hot(x: Value) -> bool:
    if type(x) is not np.ndarray or x.ndim != 2 or 1 in x.shape:
        return False
    return bool(np.all(np.count_nonzero(x, axis=1) == 1) and np.all(x.sum(1) == 1))


def letters_for(value: Value, user: Node | None = None) -> str:
    if _is_one_hot(value):
        return "ye"
    if value.dtype == np.bool_:
        return "mk" if value.ndim > 1 else "kc"
    if value.dtype.kind in "iu" and user and user.op in (gather, overwrite):
        return "ijk"
    return "xc" if user and user.op.name.endswith("matmul") else "cy"


def description_of(value: Value) -> str:
    if not value.shape:
        return "the number"
    if _is_one_hot(value):
        return "the one-hot form of the labels"
    return f"the {'mask' if value.dtype == np.bool_ else 'constant'} of shape {value.shape}"
