"""pandas pairs entries by their labels, and tensors by position. Where the two would differ, this raises."""

import sys
from collections.abc import Sequence
from typing import Protocol

from ..core.node import Node, leaf
from ..core.op import Value
from ..ops.axes import REDUCED, flow_of
from ..ops.joining import joined, stacked
from .notes import Note
from .snapshots import own


class Index(Protocol):
    """A `pandas.Index`."""

    def equals(self, other: Index) -> bool: ...
    def __len__(self) -> int: ...
    def __getitem__(self, i: int) -> object: ...


LABELS: Note[dict[int, Index]] = Note()  # For each axis that has some.


def is_labelled(data: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, (pandas.Series, pandas.DataFrame))


def labelled_leaf(data: Value) -> Node:
    node = leaf(own(data))
    LABELS.put(node, dict(enumerate(data.axes)))
    return node


def pass_on_labels(node: Node, operands: Sequence[Value]) -> None:
    """Give a node the labels of its operands, once those that meet on an axis are known to agree."""
    if node.op in (joined, stacked):
        return  # As in NumPy, the parts of a join pair up by position.
    flow = flow_of(node.op, [x.value if isinstance(x, Node) else x for x in operands])
    met: dict[int, Index] = {}
    for operand, targets in zip(operands, flow.targets if flow else ()):
        labels = LABELS.of(operand) if isinstance(operand, Node) else None
        for axis, index in (labels or {}).items():
            target = axis if node.op.kind == "along" else targets[axis]
            if target is None or target == REDUCED and node.op.kind == "reduction":
                continue
            require_equal(met.setdefault(target, index), index)
    met.pop(REDUCED, None)
    if met:
        LABELS.put(node, met)


def require_same_rows(node: Node, data: Value) -> None:
    rows = (LABELS.of(node) or {}).get(0)
    if rows is not None and len(rows) == len(data):
        require_equal(rows, data.index)


def require_equal(first: Index, second: Index) -> None:
    if first is second or first.equals(second):
        return
    at = next((i for i in range(len(first)) if first[i] != second[i]), 0)
    raise ValueError(
        f"pandas objects with a different index, or different columns, meet here: position {at} has the label "
        f"{first[at]} in one and {second[at]} in the other. Before they go into a tensor, align them with "
        ".reindex(index=..., columns=...) to pair them by label, or take .to_numpy() to pair them by position"
    )
