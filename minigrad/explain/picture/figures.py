"""The numbers in a picture, and how they are written. The page's `figures.js` writes them in the same way."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.node import Node
from ...core.op import Array

DIGITS, MOST_DIGITS = 4, 12
_ARRAY_DIGITS, _IN_A_LINE = 3, 3
_TYPED_DIGITS = 7  # A number that is exact in so many digits is written in full.
MOST_ENTRIES = 4096  # A larger array is kept as the means of its blocks.
_SIDE = math.isqrt(MOST_ENTRIES)


def number(x: float, digits: int = DIGITS) -> str:
    if not math.isfinite(x):
        return "NaN" if math.isnan(x) else "∞" if x > 0 else "−∞"
    if float(f"{x:.{_TYPED_DIGITS}g}") == x:
        digits = max(digits, _TYPED_DIGITS)
    if x and not 1e-4 <= abs(x) < 1e7:
        text = np.format_float_scientific(x, digits - 1, unique=False, trim="-", exp_digits=1)
        return text.replace(".e", "e").replace("+", "").replace("-", "−")
    digits = max(digits, len(str(int(abs(x)))))
    return np.format_float_positional(float(f"{x:.{digits}g}") + 0.0, trim="-").replace("-", "−")


def as_printed(x: float, digits: int = DIGITS) -> float:
    return float(number(x, digits).replace("−", "-").replace("∞", "inf"))


class Slope(NamedTuple):
    """The gradient of the sum of `of` for `wrt`. If it goes only `through` some nodes, it is a local derivative."""

    of: Node
    wrt: Node
    through: frozenset[Node] | None = None


class Quantity:
    """What a picture keeps of an array. It holds the entries of its `origins`, one after the other."""

    def __init__(self, value: Array, origins: Sequence[Node | Slope]) -> None:
        value = np.asarray(value)
        self.origins, self.shape, self.size = origins, value.shape, value.size
        self.faults = value.size - int(np.count_nonzero(np.isfinite(value)))
        self.low, self.high = (float(value.min()), float(value.max())) if value.size else (0.0, 0.0)
        is_row = value.ndim < 2 or value.size in (0, *value.shape)
        table = value.reshape(1, -1) if is_row else value.reshape(-1, value.shape[-1])
        self.table = table.astype(float) if value.size <= MOST_ENTRIES else _block_means(table)

    @property
    def is_listed(self) -> bool:
        """Whether a box has room for all its entries."""
        rows, columns = self.table.shape
        return self.size <= 6 if rows == 1 else rows <= 3 and columns <= 4

    def __float__(self) -> float:
        return float(self.table.item())


def _block_means(table: Array) -> Array:
    for axis, length in enumerate(table.shape):
        edges = np.linspace(0, length, min(length, _SIDE) + 1).astype(int)
        table = np.add.reduceat(table, edges[:-1], axis, float) / np.expand_dims(np.diff(edges), 1 - axis)
    return table


class Figure(NamedTuple):
    """A number, a small array, or the range of a larger one. `row` picks one of the lines of a small array."""

    quantity: Quantity
    digits: int = DIGITS
    row: int | None = None

    @property
    def rows(self) -> list[str]:
        table = [[number(x, _ARRAY_DIGITS) for x in row] for row in self.quantity.table.tolist()]
        if len(table) > 1:
            rows = [f"[{', '.join(row)}]" for row in table]
        else:
            rows = [", ".join(table[0][start : start + _IN_A_LINE]) for start in range(0, len(table[0]), _IN_A_LINE)]
        return ("[" + ",\n".join(rows) + "]").split("\n")

    def __str__(self) -> str:
        quantity = self.quantity
        if quantity.size == 1:
            return number(float(quantity), self.digits)
        if quantity.is_listed:
            return " ".join(self.rows) if self.row is None else self.rows[self.row]
        if quantity.faults:
            return f"{quantity.faults:,} of {quantity.size:,} not finite"
        low, high = number(quantity.low, _ARRAY_DIGITS), number(quantity.high, _ARRAY_DIGITS)
        if low != high:
            return f"from {low} to {high}"
        return f"all {low}" if quantity.low == quantity.high else f"all about {low}"


class Products(NamedTuple):
    """The `3×2 + 1×4 = ` before a total, with digits enough to be true as printed. Where it cannot be, it is empty."""

    terms: Sequence[tuple[Quantity, Quantity]]
    total: Quantity | None = None  # Without one, there is no `= `.
    times: str = "×"

    def __str__(self) -> str:
        terms = [(float(g), float(local)) for g, local in self.terms]
        if self.total is None:
            return self._written(terms, DIGITS)
        for digits in range(DIGITS, MOST_DIGITS + 1):
            printed = sum(as_printed(g, digits) * as_printed(local, digits) for g, local in terms)
            if _rounds_to(printed, float(self.total)):
                return self._written(terms, digits) + " = "
        return ""

    def _written(self, terms: list[tuple[float, float]], digits: int) -> str:
        factors = [number(x, digits) for term in terms for x in term]
        factors[1:] = [f"({text})" if text.startswith("−") else text for text in factors[1:]]
        return " + ".join(g + self.times + local for g, local in zip(factors[::2], factors[1::2]))


def _rounds_to(x: float, total: float) -> bool:
    """Whether x rounds to the total as that is printed."""
    mantissa = number(total).partition("e")[0].replace(".", "").lstrip("−0")
    digits = max(len(mantissa), DIGITS)
    return math.isfinite(x) and float(f"{x:.{digits}g}") == as_printed(total)


type Line = Sequence[str | Figure | Products]


def written(line: Line) -> str:
    return "".join(map(str, line))


def shape_text(quantity: Quantity) -> str:
    if len(quantity.shape) == 1:
        return "" if quantity.is_listed else f"{quantity.size:,} entries"
    return " × ".join(map(str, quantity.shape))
