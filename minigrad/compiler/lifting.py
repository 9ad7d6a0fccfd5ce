"""Turning what a function is given, or names in its closure and globals, into inputs that are read at each call."""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ..core.node import Node
from ..eager.data import Data
from ..eager.handle import Handle
from ..eager.tensor import Tensor
from ..transforms import Transformed
from ..transforms.trees import branches, rebuilt
from .pins import Pins, instructions, is_filled
from .source import Source
from .trace import Trace, Untraceable, is_tied


class Lifts(IntEnum):
    """How much becomes an input. What does not is pinned, and a change to it means tracing again."""

    ARRAYS = 0
    ARGUMENTS = 1
    ALL = 2


def layout(source: Source, expression: str, value: Any) -> str:
    """The condition that an expression gives a value of this type, shape, dtype and strides."""
    checks = [f"type({expression}) is {source.name(type(value), 'type')}"]
    if isinstance(value, np.ndarray):
        checks += [f"{expression}.shape == {value.shape}", f"{expression}.dtype == {source.name(value.dtype, 'dtype')}"]
        checks += [f"{expression}.strides == {value.strides}"] * bool(value.ndim)
    return " and ".join(checks)


def _is_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap, Data) and value.dtype.kind in "fiub"


def _is_number(value: Any) -> bool:
    return type(value) is float or isinstance(value, np.floating | np.integer)


def _is_table(value: Any) -> bool:
    """A list of floats may be a log that grows, so only arrays make a list worth lifting."""
    if type(value) not in (list, tuple, dict) or len(value) > 200:
        return False
    return (
        any(_is_array(x) or type(x) is float for x in value.values())
        if type(value) is dict
        else any(map(_is_array, value))
    )


class _NumPy:
    """NumPy as traced code sees it: to these functions, a stand-in is the array or number that it stands for."""

    def __init__(self, real: Callable[[Any], Any]) -> None:
        self.isscalar = lambda x: np.isscalar(real(x))
        self.asarray = self.asanyarray = lambda x, dtype=None: (
            np.asarray(x, dtype) if real(x) is x else x if dtype in (None, x.dtype) else x.astype(dtype)
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


class Lifter:
    def __init__(self, trace: Trace, source: Source, pins: Pins, lifts: Lifts) -> None:
        self.trace, self.source, self.pins, self.lifts = trace, source, pins, lifts
        self.lines: list[str] = []  # They fetch the inputs, and return MISS if one is of another kind than before.
        self.arrays: list[tuple[str, Tensor, Node]] = []  # Each array's local name, stand-in and first node.
        self.tensors: dict[Handle, str] = {}
        self.used = Lifts.ARRAYS  # The most that this function gave occasion to lift.
        self._lifted: dict[int, tuple[str, Any]] = {}
        self._originals: dict[int, Any] = {}
        self._copies: list[tuple[Any, list[Any]]] = []

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return MISS")

    def argument(self, expression: str, value: Any) -> Any:
        """What the traced function gets in place of a value."""
        name, local = self.source.name, f"a{len(self.lines)}"
        self.lines.append(f"{local} = {expression}")
        same_type = f"type({local}) is {name(type(value), 'type')}"
        if id(value) in self._lifted and isinstance(value, np.ndarray | Tensor):
            self.require(f"{local} is {self._lifted[id(value)][0]}")
            return self._lifted[id(value)][1]
        if type(value) is Tensor:
            self.require(f"{local} is {name(value)}" if value.is_parameter or is_tied(value) else same_type)
            self.tensors[value], self._lifted[id(value)] = local, (local, value)
            return value
        if _is_array(value) or _is_number(value) and self.lifts >= Lifts.ARGUMENTS:
            return self._stand_in(local, value)
        if hasattr(value, "iloc") or hasattr(value, "tocsr") or isinstance(value, np.ndarray):
            raise Untraceable(f"it is given a {type(value).__name__} (pass a plain array of numbers)")
        if type(value) in (list, tuple, dict) or isinstance(value, tuple) and hasattr(value, "_make"):
            parts = branches(value) or {}
            same_keys = (
                f"list({local}) == {name(list(parts))}" if type(value) is dict else f"len({local}) == {len(parts)}"
            )
            self.require(f"{same_type} and {same_keys}")
            items = [self.argument(f"{local}[{name(key)}]", part) for key, part in parts.items()]
            twin = rebuilt(type(value), dict(zip(parts, items)))
            self._copies.append((twin, items))
            return twin
        self.require(self.pins.same(local, value))
        self.pins.reach(value)
        return value

    def _stand_in(self, local: str, value: Any) -> Tensor:
        self.require(layout(self.source, local, value))
        is_mapped = type(value) in (np.memmap, Data)
        twin = self.trace.stand_in(
            np.asarray(value) if is_mapped else value, expression=f"np.asarray({local})" if is_mapped else local
        )
        self._originals[id(twin)], self._lifted[id(value)] = value, (local, twin)
        if _is_array(value):
            self.arrays.append((local, twin, twin._node))
        else:
            self.trace.number_inputs.add(twin._node)
            self.used = max(self.used, Lifts.ARGUMENTS)
        return twin

    def _real(self, x: Any) -> Any:
        return self._originals.get(id(x), x)

    def function(self, f: Any) -> Any:
        """`f`, or a copy of it that sees stand-ins in place of the arrays and numbers that it names."""
        name = self.source.name
        if isinstance(f, Transformed):
            return Transformed(f.transform, self.function(f.function), f.argnums)
        if hasattr(f, "_uncompiled"):
            return self.function(f._uncompiled)
        if isinstance(f, partial) and self.lifts == Lifts.ALL:
            args = [self._named(f"{name(f)}.args[{i}]", x, lambda follow: None) for i, x in enumerate(f.args)]
            self.pins.reach(tuple(x for x, twin in zip(f.args, args) if x is twin))
            keywords = self.argument(f"{name(f)}.keywords", f.keywords) if f.keywords else {}
            return partial(self.function(f.func), *args, **keywords)
        if not self.pins.seen:
            self.pins.adopt(f)
        if type(f) is not FunctionType or id(f) in self.pins.seen or self.lifts < Lifts.ALL or self.pins.is_library(f):
            self.pins.reach(f)
            return self._lifted.get(id(f), ("", f))[1]
        self.pins.seen[id(f)] = f
        twin = FunctionType(f.__code__, self._scope(f), f.__name__, f.__defaults__, self._cells(f))
        twin.__kwdefaults__, twin.__dict__ = f.__kwdefaults__, vars(f)
        self.pins.extras_of(f)
        self._lifted[id(f)] = "", twin
        return twin

    def _scope(self, f: FunctionType) -> dict[str, Any]:
        real, name = f.__globals__, self.source.name
        if any(i.opname == "STORE_GLOBAL" for i in instructions(f.__code__)):
            for key in self.pins.globals_of(f):
                self.pins.item(real, key)
            return real
        scope = {"isinstance": lambda x, kind: isinstance(self._real(x), kind)} | real
        for key in filter(real.__contains__, self.pins.globals_of(f)):
            if real[key] is np:
                scope[key] = _NumPy(self._real)
            else:
                scope[key] = self._named(f"{name(real)}[{name(key)}]", real[key], partial(self.pins.item, real, key))
        return scope

    def _cells(self, f: FunctionType) -> tuple[CellType, ...]:
        stored = {i.argval for i in instructions(f.__code__) if i.opname == "STORE_DEREF"}
        cells = []
        for key, cell in zip(f.__code__.co_freevars, f.__closure__ or ()):
            if key in stored or not is_filled(cell):
                self.pins.cell(cell)
            else:
                place = f"{self.source.name(cell)}.cell_contents"
                cell = CellType(self._named(place, cell.cell_contents, partial(self.pins.cell, cell)))
            cells.append(cell)
        return tuple(cells)

    def _named(self, expression: str, value: Any, pin: Callable[[bool], None]) -> Any:
        if type(value) is Tensor or _is_array(value) or _is_number(value) or _is_table(value):
            self.used = self.used if type(value) is Tensor else Lifts.ALL
            return self.argument(expression, value)
        is_function = isinstance(value, FunctionType | Transformed | partial) or hasattr(value, "_uncompiled")
        pin(not is_function)
        return self.function(value) if is_function else value

    def changed_arguments(self) -> bool:
        """Whether the function wrote to a list or a dict of which it was given a copy."""
        now = [list(twin.values() if type(twin) is dict else twin) for twin, _ in self._copies]
        return any(list(map(id, items)) != list(map(id, before)) for items, (_, before) in zip(now, self._copies))
