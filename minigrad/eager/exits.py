"""Where values have lately left a graph as plain data, as by `t.item()` or `t > 0`.

A graph that is run again at other inputs, as the page's "what if" does, would not bring those up to date.
"""

import sys
from collections import deque
from typing import NamedTuple

from ..core.node import Node, Result, clock
from .sites import Site, callers_site

MOST_KEPT = 256


class Exit(NamedTuple):
    serial: int
    site: Site | None


exits: deque[Exit] = deque(maxlen=MOST_KEPT)


def note_exit(node: Node) -> None:
    if node.requires_grad or isinstance(node, Result):  # One result of several may have no gradient itself.
        exits.append(Exit(clock(), callers_site(sys._getframe(2))))
