"""Names for the tensors that change from round to round of a loop, such as h[t]."""

import re

import numpy as np

from ...core.node import Node
from .loops import Loop, Turn
from .name import Letters, Member, Name, with_number
from .operands import Operand
from .source import Variable


class Families:
    """`aliases` has the member that an operand from outside a loop counts as, such as h[-1]."""

    def __init__(self, turns: dict[Node, Turn], letters: Letters) -> None:
        self.turns, self.letters = turns, letters
        self.members: dict[Node, Member] = {}
        self.aliases: dict[Operand, Member] = {}

    def name_variables(self, loop: Loop, texts: dict[Node, str], layers: dict[Node, str]) -> None:
        """A variable that is assigned twice in a round is the later value, unless a layer's number tells them apart."""
        named = [(i, node) for i, node in enumerate(loop.rounds[-2]) if node in texts]
        places = {(_name_in_every_round(texts, loop, i), layers.get(node)): i for i, node in named}
        for (text, layer), place in places.items():
            is_repeated = sum(other == text for other, _ in places) > 1
            self._add(self.letters.fresh(with_number(text, layer) if layer and is_repeated else text), loop, place)

    def _add(self, text: str, loop: Loop, place: int) -> Name:
        nodes = [nodes[place] for nodes in loop.rounds]
        family = _family_of(text, nodes, loop.start)
        self.members |= {node: Member(family, t) for t, node in enumerate(nodes, loop.start)}
        return family

    def name_inputs(self, loop: Loop, variables: dict[Node, list[Variable]]) -> None:
        """What each round takes from an earlier one, or from a list of tensors that was made before."""
        for users in zip(*loop.rounds):
            for i in range(len(users[0].parents)):
                column = [Operand(user, i) for user in users]
                parents = [x.parent for x in column if x.parent and (x.parent.args or x.parent in variables)]
                if column[-1].parent in self.turns:
                    self._name_carried(column)
                elif len(parents) == len(column) and len(set(parents)) > 2:
                    text = next((variable.text for variable in variables.get(parents[0], ())), None)
                    family = _family_of(self.letters.fresh(text or "u", "v"), parents, loop.start)
                    family.note = "" if text else "the tensor that the loop takes in that round"
                    self.aliases |= {x: Member(family, t) for t, x in enumerate(column, loop.start)}

    def _name_carried(self, column: list[Operand]) -> None:
        """A value that is carried from round to round gets a name, and what it starts from is an earlier member."""
        carried, user = column[-1].parent, self.turns[column[-1].node]
        assert carried is not None
        made = self.turns[carried]
        lag = user.round - made.round
        if not lag and made.loop is user.loop:
            return
        if carried not in self.members:
            self._add(self.letters.fresh("h", "s"), made.loop, made.place).note = "the value that the loop carries"
        family = self.members[carried].family
        for operand in column:
            t, value = self.turns[operand.node].round - lag, np.asarray(operand.value)[()]
            is_start = operand.parent not in self.turns and value.shape == family.shape
            if is_start and np.array_equal(family.value.setdefault(t, value), value):
                self.aliases[operand], family.before = Member(family, t), t


def _name_in_every_round(texts: dict[Node, str], loop: Loop, place: int) -> str:
    """h, if the user's list holds these values as h[1], h[2] and so on."""
    text, later = (texts.get(nodes[place], "") for nodes in loop.rounds[-2:])
    return text if text == later else re.sub(r"\[\d+\]$", "", text)


def _family_of(text: str, nodes: list[Node], start: int) -> Name:
    values = {t: node.value for t, node in enumerate(nodes, start)}
    return Name(text, nodes[0].shape, values, is_family=True, is_constant=not any(n.requires_grad for n in nodes))
