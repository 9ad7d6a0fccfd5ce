"""The calls of `grad` and its kin that have not returned yet."""

from ..core.node import Node, leaf
from .ancestry import ancestors
from .handle import Handle

# Their inputs, each with the tensors from outside that have been written to since.
running_inputs: dict[Node, list[Handle]] = {}


class taking_gradients:
    """A context in which a function is run to be differentiated for these inputs."""

    def __init__(self, inputs: list[Node]) -> None:
        self.inputs = inputs
        self.written: list[Handle] = []

    def __enter__(self) -> taking_gradients:
        for node in self.inputs:
            running_inputs[node] = self.written
        return self

    def __exit__(self, *exception: object) -> None:
        for node in self.inputs:
            del running_inputs[node]

    def let_go(self) -> None:
        """A buffer from outside keeps the values that were written to it, but no tie to inputs that are gone."""
        for handle in set(self.written):
            graph = ancestors([handle._node], lambda node: node.parents if node.requires_grad else ())
            sources = {node for node in graph if node.requires_grad and not node.parents}
            if sources and sources.issubset(self.inputs):
                handle._node = leaf(handle._node.value)


def note_write(handle: Handle) -> None:
    for node, written in running_inputs.copy().items():
        if handle._node.serial < node.serial:
            written.append(handle)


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
