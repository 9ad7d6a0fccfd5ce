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


def forget_history(node: Node) -> None:
    node.args = node.parents = ()
    ROUTE.remove(node)


def _cut_off(host: Host, node: Node) -> Node:
    """A leaf in place of a node. If the node's value is in trouble, the leaf keeps its signed logarithm."""
    cut = leaf(node.value)
    form = find_signed_log(host, node)
    if form is not None:
        cut.notes = {SIGNED_LOG: Found(without_gradient(form))}
    return cut


def shorten_history(host: Host, node: Node, keeps_all_ops: bool) -> None:
    """Cut the node off from gradients and from all that is more than a few ops back, or else from everything.

    It keeps a history if it has a mark, or if all its arrays are small and a stable form could look through its op.
    """
    is_marked = node.notes is not None and not MARKS.isdisjoint(node.notes)
    is_worth_keeping = as_identified(node).op.signed_log is not None or keeps_all_ops and node.op.rules
    if not is_marked and not (is_worth_keeping and node.value.size <= SMALL):
        return forget_history(node)
    args, parents, depth = list(node.args), list(node.parents), 0
    for i, parent in enumerate(parents):
        if parent is None:
            if type(args[i]) is np.ndarray:
                args[i] = own(args[i])
        elif args[i].size > SMALL and not is_marked:
            return forget_history(node)
        elif parent.requires_grad or parent.parents:
            earlier = DEPTH.of(parent) or _LONGEST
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
    DEPTH.put(node, depth + 1)
