"""Tracing a function: its tensors are stood in for, so that nothing real changes and no large array is computed."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..core.node import Node, clock, leaf
from ..core.op import Array, Function, Op, Shape, Value
from ..eager.ancestry import ancestors
from ..eager.handle import Handle, View, is_array
from ..eager.interpreter import RECORDING
from ..eager.parameters import Parameter, parameter_of
from ..eager.routes import computed_parents
from ..eager.sites import callers_frame, is_inside_an_op, location
from ..eager.snapshots import protect
from ..eager.stable.logarithms import SIGNED_LOG, Found
from ..eager.stable.marks import MAY_BE_ONE
from ..eager.stable.ranges import is_within
from ..eager.tensor import Tensor, wrap
from ..eager.views import is_view_of_parameter, steps_of
from ..graph.axes import infer
from ..graph.expression import stand_in
from ..graph.tracing import Tracer
from ..ops.arithmetic import add, divide, power, remainder
from ..ops.copies import astype, detach, identity
from ..ops.discrete import equal, floor_divide, greater_equal, less, logical_and, not_equal
from ..ops.indexing import ARRAY, gather, overwrite, scatter
from ..ops.linalg import inv, lower_root, solved
from ..ops.reductions import summed
from ..ops.selection import absolute, choose
from ..ops.shapes import reshaped
from . import provenance
from .errors import NeedsRealValue, NeedsValues, Untraceable
from .gradients import Entry, Shadow, state_of
from .provenance import Inherited

_COMPUTED = 20_000  # Entries up to which a traced value is really computed.
_COMPUTED_PIECEWISE = 1024  # ...if a loop may make one of that size for each of its entries.
_SHAPED_BY_DATA = ("nonzero", "flatnonzero", "argwhere")
_MAY_RAISE = (inv, solved, lower_root)
_RAISE_IN_PYTHON = (divide, power, floor_divide, remainder)
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_NEEDS_THE_VALUE = "prints a value that changes from call to call, converts it, or puts it into a plain array"
_AS_AN_ARRAY: dict[object, Found] = {SIGNED_LOG: Found(None)}  # No stable form looks into a backward pass.
INPUT = Op("input", lambda: None)  # A leaf whose value will be another at the next call.


@dataclass(eq=False)
class Input:
    """What a compiled function reads at each call: `expression` in its generated code, or else `produce()`."""

    node: Node
    expression: str = ""
    produce: Callable[[], Value] | None = None
    generator: np.random.Generator | None = None


def _users_line() -> str:
    frame = callers_frame()
    return location((frame.f_code, frame.f_lasti))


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
        self.conditions: list[Node] = []  # If one is not true everywhere, eager mode raises.
        self.may_raise: list[Node] = []
        self.branches: list[tuple[Node, bool]] = []  # Each condition that Python looked at, and what it was.
        self.ranges: dict[Node, tuple[float, float, bool]] = {}  # The sizes between which a stable form is not needed.
        self.errors: list[Exception] = []  # Those that ops raised.
        self.entries: list[Entry] = []  # In the ledgers of gradients.
        self.effects: list[Callable[[], object]] = []
        self.number_inputs: set[Node] = set()
        self.zero_dimensional: set[Node] = set()
        self.varies = Inherited(provenance.varies)
        self.is_plain = Inherited(provenance.is_plain)
        self.is_python_float = Inherited(provenance.is_python_float, provenance.operands_in_python)
        self._serials: list[int] = []
        self._first_states: dict[Parameter, tuple[object, ...]] = {}
        self._views: dict[tuple[View, Node], Node] = {}
        self._uncomputed: list[Op] = []
        self._unknown_layouts: list[Handle] = []

    @property
    def has_skipped(self) -> bool:
        """Whether some values were not computed."""
        return bool(self._uncomputed)

    def expect(self, tensors: Collection[Handle]) -> None:
        """Tensors from outside get their inputs when they are first used, but must be as they were before the call."""
        for handle in tensors:
            self._serials += [clock(), clock()]  # One for the tensor that it may be a view of.
            parameter = parameter_of((handle._view.base if handle._view else handle)._node)
            if parameter is not None:
                self._first_states[parameter] = state_of(parameter)

    def input(self, value: Value, shadow: Shadow | None = None, **origin: Any) -> Node:
        is_float = type(value) is float
        if is_float or not value.ndim:
            value = np.asarray(value)[()]
        node = Node(INPUT, (), (), value, shadow is not None and not shadow.is_frozen)
        node.parameter = shadow
        self.is_python_float[node], self.varies[node] = is_float, True
        if not value.ndim and shadow is None:
            MAY_BE_ONE.put(node, True)
        self.inputs[node] = Input(node, **origin)
        return node

    def stand_in(self, value: Value, **origin: Any) -> Tensor:
        """A tensor that stands for an array or a float."""
        handle = wrap(self.input(value, **origin))
        handle._is_array = isinstance(value, np.ndarray)
        self.is_plain[handle._node] = True
        return handle

    def constant_array(self, value: Array) -> Tensor:
        handle = wrap(leaf(value))
        self.is_plain[handle._node] = True
        return handle

    def as_in_eager(self, x: Value) -> Value:
        """Something of the type that `x` would have in an eager call."""
        if type(x) is not Tensor or not self._is_local(x) or not self.is_plain[self.node_of(x)]:
            return x
        if self.is_python_float[self.node_of(x)]:
            return 0.0
        return np.zeros((0,) * x.ndim, x.dtype) if is_array(x) else x.dtype.type(0)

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
            if not self._serials or real is not None and real not in self._first_states:
                raise Untraceable("it uses a tensor that jit did not find among all that it can reach")
            if real is not None:
                grad = None if real.grad is None else self.stand_in(real.grad)
                self.shadows[handle] = Shadow(real, grad, self._first_states[real], self.entries)
            elif node.requires_grad:
                raise Untraceable("it uses a tensor that was computed from parameters outside it")
            self.held[handle] = self.now[handle] = self.input(node.value, self.shadows.get(handle))
            self.held[handle].serial = self._serials.pop()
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
        was_plain = self.is_plain[self.node_of(handle)]
        if self.is_plain[node] != was_plain and node.parameter is None:  # A write leaves an array or a tensor one.
            node = self.recording(True).literal(identity, (node,))
            self.is_plain[node] = was_plain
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

    def keep_constant(self, node: Node) -> None:
        if self.is_stable:
            super().keep_constant(node)
            return
        if None in node.parents:
            protect(node)
        node.notes = _AS_AN_ARRAY

    def note_tensor(self, node: Node) -> None:
        self.is_plain[node] = self.is_python_float[node] = False

    def take_layout(self, handle: Handle) -> None:
        if self._uncomputed and handle.ndim > 1:
            self._unknown_layouts.append(handle)

    def node_for(self, op: Op, operands: Sequence[Value]) -> Node:
        if op.kind == "elementwise":
            if len(operands) > 1:
                operands = self._with_numbers_adapted(operands)
        elif op is gather or op is overwrite or op is scatter:
            if len(operands) > 2:
                first = 2 if op is gather else 3
                operands = [*operands[:first], *map(self._with_mask_pinned, operands[first:])]
            self._check_index(op, operands)
        elif op.name in _SHAPED_BY_DATA:
            raise Untraceable(f"the shape of {op.name} depends on the data")
        node = super().node_for(op, operands)
        if not self.is_stable:
            self.is_plain[node] = True
            if self._is_row_of_a_gradient(op):
                self.varies[node] = True
        elif self._may_raise(op, node) and self.varies[node]:
            self.may_raise.append(node)
        return node

    def _with_mask_pinned(self, index: Value) -> Value:
        """A mask that is made from constant tensors alone counts as a branch: each call checks that it is the same."""
        if not isinstance(index, Node) or index.value.dtype != np.bool_ or not self.varies[index]:
            return index
        constants = {node for handle, node in self.held.items() if handle not in self.shadows}
        if not constants.issuperset(node for node in ancestors([index], computed_parents) if node in self.inputs):
            return index
        mask, host = np.array(self._value(index)), self.on_arrays()
        changes = host.node_for(astype, (host.node_for(not_equal, (index, mask)), np.dtype(float)))
        self.decide(wrap(host.node_for(summed, (changes, tuple(range(mask.ndim)), False))), bool)
        return mask

    def _may_raise(self, op: Op, node: Node) -> bool:
        """Whether eager mode may raise where compiled code gives an infinity or a NaN."""
        if op in _RAISE_IN_PYTHON:
            return not node.value.ndim and self.is_python_float[node]
        return op in _MAY_RAISE or not op.is_builtin and bool(op.rules)

    def _check_index(self, op: Op, operands: Sequence[Value]) -> None:
        """Native code does not raise for an index that is out of bounds, so that becomes a condition."""
        key, *arrays = operands[1 if op is gather else 2 :]
        shape = operands[1] if op is scatter else operands[0].shape
        for axis, array in enumerate(arrays):
            if not isinstance(array, Node) or not self.varies[array]:
                continue
            if array.value.dtype == np.bool_:
                if op is not overwrite:
                    raise NeedsRealValue("the shape of x[mask] depends on the data (np.where keeps the shape)", array)
            elif key[: axis + 1] == (ARRAY,) * (axis + 1) and axis < len(shape) and self.is_stable:
                index = wrap(self.literal(astype, (array, np.dtype(np.int64))))
                self.holds(logical_and(greater_equal(index, -shape[axis]), less(index, shape[axis])))

    def _with_numbers_adapted(self, operands: Sequence[Value]) -> Sequence[Value]:
        """A stand-in for a Python float takes the type of a float32 that it meets."""
        narrow = None
        for x in operands:
            dtype = x.value.dtype if isinstance(x, Node) else getattr(x, "dtype", None)
            if isinstance(dtype, np.dtype) and dtype.char in "ef":
                narrow = dtype
        if narrow is None:
            return operands
        adapts = [isinstance(x, Node) and x.value.dtype.kind == "f" and self.is_python_float[x] for x in operands]
        others = [x.value if isinstance(x, Node) else x for x, is_number in zip(operands, adapts) if not is_number]
        dtype = np.result_type(*[x for x in others if hasattr(x, "dtype")], 1.0)
        return [self.node_for(astype, (x, dtype)) if is_number else x for x, is_number in zip(operands, adapts)]

    def computed(self, op: Op, operands: Sequence[Value]) -> Node:
        try:
            return super().computed(op, operands)
        except Exception as error:
            if any(self.varies[x] for x in operands if isinstance(x, Node)):
                self.errors.append(error)
            raise

    def evaluator(self, op: Op, operands: Sequence[Value], largest: int) -> Function | None:
        if largest <= 64 and op.is_builtin and op is not scatter:
            return None
        limit = _COMPUTED_PIECEWISE if self.has_skipped else _COMPUTED
        if op in (detach, identity) and largest > limit and not self.computes_all:
            return partial(self._uncomputed_copy, op)
        varies = self._is_row_of_a_gradient(op) or any(self.varies[x] for x in operands if isinstance(x, Node))
        return partial(self._evaluate, op, varies and not (self.computes_all or op.views))

    def _is_row_of_a_gradient(self, op: Op) -> bool:
        """A loop makes one whole array for each. So they count as varying, and go uncomputed, even if constant."""
        return not self.is_stable and (op is scatter or op is overwrite)

    def _uncomputed_copy(self, op: Op, x: Value) -> Value:
        if not x.flags.forc:
            self._uncomputed.append(op)
        return x

    def _evaluate(self, op: Op, may_stand_in: bool, *args: Value) -> Value:
        if may_stand_in:
            found = self._too_large(op, args)
            if found is not None:
                self._uncomputed.append(op)
                return stand_in(*found)
        value = op.forward(*args)
        return value if hasattr(value, "shape") else np.asarray(value)[()]

    def _too_large(self, op: Op, args: Sequence[Value]) -> tuple[Shape, np.dtype[np.generic]] | None:
        """The shape and dtype of a result that is not worth computing."""
        if op is scatter or op is overwrite:
            shape = args[1] if op is scatter else args[0].shape
            if math.prod(shape) <= _COMPUTED_PIECEWISE:
                return None
            if op is overwrite and len(args) == 3:
                # The write is not carried out, so this raises for a key or a shape that does not fit.
                np.broadcast_to(args[1], np.broadcast_shapes(np.shape(args[1]), args[0][args[2]].shape))
            return (shape, args[0].dtype) if len(args) == 3 or op is scatter else None
        sizes = sorted(getattr(arg, "size", 1) for arg in args)
        is_piecewise = op is add and not self.is_stable and self.has_skipped
        limit = _COMPUTED_PIECEWISE if is_piecewise else _COMPUTED
        found = infer(op, args) if math.prod(sizes[-2:]) > limit else None
        return found if found and max(math.prod(found[0]), *sizes) > limit else None

    # Values that Python looks at

    def _value(self, node: Node) -> Value:
        if self.has_skipped:
            raise NeedsValues
        return node.value

    def read(self, handle: Handle) -> Value:
        node = self.node_of(handle)
        if not self.varies[node]:
            return node.value
        if is_inside_an_op():
            raise NeedsRealValue("the shape of a result depends on the data", node)
        if node.value.size != 1 or node.value.dtype.kind == "f":
            raise NeedsRealValue(f"{_users_line()} {_NEEDS_THE_VALUE}", node)
        self.decide(handle, bool if node.value.dtype == np.bool_ else int)
        return node.value

    def decide[Whole: (bool, int)](self, handle: Handle, kind: type[Whole]) -> Whole:
        """What follows is right only for calls in which the answer is the same."""
        node = self.node_of(handle)
        if not self.varies[node]:
            return super().decide(handle, kind)
        answer = kind(self._value(node) if kind is bool else self._value(node).item())
        host = self.on_arrays()
        if node.value.ndim:
            node = host.node_for(reshaped, (node, ()))
        if node.value.dtype != np.dtype(kind):
            node = host.node_for(astype, (node, np.dtype(kind)))
        self.branches.append((node, bool(answer)) if kind is bool else (host.node_for(equal, (node, answer)), True))
        return answer

    def item(self, handle: Handle) -> Value:
        """A float stays traced, so that it may be compared or returned."""
        if handle.size != 1 or handle.dtype != np.float64 or not self.varies[self.node_of(handle)]:
            return super().item(handle)
        result = self.number(reshaped(handle, ()))
        result._is_array = False
        self.is_plain[result._node] = True
        return result

    def hash_of(self, handle: Handle) -> int:
        """A stand-in for a number is looked up by its value."""
        if type(self.as_in_eager(handle)) in (Tensor, np.ndarray):
            return super().hash_of(handle)
        return hash(self.read(handle).item())

    def plain(self, handle: Handle) -> Value:
        """Two of Python's numbers compare to one of its own truth values, which add up as NumPy's do not."""
        node = self.node_of(handle)
        if (
            self.is_stable
            and node.value.dtype == np.bool_
            and node.op.ufunc in _COMPARISONS
            and self._are_python_numbers(node)
        ):
            return self.decide(handle, bool)
        return handle

    def _are_python_numbers(self, node: Node) -> bool:
        return all(self.is_python_float[x] if isinstance(x, Node) else type(x) in (int, float) for x in node.operands)

    def constant(self, handle: Handle) -> Value:
        result = self.detached(handle)
        self.is_plain[result._node] = True
        return result

    def number(self, handle: Handle) -> Value:
        result = self.detached(handle)
        self.is_python_float[result._node] = True
        return result

    def is_number(self, handle: Handle) -> bool:
        return handle._node in self.number_inputs

    def exported(self, handle: Handle, keeps_array: bool) -> Value:
        result = self.detached(handle)
        result._is_array = keeps_array
        if keeps_array and not result.ndim:
            self.zero_dimensional.add(result._node)
        self.is_plain[result._node] = True
        return result

    def holds(self, condition: Value) -> bool:
        """A compiled function assumes so, and checks at each call."""
        if not isinstance(condition, Handle):
            return super().holds(condition)
        self.conditions.append(self.node_of(condition))
        return True

    def may_leave(self, node: Node, low: float, high: float) -> bool:
        return self.varies[node] or super().may_leave(node, low, high)

    def is_within(self, node: Node, low: float, high: float) -> bool:
        return self.has_skipped and self.varies[node] or super().is_within(node, low, high)

    def assume_within(self, node: Node, low: float, high: float, or_zero: bool) -> None:
        """A 0 or an infinity may be a true one or not. It is allowed only if the traced call has true ones."""
        if not self.varies[node]:
            return
        or_zero = or_zero and not self.has_skipped and not node.value.all()
        if not self.has_skipped and not is_within(node.value, 0, high) and np.isinf(node.value).any():
            host = self.on_arrays()
            is_infinite = host.node_for(equal, (host.node_for(absolute, (node,)), math.inf))
            is_as_traced = host.node_for(logical_and, (is_infinite, np.isinf(node.value)))
            node = host.node_for(choose, (is_as_traced, 1.0, node))
        earlier_low, earlier_high, was_zero_allowed = self.ranges.get(node, (low, high, True))
        self.ranges[node] = (
            max(low, earlier_low),
            min(high, earlier_high),
            (or_zero or not low) and (was_zero_allowed or not earlier_low),
        )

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
