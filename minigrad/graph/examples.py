"""The interpreter of `vmap`. It records a function on the first example, and then runs that graph on all of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

import numpy as np

from ..core.node import Node, clock, leaf
from ..core.op import Op, Shape, Value
from ..core.tensor import Operators
from ..eager.finite import is_finite
from ..eager.handle import Handle, View
from ..eager.interpreter import Eager, current
from ..eager.notes import Note
from ..eager.routes import computed
from ..eager.snapshots import protect
from ..eager.stable.logarithms import SIGNED_LOG, Found
from ..eager.tensor import Tensor, wrap
from ..eager.versions import VersionedNode
from ..ops.arithmetic import multiply
from ..ops.copies import identity
from ..ops.indexing import gather
from .stacks import Ragged, on_stacks
from .tracing import Tracer

_EXAMPLE = Op("example", lambda: None)  # A leaf whose value is that of the first example only.
_OF_A_BACKWARD_PASS: Note[bool] = Note()
_ON_ARRAYS: dict[object, object] = {_OF_A_BACKWARD_PASS: True, SIGNED_LOG: Found(None)}  # No stable form looks in.


class NeedsEachExample(BaseException):
    """The function does what one graph cannot do for all. It is no `Exception`, so the function does not catch it."""

    def __init__(self, start: int) -> None:
        self.start = start  # Which `vmap` it is for.


class Outer(Operators):
    """A node of the interpreter that called `vmap`, and a handle to run more ops there."""

    __slots__ = ("host", "node", "shape", "ndim", "dtype")

    def __init__(self, host: Eager, node: Node) -> None:
        self.host, self.node, self.dtype = host, node, node.value.dtype
        self.shape: Shape = node.shape
        self.ndim = len(self.shape)

    def _apply(self, op: Op, *operands: Value) -> Outer:
        return Outer(self.host, self.host.node_for(op, [x.node if type(x) is Outer else x for x in operands]))


class Examples(Tracer):
    """Each node has a *counterpart* outside: a stack if it depends on the example, and otherwise its own value.

    A counterpart is a node of the outer interpreter, or just an array where that needs to know no more. It is computed
    when it is first needed. All that is asked of a value is asked of its counterpart, so the answer holds for all.
    """

    evaluates_from = 1 << 62

    def __init__(self, outer: Eager) -> None:
        super().__init__(outer.records)
        self.outer, self.start = outer, clock()
        self.is_stable = outer.is_stable
        self._hosts = outer.recording(True), outer.recording(False), outer.on_arrays()
        self._counterparts: dict[Node, Value] = {}
        self._stacks: set[Node] = set()
        self._copies: dict[Node, Node] = {}

    def input(self, stack: Value) -> Tensor:
        """A tensor for the first example of a stack, which is an array or a node of the outer interpreter."""
        is_node = isinstance(stack, Node)
        node = Node(_EXAMPLE, (), (), (stack.value if is_node else stack)[0], is_node and stack.requires_grad)
        self._counterparts[node] = self._taken_in(stack) if is_node else stack
        self._stacks.add(node)
        return wrap(node)

    def _taken_in(self, node: Node) -> Value:
        return node.value if self.outer.has_values and not node.requires_grad else node

    def is_stack(self, node: Node) -> bool:
        self.counterpart(node)
        return node in self._stacks

    def counterpart(self, node: Node) -> Value:
        if node not in self._counterparts:
            self._compute_up_to(node)
        return self._counterparts[node]

    @np.errstate(all="ignore")
    def _compute_up_to(self, last: Node) -> None:
        known, pending = self._counterparts, [last]
        while pending:
            node = pending.pop()
            if node in known:
                continue
            form = computed(node)
            if node.serial < self.start:
                known[node] = self._taken_in(node)
            elif missing := [parent for parent in form.parents if parent is not None and parent not in known]:
                pending += node, *missing
            else:
                known[node] = self._computed_outside(node, form) if form.parents else node.value

    def _computed_outside(self, node: Node, form: Node) -> Value:
        host = self._hosts[2 if form.notes is _ON_ARRAYS else 0 if node.requires_grad else 1]
        args, are_stacks, is_recorded = list(form.args), [parent in self._stacks for parent in form.parents], False
        for i, parent in enumerate(form.parents):
            if parent is not None:
                args[i] = self._counterparts[parent]
                if isinstance(args[i], Node):
                    is_needed = node.requires_grad or not self.outer.has_values
                    args[i] = Outer(host, args[i]) if is_needed else args[i].value
                    is_recorded |= is_needed
        if True in are_stacks:
            self._stacks.add(node)
            try:
                result = on_stacks(form.op, args, are_stacks)
            except Ragged:
                self._go_one_by_one()
        else:
            result = form.op(*args) if is_recorded else node.value
        if type(result) is not Outer:
            return result
        result.node.site = result.node.site or form.site
        return result.node

    def _go_one_by_one(self) -> NoReturn:
        raise NeedsEachExample(self.start)

    def _outside(self, node: Node) -> Node:
        found = self.counterpart(node)
        return found if isinstance(found, Node) else leaf(found)

    def _ask(self, question: Callable[..., Value], handle: Handle, *settings: Value) -> Value:
        """What the outer interpreter says of a value that all the examples share."""
        node = self.node_of(handle)
        if self.is_stack(node):
            self._go_one_by_one()
        with current.using(self.outer):
            return question(wrap(self._outside(node)), *settings)

    # Running an op

    def node_for(self, op: Op, operands: Sequence[Value]) -> Node:
        node = super().node_for(op, operands)
        has_a_mask = op is gather and len(operands) > 2 and any(np.result_type(x) == np.bool_ for x in node.args[2:])
        if has_a_mask or not op.is_builtin:  # The shape of its result may depend on the example.
            self.counterpart(node)
        return node

    def keep_constant(self, node: Node) -> None:
        if self.is_stable:
            return super().keep_constant(node)
        if None in node.parents:
            protect(node)
        node.notes = _ON_ARRAYS

    def may_leave(self, node: Node, low: float, high: float) -> bool:
        return self.outer.may_leave(self._outside(node), low, high)

    def is_within(self, node: Node, low: float, high: float) -> bool:
        return self.outer.is_within(self._outside(node), low, high)

    def is_finite(self, node: Node) -> bool:
        return self.outer.is_finite(self._outside(node))

    def before_reading_values(self) -> None:
        self._go_one_by_one()

    def assume_within(self, node: Node, low: float, high: float, or_zero: bool) -> None:
        if not self.outer.has_values:
            self.outer.assume_within(self._outside(node), low, high, or_zero)

    def is_pass_finite(self, loss: Handle, gradients: Iterable[Value]) -> bool:
        """If it is not, the pass that leaves out dead entries goes by the values of one example at a time."""
        if not self.outer.has_values:
            return True
        pending = [self.node_of(g) for g in gradients if isinstance(g, Handle)]
        for node in pending:
            if node.op is multiply and node.parents and all(np.size(x) < node.value.size for x in node.args):
                pending += filter(None, node.parents)  # The factors of an outer product are quicker to look at.
            elif not is_finite(self._outside(node).value):
                self._go_one_by_one()
        return True

    # Tensors from outside

    def _is_local(self, handle: Handle) -> bool:
        return (handle._view or handle._node).serial > self.start

    def view_of(self, handle: Handle) -> View | None:
        return handle._view if self._is_local(handle) else self.outer.view_of(handle)

    def node_of(self, handle: Handle) -> Node:
        if self._is_local(handle):
            return super().node_of(handle)
        node = self.outer.node_of(handle)
        if isinstance(node, VersionedNode):  # Its entries would be read at once, at the first example's indexes.
            if node not in self._copies:
                self._copies[node] = self.outer.recording(True).node_for(identity, (node,))
                self._copies[node].serial = node.serial
            return self._copies[node]
        return node

    def point(self, handle: Handle, node: Node) -> None:
        if not self._is_local(handle):
            self._go_one_by_one()
        handle._node = node

    def before_keeping_gradients(self) -> None:
        self._go_one_by_one()

    def each_call(self, produce: Callable[[], Value], generator: np.random.Generator | None = None) -> Value:
        self._go_one_by_one()

    def afterwards(self, effect: Callable[[], object]) -> None:
        self._go_one_by_one()

    # Values that Python looks at

    def read(self, handle: Handle) -> Value:
        return self._ask(self.outer.read, handle)

    def decide[Whole: (bool, int)](self, handle: Handle, kind: type[Whole]) -> Whole:
        answer: Whole = self._ask(self.outer.decide, handle, kind)
        return answer

    def number(self, handle: Handle) -> Value:
        return self.read(handle).item()

    def is_number(self, handle: Handle) -> bool:
        return self.outer.is_number(handle)

    def exported(self, handle: Handle, keeps_array: bool) -> Value:
        result = self.detached(handle)
        result._is_array = keeps_array
        return result

    def holds(self, condition: Value) -> bool:
        if not isinstance(condition, Handle):
            return super().holds(condition)
        found = self.counterpart(self.node_of(condition))
        with current.using(self.outer):
            return self.outer.holds(wrap(found) if isinstance(found, Node) else found)
