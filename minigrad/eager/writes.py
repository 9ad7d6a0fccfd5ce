"""Writing to a tensor means what it does in NumPy. The tensor gets a new node, and earlier graphs keep the old one.

A write to a parameter is an update, which is not recorded.
"""

import numpy as np

from ..core.node import LEAF, Node, leaf
from ..core.op import Array, Op, Value
from ..ops.base import as_array
from ..ops.copies import astype, is_stored_in, storage_order, stored
from ..ops.indexing import gather, overwrite, split_key
from .handle import Handle, View, is_array
from .interpreter import Eager, base_of, current
from .names import NAME
from .parameters import Parameter, parameter_of
from .positions import key_for, key_of_view, positions_in
from .running import note_write, running_inputs


def write(target: Handle, key: Value, value: Value) -> None:
    """`target[key] = value`."""
    interpreter = current.get()
    view, base = interpreter.view_of(target), base_of(target)
    if not is_array(target):
        raise TypeError("a computed single number has no entries to assign to; bind the name anew, as in `x = ...`")
    source = interpreter.node_of(base)
    if view is not None and not positions_in(source, view).flags.writeable:
        raise ValueError("assignment destination is read-only, as in NumPy; take .copy() first")
    if _is_those_entries(value, target, key):
        return  # The last part of `t[key] += v`, which is done already.
    value = _writable(interpreter, base, value)
    if view is not None:
        if isinstance(value, Handle) and interpreter.node_of(value).requires_grad:
            _attach(view)
        key, value = _in_base(interpreter, view, source, key, value)
    if view is None and _is_whole(key, base) and np.ndim(value) <= base.ndim:
        replace(
            base, as_array(value).astype(base.dtype)
        )  # Nothing of its history is left, so a buffer can be used again.
        return
    if parameter_of(source) is not None:
        replace(base, overwrite(interpreter.constant(base), value, *split_key(key)))
        return
    # Under no_grad the new entries are constants, but the others keep their gradients.
    operand = interpreter.node_of(value) if isinstance(value, Handle) else value
    interpreter.point(base, interpreter.recording(True).write_entries(source, key, operand))
    base._is_array = True


def _is_whole(key: Value, base: Handle) -> bool:
    parts = key if type(key) is tuple else (key,)
    is_all = all(part is ... or type(part) is slice and part == slice(None) for part in parts)
    return is_all and 0 < len(parts) <= base.ndim and parts.count(...) <= 1


def _attach(view: View | None) -> None:
    """A view that was taken under no_grad must show the gradient of what is written through it."""
    while view is not None and view.is_detached:
        view.is_detached, view = False, view.parent


def _is_those_entries(value: Value, target: Handle, key: Value) -> bool:
    view = value._view if isinstance(value, Handle) else None
    if view is None or view.op is not gather or view.base is not base_of(target) or view.parent is not target._view:
        return False
    where = split_key(key)
    return len(where) == 1 and where == view.settings


def _writable(interpreter: Eager, base: Handle, value: Value) -> Value:
    """The value, once it is known that writing it loses no gradient."""
    parameter = parameter_of(base._node)
    if parameter is not None:
        parameter.refuse_used_gradient()
    if type(value) not in (float, int, bool):
        value = as_array(value)
    if not isinstance(value, Handle):
        return value
    is_update = parameter is not None
    if interpreter.records and interpreter.node_of(value).requires_grad:
        if is_update:
            raise RuntimeError(
                "changing a parameter in place is an update, which is not recorded, but the new value requires a "
                "gradient; update under `with mg.no_grad():`, use .detach(), or bind a new name: `v = w + ...`"
            )
        if base.dtype.kind != "f":
            raise TypeError(f"a tensor of {base.dtype} cannot hold gradients; create it from floats")
    is_as_it_is = not is_update and (interpreter.records or not interpreter.node_of(value).requires_grad)
    return value if is_as_it_is else interpreter.constant(value)


def _in_base(interpreter: Eager, view: View, source: Node, key: Value, value: Value) -> tuple[Value, Value]:
    """A write to a view, as the key and the value of a write to its base."""
    if key is ... and source.shape and positions_in(source, view).ndim:
        return key_of_view(source, view), value
    positions = gather(positions_in(source, view), *split_key(key))
    if isinstance(positions, Handle):
        positions = interpreter.read(positions)
    if type(positions) is np.ndarray and not positions.ndim and np.size(value) == 1:
        value = np.reshape(value, ())  # `x[...] = [5]` is allowed where `x[()] = [5]` is not.
    if source.shape:
        return key_for(positions, source.shape), value
    # A base with no axes has one entry, which True picks. The last value that is meant for it stays.
    spare = (1,) * (np.ndim(value) - positions.ndim)  # NumPy lets a value have more leading axes of length 1.
    return bool(positions.size), np.broadcast_to(value, spare + positions.shape).reshape(-1)[-1:]


def apply_in_place(op: Op, target: Handle, other: Value) -> Value:
    """`target += other` and its kin."""
    if not is_array(target):
        return op(target, other)  # A number is replaced, not changed: `total += x` spares its aliases.
    interpreter = current.get()
    base = target if target._view is None else base_of(target)
    if base._node.parameter is None:
        result = op(target, other)
    else:
        result = op(interpreter.constant(target), _writable(interpreter, base, other))
    if result.dtype != target.dtype:
        if not target.shape and base is target and not np.can_cast(result.dtype, target.dtype, "same_kind"):
            return result  # A total that began as mg.tensor(0) is replaced too, as Python's 0 would be.
        check_cast(result, target)
    if result.shape != target.shape:
        raise ValueError(f"a result of shape {result.shape} does not fit a tensor of shape {target.shape}")
    if base is target:
        replace(target, result)
    else:
        write(target, ..., result)
    return target


def check_cast(result: Value, target: Handle) -> None:
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(f"a tensor of {target.dtype} cannot hold a result of {result.dtype}; create it from floats")


def assign(target: Handle, value: Value) -> None:
    """Give a tensor a new value, in its present shape and dtype."""
    value = as_array(_writable(current.get(), base_of(target), value))
    if target.dtype.kind != "f" and value.dtype.kind == "f":
        raise TypeError(f"a tensor of {target.dtype} cannot hold fractions; create it from floats")
    if base_of(target) is target:
        replace(target, value.astype(target.dtype))
    else:
        write(target, ..., _fitted(value, target))


def restore(target: Handle, value: Value) -> None:
    """`assign`, of a saved value. It was not made from the gradient, however lately that was read."""
    if (parameter := parameter_of(target._node)) is not None:
        parameter.ledger.read_at = 0
    assign(target, value)


def _fitted(value: Value, target: Handle) -> Value:
    if np.broadcast_shapes(value.shape, target.shape) != target.shape:
        raise ValueError(f"a value of shape {value.shape} does not fit a tensor of shape {target.shape}")
    return np.broadcast_to(value, target.shape).copy()


def replace(target: Handle, value: Value) -> None:
    """Point a tensor that is not a view at a value that nothing else will write to.

    It keeps its shape, its dtype and its order in memory, since its views depend on that.
    """
    interpreter = current.get()
    old = interpreter.node_of(target)
    like = old.value
    if value.shape != like.shape:
        value = _fitted(value, target)
    if value.dtype != like.dtype:
        value = astype(value, like.dtype)
    parameter = old.parameter
    if isinstance(parameter, Parameter):
        parameter.journal.note_update()
    if not isinstance(value, Handle):
        if interpreter.has_values:
            if running_inputs:
                note_write(target)
            give_value(target, value)
            return
        value = target._of(leaf(value if like.ndim else value[()]))
    target._is_array = True
    if like.ndim > 1 and not _lies_like(interpreter.node_of(value).value, like):
        value = stored(value, storage_order(like))
    node = interpreter.node_of(value)
    interpreter.point(
        target, node if parameter is None else interpreter.parameter_node(node, parameter, old.requires_grad)
    )


def _lies_like(new: Array, old: Array) -> bool:
    return new.strides == old.strides or is_stored_in(new, storage_order(old))


def give_value(target: Handle, value: Array) -> Node:
    """The last part of `replace`, for a plain value of the right shape and dtype. Compiled code commits through it."""
    old = target._node
    if not value.ndim:
        value, target._is_array = value[()], True
    elif value.strides != old.value.strides and value.ndim > 1 and not _lies_like(value, old.value):
        value = stored(value, storage_order(old.value))
    parameter = old.parameter
    target._node = node = Node(LEAF, (), (), value, parameter is not None and old.requires_grad)
    node.parameter = parameter
    if old.notes and old.op is LEAF and (name := NAME.of(old)) is not None:
        NAME.put(node, name)
    return node
