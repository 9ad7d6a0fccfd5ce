"""The values that a picture may give a box, and which of them each is computed from."""

from collections import defaultdict
from collections.abc import Iterator

from ...core.node import Node
from ...eager.finite import is_finite
from ...ops.copies import detach
from ..names.operands import operands_of
from .labels import Labels


class Outline:
    """Those are all that have a gradient or a name. An unnamed constant is only written into its user's label."""

    def __init__(self, graph: list[Node], results: list[Node], labels: Labels) -> None:
        self.results, self.labels = results, labels
        self.are_all_numbers = not any(node.shape for node in graph if node.requires_grad or node in results)
        self.fault = None  # The oldest value that is not finite, if a result is not.
        if not all(is_finite(node.value) for node in results):
            self.fault = next(node for node in graph if not is_finite(node.value))
        self.sources: dict[Node, list[Node]] = {}
        self._behind: dict[Node, list[Node]] = {}  # The sources of the unnamed constants.
        for node in graph:
            may_have_a_box = node.requires_grad or node in labels.given or node in results or node is self.fault
            (self.sources if may_have_a_box else self._behind)[node] = list(dict.fromkeys(self._sources_of(node)))
        self.ops = [node for node in self.sources if node.args]
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in self.ops:
            for source in self.sources[node]:
                self.users[source].append(node)

    def _sources_of(self, node: Node) -> Iterator[Node]:
        for operand in operands_of(node) if node.args else ():
            if constant := self.labels.naming.data.graphs.get(operand):
                yield from self._in_data(constant, node)
            elif operand.parent is not None:
                yield from self._behind.get(operand.parent, [operand.parent])

    def _in_data(self, node: Node, user: Node) -> Iterator[Node]:
        if node.op is detach and (source := node.parents[0]):
            yield from self._behind.get(source, [source])
        elif node.parents:
            for parent in filter(None, node.parents):
                yield from self._in_data(parent, user)
        # A plain number that goes into an array is a setting, and gets a note in place of a box.
        elif (data := self.labels.node_of_data(node)) and (data.shape or not user.shape):
            yield data
