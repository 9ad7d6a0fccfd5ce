"""Matrix products that are small, or one block of a job. A tile of the result stays in registers while it adds up."""

from collections.abc import Callable
from typing import NamedTuple

from ...core.op import Shape
from .code import Code, Lanes, Variable, power_of_two
from .loops import SUM, copy
from .machine import registers
from .places import Place, dense, length_in

type Scratch = Callable[[Shape, Place], Place]  # Room for a copy of this shape of something.
_TINY = 256  # Multiplications.
_IN_FLIGHT = 8  # Additions that a processor works on at once.


class Product(NamedTuple):
    """`out = a @ b` for an (m, k) and a (k, n) matrix, or `out += a @ b`."""

    m: int
    k: int
    n: int
    a: Place
    b: Place
    out: Place
    adds: bool

    def transposed(self) -> Product:
        a, b, out = (place.with_strides(place.strides[::-1]) for place in (self.b, self.a, self.out))
        return Product(self.n, self.k, self.m, a, b, out, self.adds)


def _zero(code: Code, p: Product, width: int) -> Variable:
    return Variable(code.constant(SUM.neutral, p.out.dtype).spread(width))


def _evenly(length: int, most: int) -> int:
    """The size of the fewest strips, of nearly one size, that cover a length."""
    return -(-length // -(-length // max(most, 1)))


def _put(code: Code, p: Product, place: Place, total: Lanes) -> None:
    stride = p.out.strides[1]
    place.store(place.load(code, total.width, stride) + total if p.adds else total, total.width, stride)


def _loaded(code: Code, p: Product, place: Place, width: int, room: int) -> Lanes:
    """A tiny operand may be in registers, where a masked load would not find it."""
    is_tiny = p.m * p.k * p.n < _TINY
    return SUM.padded(place.load(code, width), room) if is_tiny else place.load_padded(code, width, room)


def _by_rows_of_b(code: Code, p: Product, lanes: int, spare: int) -> None:
    """Each row of the result is a sum of rows of b, which run across the lanes."""
    needed = -(-p.n // lanes)
    vectors = _evenly(needed, spare // 6 if p.m > 2 else spare // 3)
    tall = _evenly(p.m, min(spare // vectors, 8))
    # A small tile would wait for each addition. So it has several sets of totals, which take the rows of b in turn.
    sets = max(_IN_FLIGHT // (vectors * tall), 1) if p.k >= 32 else 1
    for column, width in code.strips(length_in(code, p.n), min(vectors * lanes, p.n), min(lanes, p.n)):
        pieces = [(start, min(lanes, width - start)) for start in range(0, width, lanes)]
        for row, height in code.strips(length_in(code, p.m), tall):
            tile = [(i, start, size) for i in range(height) for start, size in pieces]
            totals = [[_zero(code, p, power_of_two(size)) for _, _, size in tile] for _ in range(sets)]
            for inner, taken in code.strips(length_in(code, p.k), sets, unrolls=len(tile) <= 4):
                for turn in range(taken):
                    a, b = p.a.at(row, inner).at(0, turn), p.b.at(inner, column).at(turn, 0)
                    right = {j: _loaded(code, p, b.at(0, j), size, power_of_two(size)) for j, size in pieces}
                    for (i, start, _), total in zip(tile, totals[turn]):
                        if start == 0:  # Each is loaded only when it is needed, to spare the registers.
                            left = a.at(i, 0).load(code)
                        total.set(total.get() + left * right[start])
            corner = p.out.at(row, column)
            for (i, start, size), (first, *others) in zip(tile, zip(*totals)):
                _put(code, p, corner.at(i, start), sum((x.get() for x in others), first.get()).resized(size))


def _by_dots(code: Code, p: Product, lanes: int, spare: int) -> None:
    """Each entry of the result is a dot product, which runs across the lanes."""
    wide = min(p.n, 4)
    tall = min(p.m, max(spare // 2 // wide, 1), 4)
    lanes = min(lanes * (4 if wide * tall == 1 and p.k >= 8 * lanes else 1), power_of_two(p.k))
    for column, width in code.strips(length_in(code, p.n), wide):
        for row, height in code.strips(length_in(code, p.m), tall):
            pairs = [(i, j) for i in range(height) for j in range(width)]
            totals = [_zero(code, p, lanes) for _ in pairs]
            for inner, taken in code.strips(length_in(code, p.k), lanes):
                a, b = p.a.at(row, inner), p.b.at(inner, column)
                left = [_loaded(code, p, a.at(i, 0), taken, lanes) for i in range(height)]
                right = [_loaded(code, p, b.at(0, j), taken, lanes) for j in range(width)]
                for (i, j), total in zip(pairs, totals):
                    total.set(total.get() + left[i] * right[j])
            corner = p.out.at(row, column)
            for (i, j), total in zip(pairs, totals):
                _put(code, p, corner.at(i, j), SUM.across(total.get()))


def _cost_by_rows(p: Product, lanes: int) -> float:
    packing = 0 if p.b.strides[1] == 1 or p.n == 1 else 2 * p.k * p.n
    return p.m * p.k * -(-p.n // lanes) + packing + (0 if p.out.strides[1] == 1 else 2 * p.m * p.n)


def _cost_by_dots(p: Product, lanes: int) -> float:
    packing = (0 if p.a.strides[1] == 1 else 2 * p.m * p.k) + (0 if p.b.strides[0] == 1 else 2 * p.k * p.n)
    return 1.2 * p.m * p.n * -(-p.k // lanes) + packing + 6 * p.m * p.n


def multiply(code: Code, p: Product, scratch: Scratch) -> None:
    """Write the product in its cheapest form. An operand that does not lie along the lanes is copied first."""

    def packed(place: Place, shape: Shape, axis: int) -> Place:
        if place.strides[axis] == 1 or shape[axis] == 1:
            return place
        room = scratch(shape, place).with_strides(dense(shape, axis))
        copy(code, shape, place, room)
        return room

    count, size = registers()
    lanes, spare = size // p.out.dtype.itemsize, count * 3 // 4
    p = min(p, p.transposed(), key=lambda way: _cost_by_rows(way, lanes))
    if _cost_by_dots(p, lanes) < _cost_by_rows(p, lanes):
        _by_dots(code, p._replace(a=packed(p.a, (p.m, p.k), 1), b=packed(p.b, (p.k, p.n), 0)), lanes, spare)
    else:
        _by_rows_of_b(code, p._replace(b=packed(p.b, (p.k, p.n), 1)), lanes, spare)
