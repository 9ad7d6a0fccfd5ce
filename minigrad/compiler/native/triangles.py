"""Cholesky's factorisation, and solving with its triangle. Both go down a strip of columns, a row at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...graph.expression import Step
from ...ops.linalg import lower_root
from ...ops.shapes import permuted
from .code import INT, Code, Index, Lanes, Variable
from .machine import registers
from .places import Place

LARGEST = 600  # Rows, beyond which LAPACK and its threads are the quicker.
_TOGETHER = 4


def is_lower(a: Step) -> bool | None:
    """For a factor or its transpose, which triangle it is. Of any other matrix nothing is known."""
    if a.op is lower_root:
        return True
    return False if a.op is permuted and a.args[0].op is lower_root and len(a.shape) == 2 else None


def _strip(place: Place, columns: int) -> int:
    count, size = registers()
    return min(count // 8 * size // place.dtype.itemsize, columns)


def _subtract(code: Code, triangle: Place, x: Place, width: int, row: Lanes, height: int, first: Lanes) -> None:
    """x[row : row + height] -= triangle[row : row + height, first:row] @ x[first:row]."""
    places = [x.at(row, 0).at(i, 0) for i in range(height)]
    totals = [Variable(place.load(code, width, x.strides[1])) for place in places]
    with code.loop(first, row) as k:
        factors, earlier = triangle.at(row, k), x.at(k, 0).load(code, width, x.strides[1])
        for i, total in enumerate(totals):
            total.set(total.get() - factors.at(i, 0).load(code) * earlier)
    for place, total in zip(places, totals):
        place.store(total.get(), width, x.strides[1])


@contextmanager
def _each_row(code: Code, triangle: Place, x: Place, width: int, start: Index, stop: Index) -> Iterator[Lanes]:
    """A loop over rows, each with all the earlier ones subtracted. A few at a time share the loads of those."""
    first = Variable(start if isinstance(start, Lanes) else code.constant(start, INT))
    top = first.get()
    with code.loop(start, stop) as row:
        with code.when((row - top) & (_TOGETHER - 1) == 0):
            first.set(top)
            with code.when(row + _TOGETHER <= stop):
                _subtract(code, triangle, x, width, row, _TOGETHER, top)
                first.set(row)
        _subtract(code, triangle, x, width, row, 1, first.get())
        yield row


def _divide(code: Code, place: Place, width: int, divisor: Lanes) -> None:
    place.store(place.load(code, width, place.strides[1]) / divisor, width, place.strides[1])


def substitute(code: Code, size: int, columns: int, triangle: Place, x: Place, is_identity: bool = False) -> None:
    """Solve with a lower triangle, in place. The right side is in `x`, and is 0 above its diagonal if `is_identity`."""
    for column, width in code.strips(columns, _strip(x, columns)):
        strip = x.at(0, column)
        with _each_row(code, triangle, strip, width, column if is_identity else 0, size) as row:
            _divide(code, strip.at(row, 0), width, triangle.at(row, row).load(code))


def factorise(code: Code, size: int, upper: Place) -> None:
    """Turn the upper triangle of a symmetric matrix into that of its factor, in place, and clear the rest."""
    transposed = upper.with_strides(upper.strides[::-1])
    for column, width in code.strips(size, _strip(upper, size)):
        strip = upper.at(0, column)
        with _each_row(code, transposed, strip, width, 0, column + width) as row:
            diagonal = upper.at(row, row).load(code)
            _divide(code, strip.at(row, 0), width, (row >= column).select(diagonal.intrinsic("sqrt"), diagonal))
    with code.loop(0, size) as row, code.loop(0, row) as column:
        upper.at(row, column).store(code.constant(0, upper.dtype))
