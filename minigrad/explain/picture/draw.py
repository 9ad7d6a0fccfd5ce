"""A drawing, and the formats that it can be saved in."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...core.node import Node
from ...core.op import Value
from ...eager.interpreter import node_of
from ...eager.tensor import Tensor
from ..console import printable
from ..names.scope import Scope, callers_scope
from .dot import to_dot
from .fitting import fitted
from .keeping import KeptGraph
from .layout import Direction
from .page import Page, page_of
from .render import render, svg_elements
from .scene import Scene
from .tables import as_tables
from .themes import THEMES

FORMATS = (".svg", ".png", ".pdf", ".html", ".dot", ".gv", ".txt")
MOST_RESULTS = 12


class Drawing:
    """A picture of a graph. `source` is its DOT, `str()` gives it as tables, and a notebook shows it inline."""

    def __init__(
        self,
        results: dict[Node, str | None],
        scope: Scope,
        fold: bool | None = None,
        theme: str = "dark",
        title: str | None = None,
        direction: Direction | None = None,
    ) -> None:
        if theme not in THEMES:
            raise ValueError(f"theme must be 'dark' or 'light', not {theme!r}")
        if direction not in (None, "right", "down"):
            raise ValueError(f"direction must be 'right', 'down' or None, not {direction!r}")
        self._scene, self._kept, self._theme = Scene(results, scope), KeptGraph(list(results)), THEMES[theme]
        self._diagram, self._layout = fitted(self._scene, fold, direction)
        if title is not None:
            self._diagram.title = str(title)
        self.source = to_dot(self._diagram, self._layout, self._theme)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write SVG, PNG, PDF, DOT, text, or the HTML page, by the suffix."""
        path = Path(path).expanduser()
        suffix = path.suffix.lower()
        if suffix not in FORMATS:
            raise ValueError(f"cannot tell a format from {path.name!r}; end the name with one of {', '.join(FORMATS)}")
        if suffix in (".svg", ".png", ".pdf"):
            path.write_bytes(render(self.source, suffix[1:]))
        elif suffix == ".html":
            path.write_text(self.page().html, "utf-8")
        else:
            path.write_text(as_tables(self._diagram) + "\n" if suffix == ".txt" else self.source, "utf-8")
        return path

    def page(self, height: int = 640) -> Page:
        """The page that steps through both passes. A notebook shows it inline, so many pixels high."""
        with self._kept.restored():
            return Page(page_of(self._scene, self._diagram, self._layout, self._theme), height)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        tables = as_tables(self._diagram)
        try:
            return {"image/svg+xml": svg_elements([self.source])[0], "text/plain": tables}
        except RuntimeError as error:
            return {"text/plain": f"{tables}\n\n{error}"}

    def __str__(self) -> str:
        return as_tables(self._diagram, printable)

    __repr__ = __str__


def _results_in(y: object) -> dict[Node, str | None]:
    named: list[tuple[str | None, Value]]
    if isinstance(y, Mapping):
        named = [(str(key), result) for key, result in y.items()]
    else:
        named = [(None, result) for result in (y if isinstance(y, tuple | list) else [y])]
    if not 0 < len(named) <= MOST_RESULTS:
        raise ValueError(f"draw takes 1 to {MOST_RESULTS} results, not {len(named):,}; np.stack makes them one")
    for _, result in named:
        if not isinstance(result, Tensor):
            raise TypeError(
                f"draw takes tensors, not {type(result).__name__}; compute them from mg.parameter(...) inputs"
            )
    return {node_of(result): name for name, result in named}


def draw(
    y: Tensor | Sequence[Tensor] | Mapping[str, Tensor],
    direction: Direction | None = None,
    *,
    fold: bool | None = None,
    theme: str = "dark",
    title: str | None = None,
) -> Drawing:
    """A picture of how `y` was computed, with values, gradients and the local derivative on each wire.

    `y` may be a tuple or a dict of results. Names come from your code. The picture runs `"right"` or `"down"`, and
    by default turns or wraps to fit a slide. With `fold=True` unnamed ops join the named value that they compute,
    with `fold=False` each op gets a box, and by default all but small graphs of numbers are folded.
    """
    return Drawing(_results_in(y), callers_scope(), fold, theme, title, direction)
