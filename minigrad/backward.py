"""Reverse mode: walk the graph from the result back to its inputs, applying each op's rule."""

from collections.abc import Container
from heapq import heappop, heappush

import numpy as np

from .careful import Careful, View
from .node import Node, Variable, checksum, current_tape, is_finite
from .ops.base import Recorder, Value
from .ops.indexing import add_at, gather
from .ops.parallel import LARGE, by_rows, in_blocks
from .ops.reductions import unbroadcast


class ReachesOutside(Exception):
    """The walk met an older node that wants a gradient too."""


def walk(
    root: Node, seed: Value, wanted: Container[Node], oldest: int, view: View | None, alone: bool = False
) -> dict[Node, Value]:
    """The gradient of `root` for each parameter and each wanted node, going no further back than `oldest`.

    Nodes are visited newest first, so each has heard from all its users before its own turn. `view` may stand
    another node in for each one: that is how the same walk is recorded, or follows the graph as it was typed.
    """
    grads = {root: seed}
    queue = [(0, root)]
    found = {}
    private: dict[Node, Value] = {}  # Gradients that only this walk holds, and so may add to in place.
    while queue:
        node = heappop(queue)[1]
        g = grads.pop(node)
        if private:
            private.pop(node, None)
        if node in wanted:
            found[node] = g
        if node.note is not None:
            if type(node.note) is Variable:
                found[node] = g
                continue
            if node.note.converted or node.note.checksums:
                _check(node, root)
        step = node if view is None else view(node)
        op, out, args = step.op, step.value, step.args
        large = type(out) is np.ndarray and out.size >= LARGE and view is None and by_rows(op, args)
        i = -1
        for parent in step.parents:
            i += 1
            if parent is None or not parent.needs:
                continue
            if parent.serial < oldest:
                if alone and node not in wanted:
                    raise ReachesOutside
                continue
            rule, total = op.rules[i], grads.get(parent)
            if rule is None:
                continue
            if total is None:
                heappush(queue, (-parent.serial, parent))
            if op is gather and view is None:
                private[parent] = grads[parent] = _add_entries(total, total is private.get(parent), g, args)
                continue
            if large:
                part = in_blocks(rule, g, out, *args)
            else:  # Python makes a call without a star in half the time.
                part = rule(g, out, args[0], args[1]) if len(args) == 2 else rule(g, out, *args)
            if part.shape != parent.value.shape:
                part = unbroadcast(part, parent.value.shape)
            if total is not None:
                part = in_blocks(np.add, total, part) if large and part.size >= LARGE else total + part
            grads[parent] = part
    return found


def _add_entries(total: Value, in_place: bool, g: Value, args: Value) -> Value:
    """Add to just the entries that were read, which keeps a loop over x[i] linear."""
    if total is None:
        return gather.rules[0](g, None, *args)
    return add_at(total if in_place else np.array(total), g, *args[1:])


def _check(node: Node, root: Node) -> None:
    if node.note.converted and node is not root:
        raise RuntimeError(
            "this loss includes a tensor that was already converted to a plain number or array, which may have cut "
            "its gradient; read values with .item() or .numpy(), or use .detach() where no gradient is meant"
        )
    for array, expected in node.note.checksums:
        if checksum(array) != expected:
            raise RuntimeError(
                f"an array of shape {array.shape} was changed after {node.op.name} used it, and the gradient needs its "
                "old values; change it after backward(), or wrap it once in mg.tensor(...)"
            )


def _all_finite(found: dict[Node, Value]) -> bool:
    for g in found.values():  # noqa: SIM110
        if not is_finite(g._node.value if isinstance(g, Recorder) else g):  # type: ignore[attr-defined]
            return False
    return True


@np.errstate(all="ignore")
def differentiate(
    root: Node,
    seed: Value,
    wanted: Container[Node] = (),
    oldest: int = 0,
    view: View | None = None,
    alone: bool = False,
    quiet: bool = False,
) -> dict[Node, Value]:
    """`walk`, and if anything is not finite, walk again with care and warn of what remains."""
    found = walk(root, seed, wanted, oldest, view, alone)
    if wanted:
        found = {node: g for node, g in found.items() if node in wanted}
    if view and current_tape() or is_finite(root.value) and _all_finite(found):
        return found
    careful = Careful(root, seed, view)
    again = walk(root, seed, wanted, oldest, careful)
    found = {node: again[node] for node in found}
    loss_is_finite = bool(np.all(np.isfinite(root.value) | ~careful.live[root]))
    if not quiet and not (loss_is_finite and _all_finite(found)):
        careful.warn(loss_is_finite)
    return found
