"""Turning what a function is given, or names in its closure and globals, into inputs that are read at each call."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from types import CellType, FunctionType

import numpy as np

from ..core.node import Node
from ..core.op import Value
from ..eager.ancestry import ancestors
from ..eager.data import Data
from ..eager.handle import Handle
from ..eager.routes import computed_parents
from ..eager.tensor import Tensor
from ..transforms import Mapped, Transformed
from ..transforms.trees import DICTS, branches, rebuilt
from . import trust
from .bytecode import Mentions
from .errors import NeedsRealScopes, Untraceable
from .reach import Reach, is_compiled
from .source import Source
from .trace import Trace, is_tied


class Kind(IntEnum):
    """What a stand-in is for, in the order in which they are given up if the function cannot bear them."""

    NAMED_NUMBER = 0
    GIVEN_NUMBER = 1
    NAMED_ARRAY = 2
    GIVEN_ARRAY = 3


@dataclass(frozen=True)
class Limits:
    """What is left as it is, and guarded. The arrays and numbers are counted in the order in which they are met."""

    unlifted: frozenset[int] = frozenset()
    copies_scopes: bool = True


def layout(source: Source, expression: str, value: Value) -> str:
    """The condition that an expression gives a value of this type, shape, dtype and strides."""
    checks = [f"type({expression}) is {source.name(type(value), 'type')}"]
    if isinstance(value, np.ndarray):
        dtype = source.name(value.dtype, "dtype")
        checks += [
            f"{expression}.shape == {value.shape}",
            f"({expression}.dtype is {dtype} or {expression}.dtype == {dtype})",
        ]
        if value.ndim:
            checks.append(f"{expression}.strides == {value.strides}")
    return " and ".join(checks)


def _is_array(value: Value) -> bool:
    return type(value) in (np.ndarray, np.memmap, Data) and value.dtype.kind in "fiub"


def _is_number(value: Value) -> bool:
    return type(value) is float or isinstance(value, np.floating | np.integer)


def _is_table(value: Value) -> bool:
    """A list of floats may be a log that grows, so only arrays make a list worth lifting."""
    if type(value) not in (list, tuple, dict) or len(value) > 200:
        return False
    if type(value) is dict:
        return any(_is_array(x) or type(x) is float for x in value.values())
    return any(map(_is_array, value))


def _is_plain_tuple(value: Value) -> bool:
    """A tuple, or a named one with no methods of the user's."""
    kind = type(value)
    if kind is tuple or not isinstance(value, tuple) or not hasattr(kind, "_make"):
        return kind is tuple
    return kind.__bases__ == (tuple,) and all(name.startswith("_") or name in kind._fields for name in vars(kind))


class _NumPy:
    """NumPy as traced code sees it: to these functions, a stand-in is the array or number that it stands for."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._as_in_eager = trace, trace.as_in_eager

    def isscalar(self, x: Value) -> bool:
        return np.isscalar(self._as_in_eager(x))

    def asarray(self, x: Value, dtype: Value = None) -> Value:
        if type(self._as_in_eager(x)) is not np.ndarray or type(x) is not Tensor:
            return np.asarray(x, dtype)
        return x if dtype in (None, x.dtype) else x.astype(dtype)

    asanyarray = asarray

    def eye(self, *args: Value, **keywords: Value) -> Tensor:
        """A plain array could not be indexed by traced labels."""
        return self._trace.constant_array(np.eye(*args, **keywords))

    def __getattr__(self, name: str) -> Value:
        return getattr(np, name)


class Lifter:
    def __init__(self, trace: Trace, reach: Reach, limits: Limits) -> None:
        self.trace, self.reach, self.limits = trace, reach, limits
        self.guards, self.source = reach.guards, reach.guards.source
        self.lines: list[str] = []  # They fetch the inputs, and return MISS if one is of another kind than before.
        self.arrays: list[tuple[str, Tensor, Node]] = []  # Each array's local name, stand-in and first node.
        self.tensors: dict[Handle, str] = {}
        self.stand_ins: dict[Node, tuple[int, Kind]] = {}  # With the count of each.
        self._met = 0
        self._lifted: dict[int, tuple[str, Value]] = {}
        self._twins: dict[FunctionType, FunctionType] = {}
        self._copied_names: set[str] = set()
        self._copies: list[tuple[Value, list[Value]]] = []

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return MISS")

    # Values

    def argument(self, expression: str, value: Value, is_named: bool = False) -> Value:
        """What the traced function gets in place of a value."""
        name, local = self.source.name, f"a{len(self.lines)}"
        self.lines.append(f"{local} = {expression}")
        same_type = f"type({local}) is {name(type(value), 'type')}"
        if id(value) in self._lifted:
            self.require(f"{local} is {self._lifted[id(value)][0]}")
            return self._lifted[id(value)][1]
        if type(value) is Tensor:
            self.require(f"{local} is {name(value)}" if value.is_parameter or is_tied(value) else same_type)
            self.tensors[value], self._lifted[id(value)] = local, (local, value)
            return value
        if _is_array(value) or _is_number(value):
            self._met += 1
            if self._met not in self.limits.unlifted:
                return self._stand_in(local, value, is_named)
        elif hasattr(type(value), "iloc") or hasattr(type(value), "tocsr") or isinstance(value, np.ndarray):
            raise Untraceable(f"it is given a {type(value).__name__} (pass a plain array of numbers)")
        if type(value) in (list, *DICTS) or _is_plain_tuple(value):
            parts = branches(value) or {}
            same_keys = f"[*{local}] == {name([*parts])}" if type(value) in DICTS else f"len({local}) == {len(parts)}"
            self.require(f"{same_type} and {same_keys}")
            self.reach.visit_all(parts)
            items = [self.argument(f"{local}[{name(key)}]", part, is_named) for key, part in parts.items()]
            twin = rebuilt(type(value), dict(zip(parts, items)))
            self._copies.append((twin, _entries(twin)))
            return twin
        self.require(self.guards.same(local, value))
        self.reach.visit(value)
        return value

    def _stand_in(self, local: str, value: Value, is_named: bool) -> Tensor:
        self.require(layout(self.source, local, value))
        if type(value) in (np.memmap, Data):
            twin = self.trace.stand_in(np.asarray(value), expression=f"np.asarray({local})")
        else:
            twin = self.trace.stand_in(value, expression=local)
        if _is_array(value):
            self._lifted[id(value)] = local, twin
            self.arrays.append((local, twin, twin._node))
            self.stand_ins[twin._node] = self._met, Kind.NAMED_ARRAY if is_named else Kind.GIVEN_ARRAY
        else:
            self.trace.number_inputs.add(twin._node)
            self.stand_ins[twin._node] = self._met, Kind.NAMED_NUMBER if is_named else Kind.GIVEN_NUMBER
        return twin

    # Functions

    def function(self, f: Value) -> Value:
        """`f`, or a copy of it that sees stand-ins in place of the arrays and numbers that it names."""
        name = self.source.name
        if type(f) is Transformed:
            return Transformed(f.transform, self.function(f.function), f.argnums)
        if type(f) is Mapped:
            return Mapped(self.function(f.function), f.in_axes, f.out_axes)
        if is_compiled(f):
            return self.function(f.uncompiled)
        if type(f) is partial:
            args = [self._named(f"{name(f)}.args[{i}]", x) for i, x in enumerate(f.args)]
            keywords = self._named(f"{name(f)}.keywords", f.keywords) if f.keywords else {}
            if not keywords:
                self.require(f"not {name(f.keywords)}")
            return partial(self.function(f.func), *args, **keywords)
        if not self.limits.copies_scopes or type(f) is not FunctionType or trust.is_trusted(f):
            self.reach.visit(f)
            return f
        if f not in self._twins:
            self._make_twin(f)
        return self._twins[f]

    def _make_twin(self, f: FunctionType) -> None:
        mentions = self.reach.read_code(f)
        real_cells = dict(zip(f.__code__.co_freevars, f.__closure__ or ()))
        cells = {key: CellType() if self._may_copy(key, cell, mentions) else cell for key, cell in real_cells.items()}
        scope = f.__globals__ if mentions.stored_globals else dict(f.__globals__)
        self._twins[f] = twin = FunctionType(f.__code__, scope, f.__name__, f.__defaults__, tuple(cells.values()))
        twin.__kwdefaults__, twin.__dict__ = f.__kwdefaults__, vars(f)
        self.reach.note_scope(scope, mentions)
        for key, chains in mentions.globals.items():
            value = f.__globals__.get(key)
            if scope is not f.__globals__ and self._is_liftable(value):
                scope[key] = self._named(f"{self.source.name(f.__globals__)}[{self.source.name(key)}]", value)
            else:
                self.reach.global_name(f, key, chains)
            if scope is not f.__globals__ and value is np:
                scope[key] = _NumPy(self.trace)
            if scope is not f.__globals__ and type(value) is not Tensor:
                self._copied_names.add(key)
        for key, cell in real_cells.items():
            if cells[key] is cell:
                self.reach.cell(key, cell)
            else:
                cells[key].cell_contents = self._named(f"{self.source.name(cell)}.cell_contents", cell.cell_contents)
                if type(cell.cell_contents) is not Tensor:
                    self._copied_names.add(key)

    def _may_copy(self, key: str, cell: CellType, mentions: Mentions) -> bool:
        return key not in mentions.stored_cells and cell != CellType() and self._is_liftable(cell.cell_contents)

    def _is_liftable(self, value: Value) -> bool:
        is_data = type(value) is Tensor or _is_array(value) or _is_number(value) or _is_table(value)
        return is_data or _is_function(value)

    def _named(self, expression: str, value: Value) -> Value:
        if _is_function(value):
            self.require(f"{expression} is {self.source.name(value)}")
            return self.function(value)
        return self.argument(expression, value, is_named=True)

    def check_copies(self) -> None:
        """A twin has its own copy of a variable, and would miss what another function assigns to it."""
        if not self._copied_names.isdisjoint(self.reach.stored):
            raise NeedsRealScopes

    def without_sources_of(self, node: Node) -> Limits | None:
        """The limits under which a value is a constant, if there are any."""
        sources = [self.stand_ins.get(x) for x in ancestors([node], computed_parents) if x in self.trace.inputs]
        if not sources or any(source is None or source[1] is Kind.GIVEN_ARRAY for source in sources):
            return None
        return replace(self.limits, unlifted=self.limits.unlifted | {source[0] for source in sources if source})

    def with_fewer_stand_ins(self) -> Limits | None:
        first = min((kind for _, kind in self.stand_ins.values()), default=Kind.GIVEN_ARRAY)
        counts = {count for count, kind in self.stand_ins.values() if kind is first}
        return None if first is Kind.GIVEN_ARRAY else replace(self.limits, unlifted=self.limits.unlifted | counts)

    def changed_arguments(self) -> bool:
        """Whether the function wrote to a list or a dict of which it was given a copy."""
        return any([*map(id, _entries(twin))] != [*map(id, before)] for twin, before in self._copies)

    @contextmanager
    def hiding_stand_ins(self) -> Iterator[None]:
        """To the user's `isinstance`, `type` and `hasattr`, a stand-in is what it stands for."""
        real = self.trace.as_in_eager

        def traced_type(*args: Value) -> Value:
            return type(real(args[0])) if len(args) == 1 else type(*args)

        def traced_isinstance(x: Value, kind: Value) -> bool:
            return isinstance(real(x), type if kind is traced_type else kind)

        def traced_hasattr(x: Value, name: str) -> bool:
            return hasattr(real(x), name)

        shadows = {"type": traced_type, "isinstance": traced_isinstance, "hasattr": traced_hasattr}
        added = []
        for scope in self.reach.inspecting_scopes:
            for name in shadows.keys() - scope.keys():
                scope[name] = shadows[name]
                added.append((scope, name))
        try:
            yield
        finally:
            for scope, name in added:
                del scope[name]


def _is_function(value: Value) -> bool:
    is_the_users = type(value) is FunctionType and not trust.is_trusted(value)
    return is_the_users or type(value) in (Transformed, Mapped, partial) or is_compiled(value)


def _entries(holder: Value) -> list[Value]:
    return [*holder.keys(), *holder.values()] if type(holder) in DICTS else list(holder)
