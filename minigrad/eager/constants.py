"""A constant keeps a short history, for the stable forms and for pictures. A long loop of them leaks no memory."""

import numpy as np

from ..core.node import Node, leaf
from .notes import Note
from .routes import ROUTE, Route
from .snapshots import own
from .stable import WATCHED

SMALL = 1024  # Entries up to which a history is cheap.
_LONGEST = 32
DEPTH: Note[int] = Note()  # How many ops back the history goes.


def forget_history(node: Node) -> None:
    node.args = node.parents = ()
    ROUTE.remove(node)


def shorten_history(node: Node, keeps_small: bool) -> None:
    """Cut the node off from gradients and from all that is more than a few ops back, or else from everything.

    It keeps a history if a stable form may want it, or with `keeps_small` if all its arrays are small.
    """
    is_watched = node.notes is not None and WATCHED in node.notes
    if not is_watched and not (keeps_small and node.op.rules and node.value.size <= SMALL):
        return forget_history(node)
    args, parents, depth = list(node.args), list(node.parents), 0
    for i, parent in enumerate(parents):
        if parent is None:
            if type(args[i]) is np.ndarray:
                args[i] = own(args[i])
        elif args[i].size > SMALL and not is_watched:
            return forget_history(node)
        elif parent.requires_grad or parent.parents:
            earlier = DEPTH.of(parent) or _LONGEST
            if earlier >= _LONGEST:
                parents[i] = leaf(args[i])
            elif earlier > depth:
                depth = earlier
    if node.notes and (route := ROUTE.of(node)):
        ROUTE.put(node, Route(route.node, ()))
        depth = max(depth, DEPTH.of(route.node) or 0)
    node.args, node.parents = args, parents
    DEPTH.put(node, depth + 1)
