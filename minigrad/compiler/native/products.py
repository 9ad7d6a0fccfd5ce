"""Matrix products that are small, or one block of a job. A tile of the result stays in registers while it adds up."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ...core.op import Shape
from .code import Code, Lanes, Variable
from .loops import SUM, copy
from .machine import registers
from .places import Place, dense, length_in

Scratch: TypeAlias = Callable[[Shape, Place], Place]  # Room for a copy of this shape of something.


class Product(NamedTuple):
    """`out = a @ b` for an (m, k) and a (k, n) matrix, or `out += a @ b`."""

    m: int
    k: int
    n: int
    a: Place
    b: Place
    out: Place
    adds: bool

    def transposed(self) -> "Product":
        a, b, out = (place.with_strides(place.strides[::-1]) for place in (self.b, self.a, self.out))
        return Product(self.n, self.k, self.m, a, b, out, self.adds)


def _at(place: Place, row: Lanes | int, column: Lanes | int) -> Place:
    return place.moved(row, place.strides[0]).moved(column, place.strides[1])


def _zeros(code: Code, p: Product, count: int, width: int) -> list[Variable]:
    return [Variable(code.constant(SUM.neutral, p.out.dtype).spread(width)) for _ in range(count)]


def _put(code: Code, p: Product, place: Place, total: Lanes) -> None:
    stride = p.out.strides[1]
    place.store(place.load(code, total.width, stride) + total if p.adds else total, total.width, stride)


def _by_rows_of_b(code: Code, p: Product, lanes: int, spare: int) -> None:
    """Each row of the result is a sum of rows of b, which run across the lanes."""
    vectors = min(-(-p.n // lanes), spare // 6 if p.m > 2 else spare // 3)
    tall = min(max(spare // vectors, 1), 8, p.m)
    tall = -(-p.m // -(-p.m // tall))  # Tiles of nearly one height.
    for column, width in code.strips(length_in(code, p.n), min(vectors * lanes, p.n), min(lanes, p.n)):
        for row, height in code.strips(length_in(code, p.m), tall):
            totals = _zeros(code, p, height, width)
            for inner, _ in code.strips(length_in(code, p.k), 1, unrolls=p.m * vectors <= 4):
                left, right = _at(p.a, row, inner), _at(p.b, inner, column).load(code, width, p.b.strides[1])
                for i, total in enumerate(totals):
                    total.set(total.get() + _at(left, i, 0).load(code) * right)
            corner = _at(p.out, row, column)
            for i, total in enumerate(totals):
                _put(code, p, _at(corner, i, 0), total.get())


def _by_dots(code: Code, p: Product, lanes: int, spare: int) -> None:
    """Each entry of the result is a dot product, which runs across the lanes."""
    wide = min(p.n, 4)
    tall = min(p.m, max(spare // 2 // wide, 1), 4)
    lanes = min(lanes * (4 if wide * tall == 1 and p.k >= 8 * lanes else 1), p.k)
    for column, width in code.strips(length_in(code, p.n), wide):
        for row, height in code.strips(length_in(code, p.m), tall):
            pairs = [(i, j) for i in range(height) for j in range(width)]
            totals = _zeros(code, p, len(pairs), lanes)
            for inner, taken in code.strips(length_in(code, p.k), lanes):
                a, b = _at(p.a, row, inner), _at(p.b, inner, column)
                left = [SUM.padded(_at(a, i, 0).load(code, taken), lanes) for i in range(height)]
                right = [SUM.padded(_at(b, 0, j).load(code, taken), lanes) for j in range(width)]
                for (i, j), total in zip(pairs, totals):
                    total.set(total.get() + left[i] * right[j])
            corner = _at(p.out, row, column)
            for (i, j), total in zip(pairs, totals):
                _put(code, p, _at(corner, i, j), SUM.across(total.get()))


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
