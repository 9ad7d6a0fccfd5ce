"""Where gradients are kept, and for how long a differentiated graph stays alive."""

import sys
from weakref import WeakKeyDictionary, ref

import numpy as np

from .backward import differentiate
from .careful import View
from .node import Node, Variable, ancestors, as_written, clock, current_tape, leaf
from .ops.base import Op, Value


def _refuse(g: Value, out: Value) -> Value:
    raise RuntimeError(
        "this tensor's graph is gone: it was differentiated and its parameters have changed since, or it came out of "
        "a pickle or a compiled function. Compute it again, or use .detach() to carry its value into a new loss"
    )


RELEASED = Op("released", lambda: None, _refuse)
_GONE = leaf(np.float64(0), Variable())
_GONE.serial = sys.maxsize
_reads: WeakKeyDictionary[Node, tuple[int, int]] = WeakKeyDictionary()


def released(value: Value) -> Node:
    """A node that keeps its value and raises if it is differentiated."""
    return Node(RELEASED, (), (_GONE,), value, True)


def deposit(root: Node, seed: Value, found: dict[Node, Value]) -> None:
    """Add the gradients of one backward pass to their parameters."""
    for node in found:
        if node.serial < node.note.updated_at and node.serial < node.note.differentiated_at:  # noqa: SIM102
            if root.serial > node.note.updated_at or root.note is not None and root.note.spent:
                _refuse(seed, root.value)
    now, loss, held = clock(), (ref(root), root.serial, seed), {id(seed)}
    for node, g in found.items():
        variable = node.note
        if variable.losses:
            _forget(variable)
        variable.losses.append(loss)
        if node.serial >= variable.updated_at:
            variable.differentiated_at = now
        if variable.grad is not None and not variable.changed:
            g = variable.grad + g
        variable.grad = as_gradient(g, node, held)
        variable.changed = variable.applied = False
    root.annotate().spent = True


def as_gradient(g: Value, node: Node, held: set[int]) -> Value:
    """`g` in the node's dtype, as an array that shares its memory with no other."""
    dtype = node.value.dtype
    if type(g) is np.ndarray:
        if g.base is None and g.dtype is dtype and id(g) not in held:
            held.add(id(g))
            return g
    elif not isinstance(g, np.generic):
        return g if g.dtype == dtype else g.astype(dtype)
    return np.array(g, dtype)


def _forget(variable: Variable) -> None:
    losses = variable.losses
    if losses[0][1] < variable.updated_at and variable.differentiated_at < variable.updated_at:
        for reference, _, _ in losses:
            if (root := reference()) is not None:
                _release(root)
        losses.clear()
    while losses and losses[-1][0]() is None:
        variable.lost_at = max(variable.lost_at, losses.pop()[1])
    if len(losses) > 1 and losses[-2][0]() is None:
        variable.lost_at = max(variable.lost_at, losses.pop(-2)[1])


def _release(root: Node) -> None:
    """Drop the part of a graph that was computed from values that parameters no longer have."""
    outdated = {_GONE}
    for node in ancestors([root], _both_forms):
        if type(node.note) is Variable:
            if node.serial < node.note.updated_at:
                outdated.add(node)
        elif node.needs and not outdated.isdisjoint(node.parents):
            outdated.add(node)
            node.op, node.args, node.parents, node.watched = RELEASED, (), (_GONE,), False
            if node.note is not None:
                node.note.written, node.note.skipped, node.note.checksums = None, (), ()


def _both_forms(node: Node) -> Node:
    typed = as_written(node)
    return node if typed is node else Node(None, (), [*node.parents, *typed.parents], None, False)


def view_reaching(target: Node) -> View:
    """The stable graph, except where it goes around `target`."""
    return lambda node: as_written(node) if node.note and target in node.note.skipped else node


def intermediate_gradient(node: Node, seed_and_view: Value) -> Value:
    """The gradient of a node that is not a parameter, found by walking again from the losses that used it."""
    if node.op is RELEASED:
        _refuse(None, None)
    _check_for_rebinding(node)
    variable = _some_parameter(node)
    losses = [(reference(), serial, seed) for reference, serial, seed in variable.losses] if variable else []
    if variable and (variable.lost_at >= node.serial or any(r is None and s >= node.serial for r, s, _ in losses)):
        raise RuntimeError(
            "the gradient of an intermediate is worked out from its loss, which no longer exists; keep the loss in a "
            "variable, or use mg.gradients(loss, tensor)"
        )
    total = None
    for root, serial, seed in losses:
        if serial >= node.serial:
            seed, view = seed_and_view(seed, view_reaching(node))
            g = differentiate(root, seed, {node}, node.serial, view, quiet=True).get(node)
            total = total if g is None else g if total is None else total + g
    if total is None:
        raise RuntimeError("this tensor has no gradient yet: call backward() on a loss that was computed from it")
    return as_gradient(total, node, {id(total)})


def _some_parameter(node: Node) -> Variable | None:
    pending, seen = [node], set()
    while pending:
        node = pending.pop()
        if type(node.note) is Variable:
            return node.note
        if node not in seen:
            seen.add(node)
            pending += [parent for parent in node.parents if parent and parent.needs]
    return None


def _check_for_rebinding(node: Node) -> None:
    """Catch `W = W - lr * W.grad`, which makes each step's graph include all the earlier ones."""
    if current_tape() or node in _reads:
        return
    near = [node]
    for _ in range(3):
        near += [parent for item in near for parent in item.parents if parent and parent.needs][:16]
    earlier = [_reads[item] for item in near if item in _reads]
    rounds = 1 + max((rounds for rounds, read_at in earlier if read_at < node.serial), default=0)
    if rounds >= 3 and node.op.name in ("add", "subtract") and sum(bool(p and p.needs) for p in node.parents) == 1:
        raise RuntimeError(
            "this tensor looks like a parameter updated by `w = w - lr * w.grad`, which records every step and gets "
            "slower and slower; update it in place with `w -= lr * w.grad`"
        )
    _reads[node] = rounds, clock()


def is_settled(node: Node) -> bool:
    """Whether a node depends on parameters only through losses that have been differentiated."""
    pending, seen = [node], set()
    while pending:
        node = pending.pop()
        if node in seen or node.op is RELEASED or node.note is not None and node.note.spent and node.op:
            continue
        if type(node.note) is Variable or not any(parent and parent.needs for parent in node.parents):
            return False
        seen.add(node)
        pending += [parent for parent in node.parents if parent and parent.needs]
    return True
