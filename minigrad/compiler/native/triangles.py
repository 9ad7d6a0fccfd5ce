"""Cholesky's factorisation, and solving with its triangle. Both go down a strip of columns, a row at a time."""

from ...graph.expression import Step
from ...ops.linalg import lower_root
from ...ops.shapes import permuted
from .code import INT, Code, Index, Lanes, Variable
from .machine import registers
from .places import Place

LARGEST = 600  # Rows, beyond which LAPACK and its threads are the quicker.


def is_lower(a: Step) -> bool | None:
    """For a factor or its transpose, which triangle it is. Of any other matrix nothing is known."""
    if a.op is lower_root:
        return True
    return False if a.op is permuted and a.args[0].op is lower_root and len(a.shape) == 2 else None


def _index(code: Code, i: Index) -> Lanes:
    return i if isinstance(i, Lanes) else code.constant(i, INT)


def _strip(place: Place, columns: int) -> int:
    return min(4 * registers()[1] // place.dtype.itemsize, columns)


def _subtract_earlier_rows(code: Code, triangle: Place, x: Place, width: int, first: Index, row: Lanes) -> Lanes:
    """x[row] - triangle[row, first:row] @ x[first:row]."""
    total = Variable(x.at(row, 0).load(code, width, x.strides[1]))
    with code.loop(first, row) as k:
        total.set(total.get() - triangle.at(row, k).load(code) * x.at(k, 0).load(code, width, x.strides[1]))
    return total.get()


def substitute(code: Code, size: int, columns: int, triangle: Place, x: Place, is_identity: bool = False) -> None:
    """Solve with a lower triangle, in place. The right side is in `x`, and is 0 above its diagonal if `is_identity`."""
    for column, width in code.strips(columns, _strip(x, columns)):
        strip, first = x.at(0, column), column if is_identity else 0
        with code.loop(first, size) as row:
            rest = _subtract_earlier_rows(code, triangle, strip, width, first, row)
            strip.at(row, 0).store(rest / triangle.at(row, row).load(code), width, x.strides[1])


def factorise(code: Code, size: int, upper: Place) -> None:
    """Turn the upper triangle of a symmetric matrix into that of its factor, in place, and clear the rest."""
    transposed = upper.with_strides(upper.strides[::-1])
    for column, width in code.strips(size, _strip(upper, size)):
        strip = upper.at(0, column)
        with code.loop(0, _index(code, column) + width) as row:
            rest = _subtract_earlier_rows(code, transposed, strip, width, 0, row)
            divisor = Variable(upper.at(row, row).load(code))
            with code.when(row >= column):
                strip.at(row, 0).store(rest, width)
                divisor.set(upper.at(row, row).load(code).intrinsic("sqrt"))
            strip.at(row, 0).store(rest / divisor.get(), width)
    with code.loop(0, size) as row, code.loop(0, row) as column:
        upper.at(row, column).store(code.constant(0, upper.dtype))
