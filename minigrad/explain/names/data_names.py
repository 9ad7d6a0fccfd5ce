"""A name for each leaf of the plain data. Data that changes from round to round of a loop is a family."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ...core.node import Node
from .arithmetic import operation
from .arrays import description_of, fingerprint, is_obvious, letters_for
from .data import PI, Datum
from .loops import Turn
from .name import COUNTER, Letters, Member, Name, with_number
from .source import stem_of, text_of, word_in

_LONGEST_TEXT = 24  # Source that is longer than this gets a letter.
_SAYS_ITSELF = re.compile(r"I\d*$|Id$|eye$|(np\.)?(eye|identity|a?range|ones|zeros)\(")
_ATOMIC = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)


class DataNames:
    """`better_text(datum, value, is_shared)` may know another name than the one that was typed."""

    def __init__(
        self,
        leaves: dict[Node, Datum],
        turns: dict[Node, Turn],
        layers: dict[Node, str],
        letters: Letters,
        better_text: Callable[[Datum, Node, bool], str | None],
    ) -> None:
        self.leaves, self.turns, self.letters, self._better_text = leaves, turns, letters, better_text
        self.given: dict[Node, Name] = {}
        self.members: dict[Node, Member] = {}
        self._families: dict[str | None, Name] = {}
        for text, namesakes in sorted(self._by_text().items(), key=lambda pair: pair[0] is None):
            for i, nodes in enumerate(namesakes.values(), 1):
                is_nameless = is_obvious(nodes[0].value) and (text is None or _SAYS_ITSELF.match(text))
                if not is_nameless:
                    layer = layers.get(leaves[nodes[0]].operand.node) if nodes[0].shape else None
                    number = layer or str(i) if len(namesakes) > 1 else None
                    self.given |= dict.fromkeys(nodes, self._name(nodes, number))

    def _by_text(self) -> dict[str | None, dict[object, list[Node]]]:
        """The leaves by their text and then by their value, but for those that it makes families of."""
        columns: dict[object, list[Node]] = defaultdict(list)
        for node, datum in self.leaves.items():
            user, *position = datum.operand
            turn = self.turns.get(user)
            columns[(turn.loop, turn.place) if turn else user, *position, _spelling(datum)].append(node)
        found: dict[str | None, dict[object, list[Node]]] = defaultdict(dict)
        for nodes in columns.values():
            datum = self.leaves[nodes[0]]
            if datum.operand.node in self.turns and len({fingerprint(node.value) for node in nodes}) > 1:
                self._name_family(nodes)
            else:
                found[_spelling(datum)].setdefault(fingerprint(nodes[0].value), []).extend(nodes)
        return found

    def _name(self, nodes: list[Node], number: str | None) -> Name:
        """With a `number`, the same text stands for other values too."""
        datum, value = self.leaves[nodes[0]], nodes[0].value
        text, stem = _spelling(datum), datum.expression and stem_of(datum.expression)
        if text in PI:
            name = Name("pi")
        elif better := self._better_text(datum, nodes[0], number is not None):
            name = Name(self.letters.fresh(better))
        elif stem and number:
            name = Name(self.letters.fresh(with_number(stem, number.strip("[]"))))
            name.note = f"one of the values that {text} had" if text != stem else ""
        elif text and len(text) <= _LONGEST_TEXT and not number and "random" not in text:
            is_compound = datum.expression is not None and not isinstance(datum.expression, _ATOMIC)
            text = text.removeprefix("np.")
            name = Name(self.letters.fresh(text, with_number(text, "0")), is_compound=is_compound)
        else:
            name = self.letters.invent(letters_for(value, datum.operand.node), value.shape)
            name.note = text or description_of(value)
        name.shape, name.value, name.is_constant = value.shape, value, True
        name.is_known = all(self.leaves[node].is_known for node in nodes)
        return name

    def _name_family(self, nodes: list[Node]) -> None:
        datum, first = self.leaves[nodes[0]], nodes[0].value
        rounds = [self.turns[self.leaves[node].operand.node].round for node in nodes]
        is_whole_number = not first.shape and first.dtype.kind in "iu"
        counter = self.turns[datum.operand.node].loop.counter
        is_other_data = isinstance(datum.expression, ast.Name) and datum.expression.id != counter
        may_count = is_whole_number and (datum.operand.is_in_key or not is_other_data)
        if may_count and len({node.value - t for node, t in zip(nodes, rounds)}) == 1:
            self.members |= {node: Member(COUNTER, int(node.value)) for node in nodes}
            return
        text, offset = _family_in(datum, counter)
        values = {t + offset: node.value for node, t in zip(nodes, rounds)}
        family = self._families.get(text or _spelling(datum))
        if family is None or any(not np.array_equal(family.value.get(t, x), x) for t, x in values.items()):
            if text and family is None and isinstance(datum.expression, ast.Subscript):
                family = Name(text, first.shape)  # The whole array may have this name as well.
            elif text:
                family = Name(self.letters.fresh(text), first.shape)
                family.note = (
                    "" if family.text == text else f"the value of {_spelling(datum)} at another point of that round"
                )
            else:
                family = self.letters.invent(letters_for(first, datum.operand.node), first.shape)
                source = _spelling(datum)
                family.note = f"{f'the value of {source}' if source else description_of(first)} in that round"
            family.value, family.is_family, family.is_constant = {}, True, True
            self._families[text or _spelling(datum)] = family
        family.value |= values
        self.members |= {node: Member(family, t + offset) for node, t in zip(nodes, rounds)}


def _spelling(datum: Datum) -> str | None:
    expression = datum.expression
    if expression is None:
        return datum.variable
    text = text_of(expression)
    is_entry = isinstance(expression, ast.Subscript) and word_in(expression.slice)
    is_attribute = isinstance(expression, ast.Attribute) and not operation(expression) and text not in PI
    return (stem_of(expression) or text) if is_entry or is_attribute else text


def _family_in(datum: Datum, counter: str | None) -> tuple[str | None, int]:
    """("x", -1) for `x[t - 1]`, and ("x", 0) for an `x` that the loop assigns."""
    expression = datum.expression
    if isinstance(expression, ast.Name):
        return expression.id, 0
    if not isinstance(expression, ast.Subscript) or counter is None:
        return None, 0
    found = re.fullmatch(rf"{counter}( [-+] \d+)?", text_of(expression.slice))
    return (stem_of(expression.value), int((found[1] or "0").replace(" ", ""))) if found else (None, 0)
