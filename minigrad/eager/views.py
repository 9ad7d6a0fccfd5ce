"""A result is a view exactly where NumPy's is: it follows its base, and a write to it goes there."""

import numpy as np

from ..core.node import Node, leaf
from ..core.op import Array, Op, Value
from ..ops.base import as_array, implements
from ..ops.copies import copy
from ..ops.indexing import filled, gather
from ..ops.shapes import reshape, reshaped
from .ancestry import ancestors
from .handle import TAKEN_AGAIN, Handle, View, is_array
from .interpreter import Eager, base_of, current
from .operands import operand_for
from .positions import key_for, positions_in
from .shortcut import quick_unary
from .versions import VersionedNode


def take[AnyHandle: Handle](op: Op, origin: AnyHandle, settings: tuple[Value, ...]) -> AnyHandle:
    """`op(origin, *settings)` for an op that NumPy may answer with a view."""
    interpreter = current.get()
    view = origin._view and interpreter.view_of(origin)
    base = origin if view is None else view.base
    source = interpreter.node_of(base)
    if len(settings) > 1:
        settings = tuple([operand_for(op, setting) for setting in settings])
    if type(source) is VersionedNode:
        return _take_from_versions(interpreter, op, origin, settings, source)
    if op is reshaped:
        interpreter.take_layout(origin)
    parent = source if view is None else interpreter.node_of(origin)
    is_simple = len(settings) == 1 and type(settings[0]) is tuple
    result: AnyHandle | None = quick_unary(op, origin, settings, 3) if is_simple else None
    if result is None:
        result = origin._of(interpreter.run(op, (parent, *settings)))
    node = result._node
    if _is_view(op, settings, parent.value, node.value) and (parent.value.ndim or is_array(origin)):
        result._view = View(base, view, op, settings, source.requires_grad and not node.requires_grad, node, source)
    return result


def _is_view(op: Op, settings: tuple[Value, ...], before: Array, after: Value) -> bool:
    if op is gather:
        return type(after) is np.ndarray and len(settings) == 1 and bool not in map(type, settings[0])
    return op is not reshaped or after.size <= 1 or np.may_share_memory(before, after)


def _take_from_versions[AnyHandle: Handle](
    interpreter: Eager, op: Op, origin: AnyHandle, settings: tuple[Value, ...], source: VersionedNode
) -> AnyHandle:
    """Read no more than is asked for. A view of such a tensor is not read at all until its value is needed."""
    view = origin._view
    is_detached = source.requires_grad and not interpreter.records or view is not None and view.is_detached
    settings = tuple(setting.value if isinstance(setting, Node) else setting for setting in settings)
    if view is not None:
        view.is_bypassed = True
    if view is None and op is gather:
        before, positions = source.layout.blank, None
        after = op.forward(before, *settings)
    else:
        before = positions_in(source, view)
        after = positions = op.forward(before, *settings)
    if _is_view(op, settings, before, after):
        result = origin._of(leaf(np.broadcast_to(origin.dtype.type(0), after.shape)))
        result._view = View(base_of(origin), view, op, settings, is_detached, positions=positions)
        return result
    key = filled(settings[0], settings[1:]) if positions is None else key_for(positions, source.shape)
    return origin._of(interpreter.recording(interpreter.records and not is_detached).read_entries(source, key))


def node_for_gradient(handle: Handle, root: Node | None) -> Node:
    """The node of a tensor whose own gradient is asked for. For a view, it is the last one that `root` uses."""
    if handle._view is not None and handle._view.is_bypassed:
        raise RuntimeError(
            "this tensor is a view of one that was written to, and has no gradient of its own; ask for the gradient "
            "of that one, or take .copy() of the view before using it"
        )
    node, view = current.get().node_of(handle), handle._view
    if view is None and root is not None and root.requires_grad and node.parents and node.serial > root.serial:
        raise RuntimeError(
            "this tensor was computed, or last written to, after the loss, so it has no gradient; call backward() on "
            "a loss that was computed from it, or keep a tensor that is not written to"
        )
    if view is None or root is None or node is handle._node:
        return node
    used = [n for n in ancestors([root]) if n is handle._node or TAKEN_AGAIN.of(n) == view.serial]
    return used[-1] if used else node


def steps_of(view: View | None) -> list[tuple[Op, tuple[Value, ...]]]:
    """The ops and settings that lead from the base to a view."""
    steps = []
    while view is not None:
        steps.append((view.op, view.settings))
        view = view.parent
    return steps[::-1]


def is_view_of_parameter(handle: Handle) -> bool:
    return handle._view is not None and handle._view.base._node.parameter is not None


@implements(np.copy)
def copy_as_array(a: Handle, order: str = "K") -> Handle:
    result: Handle = copy(a, order)
    result._is_array = True
    return result


@implements(np.ravel)
def ravel(a: Value, order: str = "C") -> Value:
    """Unlike a reshape, this copies any array that has gaps in its memory."""
    a = as_array(a)
    if isinstance(a, Handle):
        interpreter = current.get()
        source = interpreter.node_of(base_of(a))
        memory = positions_in(source, a._view) if isinstance(source, VersionedNode) else interpreter.node_of(a).value
        if not (memory.flags.f_contiguous if order == "F" else memory.flags.c_contiguous):
            a = copy(a, order)
    return reshape(a, -1, order)
