"""Whether a tensor's gradient is still needed. If it is not, the tensor may become a plain number or array."""

from ..core.node import Node
from .notes import Note
from .released import RELEASED

SETTLED: Note[bool] = Note()  # Its gradient has been taken, or it depends on parameters only through such nodes.
CONVERTED: Note[bool] = Note()  # It became plain data, so it may not be part of a new loss.

running_inputs: set[Node] = set()  # The inputs of the calls of `grad` and its kin that have not returned yet.


class taking_gradients:
    """A context in which a function is run to be differentiated for these inputs."""

    def __init__(self, inputs: list[Node]) -> None:
        self.inputs = inputs

    def __enter__(self) -> None:
        running_inputs.update(self.inputs)

    def __exit__(self, *exception: object) -> None:
        running_inputs.difference_update(self.inputs)


def is_needed_by_a_transform(node: Node) -> bool:
    if not running_inputs or not node.requires_grad:
        return False
    inputs = running_inputs.copy()
    oldest = min((x.serial for x in inputs), default=node.serial)
    pending, seen = [node], {node}
    while pending:
        node = pending.pop()
        if node in inputs:
            return True
        for parent in node.parents:
            if parent and parent.requires_grad and parent.serial >= oldest and parent not in seen:
                seen.add(parent)
                pending.append(parent)
    return False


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
