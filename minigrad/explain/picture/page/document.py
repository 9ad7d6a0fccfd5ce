"""Putting the page together from its pictures, its content, its styles and its scripts."""

import html
import json
import time
from importlib.resources import files
from string import Template
from typing import NamedTuple

import numpy as np

from ..diagram import Diagram
from ..dot import to_dot
from ..layout import Layout, layout_of
from ..render import svg_elements
from ..scene import Scene
from ..themes import Theme
from .content import Content, Picture

MOST_OPENED, MOST_LEVELS = 60, 4  # Boxes whose inside the page holds, the outer ones first...
_SECONDS = 8.0  # ...or as many as there is time for.
_SCRIPTS = ("figures", "tape", "camera", "pictures", "stepping", "inspector", "what_if", "controls")


class Page(NamedTuple):
    """`html` is the whole document. A notebook shows it in a frame."""

    html: str
    height: int

    def __repr__(self) -> str:
        return "<an interactive page; show it in a notebook, or use drawing.save('page.html')>"

    def _repr_html_(self) -> str:
        style = f"width: 100%; height: {int(self.height)}px; border: 0"
        document = html.escape(self.html)
        return (
            f'<iframe title="Computation graph" sandbox="allow-scripts" style="{style}" srcdoc="{document}"></iframe>'
        )


def _pictures(scene: Scene, diagram: Diagram, layout: Layout) -> list[Picture]:
    pictures = [Picture(diagram, layout, "", None)]
    deadline = time.monotonic() + _SECONDS
    scene.allow(_SECONDS / 2)
    done = 0
    for _ in range(MOST_LEVELS):
        boxes, done = [box for picture in pictures[done:] for box in picture.diagram.boxes], len(pictures)
        for box in boxes:
            if box.inside and len(pictures) <= MOST_OPENED and time.monotonic() < deadline:
                inside = box.inside()
                pictures.append(Picture(inside, layout_of(inside, None), f"in{len(pictures)}", box))
    return pictures


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


@np.errstate(all="ignore")
def page_of(scene: Scene, diagram: Diagram, layout: Layout, theme: Theme) -> str:
    pictures = _pictures(scene, diagram, layout)
    first, *others = svg_elements([to_dot(each.diagram, each.layout, theme, each.prefix) for each in pictures])
    content = json.dumps(Content(scene, pictures).as_json(), separators=(",", ":"), allow_nan=False)
    return Template(_source("page.html")).substitute(
        title=html.escape(diagram.title),
        colours="".join(f"--{name}: {colour};" for name, colour in theme._asdict().items()),
        styles=_source("page.css"),
        picture=first,
        insides="".join(others),
        content=content.replace("<", "\\u003c"),
        scripts="\n".join(_source(f"{name}.js") for name in _SCRIPTS),
    )
