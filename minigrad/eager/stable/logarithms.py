"""The signed logarithm of a node. It is built once, from those of the nodes before it, back to where all is well."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.node import Node
from ...core.op import Op, Value
from ...ops.arithmetic import add, divide, negative, power, subtract
from ...ops.base import shape_of
from ...ops.copies import astype
from ...ops.discrete import equal
from ...ops.indexing import gather, overwrite
from ...ops.joining import joined, stacked
from ...ops.logarithms import MOVES, SignedLog, difference_of_shares, signed_log
from ...ops.reductions import largest, product, running_product, smallest, summed
from ...ops.selection import choose, clamp, maximum, minimum, relu
from ..notes import Note
from ..routes import as_identified
from ..snapshots import SMALL_BYTES, changed_array
from ..versions import VersionedNode, dtype_of
from .forms import Host, Part, node_in, part_for, value_of
from .marks import CANCELLED, EXTREME, LOGARITHMS, WATCHED
from .patterns import complement_in, equals, is_made_by, is_same, taken_from_one
from .ranges import RANGES, is_within

_FLOAT64 = np.dtype(np.float64)
_CHOICES = (maximum, minimum, clamp, relu, largest, smallest)
_CANNOT_UNDERFLOW = (*MOVES, add, subtract, negative, summed, choose, joined, stacked, *_CHOICES)
_NOT_OF_TWO_FACTORS = (power, product, running_product)


@dataclass(slots=True)
class Found:
    form: SignedLog | None  # None if the node's own value is as good.


SIGNED_LOG: Note[Found] = Note()


def form_of(node: Node) -> SignedLog | None:
    found = SIGNED_LOG.of(node)
    return None if found is None else found.form


def _sources(node: Node) -> list[Node]:
    """The operands whose signed logarithms go into this node's."""
    step = as_identified(node)
    return [parent for parent in step.parents[step.op.takes_logs] if parent is not None]


def _is_doubtful(host: Host, node: Node, is_cancelling: bool) -> bool:
    """Whether a node's value will not do. Where it is about to cancel against 1, being in range is not enough."""
    step, limits = as_identified(node), RANGES.get(dtype_of(node))
    if SIGNED_LOG.of(node) or step.op.signed_log is None or not step.parents or limits is None:
        return False
    if isinstance(node, VersionedNode) or CANCELLED.of(node) or is_cancelling and WATCHED.of(node):
        return True
    return host.may_leave(node, limits.low, limits.high)


def find_signed_log(host: Host, root: Node) -> SignedLog | None:
    """The signed logarithm of a node, if that knows more than its value does."""
    host = host.recording(True)  # The form belongs to the node, and outlasts any `no_grad`.
    doubtful: dict[Node, bool] = {}  # With whether each is about to cancel.
    pending = [(root, False)]
    while pending:
        node, is_cancelling = pending.pop()
        is_news = node not in doubtful or is_cancelling and not doubtful[node]
        if is_news and _is_doubtful(host, node, is_cancelling):
            doubtful[node] = is_cancelling or bool(CANCELLED.of(node))
            pending += [(source, doubtful[node]) for source in _sources(node)]
    with np.errstate(all="ignore"):
        for node in sorted(doubtful, key=lambda node: node.serial):
            form = _build(host, node, doubtful[node])
            SIGNED_LOG.put(node, Found(form))
            if form and not doubtful[node]:
                EXTREME.put(node, True)
    return form_of(root)


def _build(host: Host, node: Node, is_cancelling: bool) -> SignedLog | None:
    step = as_identified(node)
    if _has_changed(step) or any(0 in shape_of(arg) for arg in step.args):
        return None
    if step.op in (add, subtract):
        complement = complement_in(host, step.op, step.operands) or _other_share(host, step)
        complement = complement or _between_shares(host, step)
        if complement is not None:
            return complement
    if not is_cancelling and _is_exact(step):
        return None
    return apply_to_logs(host, step.op, step.operands)


def _other_share(host: Host, node: Node) -> SignedLog | None:
    """1 - a / (a + b) is b / (a + b)."""
    share = taken_from_one(node.op, node.operands)
    if not isinstance(share, Node) or share.op is not divide or not share.parents:
        return None
    top, bottom = share.operands
    if not is_made_by(bottom, add):
        return None
    for mine, other in (bottom.operands, bottom.operands[::-1]):
        if is_same(top, mine) or equals(top, 1, bottom) and equals(mine, 1, bottom):
            return apply_to_logs(host, divide, (other, bottom))
    return None


def _between_shares(host: Host, node: Node) -> SignedLog | None:
    """One probability minus another, as in an ordered regression."""
    if node.op is not subtract:
        return None
    p, q = node.operands
    not_p, not_q = complement_in(host, subtract, (1, p)), complement_in(host, subtract, (1, q))
    if not_p is None or not_q is None:
        return None
    return difference_of_shares(log_form(host, p), log_form(host, q), not_p, not_q)


def _is_exact(node: Node) -> bool:
    """Whether a node was only doubted for zeros that are true ones. One op cannot underflow from operands in range."""
    sources = _sources(node)
    if node.op.takes_logs.stop == 0 or any(form_of(source) for source in sources):
        return False
    if node.op in (overwrite, gather):
        return True
    if node.op in _CANNOT_UNDERFLOW:
        return not np.isinf(node.value).any()
    low, high = RANGES[node.value.dtype][:2]
    if node.op in _NOT_OF_TWO_FACTORS and not np.any(node.args[0] == 0):
        return False
    return all(is_within(np.asarray(x), low, high, or_zero=True) for x in (node.value, *node.args[node.op.takes_logs]))


def _has_changed(node: Node) -> bool:
    """Whether a large plain array that a node used has been written to since."""
    if node.op.reads:
        return changed_array(node) is not None
    is_borrowed = any(type(x) is np.ndarray and x.nbytes > SMALL_BYTES for x in node.operands)
    if not is_borrowed or isinstance(node, VersionedNode):
        return False
    return not np.array_equal(node.op.forward(*node.args), node.value, equal_nan=True)


def _real(host: Host, operand: Value) -> Value:
    """An operand in float64, where a large logarithm still has all the digits that float32 needs."""
    if isinstance(operand, Node) and dtype_of(operand) != _FLOAT64:
        return astype(part_for(host, operand), _FLOAT64)
    return part_for(host, operand) if isinstance(operand, Node) else np.asarray(operand, _FLOAT64)[()]


def _of_value(host: Host, operand: Value) -> SignedLog:
    form = signed_log(_real(host, operand))
    is_blind = isinstance(operand, Node) and operand.op.signed_log is None and operand.op not in LOGARITHMS
    if is_blind and any(parent and EXTREME.of(parent) for parent in operand.parents):
        # Its op has no signed logarithm, so a 0 may stand for any small number.
        return SignedLog(form.sign, choose(equal(form.sign, 0), math.nan, form.log))
    return form


def log_form(host: Host, operand: Value) -> SignedLog:
    """The signed logarithm of any operand: the one that was found, or else that of its value."""
    form = form_of(operand) if isinstance(operand, Node) else None
    if form is None:
        return _of_value(host, operand)
    return SignedLog(*[Part(host, part.node) if isinstance(part, Part) else part for part in form])


def apply_to_logs(host: Host, op: Op, operands: Sequence[Value]) -> SignedLog:
    assert op.signed_log is not None
    args = [part_for(host, x) for x in operands]
    if op.takes_logs.stop == 0:
        args[0] = _real(host, operands[0])
    args[op.takes_logs] = [log_form(host, x) for x in operands[op.takes_logs]]
    if op is overwrite:  # As a node, even a constant is written to without a copy.
        args[0] = SignedLog(*[Part(host, node_in(part)) for part in args[0]])
    form: SignedLog = op.signed_log(*args)
    return form


def without_gradient(form: SignedLog) -> SignedLog:
    return SignedLog(value_of(form.sign), value_of(form.log))


def is_a_number(form: SignedLog) -> Value:
    """Where a signed logarithm stands for something that is neither 0 nor infinite."""
    return (value_of(form.sign) != 0) & (abs(value_of(form.log)) < math.inf)


class Opened:
    """The nodes that a route by signed logarithms goes around. There may be many, so they are listed only if asked."""

    def __init__(self, operands: Sequence[Value]) -> None:
        self.operands = operands

    def __iter__(self) -> Iterator[Node]:
        pending, seen = [x for x in self.operands if isinstance(x, Node)], set()
        while pending:
            node = pending.pop()
            if node not in seen and form_of(node):
                seen.add(node)
                yield node
                pending += [parent for parent in node.parents if parent]
