"""The names of the values in a picture."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ...core.node import Node, leaf
from ...eager.routes import computed
from ..formula.forward import ACTIVATIONS
from ..names.name import COUNTER, Name
from ..names.naming import Naming


def _is_in_a_loop_only(naming: Naming, text: str) -> bool:
    return all(name.text != text for name in naming.given.values())


def _users_name(naming: Naming, node: Node, is_result: bool) -> Name | None:
    name, member, text = naming.given.get(node), naming.members.get(node), naming.texts.get(node, "")
    if name is not None and name.text == text + "_" and _is_in_a_loop_only(naming, text):
        return Name(text, node.shape, node.value)  # Its namesakes all have their rounds after them.
    if name is not None:
        # The eighth value that went through an argument `x` is not x8 to anyone.
        return None if node in naming.borrowed and name.text != text else name
    if member is None:
        return None
    if is_result and member.round == max(member.family.value):
        text = member.family.text
    elif not text.endswith("]") or text == member.family.text:  # Otherwise a list of the user's holds it.
        text = f"{member.family.text}[{member.round}]"
    return Name(text, node.shape, node.value)


class Labels:
    """`given` has the user's names. Where there is none, one is chosen when it is first needed."""

    def __init__(self, naming: Naming, graph: list[Node], results: dict[Node, str | None]) -> None:
        self.naming, self.letters = naming, naming.letters
        self.given = {node: name for node in graph if (name := _users_name(naming, node, node in results))}
        for node, text in results.items():
            if text is not None:
                self.letters.taken.add(text)
                self.given[node] = Name(text, node.shape, node.value)
        typed = [loop.counter for loop in naming.loops if loop.counter]
        self.counter = typed[0] if len(set(typed)) == 1 else self.letters.fresh("t", "k") if naming.loops else ""
        unnamed = [node for node in graph if node.requires_grad and not node.parents and node not in self.given]
        self._has_many_unnamed_inputs = len(unnamed) > 3
        self._chosen: dict[Node, Name] = {}
        self.stacked: set[Node] = set()
        self._data: dict[Name, Node] = {}

    def of(self, node: Node, letters: str | None = None, numbered: bool = False) -> Name:
        name = self.given.get(node) or self._chosen.get(node)
        if name is None:
            usual = ACTIVATIONS.get(computed(node).op, "uvstqr") if node.parents else "w" if node.shape else "bcx"
            numbered = numbered or not node.parents and self._has_many_unnamed_inputs
            name = self._chosen[node] = self.letters.invent(letters or usual, node.shape, node.value, numbered)
        return name

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """The names that are chosen meanwhile are free again afterwards."""
        earlier = dict(self._chosen)
        yield
        self.letters.release({name.text for node, name in self._chosen.items() if node not in earlier})
        self._chosen = earlier

    def name_of_data(self, node: Node) -> Name | None:
        """The name of a leaf that stands for plain data. For the data of one round, that of all the rounds."""
        member = self.naming.members.get(node)
        name = member.family if member else self.naming.given.get(node)
        return None if name is COUNTER else name

    def node_of_data(self, node: Node) -> Node | None:
        """One node for all the leaves that stand for the same data, if a box can show it."""
        name = self.name_of_data(node)
        if (
            name is None
            or not name.is_known
            or name.text == "pi"
            or not isinstance(node.value, np.ndarray | np.generic)
        ):
            return None
        if name not in self._data:
            self._data[name] = self._all_rounds(name) if name.is_family else leaf(node.value)
            self.given[self._data[name]] = name
        return self._data[name]

    def _all_rounds(self, family: Name) -> Node:
        """The user's array, if the rounds read its rows. Otherwise what they read, stacked."""
        whole, rows = self.naming.scope.constant(family.text), family.value
        if np.ndim(whole) and all(t < len(whole) and np.array_equal(whole[t], row) for t, row in rows.items()):
            return leaf(whole)
        self.stacked.add(node := leaf(np.stack(list(rows.values()))))
        return node
