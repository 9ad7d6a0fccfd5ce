"""Writing a picture's expressions, and keeping what their symbols mean for the notes."""

import numpy as np

from ...core.op import Value
from ...ops.activations import sigmoid
from ..names.name import Name
from ..names.naming import Naming
from ..notation import COMPARE, MEANINGS, SUM, names_in, steps_in
from .board import Board
from .figures import number

_MEANINGS = MEANINGS | {sigmoid: "σ is the sigmoid"}


class Glossary:
    """Each formula chooses its letters by itself. Here the same thing gets the same letter, and no other has it."""

    def __init__(self, naming: Naming) -> None:
        self._letters = naming.letters
        self._settled = set(naming.given.values())
        self._texts: dict[tuple[str, bytes], str] = {}
        self._uses: list[tuple[Value, str]] = []

    def write(self, expression: Value, most: int, is_derived: bool = False) -> str:
        """Nothing, if it takes more than so many characters."""
        if len(Board()(expression)) > most:
            return ""
        for name in names_in(expression):
            if name.note and name not in self._settled and not name.is_family:
                meaning = name.note, np.asarray(name.value).tobytes()
                if meaning not in self._texts:
                    self._texts[meaning] = self._letters.fresh(name.text) if is_derived else name.text
                name.text = self._texts[meaning]
                self._settled.add(name)
        text = Board()(expression, SUM if is_derived else COMPARE)
        self._uses.append((expression, text))
        return text

    def notes(self, shown: set[str], results: list[str]) -> list[str]:
        """What has been written since the last call needs these, besides the boxes of the names that are `shown`."""
        uses, self._uses = self._uses, []
        notes: list[str] = []
        example = None
        for expression, text in uses:
            for name in names_in(expression):
                if name.of is not None:
                    example = example or name
                    meaning = " or ".join(f"∂{result}/∂{example.of}" for result in results)
                    notes.append(f"{example.text} is {meaning}, and so on")
                elif name.note:
                    notes.append(f"{name.text}{'[…]' if name.is_family else ''} is {name.note}")
                elif _is_a_setting(name) and shown.isdisjoint([name.text, name.text.rpartition("[")[0]]):
                    notes.append(f"{name.text} = {number(float(name.value))}")
            notes += [_MEANINGS[part.op] for part in steps_in(expression) if part.op in _MEANINGS]
            if "⊙" in text:
                notes.append("⊙ multiplies entry by entry")
        return list(dict.fromkeys(notes))


def _is_a_setting(name: Name) -> bool:
    return name.is_constant and name.is_known and not name.is_family and np.ndim(name.value) == 0
