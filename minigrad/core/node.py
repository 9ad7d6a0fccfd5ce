"""The computation graph. A node records one op as it was typed: its arguments, their nodes, and its result."""

import itertools
from collections.abc import Sequence
from types import CodeType
from typing import Any

from .op import Array, Function, Op, Shape, Value

clock = itertools.count(1).__next__

LEAF = Op("leaf", lambda: None)  # The op of a node that was given, not computed.


class Parameter:
    """What all the values of one parameter share. Each value has a node of its own, so earlier graphs stay right."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.grad: Value = None


class Node:
    """`value = op(*args)`. `parents[i]` is the node that `args[i]` came from, or None for plain data.

    `serial` counts up, so a node is always newer than its parents.
    """

    __slots__ = (
        "op",
        "args",
        "parents",
        "value",
        "requires_grad",
        "serial",
        "parameter",
        "site",
        "notes",
        "__weakref__",
    )

    def __init__(
        self, op: Op, args: Sequence[Value], parents: Sequence[Node | None], value: Array, requires_grad: bool
    ) -> None:
        self.op = op
        self.args = args
        self.parents = parents
        self.value = value
        self.requires_grad = requires_grad
        self.serial = clock()
        self.parameter: Parameter | None = None  # For a leaf that is one value of a parameter.
        # The layers around the core fill these in: the instruction that made the node, and what else they know of it.
        self.site: tuple[CodeType, int] | None = None
        self.notes: dict[object, Any] | None = None

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def operands(self) -> list[Value]:
        """What the op was called on: nodes and plain data."""
        return [parent or arg for arg, parent in zip(self.args, self.parents)]


class Result(Node):
    """One result of a `Joint`. It keeps them all, for its rules."""

    __slots__ = ("results",)
    results: tuple[Array, ...]

    def siblings(self) -> list[Result]:
        """A node for each of the results, with nothing computed again."""
        assert self.op.joint is not None
        nodes = []
        for op, value in zip(self.op.joint.results, self.results):
            node = Result(op, self.args, self.parents, value, self.requires_grad and bool(op.rules))
            node.results, node.site = self.results, self.site
            nodes.append(node)
        return nodes


def leaf(value: Value, requires_grad: bool = False, parameter: Parameter | None = None) -> Node:
    node = Node(LEAF, (), (), value, requires_grad)
    node.parameter = parameter
    return node


def record(op: Op, operands: Sequence[Value], forward: Function | None = None) -> Node:
    """Run an op on nodes and plain data, and return the node of its result. `forward` may replace the op's own."""
    args: list[Value] = []
    parents: list[Node | None] = []
    requires_grad = False
    for operand in operands:
        if isinstance(operand, Node):
            args.append(operand.value)
            parents.append(operand)
            if operand.requires_grad and op.rules:
                requires_grad = True
        else:
            args.append(operand)
            parents.append(None)
    if op.joint is None:
        return Node(op, args, parents, (forward or op.forward)(*args), requires_grad)
    results = op.joint.forward(*args)
    node = Result(op, args, parents, results[op.joint.results.index(op)], requires_grad)
    node.results = results
    return node
