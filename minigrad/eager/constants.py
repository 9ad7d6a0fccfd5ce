"""A constant keeps a short history, for the stable forms and for pictures. A long loop of them leaks no memory."""

import numpy as np

from ..core.node import Node, leaf
from .notes import Note
from .routes import ROUTE, Route, as_identified
from .snapshots import own
from .stable.forms import Host
from .stable.logarithms import SIGNED_LOG, Found, find_signed_log, without_gradient
from .stable.marks import EXTREME, MARKS

SMALL = 1024  # Entries up to which a history is cheap.
_LONGEST = 32
DEPTH: Note[int] = Note()  # How many ops back the history goes.
AT_DEPTH: list[dict[object, int]] = [{DEPTH: depth} for depth in range(_LONGEST + 2)]  # Notes that say only that.


def forget_history(node: Node) -> None:
    node.args = node.parents = ()
    ROUTE.remove(node)


def _cut_off(host: Host, node: Node) -> Node:
    """A leaf in place of a node. If the node's value is in trouble, the leaf keeps its signed logarithm."""
    cut = leaf(node.value)
    form = find_signed_log(host, node) if node.parents else None
    if form is not None:
        cut.notes = {SIGNED_LOG: Found(without_gradient(form))}
    return cut


def shorten_history(host: Host, node: Node, keeps_all_ops: bool) -> None:
    """Cut the node off from gradients and from all that is more than a few ops back, or else from everything.

    It keeps a history if it has a mark, or if all its arrays are small and a stable form could look through its op.
    """
    notes = node.notes
    is_marked = notes is not None and not MARKS.isdisjoint(notes)
    op = as_identified(node).op if notes else node.op
    if not is_marked and not ((op.signed_log or keeps_all_ops and op.rules) and node.value.size <= SMALL):
        return forget_history(node)
    args, parents, depth = list(node.args), list(node.parents), 0
    for i, parent in enumerate(parents):
        if parent is None:
            if type(args[i]) is np.ndarray:
                args[i] = own(args[i])
        elif args[i].size > SMALL and not is_marked:
            return forget_history(node)
        elif parent.requires_grad or parent.parents:
            earlier = parent.notes.get(DEPTH, _LONGEST) if parent.notes else _LONGEST
            if earlier >= _LONGEST:
                parents[i] = cut = _cut_off(host, parent)
                if cut.notes:
                    EXTREME.put(node, True)
            elif earlier > depth:
                depth = earlier
    if node.notes and (route := ROUTE.of(node)):
        ROUTE.put(node, Route(route.node, (), route.is_identity))
        depth = max(depth, DEPTH.of(route.node) or 0)
    node.args, node.parents = args, parents
    node.notes = node.notes | {DEPTH: depth + 1} if node.notes else AT_DEPTH[depth + 1]
