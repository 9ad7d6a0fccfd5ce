"""The text of one native loop nest: loads, a body of scalar expressions, and stores."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..core.op import Shape
from ..graph.expression import Step
from ..ops.arithmetic import add
from ..ops.indexing import gather, spelled_out
from ..ops.selection import maximum, minimum
from ..ops.shapes import broadcast, permuted
from .native import POINTERS
from .rows import Block
from .source import indented

SCRATCH, CONSTANTS, OPERANDS, ROW_COUNT, ARRAYS = range(5)
_NEUTRAL = {"sum": "0", "max": "-math.inf", "min": "math.inf"}
_COMBINE = {"sum": str(add.scalar), "max": str(maximum.scalar), "min": str(minimum.scalar)}


class Place(NamedTuple):
    """Where an array lies. Offsets and strides count entries; `per_row` moves it along with the block."""

    base: int
    offset: int
    strides: Shape
    dtype: np.dtype[Any]
    per_row: int = 0

    def stretched(self, own: Shape, shape: Shape) -> "Place":
        strides = [0 if n == 1 and type(n) is not Block else s for n, s in zip(own, self.strides)]
        return self._replace(strides=(*[0] * (len(shape) - len(own)), *strides))

    def indexed(self, shape: Shape, key: tuple[Any, ...]) -> "Place":
        axes, offset, strides = iter(zip(shape, self.strides)), self.offset, []
        for part in spelled_out(key, len(shape)):
            n, stride = (1, 0) if part is None else next(axes)
            picked = range(n)[slice(None) if part is None else part]
            offset += stride * (picked.start if type(picked) is range else picked)
            strides += [stride * picked.step] if type(picked) is range else []
        return self._replace(offset=offset, strides=tuple(strides))

    def viewed(self, view: Step) -> "Place":
        before = view.args[0].shape
        if view.op is gather:
            return self.indexed(before, view.args[1])
        if view.op is permuted:
            return self._replace(strides=tuple(self.strides[i] for i in view.args[1]))
        if view.op is broadcast:
            return self.stretched(before, view.shape)
        long = iter([s for n, s in zip(before, self.strides) if n != 1])
        return self._replace(strides=tuple(0 if n == 1 else next(long) for n in view.shape))


def dense(shape: Shape) -> Shape:
    return tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))


class Store(NamedTuple):
    name: str
    place: Place
    combine: str = ""  # "sum", "max" or "min" to merge with what is there.
    clear: int = 0  # How many entries to reset to the neutral value first.


def kind(dtype: np.dtype[Any]) -> str:
    return "np.bool_" if dtype == np.bool_ else f"np.{dtype.name}"


def _axes(shape: Shape, places: list[Place]) -> list[tuple[str, list[int]]]:
    """The loops, outermost first: each one's length, and each place's stride along it."""

    def effort(i: int) -> float:
        jumps = sum(abs(place.strides[i]) > 1 for place in places) / len(places)
        return 8 / shape[i] + jumps - 1e-3 * i

    order = sorted((i for i, n in enumerate(shape) if n != 1), key=lambda i: -max(abs(p.strides[i]) for p in places))
    loops: list[tuple[int, bool, list[int]]] = []
    for i in order:
        strides, is_rows = [place.strides[i] for place in places], type(shape[i]) is Block
        if loops and not is_rows and loops[-1][2] == [s * shape[i] for s in strides]:
            loops[-1] = loops[-1][0] * shape[i], loops[-1][1], strides
        else:
            loops.append((1 if is_rows else shape[i], is_rows, strides))
    if len(loops) == len(order) > 1:
        loops.append(loops.pop(order.index(min(order, key=effort))))
    return [
        (f"n * {length}".removesuffix(" * 1") if is_rows else str(length), strides)
        for length, is_rows, strides in loops
    ]


def nest(shape: Shape, loads: dict[str, Place], body: list[str], stores: list[Store]) -> tuple[str, list[Place]]:
    """The text of a function `loop`, and the places to call it on."""
    places = [*loads.values(), *(store.place for store in stores)]
    loops = _axes(shape, places)
    moves = [[i for i, (_, strides) in enumerate(loops) if strides[k]] for k in range(len(places))]
    # What moves with the loops is passed as a pointer; the rest is looked up in the list of operands.
    ranked = sorted(range(len(places)), key=lambda k: not moves[k])
    direct = min(sum(map(bool, moves)), POINTERS - 1)
    operands = [Place(OPERANDS, 0, (), np.dtype(np.int64)), *(places[k] for k in ranked)]
    before: list[list[str]] = [[] for _ in range(len(loops) + 1)]
    after: list[list[str]] = [[] for _ in before]
    before[0] += ["separate_arrays()", "listed = pointer(a0, np.int64)"]
    if any(type(n) is Block for n in shape):
        before[0].append(f"n = pointer(listed[{len(operands)}], np.int64)[0]")
        operands.append(Place(ROW_COUNT, 0, (), np.dtype(np.int64)))
    for position, k in enumerate(ranked, 1):
        address = f"a{position}" if position <= direct else f"listed[{position}]"
        before[0].append(f"p{k} = pointer({address}, {kind(places[k].dtype).replace('bool_', 'uint8')})")

    def entry(k: int) -> tuple[str, int]:
        index = " + ".join(f"i{i} * {loops[i][1][k]}".removesuffix(" * 1") for i in moves[k]) or "0"
        return f"p{k}[{index}]", max(moves[k], default=-1) + 1

    for k, name in enumerate(loads):
        before[entry(k)[1]].append(f"{name} = {entry(k)[0]}" + " != 0" * (places[k].dtype == np.bool_))
    inner = list(body)
    for k, (name, place, combine, clear) in enumerate(stores, len(loads)):
        target, depth = entry(k)
        if not combine:
            inner.append(f"{target} = {name}")
            continue
        neutral, merged = f"{kind(place.dtype)}({_NEUTRAL[combine]})", _COMBINE[combine]
        is_final = clear and len(moves[k]) == depth
        if clear and not is_final:
            before[0] += [f"for i in range({clear}):", f"    p{k}[i] = {neutral}"]
        if depth < len(loops):
            before[depth].append(f"total{k} = {neutral}")
            inner.append(f"total{k} = {merged.format(f'total{k}', name)}")
            name = f"total{k}"
        (after[depth] if depth < len(loops) else inner).append(
            f"{target} = {name if is_final else merged.format(target, name)}"
        )
    lines = before[-1] + inner
    for depth in reversed(range(len(loops))):
        lines = [
            *before[depth],
            f"for i{depth} in range({loops[depth][0]}):",
            *indented(lines),
            *after[depth],
        ]
    return "\n    ".join([f"def loop({', '.join(f'a{i}' for i in range(direct + 1))}):", *lines]) + "\n", operands
