"""What the page's script is told: the pictures, their steps, their numbers, and the tape for "what if"."""

import math
from typing import NamedTuple

import numpy as np

from ....core.node import Node
from ....graph.tape import NoScalarCode
from ..cells import cells_of, label_of
from ..diagram import Box, Diagram
from ..dot import ids_of
from ..figures import Figure, Line, Products, Quantity, Slope, shape_text
from ..headings import statement
from ..layout import Layout
from ..scene import Scene
from .replay import CannotReplay, Replay
from .steps import Step, Stepper

type Json = object

MOST_NUMBERS = 200_000  # Beyond so many in a page, an array has only its range.
_NOT_IN_JAVASCRIPT = {"lgamma"}


class Picture(NamedTuple):
    diagram: Diagram
    layout: Layout
    prefix: str  # Of its ids.
    box: Box | None  # The one whose inside it is.


def _number(x: float) -> float | str:
    """JSON has no infinities."""
    return x if math.isfinite(x) else "NaN" if math.isnan(x) else "Infinity" if x > 0 else "-Infinity"


class Content:
    def __init__(self, scene: Scene, pictures: list[Picture]) -> None:
        self.scene, self.pictures = scene, pictures
        self._numbers: dict[Quantity, int] = {}
        self._opened = {picture.box: i for i, picture in enumerate(pictures)}

    def as_json(self) -> Json:
        pictures = [self._picture(picture) for picture in self.pictures]
        try:
            what_if = self._what_if()
        except CannotReplay as reason:
            what_if = {"whyNot": f"“What if” is not at hand for this graph: {reason}."}
        sizes = np.cumsum([quantity.table.size for quantity in self._numbers])
        quantities = [_quantity(quantity, size <= MOST_NUMBERS) for quantity, size in zip(self._numbers, sizes)]
        return {"pictures": pictures, "quantities": quantities, "whatIf": what_if}

    def _number_of(self, quantity: Quantity) -> int:
        return self._numbers.setdefault(quantity, len(self._numbers))

    def _part(self, part: str | Figure | Products) -> Json:
        if isinstance(part, Figure):
            return {"figure": self._number_of(part.quantity), "digits": part.digits, "row": part.row}
        if isinstance(part, Products):
            terms = [[self._number_of(factor) for factor in term] for term in part.terms]
            return {"terms": terms, "total": part.total and self._number_of(part.total), "times": part.times}
        return part

    def _line(self, line: Line) -> list[Json]:
        return [self._part(part) for part in line]

    def _step(self, step: Step) -> Json:
        writes = {cell: self._line(line) for cell, line in step.writes.items()}
        return vars(step) | {"caption": self._line(step.caption), "writes": writes}

    def _picture(self, picture: Picture) -> Json:
        diagram, layout, prefix, _ = picture
        ids, stepper = ids_of(diagram, prefix), Stepper(diagram, layout, prefix)
        lines = {ids[box]: [cell.line for cell in cells_of(box)] for box in diagram.boxes}
        lines |= {ids[wire]: label_of(wire, is_narrow=layout.direction == "right") for wire in diagram.wires}
        return {
            "boxes": [self._box(box, diagram, ids[box]) for box in diagram.boxes],
            "lines": {f"{owner}-{i}": self._line(line) for owner, own in lines.items() for i, line in enumerate(own)},
            "forward": [self._step(step) for step in stepper.forward()],
            "backward": [[self._step(step) for step in stepper.backward(result)] for result in diagram.results],
            "notes": diagram.notes,
        }

    def _box(self, box: Box, diagram: Diagram, identifier: str) -> Json:
        cells = list(enumerate(cells_of(box)))
        gradients = [
            {
                "left": gradient.left,
                "formula": gradient.formula,
                "quantity": self._number_of(gradient.quantity),
                "cells": [f"{identifier}-{i}" for i, cell in cells if cell.result == result],
            }
            for result, gradient in box.gradients.items()
        ]
        return {
            "id": identifier,
            "name": box.name,
            "statement": statement(box.heading),
            "remark": box.remark if box.kind != "fault" else "",
            "isFault": box.kind == "fault",
            "shape": shape_text(box.value.quantity),
            "value": self._number_of(box.value.quantity),
            "valueCell": next(f"{identifier}-{i}" for i, cell in cells if cell.role == "value"),
            "gradients": gradients,
            "rules": [self._line(wire.label) for wire in diagram.wires if wire.source is box and wire.label],
            "source": box.typing and box.typing._asdict(),
            "isFolded": box.inside is not None,
            "inside": self._opened.get(box),
        }

    def _what_if(self) -> Json:
        replay = Replay(self.scene, [fact for picture in self.pictures for fact in picture.diagram.facts])
        result, root = next(iter(self.scene.roots.items()))
        slopes = [Slope(root, node) for node in replay.inputs if node.requires_grad]
        wanted = [root, *slopes, *[origin for quantity in self._numbers for origin in quantity.origins]]
        origins = list(dict.fromkeys(wanted))
        try:
            tape = replay.tape(origins, are_finite=not any(quantity.faults for quantity in self._numbers))
        except NoScalarCode as op:
            raise CannotReplay(f"{op} does not run on single numbers") from None
        if missing := _NOT_IN_JAVASCRIPT.intersection(name for name, *_ in tape.instructions):
            raise CannotReplay(f"a browser does not have {min(missing)}")
        places = dict(zip(origins, tape.results))
        inputs = [
            self._input(node, own) | {"gradient": places.get(Slope(root, node))}
            for node, own in zip(replay.inputs, tape.inputs)
        ]
        return {
            "tape": [[name, *map(_number, operands)] for name, *operands in tape.instructions],
            "inputs": inputs,
            "fixed": [f"{self.scene.labels.of(x).text} cannot be changed: {why}." for x, why in replay.fixed.items()],
            "result": {"name": result, "places": places[root]},
            "quantities": [[at for origin in quantity.origins for at in places[origin]] for quantity in self._numbers],
        }

    def _input(self, node: Node, places: list[int]) -> dict[str, Json]:
        name = self.scene.labels.of(node).text
        indexes = [f"[{', '.join(map(str, index))}]" if index else "" for index in np.ndindex(node.shape)]
        values = [_number(x) for x in np.ravel(node.value).astype(float).tolist()]
        return {"names": [name + index for index in indexes], "values": values, "places": places}


def _quantity(quantity: Quantity, has_table: bool) -> Json:
    """The entries of an array that no box lists are only looked at, so nine digits do."""
    table = quantity.table.tolist()
    if not quantity.is_listed:
        table = [[float(f"{x:.9g}") for x in row] for row in table] if has_table else []
    return {
        "shape": quantity.shape,
        "size": quantity.size,
        "faults": quantity.faults,
        "low": _number(quantity.low),
        "high": _number(quantity.high),
        "isListed": quantity.is_listed,
        "table": [[_number(x) for x in row] for row in table],
    }
