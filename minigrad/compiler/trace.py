"""Tracing a function: its tensors are stood in for, so that nothing real changes and no large array is computed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..core.node import LEAF, Node, clock
from ..core.op import Function, Op, Value
from ..eager.ancestry import ancestors
from ..eager.handle import Handle, View
from ..eager.interpreter import RECORDING
from ..eager.parameters import parameter_of
from ..eager.routes import computed, computed_parents
from ..eager.sites import is_inside_an_op
from ..eager.tensor import Tensor, wrap
from ..eager.views import is_view_of_parameter, steps_of
from ..graph.axes import infer
from ..graph.expression import Step, stand_in
from ..graph.rewriting import Builder
from ..graph.tracing import Tracer
from ..ops.arithmetic import add, divide, multiply, negative, power, subtract
from ..ops.copies import astype, detach, identity
from ..ops.indexing import gather
from ..ops.selection import absolute, gate
from .gradients import Entry, Shadow
from .plan import guard

_COMPUTED = 20_000  # Entries up to which a traced value is really computed.
_PYTHON_OPERATORS = {add, subtract, multiply, divide, power, negative, absolute, detach}
INPUT = Op("input", lambda: None)  # A leaf whose value will be another at the next call.


class NeedsValues(BaseException):
    """A write may or may not reach a reshaped tensor: that depends on a layout in memory, which a stand-in lacks."""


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
    return bool(node.parents) and not node.op.rules and node.op is not detach


def is_tied(handle: Handle) -> bool:
    """Whether a tensor is a view that passes gradients to a parameter. It is traced as what it is of that."""
    view = handle._view
    return view is not None and is_view_of_parameter(handle) and view.base._node.requires_grad and not view.is_detached


class Trace(Tracer):
    def __init__(self, records: bool, computes_all: bool) -> None:
        super().__init__(records)
        self.start, self.computes_all = clock(), computes_all
        self.inputs: dict[Node, Input] = {}
        self.held: dict[Handle, Node] = {}  # The tensors that existed before, and the input that each began as.
        self.now: dict[Handle, Node] = {}
        self.shadows: dict[Handle, Shadow] = {}
        self.conditions: list[Node] = []
        self.ranges: dict[Node, tuple[float, float, bool]] = {}  # The sizes between which a stable form is not needed.
        self.entries: list[Entry] = []  # In the ledgers of gradients.
        self.effects: list[Callable[[], object]] = []
        self.number_inputs: set[Node] = set()
        self.zero_dimensional: set[Node] = set()
        self.arrays: set[Node] = set()  # The values that would be plain arrays in an eager call.
        self._varies: dict[Node, bool] = {}
        self._numbers: dict[Node, bool] = {}  # Python floats, which adapt to float32 as arrays do not.
        self._views: dict[tuple[View, Node], Node] = {}
        self._uncomputed: list[Op] = []
        self._unknown_layouts: list[Handle] = []

    def input(self, value: Value, shadow: Shadow | None = None, **origin: Any) -> Node:
        is_float = type(value) is float
        if is_float or not value.ndim:
            value = np.asarray(value)[()]
        node = Node(INPUT, (), (), value, shadow is not None and not shadow.is_frozen)
        node.parameter = shadow
        self._numbers[node] = is_float
        self.inputs[node] = Input(node, **origin)
        return node

    def stand_in(self, value: Value, **origin: Any) -> Tensor:
        """A tensor that stands for an array or a float."""
        handle = wrap(self.input(value, **origin))
        handle._is_array = isinstance(value, np.ndarray)
        self.arrays.add(handle._node)
        return handle

    def _inherited(self, known: dict[Node, bool], node: Node, rule: Callable[[Node], bool]) -> bool:
        if node not in known:
            for earlier in ancestors([node], lambda n: () if n in known else computed_parents(n)):
                known[earlier] = known[earlier] if earlier in known else rule(earlier)
        return known[node]

    def varies(self, node: Node) -> bool:
        return self._inherited(
            self._varies, node, lambda n: n in self.inputs or any(self._varies[p] for p in computed_parents(n) if p)
        )

    def _is_number(self, node: Node) -> bool:
        def rule(n: Node) -> bool:
            n = computed(n)
            is_arithmetic = n.op in _PYTHON_OPERATORS
            return is_arithmetic and all(
                self._numbers[p] if p else type(a) in (int, float) for a, p in zip(n.args, n.parents)
            )

        return not node.value.ndim and self._inherited(self._numbers, node, rule)

    # The interpreter

    def view_of(self, handle: Handle) -> View | None:
        """A view that existed before is an input like any other tensor."""
        view = handle._view
        return view if view is not None and view.serial > self.start else None

    def _is_local(self, handle: Handle) -> bool:
        return (handle._view or handle._node).serial > self.start

    def node_of(self, handle: Handle) -> Node:
        if self._is_local(handle):
            return super().node_of(handle)
        if handle._view is not None and is_tied(handle):
            return self._view_of_parameter(handle._view)
        if handle not in self.now:
            node = RECORDING.node_of(handle)
            real = parameter_of(node)
            if real is not None:
                grad = None if real.grad is None else self.stand_in(real.grad)
                self.shadows[handle] = Shadow(real, grad, self.entries)
            elif node.requires_grad:
                raise Untraceable("it uses a tensor that was computed from parameters outside it")
            self.held[handle] = self.now[handle] = self.input(node.value, self.shadows.get(handle))
        return self.now[handle]

    def _view_of_parameter(self, view: View) -> Node:
        source = self.node_of(view.base)
        if (view, source) not in self._views:
            node = source
            for op, settings in steps_of(view):
                node = self.recording(True).node_for(op, (node, *settings))
            self._views[view, source] = node
        return self._views[view, source]

    def point(self, handle: Handle, node: Node) -> None:
        if self._is_local(handle):
            if self._unknown_layouts:
                raise NeedsValues
            handle._node = node
        elif node.requires_grad != self.node_of(handle).requires_grad:
            raise Untraceable("it changes whether a tensor requires a gradient")
        elif handle._view is not None:
            raise Untraceable(
                "it writes to a view that was taken outside it (pass the whole tensor, and index it inside)"
            )
        else:
            self.now[handle] = node

    def take_layout(self, handle: Handle) -> None:
        if self._uncomputed and handle.ndim > 1:
            self._unknown_layouts.append(handle)

    def node_for(self, op: Op, operands: Sequence[Value]) -> Node:
        nodes = [x for x in operands if isinstance(x, Node)]
        if op is gather and any(x.value.dtype == np.bool_ and self.varies(x) for x in nodes if x is not operands[0]):
            raise Untraceable("the shape of x[mask] depends on the data (np.where keeps the shape)")
        if op.name in ("nonzero", "flatnonzero", "argwhere"):
            raise Untraceable(f"the shape of {op.name} depends on the data")
        if op.kind == "elementwise" and len(operands) > 1:
            operands = self._with_numbers_adapted(operands, [x for x in nodes if self._is_number(x)])
        return super().node_for(op, operands)

    def _with_numbers_adapted(self, operands: Sequence[Value], numbers: list[Node]) -> Sequence[Value]:
        is_number = [any(x is number for number in numbers) for x in operands]
        others = [x.value if isinstance(x, Node) else x for x, skip in zip(operands, is_number) if not skip]
        dtype = np.result_type(*[x for x in others if hasattr(x, "dtype")], 1.0)
        if dtype == np.float64:
            return operands
        return [
            self.node_for(astype, (x, dtype)) if adapts and x.value.dtype.kind == "f" else x
            for x, adapts in zip(operands, is_number)
        ]

    def evaluator(self, op: Op, operands: Sequence[Value], largest: int) -> Function | None:
        if op in (detach, identity) and largest > _COMPUTED and not self.computes_all:
            return partial(self._uncomputed_copy, op)
        may_stand_in = not (self.computes_all or op.views) and any(
            self.varies(x) for x in operands if isinstance(x, Node)
        )
        return partial(self._evaluate, op, may_stand_in)

    def _uncomputed_copy(self, op: Op, x: Value) -> Value:
        if not x.flags.forc:
            self._uncomputed.append(op)
        return x

    def _evaluate(self, op: Op, may_stand_in: bool, *args: Value) -> Value:
        sizes = sorted(getattr(arg, "size", 1) for arg in args)
        if may_stand_in and math.prod(sizes[-2:]) > _COMPUTED:
            found = infer(op, args)
            if found and max(math.prod(found[0]), *sizes) > _COMPUTED:
                self._uncomputed.append(op)
                return stand_in(*found)
        value = op.forward(*args)
        return value if hasattr(value, "shape") else np.asarray(value)[()]

    def read(self, handle: Handle, to_branch: bool = False) -> Value:
        node = self.node_of(handle)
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

    def show(self, handle: Handle, prefix: str) -> str:
        return f"<traced, of shape {handle.shape}>"

    def number(self, handle: Handle) -> Value:
        result = self.detached(handle)
        self._numbers[result._node] = True
        return result

    def is_number(self, handle: Handle) -> bool:
        return handle._node in self.number_inputs

    def exported(self, handle: Handle, keeps_array: bool) -> Value:
        result = self.detached(handle)
        result._is_array = keeps_array
        if keeps_array and not result.ndim:
            self.zero_dimensional.add(result._node)
        self.arrays.add(result._node)
        return result

    def holds(self, condition: Value) -> bool:
        """A compiled function assumes so, and checks at each call."""
        if not isinstance(condition, Handle):
            return super().holds(condition)
        self.conditions.append(self.node_of(condition))
        return True

    def may_leave(self, node: Node, low: float, high: float) -> bool:
        return self.varies(node) or super().may_leave(node, low, high)

    def is_within(self, node: Node, low: float, high: float) -> bool:
        return bool(self._uncomputed) and self.varies(node) or super().is_within(node, low, high)

    def assume_within(self, node: Node, low: float, high: float, or_zero: bool) -> None:
        if self.varies(node):
            earlier_low, earlier_high, was_zero_allowed = self.ranges.get(node, (low, high, or_zero))
            self.ranges[node] = max(low, earlier_low), min(high, earlier_high), or_zero and was_zero_allowed

    def after_rule(self, op: Op, g: Value, part: Value) -> Value:
        """An entry that was not selected stays at 0 through the elementwise rules, even where they give NaN."""
        if op.kind != "elementwise" or part is g or not isinstance(g, Handle) or self.node_of(g).op is not gate:
            return part
        mask = self.node_of(g).operands[1]
        return gate(part, wrap(mask) if isinstance(mask, Node) else mask)

    def each_call(self, produce: Callable[[], Value], generator: np.random.Generator | None = None) -> Tensor:
        if self.effects:
            raise Untraceable("it steps a schedule before the optimizer")
        state = generator and generator.bit_generator.state
        value = produce()
        if generator:
            generator.bit_generator.state = state  # type: ignore[assignment]
        return self.stand_in(value, produce=produce, generator=generator)

    def afterwards(self, effect: Callable[[], object]) -> None:
        self.effects.append(effect)

    # Afterwards

    def plan(self, results: list[Node]) -> tuple[list[Step], dict[Node, Step]]:
        """Steps for the results and then for the guard, and the step of each input."""
        build, steps = Builder(), {}
        graph = ancestors(results + self.conditions, computed_parents)
        # Rounding that is harmless elsewhere can tip a comparison or a floor, so what feeds one is left as typed.
        exact = set(ancestors(filter(_is_discrete, graph), computed_parents))
        for node in graph:
            value, form = node.value, computed(node)
            if node in self.inputs:
                steps[node] = step = Step(LEAF, (), value.shape, value.dtype)
                if value.flags.aligned and not any(s % value.itemsize for s in value.strides):
                    step.strides = tuple(s // value.itemsize for s in value.strides)
            elif not form.parents:
                steps[node] = build.constant(value)
            else:
                args = [
                    steps[p] if p else build.constant(a) if isinstance(a, np.ndarray | np.generic) else a
                    for a, p in zip(form.args, form.parents)
                ]
                steps[node] = build(form.op, *args, like=value, exact=node in exact)
        build.conditions += [steps[node] for node in self.conditions]
        found = build.fresh([steps[node] for node in results])
        ranges = [(steps[node], *limits) for node, limits in self.ranges.items() if node in steps]
        return [*found, guard(build, found, ranges)], {node: steps[node] for node in self.inputs if node in steps}

    def plain_results(self, results: list[Node]) -> set[Node]:
        plain = set(self.arrays)
        for node in ancestors(results):
            sources = [parent for parent in node.parents if parent]
            is_from_plain = bool(sources) and plain.issuperset(sources) and not node.requires_grad
            if is_from_plain or node.op is not astype and _is_discrete(node):
                plain.add(node)
        return plain
