"""Fitting a diagram to a slide: it runs right or down, in as many bands as makes its text largest.

A wire that leaves its band ends in a tag, and goes on from a tag in the later band. So no arrow runs backward.
"""

import math
from collections import defaultdict
from typing import Literal, NamedTuple

from .cells import WIRE_SIZE, Size, cells_of, label_of, size_of
from .diagram import Box, Diagram, Wire

type Direction = Literal["right", "down"]

_DIRECTIONS: tuple[Direction, ...] = ("right", "down")
SLIDE = Size(1920, 1080)  # Text of the smallest size is legible on a slide that holds so many points.
RANK_GAP, BOX_GAP, BAND_GAP = 26, 24, 44
_HEADING = 150
_TAG = Size(70, 36)
_TURNING, _WRAPPING = 0.85, 0.9  # How much smaller the plainer layout may be, and still be chosen.


class Layout(NamedTuple):
    direction: Direction
    bands: list[list[Box]]
    scale: float  # About what the picture must be scaled by to fit the slide.


class _Estimate:
    """Lengths are along the direction, and breadths across it."""

    def __init__(self, diagram: Diagram, direction: Direction) -> None:
        self.direction = direction
        self.into: dict[Box, list[Wire]] = defaultdict(list)
        self.sizes: dict[Box | Wire, Size] = {}
        for box in diagram.boxes:
            self.sizes[box] = self._turned(size_of([(cell.line, cell.size) for cell in cells_of(box)], 34))
        for wire in diagram.wires:
            lines = label_of(wire, is_narrow=direction == "right")
            self.sizes[wire] = self._turned(size_of([(line, WIRE_SIZE) for line in lines], 14))
            self.into[wire.target].append(wire)
        self.steps = _steps_of(diagram)

    def _turned(self, size: Size) -> Size:
        return size if self.direction == "right" else Size(size.height, size.width)

    def band(self, boxes: list[Box]) -> Size:
        """Each box stands as late as it can, with a rank for the labels between two ranks of boxes."""
        ranks = dict.fromkeys(boxes, 0)
        for box in reversed(boxes):
            for wire in self.into[box]:
                ranks[wire.source] = max(ranks.get(wire.source, 0), ranks[box] + 2)
        own = set(boxes)
        columns: dict[int, list[Size]] = defaultdict(list)
        for box, rank in ranks.items():
            columns[rank].append(self.sizes[box] if box in own else self._turned(_TAG))
            for wire in self.into[box] if box in own else ():
                columns[rank + 1].append(self.sizes[wire])
                for passed in range(rank + 2, ranks[wire.source]):
                    columns[passed].append(Size(0, 0))
        length = sum(max(size.width for size in column) + RANK_GAP for column in columns.values())
        return Size(length, max(sum(size.height + BOX_GAP for size in column) for column in columns.values()))

    def wrapped(self, longest: float) -> list[list[Box]]:
        bands: list[list[Box]] = [[]]
        for step in self.steps:
            if bands[-1] and self.band(bands[-1] + step).width > longest:
                bands.append([])
            bands[-1] += step
        return bands

    def scale(self, bands: list[list[Box]]) -> float:
        sizes = [self.band(band) for band in bands]
        tags = self._turned(_TAG).width + RANK_GAP if len(bands) > 1 else 0
        whole = Size(max(size.width for size in sizes) + tags, sum(size.height + BAND_GAP for size in sizes))
        width, height = self._turned(whole)
        return min(SLIDE.width / width, SLIDE.height / (height + _HEADING))


def _steps_of(diagram: Diagram) -> list[list[Box]]:
    """Each computed box, after the inputs that it is the first to use."""
    waiting = dict.fromkeys(diagram.inputs)
    steps = []
    for box in diagram.computed:
        inputs = [wire.source for wire in diagram.wires_into(box) if wire.source in waiting]
        for source in inputs:
            del waiting[source]
        steps.append([*inputs, box])
    return [*([box] for box in waiting), *steps]


def layout_of(diagram: Diagram, direction: Direction | None) -> Layout:
    """A direction that is asked for is one unbroken band."""
    if direction is not None:
        estimate = _Estimate(diagram, direction)
        return Layout(direction, [diagram.boxes], estimate.scale(estimate.wrapped(math.inf)))
    candidates: list[tuple[float, Layout]] = []
    for way in _DIRECTIONS:
        estimate = _Estimate(diagram, way)
        length = estimate.band([box for step in estimate.steps for box in step]).width
        longest = length
        while longest > min(length / 8, 600) or longest == length:
            bands = estimate.wrapped(longest)
            plainness = (_TURNING if way == "down" else 1) * (_WRAPPING if len(bands) > 1 else 1)
            scale = estimate.scale(bands)
            candidates.append((min(scale, 1) * plainness, Layout(way, bands, scale)))
            longest *= 0.9
    return max(candidates, key=lambda pair: pair[0])[1]
