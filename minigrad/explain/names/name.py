"""A name in a formula or a picture, and the letters that we choose where the user has none."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from ...core.op import Shape, Value


@dataclass(eq=False)
class Name:
    text: str
    shape: Shape = ()
    value: Value = None  # For a family, a dict by round.
    note: str = ""  # What it stands for, if we chose it and no formula says so.
    of: str | None = None  # For a gradient such as dz, the name of what it is the gradient for.
    is_family: bool = False  # It has a value of this shape in each round of a loop, as in h[t].
    before: int | None = None  # The member of a family that its loop starts from.
    is_constant: bool = False
    is_known: bool = True  # False if the value only fits the products that the user typed it in.
    is_compound: bool = False  # Its text is an expression, which needs brackets.

    def gradient(self, leading: Shape = ()) -> Name:
        return Name("d" + self.text, leading + self.shape, of=self.text, is_family=self.is_family)


class Member(NamedTuple):
    """`family[round]`."""

    family: Name
    round: int


COUNTER = Name("t", is_family=True)  # The family whose members are the numbers of the rounds themselves.


def with_number(text: str, number: str) -> str:
    return f"{text}_{number}" if text[-1].isdigit() and number[0].isdigit() else text + number


class Letters:
    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self.avoided: set[str] = set()  # Those in the source, which only the user's own names may take.
        self._numbers: dict[str, Iterator[int]] = {}

    def fresh(self, *choices: str, numbered: bool = False) -> str:
        """The first of these that is free, or else the first with a number."""
        text = next((choice for choice in choices if choice not in self.taken and not numbered), None)
        while text is None or text in self.taken:
            text = with_number(choices[0], str(next(self._numbers.setdefault(choices[0].lower(), count(1)))))
        self.taken.add(text)
        return text

    def release(self, texts: set[str]) -> None:
        self.taken -= texts
        self._numbers = {}

    def invent(self, letters: str, shape: Shape, value: Value = None, numbered: bool = False) -> Name:
        """A new name. Matrices get capitals."""
        letters = letters.upper() if len(shape) > 1 else letters
        free = [letter for letter in letters if letter not in self.avoided]
        return Name(self.fresh(*(free or letters), numbered=numbered or not free), shape, value)
