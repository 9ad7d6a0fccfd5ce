"""A constant 0 times the logarithm of 0 is 0, as in an entropy."""

from ...core.node import Node
from ...core.op import Op, Value
from ...ops.base import shape_of
from ...ops.discrete import not_equal
from ...ops.indexing import gather
from ...ops.products import matmul
from ...ops.reductions import summed
from ...ops.selection import gate
from ..routes import Route
from .forms import Host, node_in, part_for
from .marks import LOG_OF_ZERO


def _weighs(weight: Value, logarithm: Value) -> bool:
    is_constant = not (isinstance(weight, Node) and weight.requires_grad)
    return is_constant and isinstance(logarithm, Node) and bool(LOG_OF_ZERO.of(logarithm))


def weighted_logarithm(host: Host, op: Op, left: Value, right: Value) -> Route | None:
    """A product or a matrix product of a constant and a logarithm that has met a 0."""
    is_left_the_weight = _weighs(left, right)
    if not (is_left_the_weight or _weighs(right, left)):
        return None
    x, y = part_for(host, left), part_for(host, right)
    rank_x, rank_y = len(shape_of(x)), len(shape_of(y))
    if op is matmul and rank_y > 1:
        x = gather(x, (..., None))
        if rank_x > 1:
            y = gather(y, (..., None, slice(None), slice(None)))
    terms = x * gate(y, not_equal(x, 0)) if is_left_the_weight else gate(x, not_equal(y, 0)) * y
    if op is matmul:
        terms = summed(terms, (len(terms.shape) - min(rank_y, 2),), False)
    return Route(node_in(terms), (), is_identity=False)
