"""What a picture says: the text of each box and each wire, before any of it is laid out."""

from dataclasses import dataclass, field


@dataclass
class Box:
    name: str
    heading: list[str]
    value: str
    shape: str = ""
    slope: str = ""  # ∂J/∂a = 3×1 =
    gradient: str = ""
    kind: str = "value"  # Or "result", "constant", "block" or "fault".
    remark: str = ""
    module: tuple[int, str] | None = None

    @property
    def statement(self) -> str:
        """The heading on one line."""
        return "".join((" " if line[:1] in "+−" else "; ") + line for line in self.heading).removeprefix("; ")


@dataclass
class Wire:
    source: int
    target: int
    label: str = ""


@dataclass
class Diagram:
    title: str
    boxes: list[Box] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
