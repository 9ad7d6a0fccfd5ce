"""Whether a tensor's gradient is still needed. If it is not, the tensor may become a plain number or array."""

from ..core.node import Node
from .notes import Note
from .released import RELEASED

SETTLED: Note[bool] = Note()  # Its gradient has been taken, or it depends on parameters only through such nodes.
CONVERTED: Note[bool] = Note()  # It became plain data, so it may not be part of a new loss.


def is_settled(node: Node) -> bool:
    """Whether a node depends on parameters only through losses that have been differentiated."""
    pending, seen = [node], set()
    while pending:
        node = pending.pop()
        if node in seen or node.op is RELEASED or node.parents and SETTLED.of(node):
            continue
        sources = [parent for parent in node.parents if parent and parent.requires_grad]
        if not sources:
            return False
        seen.add(node)
        pending += sources
    for node in seen:  # The next question stops here, so a running average costs the same at every step.
        SETTLED.put(node, True)
    return True


def refuse_converted() -> None:
    raise RuntimeError(
        "this loss includes a tensor that was already converted to a plain number or array, which may have cut "
        "its gradient; read values with .item() or .numpy(), or use .detach() where no gradient is meant"
    )
