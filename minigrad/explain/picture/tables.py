"""A diagram as text: a table of the forward pass, and one of each backward pass."""

from collections.abc import Callable

from .cells import columns_of
from .diagram import Diagram
from .figures import shape_text, written
from .headings import statement


def as_tables(diagram: Diagram, spell: Callable[[str], str] = str) -> str:
    """`spell` writes a text with the characters that are at hand."""
    forward = [["forward", "value", ""]]
    for box in diagram.inputs + diagram.computed:
        remarks = [shape_text(box.value.quantity), box.remark.removesuffix(":")]
        forward.append([statement(box.heading), str(box.value), "; ".join(filter(None, remarks))])
    tables = [forward, *(_backward(diagram, result) for result in diagram.results)]
    parts = [_aligned([list(map(spell, row)) for row in rows]) for rows in tables]
    return "\n\n".join(filter(None, [spell(diagram.title), *parts, spell("\n".join(diagram.notes))]))


def _backward(diagram: Diagram, result: str) -> list[list[str]]:
    rows = [["backward", "local derivative", "formula"]]
    for box in diagram.computed[::-1] + diagram.inputs:
        if gradient := box.gradients.get(result):
            wires = [wire for wire in diagram.wires if wire.source is box and result in wire.target.gradients]
            labels = [written(wire.label) for wire in reversed(wires) if wire.label]
            formula = f"{gradient.left} = {gradient.formula}" if gradient.formula else ""
            rows.append([gradient.start + written(gradient.arithmetic), ";  ".join(labels), formula])
    return rows if any(row[2] for row in rows[1:]) else [row[:2] for row in rows]


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(columns_of, column)) + 3 for column in zip(*rows)]
    padded = ([cell + " " * (width - columns_of(cell)) for cell, width in zip(row, widths)] for row in rows)
    return "\n".join("".join(cells).rstrip() for cells in padded)
