"""The interpreter that runs each op at once, with the layers around it. `no_grad` is one too, and tracing another.

All that differs while tracing is a method here, so that no other file has to ask which is running.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import numpy as np

from ..core.interpreter import Current, Interpreter
from ..core.node import Node, Parameter, leaf, record
from ..core.op import Function, Op, Value
from ..ops.arithmetic import add, divide, multiply, power, subtract
from ..ops.copies import compact
from ..ops.indexing import filled, gather, overwrite, split_key
from ..ops.parallel import LARGE, MEDIUM, by_rows, entrywise, in_blocks
from ..ops.products import Sparse
from ..ops.short_axes import all_pairs, are_all_pairs
from . import constants, versions
from .finite import all_finite, is_finite
from .handle import TAKEN_AGAIN, Handle, View, is_array
from .labels import LABELS, pass_on_labels
from .positions import key_of_view
from .running import note_write, running_inputs
from .sites import callers_site
from .snapshots import protect
from .stable.forms import value_of
from .stable.nodes import ALWAYS_LOOKED_AT, NOTES, stable_node
from .stable.ranges import is_within
from .versions import Layout, Version, VersionedNode, dtype_of

_BORROWED = {np.ndarray, Sparse}  # Data that its owner may change.
_PAIRED = (add, subtract, multiply, divide)
_AS_IT_IS = nullcontext()


def _square_in_blocks(x: Value, two: int) -> Value:
    return in_blocks(np.square, x)


class Eager(Interpreter):
    has_values = True  # The values of its nodes are the ones that count, and not stand-ins for those of later calls.
    is_stable = True  # It uses stable forms.
    evaluates_from = 64  # The size of operand from which `evaluator` is asked.

    def __init__(self, records: bool) -> None:
        self.records = records

    def recording(self, records: bool) -> Eager:
        """This interpreter, with gradients switched on or off."""
        return RECORDING if records else NO_GRAD

    def on_arrays(self) -> Eager:
        """The interpreter for what eager mode does to plain arrays: a backward pass, or an optimizer's step."""
        return self.recording(False)

    # Running an op

    def run(self, op: Op, operands: Sequence[Value]) -> Node:
        node = self.node_for(op, operands)
        node.site = callers_site(sys._getframe(3))  # The two frames between are never the user's.
        return node

    def node_for(self, op: Op, operands: Sequence[Value]) -> Node:
        """The core's `record`, with the layers before and after it."""
        notes: dict[object, object] = {}
        for operand in operands:
            if isinstance(operand, Node) and operand.notes:
                notes |= operand.notes
        if self.is_stable and (op in ALWAYS_LOOKED_AT or notes and not NOTES.isdisjoint(notes)):
            node = stable_node(self, op, operands, notes)
        else:
            node = self.computed(op, operands)
        if LABELS in notes:
            pass_on_labels(node, operands)
        return self._finish(node)

    def literal(self, op: Op, operands: Sequence[Value], value: Value = None) -> Node:
        """`node_for`, with no stable form. Its value may be known already."""
        return self._finish(self.computed(op, operands) if value is None else record(op, operands, lambda *args: value))

    def computed(self, op: Op, operands: Sequence[Value]) -> Node:
        largest = 0
        for operand in operands:
            if isinstance(operand, Node) and operand.value.size > largest:
                largest = operand.value.size
        return record(op, operands, self.evaluator(op, operands, largest) if largest >= self.evaluates_from else None)

    def _finish(self, node: Node) -> Node:
        if not node.requires_grad or not self.records:
            node.requires_grad = False
            self.keep_constant(node)
        elif None in node.parents and not _BORROWED.isdisjoint(map(type, node.operands)):
            protect(node)
        return node

    def evaluator(self, op: Op, operands: Sequence[Value], largest: int) -> Function | None:
        """What computes the op's value, if not its own forward function."""
        if largest >= MEDIUM and op.ufunc is not None and op.rules and len(operands) == 1:
            return partial(entrywise, op.ufunc)
        if largest >= LARGE and by_rows(op, operands):
            is_square = op is power and type(operands[1]) is int and operands[1] == 2
            is_square = is_square and dtype_of(operands[0]).kind == "f"
            return _square_in_blocks if is_square else partial(in_blocks, op.ufunc or op.forward)
        if op in _PAIRED:
            x, y = map(value_of, operands)
            if type(x) is type(y) is np.ndarray and are_all_pairs(x, y):
                return partial(all_pairs, op.ufunc)
        return None

    def keep_constant(self, node: Node) -> None:
        """Decide how much of its history a node with no gradient keeps."""
        constants.shorten_history(self, node, keeps_all_ops=self.records)

    # What a stable form asks of a value

    def may_leave(self, node: Node, low: float, high: float) -> bool:
        """Whether some entry may be outside these sizes, in this call or in one that it stands for."""
        return not is_within(node.value, low, high)

    def is_within(self, node: Node, low: float, high: float) -> bool:
        return is_within(node.value, low, high)

    def is_finite(self, node: Node) -> bool:
        return is_finite(node.value)

    def before_reading_values(self) -> None:
        """What follows goes by the values that the nodes hold."""

    def assume_within(self, node: Node, low: float, high: float, or_zero: bool) -> None:
        """What follows is right only while each entry is between these sizes."""

    # Tensors and their nodes

    def view_of(self, handle: Handle) -> View | None:
        return handle._view

    def node_of(self, handle: Handle) -> Node:
        view = handle._view
        if view is None:
            return handle._node
        source = self.node_of(view.base)
        if view.source is not source:
            self._take_again(view, source)
        assert view.node is not None
        return view.node

    def _take_again(self, view: View, source: Node) -> None:
        if isinstance(source, VersionedNode):
            view.node = self.recording(not view.is_detached).read_entries(source, key_of_view(source, view))
            view.source = source
            TAKEN_AGAIN.put(view.node, view.serial)
            return
        outdated = [view]
        while outdated[-1].parent is not None and outdated[-1].parent.source is not source:
            outdated.append(outdated[-1].parent)
        for step in reversed(outdated):
            origin = source if step.parent is None else step.parent.node
            step.node = self.recording(not step.is_detached).run(step.op, (origin, *step.settings))
            step.source = source
            TAKEN_AGAIN.put(step.node, step.serial)

    def point(self, handle: Handle, node: Node) -> None:
        """Give a tensor that is not a view a new node. Graphs that were recorded earlier keep the old one."""
        if running_inputs:
            note_write(handle)
        handle._node = node

    def parameter_node(self, source: Node, parameter: Parameter, requires_grad: bool = True) -> Node:
        """A node that gives a parameter the value of `source`."""
        return leaf(source.value, requires_grad, parameter)

    def note_tensor(self, node: Node) -> None:
        """The user has asked for this value as a tensor."""

    def take_layout(self, handle: Handle) -> None:
        """Something is about to depend on how this tensor lies in memory."""

    def read_entries(self, source: VersionedNode, key: Value) -> Node:
        where = self._where(key)
        value = source.version.read(filled(where[0], where[1:]))
        node = Node(gather, (source.layout.blank, *where), (source, *[None] * len(where)), value, False)
        return self._finish_entries(node)

    def write_entries(self, source: Node, key: Value, value: Value) -> Node:
        """The node of `source` after `source[key] = value`."""
        if not isinstance(source, VersionedNode) and source.value.size <= versions.LARGEST_COPIED:
            return self.run(overwrite, (source, value, *self._where(key)))
        if isinstance(source, VersionedNode):
            version, layout = source.version, source.layout
        else:
            version, layout = Version(source.value, is_lent=True), Layout(source.value)
        where = self._where(key)
        parent = value if isinstance(value, Node) else None
        entries = value.value if isinstance(value, Node) else value
        version = version.written(filled(where[0], where[1:]), entries)
        parents = (source, parent, *[None] * len(where))
        return self._finish_entries(VersionedNode(overwrite, (layout.blank, entries, *where), parents, version, layout))

    def _where(self, key: Value) -> tuple[Value, ...]:
        """A key and its index arrays, as they are now."""
        parts, *arrays = split_key(key)
        return parts, *[self.constant(array) if isinstance(array, Handle) else np.array(array) for array in arrays]

    def _finish_entries(self, node: Node) -> Node:
        node.site = callers_site(sys._getframe(1))
        node.requires_grad = self.records and any(parent and parent.requires_grad for parent in node.parents)
        if node.requires_grad:
            protect(node)
        else:
            constants.forget_history(node)
        return node

    # Values. While tracing, tensors stand in for them.

    def detached[AnyHandle: Handle](self, handle: AnyHandle) -> AnyHandle:
        result = handle._of(leaf(compact(self.node_of(handle).value)))
        result._is_array = is_array(handle)
        return result

    def constant(self, handle: Handle) -> Value:
        """A tensor's value, for a computation that takes no gradient."""
        return self.node_of(handle).value

    def plain(self, handle: Handle) -> Value:
        """The value of a tensor that has no gradient."""
        return self.node_of(handle).value

    def number(self, handle: Handle) -> Value:
        """A one-entry tensor as a Python number, which adapts to float32 as an array does not."""
        return self.node_of(handle).value.item()

    def is_number(self, handle: Handle) -> bool:
        """Whether a tensor stands for a plain number."""
        return False

    def exported(self, handle: Handle, keeps_array: bool) -> Value:
        """A copy of the value for the caller to keep. With no axes it is a scalar, unless `keeps_array`."""
        array = np.array(self.node_of(handle).value)
        return array if keeps_array else array[()]

    def read(self, handle: Handle) -> Value:
        """A tensor's value, for Python to look at."""
        return self.node_of(handle).value

    def decide[Whole: (bool, int)](self, handle: Handle, kind: type[Whole]) -> Whole:
        """`bool(handle)` or `int(handle)`."""
        value = self.node_of(handle).value
        return kind(value if kind is bool else value.item())

    def item(self, handle: Handle) -> Value:
        return self.read(handle).item()

    def hash_of(self, handle: Handle) -> int:
        return object.__hash__(handle)

    def holds(self, condition: Value) -> bool:
        """Whether a condition is true everywhere."""
        return bool(np.all(condition))

    def all_finite(self, values: Iterable[Value]) -> bool:
        return all_finite(self.read(x) if isinstance(x, Handle) else x for x in values)

    # The backward pass

    def seed(self, g: Value) -> Value:
        """The gradient that a walk starts from. If it is a tensor, the rules run on tensors."""
        return g

    def is_pass_finite(self, loss: Handle, gradients: Iterable[Value]) -> bool:
        return self.all_finite([loss, *gradients])

    def after_rule(self, op: Op, g: Value, part: Value) -> Value:
        """A last look at what a rule made of `g`, when it ran on tensors."""
        return part

    def before_keeping_gradients(self) -> None:
        """A gradient is about to be stored in a parameter."""

    # What a compiled function must do again at each call

    def each_call(self, produce: Callable[[], Value], generator: np.random.Generator | None = None) -> Value:
        """`produce()`. Name the generator that it draws from."""
        return produce()

    def afterwards(self, effect: Callable[[], object]) -> None:
        """`effect()`, which the rest of the function does not depend on."""
        effect()


RECORDING, NO_GRAD = Eager(records=True), Eager(records=False)
current = Current(RECORDING)


def node_of(handle: Handle) -> Node:
    return current.get().node_of(handle)


def base_of(handle: Handle) -> Handle:
    """The tensor that owns this one's entries."""
    view = current.get().view_of(handle)
    return handle if view is None else view.base


def recording(records: bool) -> AbstractContextManager[None]:
    interpreter = current.get()
    wanted = interpreter.recording(records)
    return _AS_IT_IS if wanted is interpreter else current.using(wanted)


@contextmanager
def no_grad() -> Iterator[None]:
    """A context manager or decorator inside which this thread records nothing."""
    with recording(False):
        yield
