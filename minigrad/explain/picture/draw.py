"""A drawing, and the formats that it can be saved in."""

import html
import json
import os
import unicodedata
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from ...eager.interpreter import node_of
from ...eager.tensor import Tensor
from ..names.scope import callers_scope
from .describing import describe
from .diagram import Diagram
from .dot import THEMES, to_dot
from .render import render

FORMATS = (".svg", ".png", ".pdf", ".html", ".dot", ".gv", ".txt")


class Drawing:
    """A picture of a graph. `source` is its DOT, `str()` gives it as tables, and a notebook shows it inline."""

    def __init__(self, diagram: Diagram, theme: str = "dark") -> None:
        if theme not in THEMES:
            raise ValueError(f"theme must be 'dark' or 'light', not {theme!r}")
        self._diagram, self._theme = diagram, THEMES[theme]
        self.source = to_dot(diagram, self._theme)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write SVG, PNG, PDF, DOT, text, or an HTML page that steps through both passes, by the suffix."""
        path = Path(path).expanduser()
        suffix = path.suffix.lower()
        if suffix not in FORMATS:
            raise ValueError(f"cannot tell a format from {path.name!r}; end the name with one of {', '.join(FORMATS)}")
        if suffix in (".svg", ".png", ".pdf"):
            path.write_bytes(render(self.source, suffix[1:]))
        else:
            path.write_text(
                self._page() if suffix == ".html" else f"{self}\n" if suffix == ".txt" else self.source, "utf-8"
            )
        return path

    def _svg(self) -> str:
        svg = render(self.source, "svg").decode()
        return svg[svg.index("<svg") :]

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        try:
            return {"image/svg+xml": self._svg(), "text/plain": str(self)}
        except RuntimeError as error:
            return {"text/plain": f"{self}\n\n{error}"}

    def _page(self) -> str:
        boxes, wires = list(enumerate(self._diagram.boxes)), list(enumerate(self._diagram.wires))
        computed = {wire.target for _, wire in wires}
        inputs = [f"box{i}" for i, _ in boxes if i not in computed]
        steps = [{"ids": inputs, "state": "computed", "caption": "The inputs. Press → to step forward."}]
        for i, box in boxes:
            if i in computed:
                caption = "Forward: " + " = ".join(filter(None, [box.statement, box.value]))
                steps.append({"ids": [f"box{i}"], "state": "computed", "caption": caption})
        for i, box in reversed(boxes):
            if box.gradient:
                ids = [f"box{i}", *(f"wire{j}" for j, wire in wires if wire.source == i and wire.label)]
                steps.append(
                    {"ids": ids, "state": "differentiated", "caption": f"Backward: {box.slope} {box.gradient}"}
                )
        page = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
        script = json.dumps(steps).replace("<", "\\u003c")
        return page.substitute(
            self._theme._asdict(), title=html.escape(self._diagram.title), svg=self._svg(), steps=script
        )

    def __str__(self) -> str:
        boxes, wires = self._diagram.boxes, self._diagram.wires
        computed = {wire.target for wire in wires}
        forward = [
            [box.statement, box.value, "; ".join(filter(None, [box.shape, box.remark.partition(";")[0]]))]
            for _, box in sorted(enumerate(boxes), key=lambda pair: pair[0] in computed)
        ]
        backward = [
            [f"{box.slope} {box.gradient}", ";  ".join(w.label for w in wires if w.source == i and w.label)]
            for i, box in sorted(
                enumerate(boxes), key=lambda pair: (pair[0] not in computed, -pair[0] * (pair[0] in computed))
            )
            if box.gradient
        ]
        parts = [self._diagram.title, _table([["forward", "value", ""], *forward])]
        parts += [_table([["backward", "local derivative"], *backward])] * bool(backward)
        return "\n\n".join(parts + self._diagram.notes)

    __repr__ = __str__


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(_width, column)) + 3 for column in zip(*rows)]
    return "\n".join("".join(cell + " " * (w - _width(cell)) for cell, w in zip(row, widths)).rstrip() for row in rows)


def draw(y: Tensor, *, fold: bool | None = None, theme: str = "dark", title: str | None = None) -> Drawing:
    """A picture of how `y` was computed, with values, gradients and the local derivative on each wire.

    Names come from the caller's variables. With `fold=True` unnamed ops join the named value that they compute,
    with `fold=False` each op gets a box, and by default all but the smallest graphs are folded.
    """
    if not isinstance(y, Tensor):
        raise TypeError(f"draw takes a tensor, not {type(y).__name__}; compute it from mg.parameter(...) inputs")
    diagram = describe(node_of(y), callers_scope(), fold)
    diagram.title = diagram.title if title is None else title
    return Drawing(diagram, theme)
