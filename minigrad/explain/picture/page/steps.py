"""The steps of the two passes: what each shows, what it lights, and the reason that it gives."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..cells import cells_of, label_of
from ..diagram import Box, Diagram, Gradient, Wire
from ..dot import ids_of
from ..figures import Figure, Line, Products
from ..headings import statement
from ..layout import Layout

_MOST_NAMED = 3


@dataclass
class Step:
    """All by their ids. A step belongs to a `box`: if that is open, the steps of its inside come first."""

    box: str | None
    caption: Line
    shows: list[str]
    lit: list[str]  # The first is the one to keep in view.
    writes: dict[str, Line] = field(default_factory=dict)  # Lines that are not yet their last selves.
    is_for_a_closed_box: bool = False


class Stepper:
    def __init__(self, diagram: Diagram, layout: Layout, prefix: str) -> None:
        self.diagram, self.layout, self.ids = diagram, layout, ids_of(diagram, prefix)
        self.is_inside = bool(prefix)

    def _cells(self, box: Box, result: str = "") -> list[str]:
        """Those of its gradient for a result, or else those of its value."""
        roles = ("formula", "gradient") if result else ("value",)
        cells = enumerate(cells_of(box))
        return [f"{self.ids[box]}-{i}" for i, cell in cells if cell.result == result and cell.role in roles]

    def forward(self) -> Iterator[Step]:
        inputs = self.diagram.inputs
        name = self.diagram.boxes[-1].name
        caption = f"Inside {name}: its inputs." if self.is_inside else "The inputs. Step forward to compute from them."
        shown = [cell for box in inputs for cell in self._cells(box)]
        yield Step(None, [caption], shown, [self.ids[box] for box in inputs])
        for box in self.diagram.computed:
            sources = [wire.source for wire in self.diagram.wires_into(box)]
            yield Step(
                self.ids[box], _computing(box, sources), self._cells(box), [self.ids[x] for x in (box, *sources)]
            )

    def backward(self, result: str) -> Iterator[Step]:
        boxes = [box for box in reversed(self.diagram.boxes) if result in box.gradients]
        for box in boxes:
            if not box.gradients[result].wires:
                yield Step(None, self._starting(box, result), self._cells(box, result), [self.ids[box]])
        arrived: dict[Box, list[Wire]] = {}
        for box in boxes:
            for wire in self.diagram.wires_into(box):
                if wire.carries_gradient and (result in wire.source.gradients or wire.source.kind == "outside"):
                    arrived.setdefault(wire.source, []).append(wire)
                    yield self._sending(arrived[wire.source], result)
            if box.held:
                caption = f"Backward: the gradient goes on to {box.held}, inside {box.name}. Open it with ⊕ or O."
                yield Step(self.ids[box], [caption], [], [self.ids[box]], is_for_a_closed_box=True)

    def _starting(self, box: Box, result: str) -> Line:
        gradient = box.gradients[result]
        start: Line = [gradient.start, Figure(gradient.quantity)]
        if box.name == result:
            return ["Backward: ", *start, f", since {result} moves one for one with itself."]
        if result == f"Σ{box.name}":
            return ["Backward: ", *start, f", since each entry of {box.name} counts once in the sum {result}."]
        return ["Backward: ", *start, " comes in from outside."]

    def _sending(self, wires: list[Wire], result: str) -> Step:
        """The last of these wires brings its term."""
        wire, count = wires[-1], len(wires)
        source, gradient = wire.source, wire.source.gradients.get(result)
        lines = label_of(wire, is_narrow=self.layout.direction == "right")
        shows = [f"{self.ids[wire]}-{i}" for i in range(len(lines))]
        step = Step(self.ids[wire.target], [], shows, [self.ids[x] for x in (source, wire.target, wire)])
        if gradient is None:
            step.caption = [f"Backward, out to {wire.name}: ", *_term(wire, result), "."]
            return step
        cells = self._cells(source, result)
        if gradient.wires == 1 and gradient.is_whole:
            step.caption = ["Backward: ", *_only_term(wire, result, gradient), *_in_symbols(gradient), "."]
        else:
            step.caption = [
                f"Backward, term {count} of {gradient.wires} of {gradient.left}: ",
                *_term(wire, result),
                ".",
            ]
        if count < gradient.wires:
            so_far: Line = [Products(gradient.terms[:count]), " + …"]
            if source.is_brief or not 0 < len(gradient.terms) <= _MOST_NAMED:
                so_far = [f"{count} of {gradient.wires} terms"]
            left = gradient.start
            step.writes = dict(zip(cells, [[left], so_far] if len(cells) > 1 else [[left, *so_far]]))
            step.shows += step.writes
            return step
        if gradient.wires > 1 or not gradient.is_whole:
            total = "Their sum is" if gradient.is_whole else "With those from outside,"
            step.caption = [*step.caption, f" {total} {gradient.start}", *_added(gradient), *_in_symbols(gradient), "."]
        step.shows += cells
        return step


def _computing(box: Box, sources: list[Box]) -> Line:
    equation = statement(box.heading)
    caption: list[str | Figure] = ["Forward: "]
    if box.kind == "block" or not box.is_spelled_out:
        caption += [f"{box.remark}{' ' if box.remark.endswith(':') else ': '}" if box.kind != "fault" else ""]
    is_number = box.value.quantity.size == 1 and box.kind != "block"
    caption += [f"{equation} = " if is_number or equation == box.name else f"{equation}, so {box.name} is ", box.value]
    numbers = [source for source in sources if source.value.quantity.size == 1]
    for i, source in enumerate(numbers if len(numbers) == len(sources) <= _MOST_NAMED else []):
        caption += [" and " if i else ", from ", f"{source.name} = ", source.value]
    return [*caption, "."]


def _chain(wire: Wire, result: str) -> str:
    """The chain rule on one wire, in symbols."""
    incoming, target = wire.target.gradients[result], wire.target
    if wire.local is not None or wire.rule and wire.is_local:
        times = "⊙" if target.value.quantity.shape else "×"
        return f"{incoming.left} {times} {wire.derivative}"
    way = f"all the steps up to {target.name}" if target.kind == "block" else target.name
    return wire.rule or f"{incoming.left} carried back through {way}"


def _where(wire: Wire, result: str) -> str:
    if not wire.rule or wire.local is not None and wire.rule == str(Figure(wire.local)):
        return ""
    if wire.is_local:
        return f", where {wire.derivative} = {wire.rule}"
    return f", where d{wire.target.name} is {wire.target.gradients[result].left}"


def _term(wire: Wire, result: str) -> Line:
    if wire.local is None:
        return [_chain(wire, result), _where(wire, result)]
    product = Products([(wire.target.gradients[result].quantity, wire.local)], times=" × ")
    return [f"{_chain(wire, result)} = ", product, _where(wire, result)]


def _only_term(wire: Wire, result: str, gradient: Gradient) -> Line:
    start, total = f"{gradient.left} = {_chain(wire, result)}", Figure(gradient.quantity)
    if gradient.terms:
        return [f"{start} = ", Products(gradient.terms, gradient.quantity, " × "), total, _where(wire, result)]
    if wire.target.name == result and wire.is_local and wire.rule:
        return [f"{gradient.left} = {wire.rule}. That is ", total]
    return [start, _where(wire, result), ". That is ", total]


def _added(gradient: Gradient) -> Line:
    total = Figure(gradient.quantity)
    return [Products(gradient.terms, gradient.quantity, " × "), total] if 0 < len(gradient.terms) <= 6 else [total]


def _in_symbols(gradient: Gradient) -> Line:
    return [f". In symbols, {gradient.left} = {gradient.formula}"] if gradient.formula else []
