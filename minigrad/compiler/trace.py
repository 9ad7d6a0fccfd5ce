"""Tracing a function: its tensors are stood in for, so that nothing real changes and no large array is computed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..diagnostics import is_inside_an_op
from ..graph import Tape
from ..node import Node, Note, Variable, ancestors, clock, leaf, record
from ..ops.arithmetic import astype, detach, identity
from ..ops.base import OPS, Function, Op, Value
from ..ops.indexing import gather
from ..ops.selection import gate
from ..tensor import Tensor, wrap
from .plan import Builder, Step, infer, stand_in

_COMPUTED = 20_000  # Entries up to which a traced value is really computed.
_PYTHON_OPERATORS = {
    OPS[name] for name in ("add", "subtract", "multiply", "divide", "power", "negative", "absolute", "detach")
}


class Untraceable(Exception):
    """The function can only run eagerly. The message says why."""


class TracedValueError(TypeError):
    """Python needed the value of something that changes from call to call."""


class TracedBranchError(TracedValueError):
    pass


@dataclass(eq=False)
class Input:
    """What a compiled function reads at each call: `expression` in its generated code, or else `produce()`."""

    node: Node
    expression: str = ""
    produce: Callable[[], Value] | None = None
    generator: np.random.Generator | None = None


def _is_discrete(node: Node) -> bool:
    if node.op is astype:
        return bool(node.value.dtype.kind != "f")
    return node.op is not None and not node.op.rules and node.op is not detach


class Trace(Tape):
    def __init__(self, computes_all: bool) -> None:
        self.start, self.computes_all = clock(), computes_all
        self.inputs: dict[Node, Input] = {}
        self.held: dict[Tensor, Node] = {}  # The tensors that existed before, and the input that each began as.
        self.now: dict[Tensor, Node] = {}
        self.gradients: dict[Tensor, Tensor | None] = {}  # The `.grad` that each parameter began with.
        self.conditions: list[Node] = []
        self.effects: list[Callable[[], object]] = []
        self._overwritten: set[Node] = set()
        self._varies: dict[Node, bool] = {}
        self._numbers: dict[Node, bool] = {}  # Python floats, which adapt to float32 as arrays do not.
        self.zero_dimensional: set[Node] = set()
        self.arrays: set[Node] = set()  # The values that would be plain arrays in an eager call.

    def input(self, value: Value, note: Note | None = None, **origin: Any) -> Node:
        node = leaf(
            np.float64(value) if type(value) is float else value[()] if not value.ndim else value, note or Note()
        )
        node.note.varies, self._numbers[node] = True, type(value) is float
        self.inputs[node] = Input(node, **origin)
        return node

    def plain(self, value: Value, **origin: Any) -> Tensor:
        """A tensor that stands for an array or a float."""
        return self.as_array(wrap(self.input(value, **origin)))

    def _inherited(self, known: dict[Node, bool], node: Node, rule: Callable[[Node], bool]) -> bool:
        if node not in known:
            for earlier in ancestors([node], lambda n: leaf(None) if n in known else n):
                known[earlier] = known[earlier] if earlier in known else rule(earlier)
        return known[node]

    def varies(self, node: Node) -> bool:
        return self._inherited(
            self._varies, node, lambda n: n in self.inputs or any(self._varies[p] for p in n.parents if p)
        )

    def _is_number(self, node: Node) -> bool:
        def rule(n: Node) -> bool:
            is_arithmetic = n.op in _PYTHON_OPERATORS
            return is_arithmetic and all(
                self._numbers[p] if p else type(a) in (int, float) for a, p in zip(n.args, n.parents)
            )

        return not node.value.ndim and self._inherited(self._numbers, node, rule)

    # The engine's hooks

    def node_of(self, handle: Tensor) -> Node:
        node = handle._node
        if node.serial > self.start:
            is_stale = hasattr(handle, "_source") and node.parents and node.parents[0] in self._overwritten
            if is_stale and node in self.plain_results([node]):
                raise Untraceable("it reads a view of a plain array after writing to that array")
            return node
        if handle not in self.now:
            if node.needs and not handle.is_parameter:
                raise Untraceable("it uses a tensor that was computed from parameters outside it")
            shadow = Variable(handle.name) if node.needs else None
            self.held[handle] = self.now[handle] = self.input(node.value, shadow)
            if shadow:
                shadow.changed, shadow.applied = node.note.changed, node.note.applied
                self.gradients[handle] = shadow.grad = None if node.note.grad is None else self.plain(node.note.grad)
        return self.now[handle]

    def write(self, handle: Tensor, node: Node) -> None:
        self._overwritten.add(handle._node)
        if handle._node.serial > self.start:
            handle._node = node
        elif node.needs != self.node_of(handle).needs:
            raise Untraceable("it changes whether a tensor requires a gradient")
        else:
            self.now[handle] = node

    def admit(self, op: Op, operands: tuple[Value, ...]) -> tuple[Value, ...]:
        nodes = [x for x in operands if type(x) is Node]
        if op is gather and any(x.value.dtype == np.bool_ and self.varies(x) for x in nodes if x is not operands[0]):
            raise Untraceable("the shape of x[mask] depends on the data (np.where keeps the shape)")
        if op.kind == "elementwise" and len(operands) > 1 and (numbers := [x for x in nodes if self._is_number(x)]):
            others = [x.value if type(x) is Node else x for x in operands if not any(x is number for number in numbers)]
            dtype = np.result_type(*[x for x in others if hasattr(x, "dtype")], 1.0)
            if dtype != np.float64:
                return tuple(
                    record(astype, x, dtype) if any(x is n and n.value.dtype.kind == "f" for n in numbers) else x
                    for x in operands
                )
        return operands

    def evaluate(self, op: Op, args: list[Value], parents: list[Node | None]) -> Value:
        if op.name in ("nonzero", "flatnonzero", "argwhere"):
            raise Untraceable(f"the shape of {op.name} depends on the data")
        if not self.computes_all and op not in (detach, identity) and any(self.varies(p) for p in parents if p):
            is_large = math.prod(sorted(getattr(arg, "size", 1) for arg in args)[-2:]) > _COMPUTED
            if (
                is_large
                and (found := infer(op, args))
                and max(math.prod(found[0]), *(getattr(a, "size", 1) for a in args)) > _COMPUTED
            ):
                return stand_in(*found)
        value = op.forward(*args)
        return value if hasattr(value, "shape") else np.asarray(value)[()]

    def read(self, node: Node, to_branch: bool = False) -> Value:
        if not self.varies(node):
            return node.value
        if node.value.size != 1:
            raise Untraceable("it turns a traced tensor into a plain array")
        if is_inside_an_op():
            raise Untraceable("the shape of a result depends on the data")
        raise (TracedBranchError if to_branch else TracedValueError)(
            "a compiled function cannot branch on, print or convert a value that changes from call to call; choose "
            "with np.where(condition, a, b), and return what you want to look at"
        )

    def for_backward(self, op: Op) -> Op:
        """An entry that was not selected stays at 0 through the elementwise rules, even where they give NaN."""

        def masked(rule: Function, g: Tensor, *args: Value) -> Value:
            part = rule(g, *args)
            if part is g or type(g) is not Tensor or g._node.op is not gate:
                return part
            return gate(part, g._node.args[1] if g._node.parents[1] is None else wrap(g._node.parents[1]))

        if op is None or op.kind != "elementwise":
            return op
        return Op(op.name, op.forward, *[rule and partial(masked, rule) for rule in op.rules])

    def require(self, condition: Tensor) -> None:
        self.conditions.append(self.node_of(condition))

    def afresh(self, produce: Callable[[], Value], generator: np.random.Generator | None) -> Tensor:
        if self.effects:
            raise Untraceable("it steps a schedule before the optimizer")
        state = generator and generator.bit_generator.state
        value = produce()
        if generator:
            generator.bit_generator.state = state  # type: ignore[assignment]
        return self.plain(value, produce=produce, generator=generator)

    def afterwards(self, effect: Callable[[], object]) -> None:
        self.effects.append(effect)

    def as_number(self, handle: Tensor) -> Tensor:
        self._numbers[handle._node] = True
        return handle

    def as_array(self, handle: Tensor, even_if_one_number: bool = False) -> Tensor:
        if even_if_one_number and not handle.ndim:
            self.zero_dimensional.add(handle._node)
        self.arrays.add(handle._node)
        return handle

    # Afterwards

    def plan(self, results: list[Node]) -> tuple[list[Step], dict[Node, Step]]:
        """Steps for the results and then for the alarm, and the step of each input."""
        build, steps = Builder(), {}
        graph = ancestors(results + self.conditions)
        # Rounding that is harmless elsewhere can tip a comparison or a floor, so what feeds one is left as typed.
        exact = set(ancestors(filter(_is_discrete, graph)))
        for node in graph:
            value = node.value
            if node in self.inputs:
                steps[node] = step = Step(None, (), value.shape, value.dtype)
                if value.flags.aligned and not any(s % value.itemsize for s in value.strides):
                    step.strides = tuple(s // value.itemsize for s in value.strides)
            elif not node.parents:
                steps[node] = build.constant(value)
            else:
                args = [
                    steps[p] if p else build.constant(a) if isinstance(a, np.ndarray | np.generic) else a
                    for a, p in zip(node.args, node.parents)
                ]
                steps[node] = build(node.op, *args, like=value, exact=node in exact)
        build.conditions += [steps[node] for node in self.conditions]
        found = build.fresh([steps[node] for node in results])
        return [*found, build.alarm(found)], {node: steps[node] for node in self.inputs if node in steps}

    def plain_results(self, results: list[Node]) -> set[Node]:
        plain = set(self.arrays)
        for node in ancestors(results):
            if (
                node.op is not astype
                and _is_discrete(node)
                or any(node.parents)
                and all(p in plain for p in node.parents if p)
                and not node.needs
            ):
                plain.add(node)
        return plain
