"""A node whose graph is gone. It keeps its value, and raises if it is differentiated."""

import sys
from typing import NoReturn

import numpy as np

from ..core.node import Node, leaf
from ..core.op import Op, Value
from .ancestry import ancestors
from .notes import Note
from .parameters import parameter_of
from .routes import ROUTE, all_parents
from .snapshots import CHECKSUMS
from .stable.kinks import TAILS
from .stable.logarithms import SIGNED_LOG
from .stable.marks import MARKS


def refuse_released(*_: Value) -> NoReturn:
    raise RuntimeError(
        "this tensor's graph is gone: it was differentiated and its parameters have changed since, or it came out of "
        "a pickle or a compiled function. Compute it again, or use .detach() to carry its value into a new loss"
    )


_OF_THE_GRAPH: list[Note[Value]] = [ROUTE, CHECKSUMS, SIGNED_LOG, TAILS, *MARKS]
RELEASED = Op("released", lambda: None, refuse_released)
_GONE = leaf(np.float64(0), requires_grad=True)
_GONE.serial = sys.maxsize  # No walk stops short of it.


def released(value: Value) -> Node:
    return Node(RELEASED, (), (_GONE,), value, True)


def release(root: Node) -> None:
    """Drop the part of a graph that was computed from values that parameters no longer have."""
    outdated = {_GONE}
    for node in ancestors([root], all_parents):
        parameter = parameter_of(node)
        if parameter is not None:
            if node.requires_grad and node.serial < parameter.ledger.updated_at:
                outdated.add(node)
        elif node.requires_grad and not outdated.isdisjoint(node.parents):
            outdated.add(node)
            node.op, node.args, node.parents = RELEASED, (), (_GONE,)
            for note in _OF_THE_GRAPH if node.notes else ():
                note.remove(node)
