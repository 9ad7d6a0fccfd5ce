"""Tracing: recording every op, constant or not, so that a computation can be printed or compiled."""

from collections.abc import Callable

import numpy as np

from .node import Node, current_tape, leaf, recording
from .ops.base import Op, Value
from .ops.reductions import unbroadcast
from .tensor import Tensor, seed_and_view, wrap


class Tape:
    """The hooks that the engine calls while tracing. This one only watches; the compiler's stands in for values."""

    def admit(self, op: Op, operands: tuple[Value, ...]) -> tuple[Value, ...]:
        return operands

    def evaluate(self, op: Op, args: list[Value], parents: list[Node | None]) -> Value:
        return op.forward(*args)

    def for_backward(self, op: Op) -> Op:
        return op

    def node_of(self, handle: Tensor) -> Node:
        return handle._node

    def write(self, handle: Tensor, node: Node) -> None:
        handle._node = node

    def read(self, node: Node, to_branch: bool = False) -> Value:
        return node.value


def trace_rule(node: Node, step: Node, i: int, g: Node) -> Node:
    """The graph of one rule: what `step`, which is `node` or its typed form, sends to argument `i` given `g`."""
    with recording(True, Tape()):
        _, view = seed_and_view(None, lambda _: step)
        on_tensors = view(node)  # type: ignore[misc]
        part = step.op.rules[i](wrap(g), on_tensors.value, *on_tensors.args)
        shape = step.args[i].shape
        part = part if part.shape == shape else unbroadcast(part, shape)
    return part._node if type(part) is Tensor else leaf(part)


def holds(condition: Value) -> bool:
    """Whether a condition is true everywhere. A compiled function assumes so, and checks at each call."""
    if (tape := current_tape()) and type(condition) is Tensor:
        tape.require(condition)
        return True
    return bool(np.all(condition))


def afresh(produce: Callable[[], Value], generator: np.random.Generator | None = None) -> Value:
    """`produce()`, which a compiled function runs again at each call. Name the generator that it draws from."""
    tape = current_tape()
    return tape.afresh(produce, generator) if tape else produce()


def as_number(handle: Tensor) -> Value:
    """A one-entry tensor as a Python number, or while tracing as a tensor that likewise adapts to float32."""
    tape = current_tape()
    return tape.as_number(handle.detach()) if tape else handle._node.value.item()
