"""The one short cut past the interpreter, for speed: small ops on which the layers have little to do.

It makes the nodes that `Eager.run` would make, in a third of the time, by spelling out what that calls. Nothing
depends on it: whatever it declines goes the ordinary way, and a test compares the two.
"""

import math
import sys
from collections.abc import Callable

import numpy as np

from ..core.node import Node, clock
from ..core.op import UFUNCS, Function, Op, Shape, Value
from ..ops.arithmetic import negative
from ..ops.indexing import gather
from ..ops.joining import FAN_IN, stacked
from ..ops.logarithms import MOVES
from ..ops.parallel import LARGE, MEDIUM
from ..ops.reductions import averaged, summed
from ..ops.short_axes import may_be_all_pairs
from .broadcasting import may_be_a_slip
from .calm import IS_ROUTINE, UNARY, binary_node, is_calm, ordinary_node
from .constants import AT_DEPTH, SMALL
from .handle import Handle
from .interpreter import NO_GRAD, RECORDING, Eager, current
from .labels import LABELS
from .sites import callers_site, users_files
from .snapshots import SMALL_BYTES
from .stable.marks import CARRIERS, ONLY_WATCHED
from .stable.nodes import ALWAYS_LOOKED_AT, NOTES

type Operator = Callable[[Handle, Value], Value]

_new, _frame, _is_switched = object.__new__, sys._getframe, current.entered
_float64, _ndarray = np.float64, np.ndarray
_NUMBERS = frozenset({int, float, _float64})
_is_unmarked = (NOTES | {LABELS}).isdisjoint
_ONLY_CARRY = frozenset({*MOVES, negative, summed})  # To a value that is only watched, they do nothing special.
_NO_PARENTS = [(None,) * count for count in range(4)]
_ALL_AXES = [(tuple(range(ndim)), False) for ndim in range(65)]
_KNOWN_SHAPES = 4096
REDUCTIONS: dict[object, Op] = {np.sum: summed, np.mean: averaged}


def quick_unary(op: Op, operand: Handle, settings: tuple[Value, ...], depth: int) -> Value:
    """`op(operand, *settings)` for an op that has rules and settings that are no arrays, or None if it declines.

    The user's code is at least `depth` frames above.
    """
    host = RECORDING
    if _is_switched():
        host = current.get()
        if host is not RECORDING and host is not NO_GRAD:
            return None
    source = operand._node if operand._view is None else RECORDING.node_of(operand)
    x = source.value
    if x.size >= MEDIUM and not op.views and (x.size >= LARGE or op.ufunc):
        return None
    notes = source.notes
    if op in ALWAYS_LOOKED_AT or op.joint or notes and not _is_unmarked(notes) and not _only_carries(op, notes):
        node = UNARY.get(op, ordinary_node)(host, op, source, settings)
    else:
        node = _new(Node)  # Spelled out, because a call to Node() would be a fifth of the time.
        node.op = op
        if settings:
            node.args = args = (x,) + settings
            node.parents = (source,) + _NO_PARENTS[len(settings)]
            node.value = op.forward(*args)
        else:
            node.args = (x,)
            node.parents = (source,)
            node.value = op.forward(x)
        node.serial = clock()
        node.parameter = None
        node.notes = notes if notes is ONLY_WATCHED else None
        if source.requires_grad and host is RECORDING:
            node.requires_grad = True
        else:
            node.requires_grad = False
            _keep_constant(host, node, source, None)
    frame = _frame(depth)
    code = frame.f_code
    node.site = (code, frame.f_lasti) if code.co_filename in users_files else callers_site(frame)
    result = _new(type(operand))
    result._node = node
    result._view = None
    return result


def quick_entry(vector: Handle, i: int) -> Value:
    """`vector[i]` for one that is no view and has no marks, or None if it declines. A number is never a view."""
    source = vector._node
    is_marked = source.notes and not _is_unmarked(source.notes)
    if is_marked or vector._view is not None or type(source) is not Node or _is_switched():
        return None
    x = source.value
    if x.ndim != 1:
        return None
    node = _new(Node)
    node.op = gather
    node.args = x, (i,)
    node.parents = source, None
    node.value = x[i]
    node.serial = clock()
    node.parameter = node.notes = None
    node.requires_grad = source.requires_grad
    if not node.requires_grad:
        _keep_constant(RECORDING, node, source, None)
    frame = _frame(2)
    code = frame.f_code
    node.site = (code, frame.f_lasti) if code.co_filename in users_files else callers_site(frame)
    result = _new(type(vector))
    result._node = node
    result._view = None
    return result


def _only_carries(op: Op, notes: dict[object, Value]) -> bool:
    return notes is ONLY_WATCHED and op in _ONLY_CARRY


def quick_reduction(op: Op, args: tuple[Value, ...], keywords: dict[str, Value]) -> Value:
    """A sum or a mean of the tensor `args[0]` over all its axes or over one, or None if it declines."""
    ndim = args[0].ndim
    if len(args) == 1 and not keywords:
        return quick_unary(op, args[0], _ALL_AXES[ndim], 3)
    if len(args) == 2 and keywords.keys() <= {"keepdims"}:
        axis = args[1]
    elif len(args) == 1 and keywords.keys() <= {"axis", "keepdims"}:
        axis = keywords.get("axis")
    else:
        return None
    keepdims = keywords.get("keepdims", False)
    if type(keepdims) is not bool or type(axis) is not int or not -ndim <= axis < ndim:
        return None
    return quick_unary(op, args[0], ((axis % ndim,), keepdims), 3)


def quick_stack(parts: Value) -> Value:
    """`np.stack(parts)` for a few numbers that require a gradient, as in the slope of an ODE, or None."""
    if _is_switched() or type(parts) is not list or not 0 < len(parts) <= FAN_IN:
        return None
    args: list[Value] = [0]
    parents: list[Node | None] = [None]
    for part in parts:
        node: Value = part._node if isinstance(part, Handle) and part._view is None else None
        if node is None or node.notes or not node.requires_grad or type(node.value) is not _float64:
            return None
        args.append(node.value)
        parents.append(node)
    node = Node(stacked, args, parents, np.array(args[1:]), True)
    node.site = callers_site(_frame(2))
    return parts[0]._of(node)


def quick_function(function: object, otherwise: Function) -> Function:
    """`otherwise`, which is the NumPy function on tensors, with the short cut for a call on one tensor."""
    op, reduction = UFUNCS.get(function), REDUCTIONS.get(function)

    def quick(*args: Value, **keywords: Value) -> Value:
        result = None
        if args and isinstance(args[0], Handle):
            if reduction is not None:
                result = quick_reduction(reduction, args, keywords)
            elif op is not None and len(args) == 1 and not keywords:
                result = quick_unary(op, args[0], (), 2)
        return otherwise(*args, **keywords) if result is None else result

    return otherwise if op is None and reduction is None else quick


def _are_plain_shapes(op: Op, x: Shape, y: Shape) -> bool:
    """Whether an op on these shapes needs no blocks and no warning."""
    if op.kind != "elementwise":
        return True
    return max(math.prod(x), math.prod(y)) < LARGE and not may_be_a_slip(x, y) and not may_be_all_pairs(x, y)


def quick_operator(op: Op, otherwise: Operator, reflected: bool = False) -> Operator:
    """The binary operator `otherwise`, which applies `op`, with the short cut."""
    forward = op.forward
    is_looked_at, is_routine = op in ALWAYS_LOOKED_AT, IS_ROUTINE[op]
    carried = ONLY_WATCHED if op in CARRIERS else None
    plain_shapes: set[tuple[Shape, Shape]] = set()

    def learn(x: Shape, y: Shape) -> bool:
        if len(plain_shapes) > _KNOWN_SHAPES:
            plain_shapes.clear()
        is_plain = _are_plain_shapes(op, x, y)
        if is_plain:
            plain_shapes.add((x, y))
        return is_plain

    def operator(self: Handle, other: Value) -> Value:
        host = RECORDING
        if _is_switched():
            host = current.get()
            if host is not NO_GRAD:
                return otherwise(self, other)
        left = self._node if self._view is None else RECORDING.node_of(self)
        requires_grad = left.requires_grad
        x: Value = left.value
        notes = left.notes
        parents: tuple[Node | None, Node | None]
        if type(other) is type(self):
            right = other._node if other._view is None else RECORDING.node_of(other)
            y: Value = right.value
            are_numbers = type(x) is _float64 and type(y) is _float64
            if reflected or not (are_numbers or (x.shape, y.shape) in plain_shapes or learn(x.shape, y.shape)):
                return otherwise(self, other)
            parents = left, right
            if right.requires_grad:
                requires_grad = True
            if right.notes:
                notes = notes | right.notes if notes and notes is not right.notes else right.notes
        else:
            right, y = None, other
            if type(y) not in _NUMBERS:
                if type(y) is not _ndarray or y.nbytes > SMALL_BYTES or y.dtype.kind not in "fiub":
                    return otherwise(self, y)
                if (x.shape, y.shape) not in plain_shapes and not learn(x.shape, y.shape):
                    return otherwise(self, y)
                y = y.copy("K")
            elif type(x) is not _float64 and x.size >= LARGE:
                return otherwise(self, y)
            if reflected:
                x, y, parents = y, x, (None, left)
            else:
                parents = left, None

        if notes and not _is_unmarked(notes):
            is_plain, marks = is_calm(notes) and is_routine(x, y, parents, True), carried
        else:
            is_plain, marks = not is_looked_at or is_routine(x, y, parents, False), None
        if is_plain:
            node = _new(Node)
            node.op = op
            node.args = x, y
            node.parents = parents
            node.value = forward(x, y)
            node.serial = clock()
            node.parameter = None
            node.notes = marks
            if requires_grad and host is RECORDING:
                node.requires_grad = True
            else:
                node.requires_grad = False
                _keep_constant(host, node, left, right)
        else:
            node = binary_node(host, op, x, y, parents)
        frame = _frame(1)
        code = frame.f_code
        node.site = (code, frame.f_lasti) if code.co_filename in users_files else callers_site(frame)
        result = _new(type(self))
        result._node = node
        result._view = None
        return result

    return operator


def _keep_constant(host: Eager, node: Node, first: Node, second: Node | None) -> None:
    """`host.keep_constant`, with the answer at hand for such as `1 - y` and `y[t] ** 2`."""
    is_small = first.value.size <= SMALL and node.value.size <= SMALL
    if second is None and is_small and not node.notes and not first.requires_grad:
        if not first.parents:
            node.notes = AT_DEPTH[1]
            return
        if first.notes is AT_DEPTH[1]:
            node.notes = AT_DEPTH[2]
            return
    host.keep_constant(node)
