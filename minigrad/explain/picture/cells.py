"""The lines of text in a box, from top to bottom, and the room that they take."""

import unicodedata
from dataclasses import replace
from typing import Literal, NamedTuple

from .diagram import Box, Gradient, Wire
from .figures import Figure, Line, shape_text, written

_LONGEST_LINE = 24  # Characters, beyond which a matrix or a gradient takes several lines.
_LONGEST_LABEL, _SHORTEST_LINE = 18, 7
_BRIEF = 9  # Characters in a formula that even a crowded picture keeps.
WIRE_SIZE = 16


class Cell(NamedTuple):
    role: Literal["remark", "heading", "shape", "value", "formula", "gradient"]
    line: Line
    size: int  # Of its font, in points.
    result: str = ""  # The one whose gradient it is.


def cells_of(box: Box) -> list[Cell]:
    cells = [Cell("remark", [box.remark], 16)] if box.remark else []
    cells += [Cell("heading", [line], 21) for line in box.heading]
    if shape := shape_text(box.value.quantity) if len(box.value.quantity.origins) == 1 else "":
        cells.append(Cell("shape", [shape], 16))
    size = 26 if len(str(box.value)) < 9 else 19
    cells += [Cell("value", line, size) for line in _by_rows([], [box.value])]
    for result, gradient in box.gradients.items():
        if box.is_brief:
            gradient = replace(gradient, terms=[], formula=gradient.formula if len(gradient.formula) <= _BRIEF else "")
        cells += _gradient_cells(result, gradient)
    return cells


def _by_rows(start: Line, line: Line) -> list[Line]:
    """If the line is long, it goes below its start, and a small matrix has a line for each row."""
    figure = line[-1]
    if len(written([*start, *line])) <= _LONGEST_LINE or len(written(line)) <= _SHORTEST_LINE:
        return [[*start, *line]]
    lines = [line]
    if len(written(line)) > _LONGEST_LINE and len(line) == 1 and isinstance(figure, Figure):
        is_split = figure.quantity.is_listed and figure.quantity.size > 1
        lines = [[figure._replace(row=i)] for i in range(len(figure.rows))] if is_split else lines
    return [start, *lines] if len(written(start)) > 2 else [[*start, *lines[0]], *lines[1:]]


def _gradient_cells(result: str, gradient: Gradient) -> list[Cell]:
    cells, start = [], [gradient.start]
    if gradient.formula:
        cells.append(Cell("formula", [f"{gradient.left} = ", gradient.formula], 17, result))
        start = ["= "] if gradient.quantity.is_listed else []
    lines = _by_rows(start, gradient.arithmetic)
    return cells + [Cell("gradient", line, 17, result) for line in lines]


def label_of(wire: Wire, is_narrow: bool) -> list[Line]:
    """A narrow one breaks after its first equals sign."""
    if not wire.is_labelled:
        return []
    if wire.target.is_brief and wire.local is not None:
        return [[f"{wire.derivative} = ", Figure(wire.local)]]
    rest = [wire.rule, *wire.label[1:]]
    is_long = len(written(wire.label)) > _LONGEST_LABEL and len(written(rest)) > _SHORTEST_LINE
    return [[f"{wire.derivative} ="], rest] if is_narrow and wire.is_local and wire.rule and is_long else [wire.label]


def columns_of(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


class Size(NamedTuple):
    width: float
    height: float


def size_of(lines: list[tuple[Line, int]], margin: float) -> Size:
    """About what Graphviz will find, for lines with their fonts' sizes."""
    width = max((columns_of(written(line)) * size * 0.52 for line, size in lines), default=0)
    return Size(width + margin, sum(size * 1.15 + 6 for _, size in lines) + margin / 2)
