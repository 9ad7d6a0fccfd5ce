"""The warning for two shapes that broadcast in a way that is almost always a slip."""

from functools import lru_cache

from ..core.node import Node
from ..core.op import Op, Shape, Value
from ..ops.arithmetic import divide, subtract
from ..ops.base import shape_of
from ..ops.indexing import gather
from ..ops.products import matmul
from ..ops.shapes import permuted, reshaped
from .sites import is_inside_an_op, warn


class BroadcastWarning(UserWarning):
    """Two shapes broadcast in a way that is almost always a slip."""


def _sources(x: Value) -> list[Node]:
    """`x` and what it was computed from entry by entry, a few ops back."""
    found = [x] if isinstance(x, Node) else []
    for node in found:
        if len(found) < 24 and node.op.kind in ("elementwise", "along"):
            found += [p for p in node.parents if p and p.shape == node.shape and p not in found]
    return found


def _made_by(x: Value, *ops: Op) -> list[Node]:
    return [source for source in _sources(x) if source.op in ops]


def _reductions(x: Value) -> list[Node]:
    return [source for source in _sources(x) if source.op.kind == "reduction"]


def _forgotten_keepdims(op: Op, whole: Value, reduced: Value) -> str | None:
    if op not in (subtract, divide):
        return None
    related = _sources(whole)
    if any(parent and parent.shape[-1:] == (1,) for source in related for parent in source.parents):
        return None  # Its rows have been rescaled already, so this one is meant for the columns.
    for reduction in _reductions(reduced):
        is_by_row = list(reduction.args[1:]) == [(len(whole.shape) - 1,), False]
        if is_by_row and any(source in related for source in _sources(reduction.parents[0])):
            return (
                f"{reduction.op.name} over the last axis gave one number per row, but shape "
                f"{reduced.shape} lines them up with the columns of {whole.shape}; pass keepdims=True"
            )
    return None


def _is_column_on_purpose(op: Op, column: Value, vector: Value) -> bool:
    if not isinstance(column, Node):
        # NumPy gives the axis that x[:, None] adds a stride of 0.
        return column.strides[1] == 0 and not _made_by(vector, matmul)
    if any(source.op.kind == "elementwise" and not source.parents for source in _sources(column)):
        return True  # Its history is gone, so there is no telling.
    if any(not index.parents or None in index.args[1] for index in _made_by(column, gather)):
        return True
    reshapes = _made_by(column, reshaped, permuted)
    is_residual = op is subtract and any(_made_by(node.parents[0], matmul) for node in reshapes if node.parents)
    return bool(reshapes) and not is_residual


def _column_against_vector(op: Op, column: Value, vector: Value) -> str | None:
    if _is_column_on_purpose(op, column, vector):
        return None
    if op is not subtract and (_reductions(vector) or _reductions(column)):
        return None
    n = column.shape[0]
    return (
        f"shapes ({n}, 1) and ({n},) broadcast to ({n}, {n}), pairing every entry with every other; use .ravel() "
        "on the column to pair them one to one, or write x[:, None] if all pairs are meant"
    )


@lru_cache(1024)
def may_be_a_slip(first: Shape, second: Shape) -> bool:
    """Whether one shape is the other with one more axis, as when a reduction has dropped it."""
    narrow, wide = sorted((first, second), key=len)
    return wide[:-1] == narrow and bool(narrow) and narrow[-1] > 1


def check_broadcast(op: Op, left: Value = None, right: Value = None) -> None:
    """Warn of the two classic slips. Both give a result whose last two axes are equal in length."""
    wide, narrow = shape_of(left), shape_of(right)
    if not may_be_a_slip(wide, narrow):
        return
    if len(wide) < len(narrow):
        left, right, wide, narrow = right, left, narrow, wide
    message = None
    if len(narrow) == 1 and wide == (*narrow, 1):
        message = _column_against_vector(op, left, right)
    elif wide == (*narrow, narrow[-1]):
        message = _forgotten_keepdims(op, left, right)
    if message and not is_inside_an_op():
        warn(message, BroadcastWarning)
