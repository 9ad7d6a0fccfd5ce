"""A diagram as Graphviz source."""

import html
from typing import NamedTuple

import graphviz

from .diagram import Box, Diagram


class Theme(NamedTuple):
    """Blue for values and orange for gradients differ in every kind of colour blindness; so do their shapes."""

    board: str
    box: str
    border: str
    text: str
    faint: str
    wire: str
    value: str
    gradient: str
    on_gradient: str
    local: str
    fault: str


THEMES = {
    "dark": Theme(
        "#1e2529",
        "#2b353b",
        "#8a979e",
        "#f2f2f2",
        "#b4bfc5",
        "#aeb9bf",
        "#7cc7f2",
        "#ffb43c",
        "#1a2024",
        "#ffb43d",
        "#ff8ad0",
    ),
    "light": Theme(
        "#ffffff",
        "#f3f6f8",
        "#7b8890",
        "#1b2226",
        "#515d64",
        "#59666d",
        "#0067a5",
        "#ffc764",
        "#1a2024",
        "#9c5400",
        "#b3186d",
    ),
}
_FONT = "Helvetica,Arial,sans-serif"


def _text(text: str, size: int, colour: str, bold: bool = False) -> str:
    """Text that Graphviz shows as typed. It reads backslashes and brackets, and refuses an empty tag."""
    shown = html.escape("".join(c for c in text if c.isprintable()) or " ").replace("\\", "\\\\").replace("]", "&#93;")
    return f'<font point-size="{size}" color="{colour}">{f"<b>{shown}</b>" if bold else shown}</font>'


def _cell(content: str, attributes: str = "") -> str:
    return f"<td {attributes}>{content}</td>"


def _table(rows: list[str], padding: int) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="{padding}">{body}</table>>'


def _label(box: Box, theme: Theme) -> str:
    colour = theme.fault if box.kind == "fault" else theme.faint
    rows = [_cell(_text(box.remark, 16, colour, bold=box.kind == "fault"))] * bool(box.remark)
    rows += [_cell(_text(line, 21, theme.text, bold=True), 'cellpadding="3"') for line in box.heading]
    rows += [_cell(_text(box.shape, 15, theme.faint), 'cellpadding="0"')] * bool(box.shape)
    rows += [_cell(_text(box.value, 26 if len(box.value) < 9 else 20, theme.value, bold=True))] * bool(box.value)
    if box.gradient:
        slope, total = _text(box.slope + " ", 17, theme.on_gradient), _text(box.gradient, 17, theme.on_gradient, True)
        rows.append(
            _cell(slope + "<br/>" * (len(box.slope + box.gradient) > 26) + total, f'bgcolor="{theme.gradient}"')
        )
    return _table(rows, 5)


def _heading(diagram: Diagram, theme: Theme) -> str:
    key = [_cell(_text("value", 17, theme.value, True) + _text(", forward →", 17, theme.value))]
    if any(box.gradient for box in diagram.boxes):
        key += [
            _cell("", 'width="40"'),
            _cell(_text("gradient", 17, theme.on_gradient, True), f'bgcolor="{theme.gradient}"'),
            _cell(_text("= next node’s gradient ×", 17, theme.text)),
            _cell(_text("local derivative", 17, theme.local), f'border="1" color="{theme.local}"'),
            _cell(_text("← backward", 17, theme.local)),
        ]
    notes = [_cell(_text(note, 16, theme.faint)) for note in diagram.notes]
    legend = _cell(_table(["".join(key)], 5)[1:-1])
    return _table([_cell(_text(diagram.title, 32, theme.text, True)), legend, *notes, _cell("", 'height="14"')], 4)


def to_dot(diagram: Diagram, theme: Theme) -> str:
    graph = graphviz.Digraph(
        graph_attr={"rankdir": "LR", "bgcolor": theme.board, "pad": "0.35", "nodesep": "0.4", "ranksep": "0.36"},
        node_attr={"shape": "box", "fontname": _FONT, "margin": "0.12,0.09", "color": theme.border},
        edge_attr={"color": theme.wire, "penwidth": "1.6", "arrowsize": "0.8"},
    )
    graph.attr(label=_heading(diagram, theme), labelloc="t", fontname=_FONT, tooltip=" ")
    clusters: dict[tuple[int, str], graphviz.Digraph] = {}
    for module in filter(None, (box.module for box in diagram.boxes)):
        style = {
            "label": f"<{_text(module[1], 18, theme.faint, True)}>",
            "style": "rounded,dashed",
            "color": theme.border,
        }
        clusters.setdefault(module, graphviz.Digraph(f"cluster{module[0]}", graph_attr=style | {"margin": "14"}))

    def home(*boxes: int) -> graphviz.Digraph:
        modules = {diagram.boxes[i].module for i in boxes}
        return clusters.get(modules.pop(), graph) if len(modules) == 1 else graph  # type: ignore[arg-type]

    spine = _spine(diagram)
    # A small example has its inputs in one column; in a model, each stays beside the layer that uses it.
    aligned = (
        len(diagram.boxes) <= 8 and not clusters and not any(b.shape or b.kind == "constant" for b in diagram.boxes)
    )
    for i, box in enumerate(diagram.boxes):
        outline = {
            "result": {"color": theme.text, "penwidth": "2.5"},
            "fault": {"color": theme.fault, "penwidth": "6"},
            "block": {"peripheries": "2"},
            "constant": {"style": "rounded,dashed"},
        }.get(box.kind, {})
        style = {"style": "rounded,filled", "fillcolor": theme.box, "penwidth": "1.3"} | outline
        home(i).node(f"box{i}", _label(box, theme), id=f"box{i}", group="spine" if i in spine else f"row{i}", **style)
    for i, wire in enumerate(diagram.wires):
        source, target = f"box{wire.source}", f"box{wire.target}"
        straight = wire.source in spine and spine[wire.source] == wire.target
        # The label is a node on the wire, because Graphviz lets edge labels collide with arrowheads.
        look = (
            {"color": theme.local, "height": "0.36", "margin": "0.08,0.04"}
            if wire.label
            else {"shape": "point", "width": "0", "color": theme.wire}
        )
        label = f"<{_text(wire.label, 16, theme.local)}>" if wire.label else ""
        row = "spine" if straight else f"row{wire.source}"
        home(wire.source, wire.target).node(f"wire{i}", label, id=f"wire{i}", group=row, **look)
        graph.edge(source, f"wire{i}", arrowhead="none", weight="1" if aligned and not straight else "9")
        graph.edge(f"wire{i}", target, weight="9" if straight else "2", tailport="e")
    if not aligned:
        graph.attr(ranksep="0.6")
    else:
        with graph.subgraph(graph_attr={"rank": "min"}) as column:
            for i in set(range(len(diagram.boxes))) - {wire.target for wire in diagram.wires}:
                column.node(f"box{i}")
    for cluster in clusters.values():
        graph.subgraph(cluster)
    return str(graph.source)


def _spine(diagram: Diagram) -> dict[int, int | None]:
    """The longest path to the result, which is drawn as a straight line: each box on it, and the next."""
    depth = [0] * len(diagram.boxes)
    for wire in diagram.wires:
        depth[wire.target] = max(depth[wire.target], depth[wire.source] + 1)
    box = max(range(len(depth)), key=depth.__getitem__)
    spine: dict[int, int | None] = {box: None}
    while sources := [w.source for w in diagram.wires if w.target == box and w.source not in spine]:
        deepest = [s for s in sources if depth[s] == max(depth[s] for s in sources)]
        deepest = [s for s in deepest if diagram.boxes[s].kind != "constant"] or deepest
        spine[deepest[(len(deepest) - 1) // 2]], box = box, deepest[(len(deepest) - 1) // 2]
    return spine
