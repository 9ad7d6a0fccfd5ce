"""Conditions on Python's state, as lines of code. A compiled case is used only while all of its own hold."""

import copy
import sys
from collections import deque
from collections.abc import Callable, MutableMapping, MutableSequence
from dataclasses import dataclass
from functools import partial
from operator import getitem, is_, setitem
from types import BuiltinFunctionType, CellType, LazyImportType, MethodType

import numpy as np

from ..core.op import Array, Value
from ..eager.snapshots import SMALL_BYTES, checksum
from .errors import Untraceable
from .source import Source

_MAX_GUARDS = 20_000
_EQUAL_IF_SAME_BITS = (float, complex, np.generic)
_EQUAL_IF_EQUAL = (int, str, bytes, range, slice, np.dtype, MethodType, BuiltinFunctionType)


@dataclass(eq=False)
class Guard:
    """One place as it was before tracing. Unless it `is_checked`, it only shows whether tracing changed the place."""

    check: str
    before: Value
    read: Callable[[], Value]
    write: Callable[[Value], object]
    is_checked: bool = True


def is_same(x: Value, y: Value) -> bool:
    """Whether no code could tell two values apart but by their identity, and neither can change."""
    if x is y or type(x) is not type(y):
        return x is y
    if isinstance(x, tuple):
        return len(x) == len(y) and all(map(is_same, x, y))
    if isinstance(x, _EQUAL_IF_SAME_BITS):
        return np.asarray(x).tobytes() == np.asarray(y).tobytes()
    return isinstance(x, _EQUAL_IF_EQUAL) and bool(x == y)


def has_items(items: Value, expected: list[Value]) -> bool:
    return len(items) == len(expected) and (all(map(is_, items, expected)) or all(map(is_same, items, expected)))


def content_of(array: Array) -> object:
    return array.shape, array.dtype, array.strides, array.tobytes() if array.nbytes <= SMALL_BYTES else checksum(array)


def _table_content(table: Value) -> object:
    hashes = sys.modules["pandas"].util.hash_pandas_object(table).to_numpy()
    if table.ndim == 1:
        return hashes.tobytes(), table.dtype, table.name
    return hashes.tobytes(), table.dtypes.tolist(), table.columns.tolist()


def _refill(holder: Value, before: Value) -> None:
    holder.clear()
    if isinstance(holder, list | deque):
        holder.extend(before)
    else:
        holder.update(before)


def import_now(scope: dict[str, Value], name: str) -> None:
    """Carry out a `lazy import`. Its first use would otherwise look like an assignment to the name."""
    if type(scope.get(name)) is LazyImportType:
        try:
            scope[name] = scope[name].resolve()
        except ImportError as error:
            raise Untraceable(f"it names {name}, whose lazy import fails") from error


def _never(before: Value) -> None:
    """For a place that code cannot write to, or not without breaking a guard that is put back."""


class Guards:
    def __init__(self, source: Source) -> None:
        self.source, self.name = source, source.name
        self.all: list[Guard] = []
        self.arrays: list[Array] = []  # Those whose content is guarded.

    def _add(self, guard: Guard) -> None:
        self.all.append(guard)
        if len(self.all) > _MAX_GUARDS:
            raise Untraceable(f"it can reach over {_MAX_GUARDS:,} Python objects, which each call would have to check")

    def same(self, expression: str, value: Value) -> str:
        """The condition that an expression still gives this value."""
        name = self.source.variable(value)
        if isinstance(value, (*_EQUAL_IF_SAME_BITS, *_EQUAL_IF_EQUAL, tuple)):
            return f"({expression} is {name} or {self.name(is_same, 'is_same')}({expression}, {name}))"
        return f"{expression} is {name}"

    def _place(
        self, expression: str, read: Callable[[], Value], write: Callable[[Value], object], is_checked: bool = True
    ) -> None:
        self._add(Guard(self.same(expression, read()), read(), read, write, is_checked))

    def item(self, holder: Value, key: Value, is_checked: bool = True) -> None:
        write = partial(setitem, holder, key) if isinstance(holder, MutableMapping | MutableSequence) else _never
        self._place(f"{self.name(holder)}[{self.name(key)}]", partial(getitem, holder, key), write, is_checked)

    def attribute(self, holder: object, name: str) -> None:
        expression = f"{self.name(holder)}.{name}" if name.isidentifier() and name.isascii() else None
        expression = expression or f"getattr({self.name(holder)}, {self.name(name)})"
        self._place(expression, partial(getattr, holder, name), partial(setattr, holder, name))

    def class_attribute(self, kind: type, name: str) -> None:
        scope = vars(kind)
        self._place(f"{self.name(scope)}[{self.name(name)}]", lambda: scope[name], partial(setattr, kind, name))

    def class_names(self, kind: type) -> None:
        names = frozenset({*vars(kind), "__slotnames__"})  # `copy` and `pickle` add that one.

        def undo(before: None) -> None:
            for name in vars(kind).keys() - names:
                delattr(kind, name)

        self._add(Guard(f"{self.name(vars(kind))}.keys() <= {self.name(names)}", None, lambda: None, undo))

    def empty_cell(self, cell: CellType) -> None:
        check = f"{self.name(cell)} == {self.name(CellType())}"
        self._add(Guard(check, None, lambda: None, lambda before: delattr(cell, "cell_contents")))

    def missing(self, scope: dict[str, Value], names: frozenset[str]) -> None:
        """None of these names is in the scope."""

        def undo(before: None) -> None:
            for name in names.intersection(scope):
                del scope[name]

        if len(names) == 1:
            check = f"{self.name(*names)} not in {self.name(scope)}"
        else:
            check = f"{self.name(scope)}.keys().isdisjoint({self.name(names)})"
        self._add(Guard(check, None, lambda: None, undo))

    def condition(self, check: str) -> None:
        self._add(Guard(check, None, lambda: None, _never))

    def _whole(self, holder: Value, check: str) -> None:
        self._add(Guard(check, copy.copy(holder), lambda: holder, partial(_refill, holder)))

    def length(self, holder: Value) -> None:
        self._whole(holder, f"len({self.name(holder)}) == {len(holder)}")

    def keys(self, holder: Value) -> None:
        """A dict's keys, or a set's members, in their order."""
        self._whole(holder, f"[*{self.name(holder)}] == {self.name([*holder])}")

    def items(self, holder: Value) -> None:
        """All that is in a list, or all the values of a dict, in one call."""
        is_dict = isinstance(holder, dict)
        items, saved = self.name(holder) + (".values()" if is_dict else ""), [*(holder.values() if is_dict else holder)]
        self._whole(holder, f"{self.name(has_items, 'has_items')}({items}, {self.name(saved)})")

    def content(self, array: Array) -> None:
        check = f"{self.name(content_of, 'content_of')}({self.name(array)}) == {self.name(content_of(array))}"
        if array.flags.writeable:
            self._add(Guard(check, array.copy(), lambda: array, partial(np.copyto, array)))
        else:
            self.condition(check)
        self.arrays.append(array)

    def table(self, table: Value) -> None:
        """A pandas object."""
        check = f"{self.name(_table_content, 'content_of')}({self.name(table)}) == {self.name(_table_content(table))}"
        self._add(Guard(check, table.copy(), lambda: table, table.__init__))

    def holds(self, guard: Guard) -> bool:
        try:
            return bool(eval(guard.check, self.source.namespace))
        except LookupError, AttributeError, ValueError:
            return False

    def broken(self) -> list[Guard]:
        return [guard for guard in self.all if not self.holds(guard)]
