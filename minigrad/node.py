"""The computation graph: immutable nodes, each recording one op, its arguments and its result."""

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from .ops.arithmetic import detach
from .ops.base import Op, Value, as_array
from .ops.parallel import LARGE, SHORT_DOT, by_rows, in_blocks
from .ops.products import Sparse

SMALL_BYTES = 1 << 18  # A plain array up to this size is copied when recorded; a larger one is checksummed.
_HISTORY = 32  # How many ops back a constant remembers where it came from.

clock = itertools.count().__next__


class Node:
    """`value = op(*args)`. `parents[i]` is the node that `args[i]` came from, or None for plain data.

    `serial` counts up, so a node is always newer than its parents. `needs` says that the node depends on
    something that wants a gradient. `watched` says that an identity in `minigrad.stable` may apply to its users.
    """

    __slots__ = ("op", "args", "parents", "value", "needs", "note", "watched", "serial", "depth", "__weakref__")
    depth: int

    def __init__(
        self, op: Any, args: Any, parents: Any, value: Value, needs: bool, note: Any = None, watched: bool = False
    ) -> None:
        self.op = op
        self.args = args
        self.parents = parents
        self.value = value
        self.needs = needs
        self.note = note
        self.watched = watched
        self.serial = clock()

    @property
    def operands(self) -> list[Value]:
        return [arg if parent is None else parent for arg, parent in zip(self.args, self.parents)]

    def annotate(self) -> "Note":
        self.note = self.note or Note()
        return self.note  # type: ignore[no-any-return]


class Note:
    """What only a few nodes have to say."""

    name: str | None = None
    module: tuple[int, str] | None = None  # When the call of the layer that returned this node began, and its name.
    written: tuple[Op, Any] | None = None  # The op and operands as typed, if a stable form took their place...
    skipped: Iterable[Node] = ()  # ...and the nodes that the stable form goes around.
    checksums: Iterable[tuple[Value, int]] = ()
    varies = False  # While tracing: an input, whose value will be another at the next call...
    is_number = False  # ...and which stands for a number, not an array.
    spent = False  # A loss whose gradient has been taken: it may become a plain number...
    converted = False  # ...after which it may not be part of a new loss.


class Variable(Note):
    """The note that all the successive values of one parameter share."""

    def __init__(self, name: str | None = None, is_argument: bool = False) -> None:
        self.name = name
        self.is_argument = is_argument  # It stands for the argument of one call of `grad` or its kin.
        self.grad: Value = None
        self.changed = False  # The value has changed since `grad` was written, so the next one starts afresh.
        self.applied = False  # An optimizer has used `grad`.
        self.updated_at = 0
        self.differentiated_at = 0
        self.losses: list[tuple[Any, int, Value]] = []  # Weak reference, serial and seed of each backward pass.
        self.lost_at = 0  # The serial of the newest of those losses that no longer exists.


class Mode(NamedTuple):
    recording: bool
    tape: Any  # While `jit` or `formula` traces, the graph keeps constant ops too.


MODE: ContextVar[Mode | None] = ContextVar("minigrad_mode", default=None)  # None: recording, with no tape.
mode = MODE.get


def current_tape() -> Any:
    now = mode()
    return now and now.tape


def is_recording() -> bool:
    now = mode()
    return now is None or now.recording


@contextmanager
def recording(on: bool, tape: Any = None) -> Iterator[None]:
    tape = tape or current_tape()
    token = MODE.set(None if on and tape is None else Mode(on, tape))
    try:
        yield
    finally:
        MODE.reset(token)


def leaf(value: Value, note: Note | None = None) -> Node:
    return Node(None, (), (), value, type(note) is Variable, note)


def record(op: Op, *operands: Value) -> Node:
    """Run an op on nodes and plain data, and return the node of the result."""
    now = mode()
    tape = now and now.tape
    if tape:
        operands = tape.admit(op, operands)
    args: list[Value] = []
    parents: list[Any] = []
    needs = watched = plain = False
    size = 0
    for operand in operands:
        if type(operand) is Node:
            args.append(operand.value)
            parents.append(operand)
            needs = needs or operand.needs
            watched = watched or operand.watched
            if operand.value.size > size:
                size = operand.value.size
        else:
            args.append(operand)
            parents.append(None)
            plain = plain or type(operand) is np.ndarray or type(operand) is Sparse
    if watched and op.identity and (stable := op.identity(op, operands)):
        return stable  # type: ignore[no-any-return]

    if tape:
        value = tape.evaluate(op, args, parents)
    elif size >= LARGE and by_rows(op, args):
        value = in_blocks(op.ufunc or op.forward, *args)
    else:
        value = op.forward(*args)
    watched = op.watch is not None and op.watch(watched, value, args)
    needs = needs and bool(op.rules) and (now is None or now.recording)
    if not needs and not tape:
        return _constant(op, args, parents, value, watched, now is None and size <= 1024)
    node = Node(op, args, parents, value, needs, None, watched)
    if plain:
        _protect(node)
    if not needs and op is not detach:
        node.parents = [record(detach, p) if p and p.needs else p for p in parents]
        node.serial = clock()
    if tape:
        node.depth = _HISTORY
    return node


def _constant(op: Op, args: Any, parents: Any, value: Value, watched: bool, small: bool) -> Node:
    """A node with no gradient. It keeps a short history if an identity or a picture can use it cheaply."""
    if not watched and not (small and op.rules and value.size <= 1024):
        return Node(op, (), (), value, False)
    depth, i = 0, -1
    for parent in parents:
        i += 1
        if parent is None:
            args[i] = own(args[i]) if type(args[i]) is np.ndarray else args[i]
        elif parent.needs or parent.parents and parent.depth >= _HISTORY:
            parents[i] = leaf(parent.value)
        elif parent.parents and parent.depth > depth:
            depth = parent.depth
    node = Node(op, args, parents, value, False, None, watched)
    node.depth = depth + 1
    return node


def _protect(node: Node) -> None:
    """Keep a node's plain arrays as its rules will need them, whatever their owners do to them meanwhile."""
    for i, array in enumerate(node.args):
        if type(array) is Sparse:
            parts = array.matrix.data, array.matrix.indices, array.matrix.indptr
            node.annotate().checksums = [(part, checksum(part)) for part in parts if not is_frozen(part)]
        elif type(array) is np.ndarray and node.parents[i] is None:
            if array.nbytes <= SMALL_BYTES:
                node.args[i] = array.copy("K")
            elif node.op.reads and not is_frozen(array):
                node.args[i] = array.view()
                node.annotate().checksums = [*node.annotate().checksums, (node.args[i], checksum(array))]


def checksum(array: Value) -> int:
    return zlib.crc32(array.ravel("K"))


def is_frozen(array: Value) -> bool:
    """Whether an array is read-only, and so is all that it is a view of."""
    while isinstance(array, np.ndarray):
        if array.flags.writeable:
            return False
        array = array.base
    return array is None or memoryview(array).readonly


def freeze(value: Value) -> Value:
    value = np.asarray(value)
    array: Any = value
    while isinstance(array, np.ndarray):
        array.flags.writeable = False
        array = array.base
    return value


def own(data: Value) -> Value:
    """A private copy of the data. A single number is kept as a NumPy scalar, which computes faster."""
    array = as_array(data)
    return array[()] if array.ndim == 0 else array if is_frozen(array) else array.copy("K")


def is_finite(value: Value) -> bool:
    if not value.ndim:
        return math.isfinite(value)
    if value.size > SHORT_DOT:
        return bool(np.isfinite(value).all()) if any(value.strides) else math.isfinite(value.flat[0])
    # The sum of squares is the quickest look at every entry. It can overflow, so a no is checked.
    return math.isfinite(np.vdot(value, value)) or bool(np.isfinite(value).all())


def as_written(node: Node) -> Node:
    """The node as the user typed it, whether or not a stable form computed its value."""
    if node.note is None or node.note.written is None:
        return node
    op, operands = node.note.written
    args = [x.value if type(x) is Node else x for x in operands]
    typed = Node(op, args, [x if type(x) is Node else None for x in operands], node.value, node.needs, node.note)
    typed.serial = node.serial
    return typed


def ancestors(roots: Iterable[Node], view: Any = None) -> list[Node]:
    """The roots and all the nodes that they were computed from, oldest first."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        for parent in (node if view is None else view(node)).parents:
            if parent is not None and parent not in seen:
                seen.add(parent)
                pending.append(parent)
    return sorted(seen, key=lambda node: node.serial)
