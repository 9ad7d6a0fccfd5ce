"""A drawing makes its page only when asked. By then the parameters may have changed, and the graph been released."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...core.node import Node
from ...core.op import Op, Value
from ...eager.ancestry import ancestors
from ...eager.released import RELEASED
from ...eager.routes import all_parents


class _Record(NamedTuple):
    """What a node loses when it is released."""

    node: Node
    op: Op
    args: Sequence[Value]
    parents: Sequence[Node | None]
    notes: dict[object, Value] | None

    def put_back(self) -> None:
        self.node.op, self.node.args, self.node.parents, self.node.notes = self[1:]


def _record_of(node: Node) -> _Record:
    return _Record(node, node.op, node.args, node.parents, node.notes and dict(node.notes))


class KeptGraph:
    def __init__(self, results: list[Node]) -> None:
        self._records = [_record_of(node) for node in ancestors(results, all_parents)]

    @contextmanager
    def restored(self) -> Iterator[None]:
        """For a while, the nodes that have been released are as they were."""
        before = [record for record in self._records if record.node.op is RELEASED]
        now = [_record_of(record.node) for record in before]
        for record in before:
            record.put_back()
        try:
            yield
        finally:
            for record in now:
                record.put_back()
