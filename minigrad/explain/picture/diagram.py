"""What a picture says: the text of each box and each wire, before any of it is laid out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .figures import Figure, Line, Products, Quantity

# A block stands for several values. What is "outside" comes into a box that has been opened.
type Kind = Literal["value", "result", "constant", "block", "fault", "outside"]


class Frame(NamedTuple):
    """One call of a module or a function, drawn around its boxes."""

    number: int
    label: str


class Typing(NamedTuple):
    """Where a value was typed."""

    location: str
    text: str


@dataclass
class Gradient:
    left: str  # ∂J/∂a
    quantity: Quantity
    formula: str = ""
    terms: list[tuple[Quantity, Quantity]] = field(default_factory=list)  # If all its wires are in the picture.
    wires: int = 0  # How many bring it a term.
    is_whole: bool = True  # False if some come from where the picture does not show.

    @property
    def start(self) -> str:
        """A gradient does not equal its range."""
        return f"{self.left} = " if self.quantity.is_listed else f"{self.left}: "

    @property
    def arithmetic(self) -> Line:
        """What follows the `start`."""
        total = Figure(self.quantity)
        if 0 < len(self.terms) <= 3:
            return [Products(self.terms, self.quantity), total]
        return [f"sum of {self.wires} wires = ", total] if self.wires > 1 and self.terms else [total]


@dataclass(eq=False)
class Box:
    name: str
    heading: list[str]
    kind: Kind
    value: Figure
    remark: str = ""
    gradients: dict[str, Gradient] = field(default_factory=dict)  # By the result that is differentiated.
    frame: Frame | None = None
    typing: Typing | None = None
    held: str = ""  # The parameters that only it uses, if they have no boxes.
    is_spelled_out: bool = True  # Its heading is its whole equation.
    is_brief: bool = False  # In a crowded picture, the reasons are left to the tables and the page's captions.
    inside: Callable[[], Diagram] | None = None  # The picture of what is folded into it.


@dataclass(eq=False)
class Wire:
    source: Box
    target: Box
    name: str  # Of the value that it carries.
    carries_gradient: bool = False
    is_local: bool = True  # Its rule is the local derivative, and not the gradient that it carries back.
    is_one_of_several: bool = False  # It goes straight to a result, which its value reaches in other ways too.
    rule: str = ""
    local: Quantity | None = None
    is_labelled: bool = True

    @property
    def derivative(self) -> str:
        return f"{'direct ' if self.is_one_of_several else ''}∂{self.target.name}/∂{self.name}"

    @property
    def label(self) -> Line:
        if not self.is_local or not (self.rule or self.local):
            return [self.rule] if self.rule else []
        label: list[str | Figure] = [f"{self.derivative} = {self.rule}"]
        if self.local is not None and self.rule != str(Figure(self.local)):
            label += [" = " if self.rule else "", Figure(self.local)]
        return label


@dataclass
class Diagram:
    """The boxes of the inputs come first, and then the others in the order in which they were computed."""

    title: str
    results: list[str]
    boxes: list[Box] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)  # About the data, on which its formulas rest.

    def wires_into(self, box: Box) -> list[Wire]:
        return [wire for wire in self.wires if wire.target is box]

    @property
    def computed(self) -> list[Box]:
        targets = {wire.target for wire in self.wires}
        return [box for box in self.boxes if box in targets]

    @property
    def inputs(self) -> list[Box]:
        computed = set(self.computed)
        return [box for box in self.boxes if box not in computed]
