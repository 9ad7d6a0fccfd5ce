"""A diagram as Graphviz source."""

import html
import textwrap

import graphviz

from .cells import WIRE_SIZE, Cell, cells_of, label_of
from .diagram import Box, Diagram, Frame, Wire
from .figures import written
from .layout import BAND_GAP, BOX_GAP, RANK_GAP, Layout
from .themes import Theme

_FONT = "Helvetica,Arial,sans-serif"
_POINTS = 72  # In an inch.
_NOTES_WIDTH = 130  # Characters.
_FEW_BOXES = 8
_OUTLINES = {
    "result": {"penwidth": "2.5"},
    "fault": {"penwidth": "6"},
    "block": {"peripheries": "2"},
    "constant": {"style": "rounded,dashed"},
    "outside": {"style": "rounded,dotted"},
}


def _text(text: str, size: int, colour: str, bold: bool = False) -> str:
    """Text that Graphviz shows as typed. It reads backslashes and brackets, and refuses an empty tag."""
    shown = html.escape("".join(c for c in text if c.isprintable()) or " ").replace("\\", "\\\\").replace("]", "&#93;")
    return f'<font point-size="{size}" color="{colour}">{f"<b>{shown}</b>" if bold else shown}</font>'


def _cell(content: str, attributes: str = "") -> str:
    return f"<td {attributes}>{content}</td>"


def _table(rows: list[str], padding: int) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="{padding}">{body}</table>'


def _legend(diagram: Diagram, theme: Theme, direction: str) -> str:
    forward, backward = "→←" if direction == "right" else "↓↑"
    key = [_cell(_text("value", 17, theme.value, True) + _text(f", forward {forward}", 17, theme.value))]
    if diagram.results:
        key += [
            _cell("", 'width="40"'),
            _cell(_text("gradient", 17, theme.on_gradient, True), f'bgcolor="{theme.gradient}"'),
            _cell(_text("= next node’s gradient ×", 17, theme.text)),
            _cell(_text("local derivative", 17, theme.local), f'border="1" color="{theme.local}"'),
            _cell(_text(f"{backward} backward", 17, theme.local)),
        ]
    return _table(["".join(key)], 5)


def _heading(diagram: Diagram, layout: Layout, theme: Theme) -> str:
    notes = textwrap.wrap(".  ".join(diagram.notes) + ".", _NOTES_WIDTH) if diagram.notes else []
    rows = [_cell(_text(diagram.title, 32, theme.text, True)), _cell(_legend(diagram, theme, layout.direction))]
    rows += [_cell(_text(note, 16, theme.faint), 'cellpadding="2"') for note in notes]
    rows.append(_cell("", 'height="8"'))
    return f"<{_table(rows, 4)}>"


class _Writer:
    """For a page there is no heading, and each line has an id that begins with the `prefix`."""

    def __init__(self, diagram: Diagram, layout: Layout, theme: Theme, prefix: str | None) -> None:
        self.diagram, self.layout, self.theme = diagram, layout, theme
        self.is_for_a_page = prefix is not None
        self.ids = ids_of(diagram, prefix or "")
        self.band = {box: i for i, band in enumerate(layout.bands) for box in band}
        # A small example has its inputs in one column; in a model, each stays beside the layer that uses it.
        is_plain = not any(box.frame or box.value.quantity.shape or box.kind == "constant" for box in diagram.boxes)
        self.is_aligned = len(diagram.boxes) <= _FEW_BOXES and len(layout.bands) == 1 and is_plain
        self.graph = self._graph()
        self.bands = [self._band(i) for i in range(len(layout.bands))]
        self.frames: dict[tuple[int, Frame], graphviz.Digraph] = {}
        self.tags: set[str] = set()

    def _graph(self) -> graphviz.Digraph:
        theme, is_right = self.theme, self.layout.direction == "right"
        graph = graphviz.Digraph(
            graph_attr={"rankdir": "LR" if is_right else "TB", "bgcolor": theme.board, "pad": "0.3", "tooltip": " "},
            node_attr={"shape": "box", "fontname": _FONT, "margin": "0.1,0.08", "color": theme.border},
            edge_attr={"color": theme.wire, "penwidth": "1.6", "arrowsize": "0.8"},
        )
        graph.attr(nodesep=f"{BOX_GAP / _POINTS:.2f}", ranksep=f"{RANK_GAP / _POINTS:.2f}", fontname=_FONT)
        if len(self.layout.bands) > 1:
            graph.attr(pack=str(BAND_GAP), packmode="array_cit1")
        return graph

    def _band(self, number: int) -> graphviz.Digraph:
        if len(self.layout.bands) == 1:
            return self.graph
        return graphviz.Digraph(f"cluster_band{number}", graph_attr={"peripheries": "0", "margin": "0"})

    def _home(self, *boxes: Box) -> graphviz.Digraph:
        """The graph that holds what lies between these boxes, in the band of the last."""
        band, frame = self.band[boxes[-1]], boxes[-1].frame
        if frame is None or any((self.band[box], box.frame) != (band, frame) for box in boxes):
            return self.bands[band]
        if (band, frame) not in self.frames:
            label = f"<{_text(frame.label, 18, self.theme.faint, True)}>"
            look = {"style": "rounded,dashed", "color": self.theme.border, "margin": "10", "peripheries": "1"}
            self.frames[band, frame] = graphviz.Digraph(f"cluster{band}_{frame.number}", graph_attr=look)
            self.frames[band, frame].attr(label=label, labelloc="t", fontname=_FONT)
        return self.frames[band, frame]

    def _line(self, content: str, identifier: str, attributes: str = "") -> str:
        return _cell(content, f'{attributes} id="{identifier}" tooltip=" "' if self.is_for_a_page else attributes)

    def _box_line(self, box: Box, cell: Cell, identifier: str) -> str:
        theme, size = self.theme, cell.size
        if cell.result:
            *start, end = cell.line
            if start or not isinstance(end, str):
                content = _text(str(end), size, theme.on_gradient, bold=True)
                content = _text(written(start), size, theme.on_gradient) + content if start else content
            else:
                content = _text(end, size, theme.on_gradient)
            return self._line(content, identifier, f'bgcolor="{theme.gradient}" border="1" color="{theme.gradient}"')
        is_alarm = box.kind == "fault" and cell.role == "remark"
        colour = theme.fault if is_alarm else {"heading": theme.text, "value": theme.value}.get(cell.role, theme.faint)
        return self._line(_text(written(cell.line), size, colour, bold=colour != theme.faint), identifier)

    def _add_box(self, box: Box) -> None:
        name, theme = self.ids[box], self.theme
        rows = [self._box_line(box, cell, f"{name}-{i}") for i, cell in enumerate(cells_of(box))]
        colour = {"result": theme.text, "fault": theme.fault}.get(box.kind, theme.border)
        look = {"style": "rounded,filled", "fillcolor": theme.box, "penwidth": "1.3"} | _OUTLINES.get(box.kind, {})
        self._home(box).node(name, f"<{_table(rows, 2)}>", id=name, color=colour, **look)

    def _tag(self, box: Box, band: int) -> str:
        """It ends the wires of a box in its own band, and starts them again in another."""
        name = f"{self.ids[box]}_in{band}"
        if name not in self.tags:
            self.tags.add(name)
            label = f"<{_text(box.name, 18, self.theme.text, bold=True)}>"
            shape = "cds" if self.layout.direction == "right" else "invhouse"
            self.bands[band].node(name, label, id=name, shape=shape, height="0.6", margin="0.14,0")
            if band == self.band[box]:
                self.bands[band].edge(self.ids[box], name, weight="9")
        return name

    def _add_wire(self, wire: Wire) -> None:
        """The label is a node on the wire, because Graphviz lets edge labels collide with arrowheads."""
        name, theme, band = self.ids[wire], self.theme, self.band[wire.target]
        source, target = self.ids[wire.source], self.ids[wire.target]
        if self.band[wire.source] != band:
            self._tag(wire.source, self.band[wire.source])
            source = self._tag(wire.source, band)
        home = self._home(wire.source, wire.target)
        weight = "9" if self.is_aligned and wire is _main_wire(self.diagram, wire.target) else "2"
        if lines := label_of(wire, is_narrow=self.layout.direction == "right"):
            texts = [_text(written(line), WIRE_SIZE, theme.local) for line in lines]
            label = _table([self._line(text, f"{name}-{i}") for i, text in enumerate(texts)], 1)
            home.node(name, f"<{label}>", id=name, color=theme.local, height="0.36", margin="0.07,0.03")
            self.graph.edge(source, name, id=f"{name}-before", arrowhead="none", weight="9")
            port = "e" if self.layout.direction == "right" else "s"
            self.graph.edge(name, target, id=f"{name}-after", weight=weight, tailport=port)
        else:
            self.graph.edge(source, target, id=name, minlen="2", weight=weight)

    def source(self) -> str:
        # Graphviz packs the bands before it turns the picture, which puts what comes first at the bottom.
        order = -1 if len(self.bands) > 1 and self.layout.direction == "right" else 1
        for box in self.diagram.boxes[::order]:
            self._add_box(box)
        for wire in self.diagram.wires:
            self._add_wire(wire)
        edges, self.graph.body = self.graph.body, []
        for (number, _), frame in self.frames.items():
            self.bands[number].subgraph(frame)
        for band in self.bands[::order] if len(self.bands) > 1 else ():
            self.graph.subgraph(band)
        self.graph.body += edges
        if self.is_aligned:
            with self.graph.subgraph(graph_attr={"rank": "min"}) as column:
                for box in self.diagram.inputs:
                    column.node(self.ids[box])
        if not self.is_for_a_page:
            self.graph.attr(label=_heading(self.diagram, self.layout, self.theme), labelloc="t")
        return str(self.graph.source)


def _main_wire(diagram: Diagram, box: Box) -> Wire:
    """The one to draw straight: the first from a computed box, or else the first."""
    return max(diagram.wires_into(box), key=lambda wire: wire.source in diagram.computed)


def ids_of(diagram: Diagram, prefix: str) -> dict[Box | Wire, str]:
    boxes: dict[Box | Wire, str] = {box: f"{prefix}box{i}" for i, box in enumerate(diagram.boxes)}
    return boxes | {wire: f"{prefix}wire{i}" for i, wire in enumerate(diagram.wires)}


def to_dot(diagram: Diagram, layout: Layout, theme: Theme, prefix: str | None = None) -> str:
    return _Writer(diagram, layout, theme, prefix).source()
