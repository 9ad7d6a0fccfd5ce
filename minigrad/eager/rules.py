"""How a backward pass applies rules: to arrays for numbers, or to tensors so that the pass is itself recorded."""

import copy
from collections.abc import Callable, Container

import numpy as np

from ..core.backward import apply_rule, unbroadcast
from ..core.node import Node, leaf
from ..core.op import Shape, Value
from ..ops.arithmetic import add, divide, multiply, power, subtract
from ..ops.indexing import gather, overwrite
from ..ops.parallel import LARGE, by_rows, in_blocks
from ..ops.reductions import averaged, keep, share_of_mean, summed, total
from ..ops.short_axes import sum_in_any_order
from .deferred import Deferred, defer, for_use_in
from .handle import Handle
from .interpreter import current
from .private import Private, through_write, widened
from .routes import ROUTE, computed
from .settled import CONVERTED, refuse_converted
from .snapshots import CHECKSUMS, verify
from .versions import VersionedNode

_float64, _ndarray = np.float64, np.ndarray
_ARITHMETIC = {add, subtract, multiply, divide, power}
_SHARES = {summed: keep, averaged: share_of_mean}  # Their rules, short of stretching the result.


def on_arrays(step: Node, i: int, g: Value) -> Value:
    """The core's `apply_rule`, made quick for scalars, small arrays, single entries and large arrays.

    Here a gradient may be *narrow*: it only has to broadcast to its node's shape. That of a sum stays one number on
    its way through the elementwise ops before it.
    """
    op = step.op
    rule: Value = op.rules[i]
    if op in _ARITHMETIC:
        value: Value = step.value
        x, y = step.args  # Python makes a call without a star in half the time.
        if type(value) is _float64 and type(g) is _float64:
            return rule(g, value, x, y)
        if type(g) is not Private and value.size < LARGE:
            shape = step.args[i].shape
            if shape == value.shape:
                return rule(g, value, x, y)
            if not op.reads:
                return rule(_summed_to(g, value.shape, shape), value, x, y)  # It negates fewer entries.
            return _summed_to(rule(g, value, x, y), value.shape, shape)
    args = step.args
    if rule is None:
        return None
    if op is gather and type(g) is _float64 and not step.value.shape:
        return Private(None, g, step)
    if op.kind == "elementwise":
        if type(g) is Private:
            g = g.array()
        value, shape = step.value, args[i].shape
        if shape != value.shape and not op.reads:
            return rule(_summed_to(for_use_in(step, g), value.shape, shape), value, *args)
        part = defer(step, rule, g) if value.size >= LARGE else rule(g, value, *args)
        return part if shape == value.shape else _summed_to(part, value.shape, shape)
    if type(g) is Deferred:
        if op is gather and len(args) == 2:
            return Private(None, g, step)
        g = g.array()
    if op is overwrite:
        return through_write(step, i, widened(g, step.shape))
    if type(g) is Private:
        g = g.array()
    value = step.value
    if op in _SHARES and not g.ndim:
        return _SHARES[op](g, args[0], args[1])
    if g.shape != value.shape:
        g = widened(g, value.shape)
    if op is gather:
        return Private(None, g, step)
    if op in _SHARES:
        return _SHARES[op](g, args[0], args[1])
    if op.joint:
        return apply_rule(step, i, g)
    if g.size >= LARGE and by_rows(op, args):
        return in_blocks(rule, g, value, *args)
    part = rule(g, value, *args)
    return part if part.shape == args[i].shape else unbroadcast(part, args[i].shape, total)


def _summed_to(part: Value, wide: Shape, shape: Shape) -> Value:
    if type(part) is Deferred:
        return part.summed_to(shape)
    if part.shape != wide:
        part = widened(part, wide)
    if not shape and len(wide) == 1:
        return sum_in_any_order(part, (0,), False)
    return unbroadcast(part, shape, sum_in_any_order)


class ReachesOutside(Exception):
    """The walk met an older node that wants a gradient too."""


class Rules:
    """What one walk follows. `via`, and `on_arrays` or `on_tensors`, are the functions that `core.walk` takes."""

    def __init__(
        self,
        root: Node,
        wanted: Container[Node] = (),
        *,
        oldest: int = 0,
        within: Container[Node] | None = None,
        form: Callable[[Node], Node] = computed,
        alone: bool = False,
    ) -> None:
        self.root, self.wanted = root, wanted
        self.oldest = oldest  # No gradient goes to a node that is older than this...
        self.within = within  # ...or through one that is not among these.
        self.form = form  # The form of each node that the gradient goes through.
        self.alone = alone  # To meet an older node is to raise `ReachesOutside`.
        self._typed = root, root  # The latest form that the walk went through, and its node.
        self._step: Node | None = None  # The latest node whose `tensors` were made.

    def via(self, node: Node) -> Node:
        notes = node.notes or ()
        if CONVERTED in notes and node is not self.root:
            refuse_converted()
        elif ROUTE not in notes and CHECKSUMS not in notes:
            return node
        step = self.form(node) if ROUTE in notes else node
        if step.notes and CHECKSUMS in step.notes:
            verify(step)
        self._typed = step, node
        return step

    def typed(self, step: Node) -> Node:
        """The node whose route this is, or else the node itself."""
        form, node = self._typed
        return node if step is form else step

    def follows(self, step: Node, i: int) -> bool:
        parent = step.parents[i]
        if parent is not None and parent.serial < self.oldest:
            if self.alone and step not in self.wanted:
                raise ReachesOutside
            return False
        return self.within is None or self.typed(step) in self.within

    def on_arrays(self, step: Node, i: int, g: Value) -> Value:
        """`on_arrays` within this walk's limits."""
        parent = step.parents[i]
        if parent and (parent.serial < self.oldest or self.within is not None) and not self.follows(step, i):
            return None
        if step.op is overwrite and type(g) is Private and step in self.wanted:
            return on_arrays(step, i, g.array())  # The walk has kept this gradient, so it is private no longer.
        return on_arrays(step, i, g)

    def on_tensors(self, step: Node, i: int, g: Value) -> Value:
        rule, parent = step.op.rules[i], step.parents[i]
        if rule is None or parent is None:
            return None
        if (parent.serial < self.oldest or self.within is not None) and not self.follows(step, i):
            return None
        interpreter = current.get()
        is_entrywise = type(parent) is VersionedNode and interpreter.has_values
        if type(g) is Private:
            g = g.array()
        if is_entrywise and step.op is gather and len(step.args) == 2:
            return Private(None, g, step)
        if is_entrywise and step.op is overwrite and i == 0:
            return through_write(step, i, g)
        if step is not self._step:
            self._step, self._tensors = step, self.tensors(step, g)
        out, args = self._tensors
        part = interpreter.after_rule(step.op, g, rule(g, out, *args))
        shape = parent.shape
        if part.shape != shape:
            part = unbroadcast(part, shape, total)
        if is_entrywise:
            return Private(copy.copy(part) if isinstance(part, Handle) else g._of(leaf(part)))
        return part

    def tensors(self, step: Node, like: Handle) -> tuple[Value, list[Value]]:
        """A rule's `out` and arguments, as tensors."""
        wrap = like._of
        args = list(step.args)
        for i, parent in enumerate(step.parents):
            if parent is not None:
                args[i] = wrap(parent)
        return wrap(step)._results() if step.op.joint else wrap(self.typed(step)), args
