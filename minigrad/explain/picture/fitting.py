"""The picture with the most detail that is legible on a slide."""

import numpy as np

from .describing import describe
from .diagram import Diagram
from .folding import MOST_UNFOLDED, Folding
from .layout import Direction, Layout, layout_of
from .scene import Scene

_MOST_BOXES = (32, 26, 20, 15, 11)
_SECONDS = 3.0  # For the algebra.
_LEGIBLE = 0.76  # The least scale on a slide.
_ROOM_FOR_FORMULAS = 1.15
_MOST_OPS_TO_TRY = 5000  # A larger graph takes too long to fold several times.


def _folding_for(scene: Scene, enabled: bool | None) -> Folding:
    """Each is tried with no formulas, which take most of the time."""
    outline = scene.outline
    if enabled is False or len(outline.ops) > _MOST_OPS_TO_TRY:
        return Folding(outline, enabled, MOST_UNFOLDED if enabled is False else _MOST_BOXES[2])
    scene.allow(0)
    folding = Folding(outline, enabled, _MOST_BOXES[0])
    for most in _MOST_BOXES[1:]:
        if len(folding.groups) <= most:
            continue
        room = 1 if outline.are_all_numbers else _ROOM_FOR_FORMULAS  # Numbers can do without theirs.
        if layout_of(describe(scene, folding), None).scale >= _LEGIBLE * room:
            break
        coarser = Folding(outline, enabled, most)
        if not coarser.has_structure or len(coarser.groups) > most:
            break
        folding = coarser
    return folding


@np.errstate(all="ignore")
def fitted(scene: Scene, fold: bool | None, direction: Direction | None) -> tuple[Diagram, Layout]:
    with scene.labels.on_trial():
        folding = _folding_for(scene, fold)
    scene.allow(_SECONDS)
    diagram = describe(scene, folding)
    layout = layout_of(diagram, direction)
    if layout.scale < _LEGIBLE and direction is None and scene.outline.are_all_numbers:
        for box in diagram.boxes:
            box.is_brief = True
        layout = layout_of(diagram, direction)
    return diagram, layout
