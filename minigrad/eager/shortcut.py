"""The one short cut past the interpreter, for speed: small ops, while recording, on which the layers have little to do.

It makes the nodes that `Eager.run` would make, in a third of the time, by spelling out what that calls. Nothing
depends on it: whatever it declines goes the ordinary way, and a test compares the two.
"""

import sys
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..core.node import Node, clock
from ..core.op import UFUNCS, Function, Op, Value
from ..ops.arithmetic import subtract
from ..ops.elementary import log
from ..ops.parallel import LARGE
from ..ops.reductions import averaged, summed
from .broadcasting import check_broadcast, may_be_a_slip
from .constants import DEPTH, SMALL
from .handle import Handle
from .interpreter import RECORDING, current
from .labels import LABELS
from .routes import ROUTE, Route
from .sites import callers_site, users_files
from .snapshots import SMALL_BYTES
from .stable import IDENTITIES, LOG_OF, LOG_OF_ONE_MINUS, ONLY_WATCHED, WATCHED, WATCHES, stable_form

Operator: TypeAlias = Callable[[Handle, Value], Value]

_new, _frame, _is_switched = object.__new__, sys._getframe, current.entered
_float64, _ndarray = np.float64, np.ndarray
_SETTINGS = {int, float, bool, tuple}
_FIRST_CONSTANT: dict[object, int] = {DEPTH: 1}
REDUCTIONS: dict[object, Op] = {np.sum: summed, np.mean: averaged}


def quick_unary(op: Op, operand: Handle, settings: tuple[Value, ...], depth: int) -> Value:
    """`op(operand, *settings)`, or None if it declines. The user's code is at least `depth` frames above."""
    if _is_switched() or op.joint or not op.rules:
        return None
    source = operand._node if operand._view is None else RECORDING.node_of(operand)
    x = source.value
    if x.size >= LARGE or settings and not _SETTINGS.issuperset(map(type, settings)):
        return None
    args, parents = ((x, *settings), (source, *[None] * len(settings))) if settings else ((x,), (source,))
    if source.notes or not source.requires_grad:
        node = _direct_logarithm(args, parents) if op is log and source.notes is ONLY_WATCHED else None
        node = node or _with_layers(op, args, parents, source.requires_grad, source.notes)
        if node is None:
            return None
    else:
        node = _new(Node)  # Spelled out, because a call to Node() would be a fifth of the time.
        node.op = op
        node.args = args
        node.parents = parents
        node.value = op.forward(*args)
        node.requires_grad = True
        node.serial = clock()
        node.parameter = node.notes = None
        if op in WATCHES and WATCHES[op](False, node):
            node.notes = ONLY_WATCHED
    frame = _frame(depth)
    code = frame.f_code
    node.site = (code, frame.f_lasti) if code.co_filename in users_files else callers_site(frame)
    result = _new(type(operand))
    result._node = node
    result._view = None
    return result


def quick_function(function: object, otherwise: Function) -> Function:
    """`otherwise`, which is the NumPy function on tensors, with the short cut for a call on one tensor alone."""
    op, reduction = UFUNCS.get(function), REDUCTIONS.get(function)

    def quick(*args: Value, **keywords: Value) -> Value:
        result = None
        if len(args) == 1 and not keywords and isinstance(args[0], Handle):
            if op is not None:
                result = quick_unary(op, args[0], (), 2)
            elif reduction is not None:
                result = quick_unary(reduction, args[0], (tuple(range(args[0].ndim)), False), 2)
        return otherwise(*args, **keywords) if result is None else result

    return otherwise if op is None and reduction is None else quick


def quick_operator(op: Op, otherwise: Operator, reflected: bool = False) -> Operator:
    """The binary operator `otherwise`, which applies `op`, with the short cut."""
    forward = op.forward
    too_large = LARGE if op.kind == "elementwise" else sys.maxsize  # From this size, the op runs in blocks.

    def operator(self: Handle, other: Value) -> Value:
        if _is_switched():
            return otherwise(self, other)
        left = self._node if self._view is None else RECORDING.node_of(self)
        x: Value = left.value
        parents: tuple[Node | None, Node | None]
        node: Node | None
        notes = left.notes
        requires_grad = left.requires_grad
        kind = type(other)
        if kind is type(self) and not reflected:
            right = other._node if other._view is None else RECORDING.node_of(other)
            y = right.value
            args, parents = (x, y), (left, right)
            if right.requires_grad:
                requires_grad = True
            if right.notes:
                notes = notes | right.notes if notes else right.notes
            if type(y) is not _float64:
                if y.size >= too_large:
                    return otherwise(self, other)
                if x.ndim != y.ndim and op.kind and x.size < too_large and may_be_a_slip(x.shape, y.shape):
                    check_broadcast(op, left, right)
        else:
            if kind is not float and kind is not int and kind is not _float64:
                if kind is not _ndarray or other.nbytes > SMALL_BYTES or other.dtype.kind not in "fiub":
                    return otherwise(self, other)
                if op.kind and other.ndim != x.ndim and may_be_a_slip(x.shape, other.shape):
                    return otherwise(self, other)
                other = other.copy("K")
            args, parents = ((other, x), (None, left)) if reflected else ((x, other), (left, None))
        if type(x) is not _float64 and x.size >= too_large:
            return otherwise(self, other)

        if not requires_grad and not notes and not left.parents and kind in _SETTINGS and x.size <= SMALL:
            node = Node(op, args, parents, forward(*args), False)  # Such as 1 - y.
            node.notes = _FIRST_CONSTANT
        elif not requires_grad or notes and (WATCHED in notes or LABELS in notes):
            node = _with_layers(op, args, parents, requires_grad, notes)
            if node is None:
                return otherwise(self, other)
        else:
            node = _new(Node)
            node.op = op
            node.args = args
            node.parents = parents
            node.value = forward(*args)
            node.requires_grad = True
            node.serial = clock()
            node.parameter = node.notes = None
        frame = _frame(1)
        code = frame.f_code
        node.site = (code, frame.f_lasti) if code.co_filename in users_files else callers_site(frame)
        result = _new(type(self))
        result._node = node
        result._view = None
        return result

    return operator


def _with_layers(
    op: Op,
    args: Sequence[Value],
    parents: Sequence[Node | None],
    requires_grad: bool,
    notes: dict[object, object] | None,
) -> Node | None:
    """The node for a constant, or for operands that have these notes among them."""
    node, is_watched = None, False
    if notes:
        if LABELS in notes:
            return None
        is_watched = WATCHED in notes
    if is_watched and op in IDENTITIES:
        node = stable_form(RECORDING.node_for, op, [parent or arg for arg, parent in zip(args, parents)])
    if node is None:
        node = Node(op, args, parents, op.forward(*args), requires_grad)
        if op in WATCHES and WATCHES[op](is_watched, node):
            node.notes = ONLY_WATCHED
    if not node.requires_grad:
        RECORDING.keep_constant(node)
    return node


def _direct_logarithm(args: Sequence[Value], parents: Sequence[Value]) -> Node | None:
    """The logarithm of a sigmoid or its kin, or of 1 minus one, which needs no search."""
    inner, table = parents[0], LOG_OF
    skipped = [inner]
    if inner.op is subtract and type(inner.args[0]) in (int, float) and inner.args[0] == 1:
        inner, table = inner.parents[1], LOG_OF_ONE_MINUS
        skipped.append(inner)
    op = table.get(inner.op)
    if op is None or not inner.requires_grad:
        return None
    route = Node(op, inner.args, inner.parents, op.forward(*inner.args), True)
    node = Node(log, args, parents, route.value, True)
    node.notes = {ROUTE: Route(route, skipped)}
    if op in WATCHES and WATCHES[op](True, route):
        WATCHED.put(node, True)
    return node
